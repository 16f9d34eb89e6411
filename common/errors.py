"""What is said on stderr: errors in one line, notes and progress."""

import importlib.util
import io
import re
import sys
from functools import cache
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30


class UserError(ValueError):
    """Something that the user can put right: a flag, a file or the machine."""


class DataUnavailable(UserError):
    """A dataset or an encoder is not on disk, and cannot be fetched."""


class NoZeroShotProblem(UserError):
    """Data that a zero-shot method cannot be trained on, though its examples may be learned."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class OutOfTime(Exception):
    """Training has passed a deadline that its caller set."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Without importing anything, so that it answers at once."""
    if not all(importlib.util.find_spec(module) for module in modules):
        raise UserError(
            f'{purpose} needs the {extra} extra: in a clone of zsl-tf, pip install ".[{extra}]"'
        )


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def in_keywords(message: str) -> str:
    """A message about flags, for a Python program, which gives them as keywords."""
    return re.sub(r"(?<!\S)--(?=[a-z])", "", message.replace("--novalidate", "validate=False"))


def note(message: str) -> None:
    """Write a line to stderr without breaking a progress bar."""
    tqdm.write(message, file=sys.stderr)


@cache
def note_once(message: str) -> None:
    """For what is said of a file, which a command may read several times."""
    note(message)


class _Lines(tqdm):
    """Its own `file` takes the carriage returns, and is thrown away."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None and self.n > self.initial:
            print(self, file=sys.stderr, flush=True)
        return True


def progress_bar(
    name: str, total: int | None, unit: str, initial: int = 0, is_shown: bool = True, delay: int = 0
) -> Any:
    """It appears after `delay` seconds."""
    options = {
        "desc": name,
        "total": total,
        "unit": unit,
        "initial": initial,
        "disable": not is_shown,
        "delay": delay,
    }
    if sys.stderr.isatty():
        return tqdm(mininterval=0.2, **options)
    line = "{desc}: {n_fmt}/{total_fmt}, {rate_fmt}, {remaining} left{postfix}"
    if total is None:
        line = "{desc}: {n_fmt}, {rate_fmt}{postfix}"
    seconds = SECONDS_BETWEEN_LINES
    return _Lines(
        file=io.StringIO(),
        mininterval=seconds,
        maxinterval=10 * seconds,
        miniters=1,
        bar_format=line,
        **options,
    )
