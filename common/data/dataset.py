"""The one dataset type. Fitting code is given a TrainingSet, which has no test rows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from common.errors import UserError, note

BLOCK_ROWS = 1024


def blocks(rows: int, size: int = BLOCK_ROWS) -> list[slice]:
    return [slice(start, start + size) for start in range(0, rows, size)]


@dataclass(frozen=True)
class Examples:
    """Float32 feature rows, and each one's class as an index into the semantics."""

    features: np.ndarray
    labels: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(self.features[rows], self.labels[rows])

    def class_means(self) -> np.ndarray:
        """One row for each class that has examples, in ascending order of label."""
        order = np.argsort(self.labels, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self.labels[order])) + 1)
        means = [self.features[rows].mean(axis=0, dtype=np.float64) for rows in groups]
        return np.array(means, np.float32)


@dataclass(frozen=True)
class TrainingSet(Examples):
    """Examples of the seen classes, and the semantics of seen and unseen classes."""

    semantics: np.ndarray

    @cached_property
    def seen(self) -> np.ndarray:
        return np.unique(self.labels)

    @cached_property
    def unseen(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.semantics)), self.seen)


@dataclass(frozen=True)
class Dataset:
    """A training set and its tests. A test that the data does not offer has no rows."""

    train: TrainingSet
    test_seen: Examples
    test_unseen: Examples
    class_names: tuple[str, ...]
    attribute_names: tuple[str, ...] = ()

    @cached_property
    def fingerprint(self) -> str:
        """Of the content, not of the files or their paths."""
        digest = hashlib.sha256("\n".join(self.class_names).encode())
        parts = (self.train, self.test_seen, self.test_unseen)
        arrays = [array for part in parts for array in (part.features, part.labels)]
        for array in (self.train.semantics, *arrays):
            digest.update(str(array.shape).encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def counts(self) -> dict[str, int]:
        return {
            "train_rows": len(self.train.labels),
            "test_seen_rows": len(self.test_seen.labels),
            "test_unseen_rows": len(self.test_unseen.labels),
            "features": self.train.features.shape[1],
            "attributes": self.train.semantics.shape[1],
            "seen_classes": len(self.train.seen),
            "unseen_classes": len(self.train.unseen),
        }


def finite_matrix(values: np.ndarray, source: str, row_word: str = "row") -> np.ndarray:
    """`values` as C-contiguous float32, or an error that names the first bad cell."""
    if values.ndim != 2 or not values.size or values.dtype.kind not in "biuf":
        raise UserError(
            f"{source} must be a matrix of real numbers, not {values.dtype} of shape {values.shape}"
        )
    with np.errstate(over="ignore"):
        matrix = np.ascontiguousarray(values, np.float32)
    for block in blocks(len(matrix)):
        if not (finite := np.isfinite(matrix[block])).all():
            row, column = np.argwhere(~finite)[0] + (block.start, 0)
            raise UserError(
                f"{source}: {row_word} {row + 1}, column {column + 1} is {values[row, column]}, "
                "not a finite float32"
            )
    return matrix


def checked_dataset(
    source: str,
    parts: tuple[Examples, Examples, Examples],
    semantics: np.ndarray,
    class_names: Sequence[str],
    attribute_names: Sequence[str] = (),
) -> Dataset:
    """A dataset from (train, seen test, unseen test), if they make a zero-shot problem."""
    examples, test_seen, test_unseen = parts
    train = TrainingSet(examples.features, examples.labels, semantics)
    if len(both := np.intersect1d(train.seen, test_unseen.labels)):
        raise UserError(f"{source}: class {class_names[both[0]]!r} is both seen and unseen")
    if len(untrained := np.setdiff1d(test_seen.labels, train.seen)):
        name = class_names[untrained[0]]
        raise UserError(f"{source}: class {name!r} is tested as seen but has no training rows")
    if len(train.seen) < 2:
        raise UserError(f"{source}: training needs 2 seen classes, and there are {len(train.seen)}")
    if not len(train.unseen):
        raise UserError(
            f"{source}: no class is unseen; hold some out (unseen.txt), "
            "or give attributes for classes without examples"
        )
    first_with: dict[bytes, str] = {}
    twins = [
        f"{first!r} and {name!r}"
        for name, row in zip(class_names, semantics, strict=True)
        if (first := first_with.setdefault(row.tobytes(), name)) != name
    ]
    if len(first_with) == 1:
        raise UserError(f"{source}: every class has the same attributes")
    if twins:
        more = f", and {len(twins) - 3} more pairs" if len(twins) > 3 else ""
        note(f"warning: classes with identical attributes: {'; '.join(twins[:3])}{more}")
    return Dataset(train, test_seen, test_unseen, tuple(class_names), tuple(attribute_names))
