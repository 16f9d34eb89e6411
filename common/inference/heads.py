"""A head gives the scores of one group of classes: all of them, or the unseen ones."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from common.features.steps import Chain, Select, apply, operations

GROUPS = ("all", "unseen")
# A correction leaves a class at least this share of its probability, so the ranking survives.
FLOOR = 0.01


def corrected(prior: Any, correction: Any) -> Any:
    """The logarithm of probabilities after a correction, which may take them below zero."""
    ops = operations(prior)
    return ops.log(ops.maximum(prior + correction, FLOOR * prior + 1e-30))


@dataclass(frozen=True)
class Head:
    """`step` maps transformed rows, or raw ones if it `takes_features`, to the scores of `classes`.

    In a taught head it gives probabilities, and `correction` maps raw features to what is added
    to them. The softmax of the scores at `temperature` is calibrated.
    """

    classes: tuple[str, ...]
    step: Chain
    temperature: float | None = None
    correction: Chain | None = None
    takes_features: bool = False

    def scores(self, features: Any, rows: Any) -> Any:
        """Of arrays or of Keras tensors. `rows` are the `features` after the transform."""
        found = apply(self.step, features if self.takes_features else rows)
        if self.correction is None:
            return found
        return corrected(found, apply(self.correction, features))

    def among(self, names: Collection[str]) -> "Head":
        kept = Select(np.flatnonzero([name in names for name in self.classes]))
        return dataclasses.replace(
            self,
            classes=tuple(self.classes[column] for column in kept.columns),
            step=Chain(self.step, kept),
            correction=self.correction and Chain(self.correction, kept),
        )
