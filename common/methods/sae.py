"""SAE (Kodirov et al., 2017): a tied linear auto-encoder, with the semantics as its code."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from common.data.dataset import Examples, TrainingSet
from common.data.splits import Folds
from common.features.steps import Affine, Chain, UnitLength, linear
from common.methods.descent import unit_spaces
from common.methods.search import Bilinear, choose_by_top1
from common.methods.settings import BILINEAR, RivalSettings
from common.settings import Values, setting

GRID = {"encoder_weight": (1.0, 0.01, 0.1, 10.0, 100.0, 1000.0)}


@dataclass(frozen=True)
class Settings(RivalSettings):
    """SAE"""

    run_defaults: ClassVar[Values] = BILINEAR

    encoder_weight: float | None = setting(None, "lambda, of the encoder's error", above=0)
    direction: str = setting(
        "encoder", "compare by cosine among the semantics (encoder) or the features (decoder)",
        ("encoder", "decoder"),
    )  # fmt: skip


class Sylvester:
    """W minimises |X - S W|² + λ |X W' - S|², so S'S W + λ W X'X = (1 + λ) S'X.

    In the eigenvectors of S'S and X'X, that Sylvester equation is a division.
    """

    def __init__(self, rows: Examples, semantics: np.ndarray) -> None:
        seen, counts = np.unique(rows.labels, return_counts=True)
        weighted = semantics[seen].T.astype(np.float64) * counts
        self._left_values, self._left = np.linalg.eigh(weighted @ semantics[seen])
        self._right_values, self._right = np.linalg.eigh(rows.features.T @ rows.features)
        self._product = self._left.T @ weighted @ rows.class_means() @ self._right

    def solve(self, weight: float) -> np.ndarray:
        sums = self._left_values[:, None] + weight * self._right_values
        # Where neither side has any variance, the product is zero but for rounding.
        sums = np.where(sums > 1e-6 * sums.max(), sums, np.inf)
        return self._left @ ((1 + weight) * self._product / sums) @ self._right.T


class Problem(Bilinear[Settings]):
    def __init__(self, train: TrainingSet, settings: Settings) -> None:
        self.transform, self.prepare = unit_spaces(train, settings)
        self.semantics = self.prepare(train.semantics)
        self._equation = Sylvester(train.through(self.transform), self.semantics)

    def solve(self, settings: Settings) -> Affine | Chain:
        """A row's own length changes no cosine's rank, so both directions end in a product."""
        weights = linear(self._equation.solve(settings.encoder_weight or 1))
        return (
            weights if settings.direction == "encoder" else Chain(weights, UnitLength(root=False))
        )


def choose(folds: Folds, settings: Settings) -> Settings:
    return choose_by_top1(folds, settings, GRID, Problem)


fit = Problem.fit
