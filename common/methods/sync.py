"""SynC (Changpinyo et al., 2016): a class's classifier is a mixture of phantom classes' ones."""

from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar

import numpy as np
from scipy.optimize import minimize

from common.data.dataset import Examples, TrainingSet
from common.data.splits import Folds
from common.features.steps import Chain, Exp, LogSoftmax, linear, nearness_to, times
from common.methods.descent import unit_spaces
from common.methods.search import Bilinear, choose_by_top1
from common.methods.settings import BILINEAR, RivalSettings
from common.settings import Values, setting

GRID = {"phantom_sharpness": (1.0, 0.3, 3.0), "weight_penalty": (1e-3, 3e-4, 3e-3)}
MOST_ITERATIONS = 200


@dataclass(frozen=True)
class Settings(RivalSettings):
    """SynC"""

    run_defaults: ClassVar[Values] = BILINEAR
    phantom_sharpness: float | None = setting(None, "1 / sigma^2, in the mixture", above=0)
    weight_penalty: float | None = setting(None, "lambda, of the classifiers' norm", above=0)


def mixing(phantoms: np.ndarray, sharpness: float) -> Chain:
    """From a class's vector to the softmax of minus its squared distances to the phantoms."""
    return Chain(nearness_to(phantoms), times(sharpness), LogSoftmax(), Exp())


def one_versus_other(examples: Examples, penalty: float) -> np.ndarray:
    """A column of weights for each class, under the mean squared hinge and a ridge."""
    rows = examples.features
    signs = np.where(examples.labels[:, None] == np.unique(examples.labels), 1, -1).astype("f4")

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, signs.shape[1]).astype(np.float32)
        lacking = np.maximum(1 - signs * (rows @ weights), 0)
        loss = np.square(lacking, dtype=np.float64).sum() / len(rows) + penalty / 2 * flat @ flat
        return loss, (rows.T @ (signs * lacking)).ravel() * (-2 / len(rows)) + penalty * flat

    start = np.zeros(rows.shape[1] * signs.shape[1])
    options = {"maxiter": MOST_ITERATIONS, "ftol": 1e-5}
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(-1, signs.shape[1])


class Problem(Bilinear[Settings]):
    """The phantoms lie at the seen classes' vectors.

    The ridge is on the real classifiers, so those are fitted first, and the phantoms' follow.
    """

    def __init__(self, train: TrainingSet, settings: Settings) -> None:
        self.transform, self.prepare = unit_spaces(train, settings)
        self.semantics, self._seen = self.prepare(train.semantics), train.seen
        self._classifiers = cache(partial(one_versus_other, train.through(self.transform)))

    def solve(self, settings: Settings) -> Chain:
        """From a prepared class vector to its classifier."""
        shares = mixing(seen := self.semantics[self._seen], settings.phantom_sharpness or 1)
        classifiers = self._classifiers(settings.weight_penalty).T
        return Chain(shares, linear(np.linalg.lstsq(shares(seen), classifiers, rcond=1e-5)[0]))


def choose(folds: Folds, settings: Settings) -> Settings:
    return choose_by_top1(folds, settings, GRID, Problem)


fit = Problem.fit
