"""ESZSL (Romera-Paredes and Torr, 2015): a bilinear score x V a with a closed-form V."""

from functools import cache, partial

import numpy as np
import scipy.linalg

from common.data.dataset import Examples, TrainingSet
from common.data.rows import blocks
from common.data.splits import Folds
from common.features.semantics import fit_semantic_transform
from common.features.steps import Affine, Chain, UnitLength
from common.methods.fit import fit_transform
from common.methods.search import Bilinear, choose_by_top1
from common.methods.settings import EszslSettings

# In units of the mean diagonal of the matrix that each is added to.
GRID = {
    "semantic_penalty": (0.1, 0.001, 0.01, 0.3, 1.0, 3.0, 10.0),
    "feature_penalty": (1.0, 0.01, 0.1, 10.0),
}


def ridge_solve(gram: np.ndarray, penalty: float, targets: np.ndarray) -> np.ndarray:
    ridged = gram.copy()
    ridged[np.diag_indices(len(gram))] += penalty * (np.trace(gram) / len(gram) or 1)
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(ridged, overwrite_a=True), targets)


class Problem(Bilinear[EszslSettings]):
    """V = (X'X + gamma I)^-1 X'Y S (S'S + lambda I)^-1, with the costly half remembered."""

    def __init__(self, train: TrainingSet, settings: EszslSettings) -> None:
        self.prepare = Chain(
            fit_semantic_transform(train.semantics, settings), UnitLength(root=False)
        )
        self.semantics = self.prepare(train.semantics)
        self.transform = fit_transform(train, self.semantics, settings)
        self.seen_semantics = self.semantics[train.seen].astype(np.float64)
        rows = Examples(self.transform.view(train.features), train.labels)
        gram = np.zeros((rows.features.shape[1],) * 2, np.float32)
        for part in map(rows.features.__getitem__, blocks(len(rows.labels), 8192)):
            gram += part.T @ part
        counts = np.bincount(train.labels)[train.seen].astype(np.float32)
        self.class_sums = rows.class_means().T * counts
        self.class_weights = cache(partial(ridge_solve, gram, targets=self.class_sums))

    def solve(self, settings: EszslSettings) -> Affine:
        """From prepared semantics to a class's weight vector V a."""
        assert settings.semantic_penalty
        seen = self.seen_semantics
        # S (S'S + lambda I)^-1 equals (SS' + lambda I)^-1 S, which suits wide semantics.
        mixing = ridge_solve(seen @ seen.T, settings.semantic_penalty, seen)
        weights = (self.class_weights(settings.feature_penalty) @ mixing).T.astype(np.float32)
        return Affine(weights, np.zeros_like(weights[0]))


def choose(folds: Folds, settings: EszslSettings) -> EszslSettings:
    return choose_by_top1(folds, settings, GRID, Problem)


fit = Problem.fit
