"""ZSLNS (Qiao et al., 2016): a bilinear score x Wx' Wz a, whose l2,1 norm mutes noisy words."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from common.data.splits import Folds
from common.features.steps import Affine, linear
from common.methods import eszsl
from common.methods.search import choose_by_top1
from common.methods.settings import BILINEAR, RivalSettings
from common.settings import Values, setting

GRID = {
    "feature_penalty": (0.1, 0.01, 1.0),
    "noise_penalty": (1.0, 0.1, 10.0),
    "iterations": (2, 1, 4),
}


@dataclass(frozen=True)
class Settings(RivalSettings):
    """ZSLNS"""

    # The norm acts on the words or the attributes themselves.
    rotate_semantics: bool = False
    semantic_components: int = 0
    run_defaults: ClassVar[Values] = BILINEAR
    feature_penalty: float | None = setting(None, "lambda 1, of the classifiers' norm", above=0)
    noise_penalty: float | None = setting(None, "lambda 2, of the l2,1 norm of Wz", above=0)
    iterations: int | None = setting(None, "updates of Wz, with one of Wx between", at_least=1)


def word_map(
    quadratic: np.ndarray, target: np.ndarray, words: np.ndarray, spans: np.ndarray, penalty: float
) -> np.ndarray:
    """The Wz for which quadratic Wz Z'Z + penalty Wz / spans = target Z, where Z is `words`.

    It is a mixture of the rows of Z times `spans`, so the equation is only as wide as the classes.
    """
    left_values, left = np.linalg.eigh(quadratic)
    right_values, right = np.linalg.eigh(words * spans @ words.T)
    divisors = np.outer(left_values.clip(0), right_values.clip(0)) + penalty
    return left @ (left.T @ target @ right / divisors) @ right.T @ (words * spans)


class Problem(eszsl.Problem):
    """Wx' is the classes' ridge classifiers times a `mixing` matrix, which is all that changes."""

    def solve(self, settings: Any) -> Affine:
        classifiers, words = self.class_weights(settings.feature_penalty), self.seen_semantics
        gram = self.class_sums.T.astype(np.float64) @ classifiers
        gram /= np.trace(gram) / len(gram) or 1
        mixing, penalty = np.eye(len(words)), settings.noise_penalty
        of_words = word_map(gram, gram, words, np.ones(words.shape[1]), penalty)
        # Wz comes last: an update of Wx fits the seen classes exactly, and so undoes the penalty.
        for _ in range(settings.iterations - 1):
            mixing = np.linalg.pinv(of_words @ words.T, rcond=1e-6)
            # The l2,1 norm is minimised as a ridge that is weaker on the longer columns.
            spans = 2 * np.sqrt(np.square(of_words).sum(axis=0) + 1e-12)
            of_words = word_map(mixing.T @ gram @ mixing, mixing.T @ gram, words, spans, penalty)
        return linear((classifiers @ mixing @ of_words).T)


def choose(folds: Folds, settings: Any) -> Any:
    return choose_by_top1(folds, settings, GRID, Problem)


fit = Problem.fit
