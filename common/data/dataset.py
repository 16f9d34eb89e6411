"""The one dataset type. Fitting code is given a TrainingSet, which has no test rows."""

import hashlib
import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NotRequired, TypedDict

import numpy as np

from common.data.class_names import listed_twins, require_told_apart, twins
from common.data.rows import HELD_BYTES, Rows, blocks, column_means, view
from common.errors import NoZeroShotProblem, UserError, note
from common.settings import MULTILINGUAL


@dataclass(frozen=True)
class Examples:
    """Float32 feature rows, and each one's class as an index into the semantics.

    `ids` are the rows' numbers or names in the user's files.
    """

    features: np.ndarray
    labels: np.ndarray
    ids: np.ndarray | None = field(default=None, kw_only=True)

    def take(self, rows: np.ndarray | slice) -> "Examples":
        """Many rows are not copied, but picked by number as they are read."""
        numbers, features = np.arange(len(self.labels))[rows], self.features
        is_small = len(numbers) * features[:1].nbytes <= HELD_BYTES
        if type(features) is np.ndarray and (is_small or isinstance(rows, slice)):
            features = features[rows]
        else:
            features = view(features, numbers)
        return Examples(
            features, self.labels[rows], ids=None if self.ids is None else self.ids[rows]
        )

    def through(self, function: Callable[[np.ndarray], np.ndarray]) -> "Examples":
        """With `function` of the features in their place."""
        return Examples(function(self.features), self.labels, ids=self.ids)

    def numbered_among(self, classes: np.ndarray) -> "Examples":
        """With each label as its position in the sorted `classes`."""
        return Examples(self.features, np.searchsorted(classes, self.labels), ids=self.ids)

    def rows_by_class(self) -> list[np.ndarray]:
        """For each class that has examples, in ascending order of label."""
        order = np.argsort(self.labels, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.labels[order])) + 1)

    def class_means(self) -> np.ndarray:
        """One row for each class that has examples, in ascending order of label."""
        return np.array([column_means(Rows(self.features, rows)) for rows in self.rows_by_class()])


@dataclass(frozen=True)
class TrainingSet(Examples):
    """Examples of the seen classes, and the semantics of seen and unseen classes."""

    semantics: np.ndarray
    # The seen classes that a benchmark sets aside for validation.
    official_validation: np.ndarray | None = field(default=None, kw_only=True)
    # For a user's photographs: the number of the first of each row's near-copies.
    originals: np.ndarray | None = field(default=None, kw_only=True)

    @cached_property
    def seen(self) -> np.ndarray:
        return np.unique(self.labels)

    @cached_property
    def unseen(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.semantics)), self.seen)


class Counts(TypedDict):
    train_rows: int
    test_seen_rows: int
    test_unseen_rows: int
    features: int
    attributes: int
    seen_classes: int
    unseen_classes: int


class EncoderRecord(TypedDict):
    """`revision` is the hub's commit, or a digest of a folder's files. No `recipe` is the first."""

    name: str
    revision: str
    recipe: NotRequired[int]


@dataclass(frozen=True)
class Source:
    """Where a dataset came from, and what new input must match."""

    layout: str = ""
    feature_names: tuple[str, ...] = ()
    image_folder: str = ""
    image_encoder: EncoderRecord | None = None
    text_encoder: EncoderRecord | None = None
    text_columns: int = 0
    # True also under --notest, so that validation chooses as it will in the last run.
    withheld_seen_test: bool = False

    @property
    def reads(self) -> list[str]:
        encoded = {"images": self.image_encoder, "text": self.text_encoder}
        return [self.layout, *(kind for kind, encoder in encoded.items() if encoder)]


@dataclass(frozen=True)
class Dataset:
    """A training set and its tests. A test that the data does not offer has no rows."""

    train: TrainingSet
    test_seen: Examples
    test_unseen: Examples
    class_names: tuple[str, ...]
    attribute_names: tuple[str, ...] = ()
    source: Source = Source()

    @cached_property
    def fingerprint(self) -> str:
        """Of the content, not of the files or their paths."""
        digest = hashlib.sha256("\n".join(self.class_names).encode())
        parts = (self.train, self.test_seen, self.test_unseen)
        arrays = [array for part in parts for array in (part.features, part.labels)]
        for array in (self.train.semantics, *arrays):
            digest.update(str(array.shape).encode())
            for block in blocks(len(array)):
                digest.update(np.ascontiguousarray(array[block]).data)
        return digest.hexdigest()

    @property
    def classes_fingerprint(self) -> str:
        """Of the classes' names and vectors, which every split of the same data shares."""
        names = "\n".join(self.class_names).encode()
        return hashlib.sha256(names + self.train.semantics.tobytes()).hexdigest()

    def counts(self) -> Counts:
        return {
            "train_rows": len(self.train.labels),
            "test_seen_rows": len(self.test_seen.labels),
            "test_unseen_rows": len(self.test_unseen.labels),
            "features": self.train.features.shape[1],
            "attributes": self.train.semantics.shape[1],
            "seen_classes": len(self.train.seen),
            "unseen_classes": len(self.train.unseen),
        }


