"""Choosing the settings that need no training, on validation folds."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from common.data.dataset import Examples
from common.data.splits import Folds
from common.evaluation.metrics import nearest_prototype_accuracy
from common.features import scaling
from common.features.kernel_ridge import fit_kernel_ridge
from common.features.semantics import fit_semantic_transform
from common.features.steps import Chain
from common.settings import FitSettings

S = TypeVar("S", bound=FitSettings)
Grid = Mapping[str, Sequence[Any]]

# The first value of each is where a search starts, and what --novalidate uses.
RIDGE_GRID = {"ridge_penalty": (0.1, 0.01, 0.03, 0.3, 1.0), "ridge_gamma": (0.3, 0.1, 1.0)}
WHITENING_GRID = {"shrinkage": (0.6, 0.3, 0.8, 0.92), "error_whitening": (0.3, 0.0, 1.0)}
NORMALISATION_GRID = {"normalisation": ("unit", "none", "root")}


def coordinate_search(
    settings: S,
    grid: Grid,
    score: Callable[[S], float] | None,
    rounds: int = 1,
    min_gain: float = 0,
) -> S:
    """Fill the auto settings in `grid`, changing one at a time if that gains over `min_gain`."""
    free = {name: values for name, values in grid.items() if getattr(settings, name) is None}
    best = dataclasses.replace(settings, **{name: values[0] for name, values in free.items()})
    if score is None:
        return best
    remembered = cache(score)
    for name in [*free] * rounds:
        rivals = [dataclasses.replace(best, **{name: value}) for value in free[name]]
        best_score, rival = remembered(best), max(rivals, key=remembered)
        if remembered(rival) > best_score + min_gain:
            best = rival
    return best


class _Fold(NamedTuple):
    """What is kept of a fold between candidates: no training rows."""

    seen_semantics: np.ndarray
    unseen_semantics: np.ndarray
    means: np.ndarray
    held_out: Examples


def choose_feature_space(folds: Folds, settings: S, ridge_prototypes: bool) -> S:
    """Choose the space in which the nearest kernel-ridge prototype is most often right."""
    whiten = settings.scaling == "whiten"
    grid: dict[str, Sequence[Any]] = {}
    if ridge_prototypes or (whiten and settings.error_whitening != 0):
        grid |= RIDGE_GRID
    grid |= (WHITENING_GRID if whiten else {}) | NORMALISATION_GRID

    @lru_cache(maxsize=1)
    def normalised(name: str) -> list[tuple[_Fold, scaling.ClassMoments | Chain]]:
        normalise = scaling.normalisation(dataclasses.replace(settings, normalisation=name))
        kept: list[tuple[_Fold, scaling.ClassMoments | Chain]] = []
        for fold in folds:
            train, test = fold.train, fold.test_unseen
            semantics = fit_semantic_transform(train.semantics, settings)(train.semantics)
            rows = Examples(normalise(train.features), train.labels)
            held_out = Examples(
                normalise(test.features), np.searchsorted(train.unseen, test.labels)
            )
            seen = semantics[train.seen]
            summary = _Fold(seen, semantics[train.unseen], rows.class_means(), held_out)
            basis = (
                scaling.ClassMoments.of(rows)
                if whiten
                else scaling.fit_scaling(rows, seen, settings)
            )
            kept.append((summary, basis))
        return kept

    @lru_cache(maxsize=len(WHITENING_GRID["shrinkage"]))
    def scaled(name: str, shrinkage: float) -> list[_Fold]:
        kept = []
        for fold, basis in normalised(name):
            if isinstance(basis, scaling.ClassMoments):
                basis = Chain(scaling.fit_whitening(basis, shrinkage, class_span=True))
            held_out = Examples(basis(fold.held_out.features), fold.held_out.labels)
            kept.append(fold._replace(means=basis(fold.means), held_out=held_out))
        return kept

    def score(candidate: S) -> float:
        candidate = coordinate_search(candidate, RIDGE_GRID, None)
        accuracies = []
        for seen, unseen, means, held_out in scaled(candidate.normalisation, candidate.shrinkage):
            if whiten and candidate.error_whitening:
                metric = scaling.error_metric(means, seen, candidate)
                means, held_out = (
                    means @ metric,
                    Examples(held_out.features @ metric, held_out.labels),
                )
            prototypes = fit_kernel_ridge(seen, means, candidate).predict(unseen)
            accuracies.append(nearest_prototype_accuracy(prototypes, held_out))
        return float(np.mean(accuracies))

    return coordinate_search(settings, grid, score if folds else None)
