"""Reading text, and writing files so that a reader never meets half of one."""

import csv
import hashlib
import io
import itertools
import json
import os
import re
import shutil
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from common.errors import UserError, one_line

PARTIAL_PREFIX = ".partial-"
# The writer's machine and its process follow the prefix. A name without them is the user's.
PARTIAL_NAME = re.compile(rf"{re.escape(PARTIAL_PREFIX)}([0-9a-f]{{6}})\.(\d+)-")
ABANDONED_SECONDS = 24 * 3600
FORMULA_STARTS = ("=", "+", "-", "@")


def partial_prefix(folder: Path) -> str:
    """How this process's unfinished files in `folder` begin. Those that others left are removed."""
    host = hashlib.sha256(socket.gethostname().encode()).hexdigest()[:6]
    for path in folder.glob(f"{PARTIAL_PREFIX}*"):
        with suppress(OSError):
            if _is_abandoned(path, host):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    return f"{PARTIAL_PREFIX}{host}.{os.getpid()}-"


def _is_abandoned(path: Path, host: str) -> bool:
    """Whether another machine is still writing can only be told by the file's age."""
    import psutil

    if not (found := PARTIAL_NAME.match(path.name)):
        return False
    if found[1] == host:
        return not psutil.pid_exists(int(found[2]))
    return time.time() - path.stat().st_mtime > ABANDONED_SECONDS


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place once it is complete."""
    partial = path.with_name(partial_prefix(path.parent) + path.name)
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or one_line(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


class Watched:
    """Around each read of a file that is read bit by bit, and so must not change meanwhile.

    One that `is_held_open` may be deleted or replaced by a rename, which its reader never sees.
    """

    def __init__(self, path: Path, is_held_open: bool = True) -> None:
        self._path, self._is_held_open = path, is_held_open
        self._first = self._state()

    def _state(self) -> tuple[int, ...]:
        with suppress(OSError):
            status = self._path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return ()

    def __enter__(self) -> None:
        now = self._state()
        if now != self._first and not (self._is_held_open and now[:1] != self._first[:1]):
            raise UserError(f"{self._path} was saved again while it was being read: start again")

    def __exit__(self, *error: object) -> None:
        self.__enter__()


@contextmanager
def open_text(path: Path) -> Iterator[Iterator[str]]:
    """The lines of UTF-8 text, with or without a byte-order mark."""

    def checked(number: int, line: str) -> str:
        if "\0" in line:
            raise UserError(f"{path}, line {number} has a NUL character: save it as UTF-8 text")
        return line

    try:
        with path.open(encoding="utf-8-sig") as file:
            yield itertools.starmap(checked, enumerate(file, 1))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_text(path: Path) -> str:
    if not path.is_file():
        raise UserError(f"{path} is missing")
    with open_text(path) as lines:
        return "".join(lines)


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in io.StringIO(read_text(path))]


def read_json(path: Path) -> Any:
    try:
        with open_text(path) as lines:
            return json.loads("".join(lines))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any, compact: bool = False) -> None:
    indent = None if compact else 1
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_rows(file: TextIO, rows: Iterable[Sequence[Any]]) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS)
        return "'" + cell if risky else cell

    csv.writer(file, lineterminator="\n").writerows(map(inert, row) for row in rows)


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        write_rows(file, rows)


def as_written(cell: str) -> str:
    """Without the apostrophe that `write_rows` may have added."""
    return cell[1:] if cell[:1] == "'" and cell[1:].lstrip().startswith(FORMULA_STARTS) else cell


def read_csv(path: Path) -> Iterator[list[str]]:
    """The rows that `write_csv` was given, as text."""
    with open_text(path) as file:
        yield from ([*map(as_written, row)] for row in csv.reader(file))


def require_new(output: Path, overwrite: bool, protected: Iterable[Path] = ()) -> None:
    """`protected` are a command's own inputs, which not even --overwrite may replace."""
    if not output.exists():
        return
    if output.is_dir():
        raise UserError(f"{output} is a folder: name a file")
    if any(path.exists() and output.samefile(path) for path in protected):
        raise UserError(f"{output} is one of this command's inputs: write to another file")
    if not overwrite:
        raise UserError(f"{output} exists: write to another file, or give --overwrite")
