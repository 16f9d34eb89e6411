"""The run folder: who may write to it, and what it holds. docs/run-folder.md has the formats."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from common import presets
from common.command_line import spell
from common.data import catalog
from common.errors import UserError
from common.files import PARTIAL_PREFIX, read_json, write_json, write_text
from common.settings import RunSettings

FORMAT_VERSION = 1
LOCK = ".lock"


def read_versioned(path: Path) -> dict[str, Any]:
    stored = read_json(path)
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by a run: it has no format_version")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, which needs a newer release")
    return stored


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold `folder`. The system releases the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"{folder} is in use by another process") from None
    try:
        yield
    finally:
        lock.release()


class Checkpoints(NamedTuple):
    """Where the trained stages go, and the search that precedes them. Sweeps share both."""

    stages: Path
    search: Path


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints", path / "checkpoints")
        self._identity, self._flags = path / "run.json", path / "flags.cfg"
        self._results = path / "results.json"

    @property
    def finished(self) -> bool:
        return self._results.exists()

    def results(self) -> dict[str, Any]:
        if not self.finished:
            raise UserError(f"{self.path} is not a finished run: it has no results.json")
        return read_versioned(self._results)

    def settings(self) -> RunSettings:
        method = read_versioned(self._identity)["method"]
        return presets.resolve(method, [f"--flagfile={self._flags.resolve()}"])

    def require_same(self, settings: RunSettings, fingerprint: str | None = None) -> None:
        """Refuse a folder that holds anything but this run."""
        if not self._identity.exists():
            names = {each.name for each in self.path.iterdir()} if self.path.exists() else set()
            if any(name != LOCK and not name.startswith(PARTIAL_PREFIX) for name in names):
                raise UserError(
                    f"{self.path} is neither empty nor a run: give another --output_dir"
                )
            return
        identity, differences = read_versioned(self._identity), []
        if identity["method"] != settings.method:
            differences.append(f"the method was {identity['method']}")
        elif self._flags.exists():
            differences += _differences(self.settings(), settings)
        if not differences and fingerprint not in (None, identity["data_fingerprint"]):
            differences.append("the data has changed (its fingerprint differs)")
        if differences:
            raise UserError(
                f"{self.path} holds another run: {'; '.join(differences)}. "
                "Give another --output_dir"
            )

    @contextmanager
    def claim(self, settings: RunSettings, fingerprint: str) -> Iterator[None]:
        with locked(self.path):
            self.require_same(settings, fingerprint)
            if not self.finished:
                identity = {"method": settings.method, "data_fingerprint": fingerprint}
                write_json(self._identity, {"format_version": FORMAT_VERSION} | identity)
                write_text(self._flags, "\n".join(presets.as_flags(settings.values())) + "\n")
            yield

    def finish(self, results: dict[str, Any]) -> None:
        write_json(self._results, {"format_version": FORMAT_VERSION} | results)
        self.remove_checkpoints()

    def remove_checkpoints(self) -> None:
        shutil.rmtree(self.checkpoints.stages, ignore_errors=True)


def _differences(stored: RunSettings, given: RunSettings) -> list[str]:
    ignored = set(presets.INCIDENTAL)
    if catalog.is_folder(stored.data) and catalog.is_folder(given.data):
        ignored.add("dataset")  # the fingerprint speaks for it
    before = stored.values()
    return [
        f"--{name} was {spell(before[name])}, not {spell(value)}"
        for name, value in given.values().items()
        if name not in ignored and before[name] != value
    ]