def total_rows(counts: Counts) -> int:
    return counts["train_rows"] + counts["test_seen_rows"] + counts["test_unseen_rows"]


def require_matrix(values: np.ndarray, source: str) -> None:
    if values.ndim != 2 or not values.shape[0] * values.shape[1] or values.dtype.kind not in "biuf":
        raise UserError(
            f"{source} must be a matrix of real numbers, not {values.dtype} of shape {values.shape}"
        )


def require_finite(
    rows: np.ndarray, source: str, row_word: str = "row", numbers: Sequence[int] | np.ndarray = ()
) -> None:
    """Name the first bad cell. `numbers` are the rows' places in their file, if not 0, 1, 2..."""
    for block in blocks(len(rows)):
        with np.errstate(over="ignore"):
            finite = np.isfinite(np.asarray(rows[block], np.float32))
        if not finite.all():
            row, column = np.argwhere(~finite)[0] + (block.start, 0)
            raise UserError(
                f"{source}: {row_word} {(numbers[row] if len(numbers) else row) + 1}, "
                f"column {column + 1} is {rows[row, column]}, not a finite float32"
            )


def finite_matrix(values: np.ndarray, source: str, row_word: str = "row") -> np.ndarray:
    """`values` as C-contiguous float32, or an error that names the first bad cell."""
    require_matrix(values, source)
    require_finite(values, source, row_word)
    return np.ascontiguousarray(values, np.float32)


def no_unseen_class(source: str) -> NoZeroShotProblem:
    return NoZeroShotProblem(
        f"{source}: no class is unseen; hold some out (unseen.txt), "
        "or give attributes for classes without examples",
        "every class has examples",
    )


def require_distinct(
    names: Sequence[str],
    semantics: np.ndarray,
    is_unseen: np.ndarray,
    attributes: Sequence[str],
    are_words: bool,
    is_published: bool = False,
    only: Collection[str] = (),
) -> None:
    """A method cannot learn what an attribute means if all the seen classes agree in it.

    With `only`, twins that are none of those classes are passed over.
    """
    unseen = {*itertools.compress(names, is_unseen)}
    is_learned = np.ptp(semantics[~is_unseen], axis=0) > 0
    for group in twins(names, semantics[:, is_learned]):
        if only and set(only).isdisjoint(group):
            continue
        rivals = [name for name in group if name in unseen]
        # A seen class is told from its twin by its rows, and a published split stays as it is.
        is_fatal = len(rivals) > (not are_words) and not is_published
        group = rivals if len(rivals) > 1 else group
        columns = np.flatnonzero(np.ptp(semantics[[*map(names.index, group)]], axis=0))
        shown = ", ".join(
            repr(attributes[n]) if n < len(attributes) else f"column {n + 1}" for n in columns[:10]
        )
        fault = f"differ only in {shown}, in which no seen class varies"
        fault = f"{listed_twins([group])} {fault if shown else 'have the same vector'}"
        if is_fatal and not shown:
            require_told_apart([group], MULTILINGUAL * are_words)
        if is_fatal:
            raise UserError(f"{fault}: merge them, or give examples of a class that differs there")
        note(f"warning: {fault}")


def checked_dataset(
    source: str,
    parts: tuple[Examples, Examples, Examples],
    semantics: np.ndarray,
    class_names: Sequence[str],
    attribute_names: Sequence[str] = (),
    origin: Source | None = None,
    official_validation: np.ndarray | None = None,
    originals: np.ndarray | None = None,
) -> Dataset:
    """A dataset from (train, seen test, unseen test), if they make a zero-shot problem."""
    examples, test_seen, test_unseen = parts
    train = TrainingSet(
        examples.features,
        examples.labels,
        semantics,
        ids=examples.ids,
        official_validation=official_validation,
        originals=originals,
    )
    if len(both := np.intersect1d(train.seen, test_unseen.labels)):
        raise UserError(f"{source}: class {class_names[both[0]]!r} is both seen and unseen")
    if len(untrained := np.setdiff1d(test_seen.labels, train.seen)):
        name = class_names[untrained[0]]
        raise UserError(f"{source}: class {name!r} is tested as seen but has no training rows")
    if len(train.seen) < 2:
        raise NoZeroShotProblem(
            f"{source}: training needs 2 seen classes, and there are {len(train.seen)}",
            "under 2 classes have examples",
        )
    if not len(train.unseen):
        raise no_unseen_class(source)
    origin = origin or Source()
    is_unseen = np.isin(np.arange(len(semantics)), train.unseen)
    are_words = origin.text_columns == semantics.shape[1]
    is_published = origin.layout in ("xlsa17", "gazsl")
    require_distinct(class_names, semantics, is_unseen, attribute_names, are_words, is_published)
    return Dataset(
        train, test_seen, test_unseen, tuple(class_names), tuple(attribute_names), origin
    )
