"""Validation folds, cut from the training set alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from common.data.dataset import Dataset, TrainingSet
from common.errors import UserError
from common.settings import ProtocolSettings
from common.training.randomness import Seed

MIN_CLASSES = 2


def held_out_rows(labels: np.ndarray, share: float, seed: Seed) -> np.ndarray:
    """A mask over `share` of each class's rows. Every class keeps at least one."""
    order = np.lexsort((seed.numpy().random(len(labels)), labels))
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    quotas = np.minimum(np.round(sizes * share), sizes - 1)
    mask = np.empty(len(labels), bool)
    mask[order] = np.arange(len(labels)) - np.repeat(starts, sizes) < np.repeat(quotas, sizes)
    return mask


def require_classes_to_validate(train: TrainingSet) -> None:
    if len(train.seen) < 2 * MIN_CLASSES:
        raise UserError(
            f"{len(train.seen)} seen classes are too few to validate on; "
            f"give at least {2 * MIN_CLASSES}, or use --novalidate"
        )


def validation_fold(train: TrainingSet, protocol: ProtocolSettings, fold: int) -> Dataset:
    """A smaller problem in which some seen classes play the unseen role.

    Folds take successive groups from one shuffle of the classes, so they overlap only
    once every class has had its turn.
    """
    require_classes_to_validate(train)
    seed, classes = Seed(protocol.split_seed), len(train.seen)
    size = round(classes * protocol.validation_class_share)
    size = min(max(size, MIN_CLASSES), classes - MIN_CLASSES)
    lap, group = divmod(fold, classes // size)
    held_out = seed.child("classes", lap).numpy().permutation(classes)[group * size :][:size]

    labels = np.searchsorted(train.seen, train.labels)
    everything = TrainingSet(train.features, labels, train.semantics[train.seen])
    unseen = np.isin(labels, held_out)
    seen = ~unseen & held_out_rows(labels, protocol.validation_row_share, seed.child("rows", fold))
    kept = everything.take(~unseen & ~seen)
    return Dataset(
        TrainingSet(kept.features, kept.labels, everything.semantics),
        everything.take(seen),
        everything.take(unseen),
        tuple(map(str, train.seen)),
    )


@dataclass(frozen=True)
class Folds:
    """The first `count` validation folds, copied out one at a time."""

    train: TrainingSet
    protocol: ProtocolSettings
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Dataset]:
        return (validation_fold(self.train, self.protocol, fold) for fold in range(self.count))
