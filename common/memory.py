"""Refusing work that cannot fit in memory, before any of it is allocated."""

import contextlib
from pathlib import Path

import psutil

from common.errors import UserError

FLOAT = 4


def available_memory(root: Path = Path("/")) -> int:
    """The machine's memory, or less where a container or a job scheduler sets a limit."""
    limits = [psutil.virtual_memory().total]
    groups = ["0::/", "1:memory:/"]
    with contextlib.suppress(OSError):
        groups += (root / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, group in (line.split(":", 2) for line in groups):
        if not controllers:
            top, name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            top, name = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            # A group without a limit has no such file, or one that says "max".
            with contextlib.suppress(OSError, ValueError):
                limits.append(int((top / folder / name).read_text()))
    return min(limits)


def require_memory(size: int, what: str, advice: str = "") -> None:
    if size > (total := available_memory()):
        raise UserError(
            f"{what} would need about {_gigabytes(size)} GB of memory; "
            f"this process may use {_gigabytes(total)} GB{advice and f': {advice}'}"
        )


def _gigabytes(size: int) -> str:
    return f"{size // 10**9:,}" if size >= 10**10 else f"{size / 1e9:.1f}"
