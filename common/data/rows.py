"""Rows that are read as they are needed, so that data larger than memory can be trained on."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from common.files import Watched

BLOCK_ROWS = 1024
CELLS_PER_BLOCK = 2**23
# Rows that take less than this are held as a plain array, which is quicker to pass over.
HELD_BYTES = 2**27


def blocks(rows: int, size: int = BLOCK_ROWS) -> list[slice]:
    return [slice(start, start + size) for start in range(0, rows, size)]


def score_blocks_of(rows: int, columns: int) -> list[slice]:
    """Blocks small enough that a table of their rows by `columns` is small too."""
    return blocks(rows, min(max(CELLS_PER_BLOCK // columns, 64), BLOCK_ROWS))


class Rows(np.lib.mixins.NDArrayOperatorsMixin):
    """Some rows of `source`, after `function`. Indexing gives a float32 array.

    Anything else that an array can do works too, on a whole copy.
    """

    dtype, ndim = np.dtype(np.float32), 2

    def __init__(
        self,
        source: "np.ndarray | Rows",
        numbers: np.ndarray | None = None,
        function: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._source, self._function = source, function
        is_mapped = isinstance(source, np.memmap) and source.mode == "r" and source.filename
        self._file = Watched(Path(source.filename)) if is_mapped else None  # type: ignore[union-attr]
        self._numbers = np.arange(len(source)) if numbers is None else numbers
        self.shape = (len(self._numbers), self[:1].shape[1])

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> np.ndarray:
        index, *columns = index if isinstance(index, tuple) else (index,)
        numbers = self._numbers[index]
        with self._file or contextlib.nullcontext(), np.errstate(over="ignore"):
            rows = np.asarray(self._source[np.atleast_1d(numbers)], np.float32)
        rows = self._function(rows) if self._function else rows
        return rows[(slice(None) if np.ndim(numbers) else 0, *columns)]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (row for block in blocks(len(self)) for row in self[block])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole = np.empty(self.shape, dtype or np.float32)
        for block in blocks(len(self)):
            whole[block] = self[block]
        return whole

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = (np.asarray(each) if isinstance(each, Rows) else each for each in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"Rows has no attribute {name!r}")
        return getattr(np.asarray(self), name)


def view(
    source: np.ndarray,
    numbers: np.ndarray | None = None,
    function: Callable[[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """An array if it is small, and otherwise `Rows`, which stands in for one."""
    rows: Any = Rows(source, numbers, function)
    return np.asarray(rows) if 4 * len(rows) * rows.shape[1] <= HELD_BYTES else rows


def stacked(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The rows of both, as a `view`."""

    def read(numbers: np.ndarray) -> np.ndarray:
        rows, early = np.empty((len(numbers), second.shape[1]), np.float32), numbers < len(first)
        rows[early], rows[~early] = first[numbers[early]], second[numbers[~early] - len(first)]
        return rows

    return read_by(read, len(first) + len(second))


def read_by(read: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """A `view` of `count` rows, which `read` gives by their numbers."""
    return view(_Indexed(read), np.arange(count))  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Indexed:
    read: Callable[[np.ndarray], np.ndarray]

    def __getitem__(self, numbers: np.ndarray) -> np.ndarray:
        return self.read(numbers)


def column_range(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's smallest and largest value."""
    low, high = rows[0], rows[0]
    for part in map(rows.__getitem__, blocks(len(rows))):
        low, high = np.minimum(low, part.min(axis=0)), np.maximum(high, part.max(axis=0))
    return low, high


def column_means(rows: "np.ndarray | Rows") -> np.ndarray:
    sums = (rows[block].sum(axis=0, dtype=np.float64) for block in blocks(len(rows)))
    return (sum(sums, np.zeros(rows.shape[1])) / len(rows)).astype(np.float32)


def times_the_usual_range(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Each column's range over the median range of those that vary."""
    spans = high.astype(np.float64) - low
    varying = np.sort(spans[spans > 0])
    return spans / varying[(len(varying) - 1) // 2] if len(varying) else spans
