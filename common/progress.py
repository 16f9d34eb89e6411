"""Progress on stderr: a bar on a terminal, and a line now and then in a file."""

import io
import sys
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30


class _Lines(tqdm):
    """Its own `file` takes the carriage returns, and is thrown away."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None and self.n > self.initial:
            print(self, file=sys.stderr, flush=True)
        return True


def progress_bar(
    name: str, total: int | None, unit: str, initial: int = 0, is_shown: bool = True
) -> Any:
    options = {
        "desc": name,
        "total": total,
        "unit": unit,
        "initial": initial,
        "disable": not is_shown,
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
