"""Choosing the settings that need no training, on validation folds."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from common.data.dataset import Examples, TrainingSet
from common.data.splits import Folds
from common.evaluation.metrics import nearest_prototype_accuracy, top1
from common.features import scaling
from common.features.semantics import fit_kernel_ridge, fit_semantic_transform, has_mixed_units
from common.features.steps import Affine, Chain, RowMap, linear
from common.randomness import Seed
from common.settings import FitSettings

if TYPE_CHECKING:
    from common.methods.fit import Fit

S = TypeVar("S", bound=FitSettings)
Grid = Mapping[str, Sequence[Any]]

# The first value of each is where a search starts, and what --novalidate uses.
RIDGE_GRID = {"ridge_penalty": (0.1, 0.01, 0.03, 0.3, 1.0), "ridge_gamma": (0.3, 0.1, 1.0)}
WHITENING_GRID = {"shrinkage": (0.6, 0.3, 0.8, 0.92), "error_whitening": (0.3, 0.0, 1.0)}
NORMALISATION_GRID = {"normalisation": ("unit", "none", "root")}
# Zero is left out: it would make the result depend on a constant added to every feature.
ORIGIN_GRID = {"origin": ("minimum", "mean")}
SEMANTIC_GRID = {"attribute_power": (1.0, 0.6), "semantic_spectrum": (1.0, 1.5)}
TEXT_GRID = {"text_weight": (0.5, 0.0, 0.15, 0.3, 0.7, 1.0)}
# Rescaling attributes that need none gains or loses about this much by chance.
RESCALING_GAIN = 2.0
# A step past an edge only follows a trend that the grid has shown, so it needs less of a gain.
EDGE_GAIN_SHARE = 0.1


def coordinate_search(
    settings: S,
    grid: Grid,
    score: Callable[[S], float] | None,
    rounds: int = 1,
    min_gain: float = 0,
    deadline: float = math.inf,
) -> S:
    """Fill the auto settings in `grid`, changing one at a time if that gains over `min_gain`.

    A positive number goes on past its grid's edge, within its bounds, for as long as that gains.
    """
    free = {name: values for name, values in grid.items() if getattr(settings, name) is None}
    best = replace(settings, **{name: values[0] for name, values in free.items()})
    if score is None:
        return best
    remembered = cache(score)
    for name in [*free] * rounds:
        if time.monotonic() > deadline:
            break
        rivals = [replace(best, **{name: value}) for value in free[name]]
        best_score, rival = remembered(best), max(rivals, key=remembered)
        if remembered(rival) > best_score + min_gain:
            best = rival
        while value := _past_edge(best, name, free[name]):
            rival = replace(best, **{name: value})
            if remembered(rival) <= remembered(best) + EDGE_GAIN_SHARE * min_gain:
                break
            best, free[name] = rival, (*free[name], value)
    return best


def _past_edge(settings: FitSettings, name: str, tried: Sequence[Any]) -> Any:
    """The next value outwards, if the setting has the least or the greatest of those `tried`."""
    value = getattr(settings, name)
    bounds = settings.__dataclass_fields__[name].metadata.get("bounds", {})
    if type(value) not in (int, float) or min(tried) < value < max(tried) or len(tried) == 1:
        return None
    if isinstance(value, int):
        outward: float = value // 2 if value == min(tried) else value * 2
    else:
        outward = float(f"{value / 3 if value == min(tried) else value * 3:.1g}")
    outward = min(max(outward, bounds.get("at_least", 0)), bounds.get("at_most", math.inf))
    return None if outward in tried or outward >= bounds.get("below", math.inf) else outward


class Solvable(ABC, Generic[S]):
    """A method on one training set, with what its settings do not change worked out once."""

    transform: Chain

    @abstractmethod
    def scores(self, settings: S) -> RowMap:
        """From transformed rows to every class's score."""


class Bilinear(Solvable[S]):
    """A class's score is the product of a row and of weights that its vector gives."""

    prepare: Chain
    # Every class's, prepared.
    semantics: np.ndarray

    @abstractmethod
    def solve(self, settings: S) -> Affine | Chain:
        """From a prepared class vector to its weights."""

    def scores(self, settings: S) -> Affine:
        return linear(self.solve(settings)(self.semantics).T)

    @classmethod
    def fit(cls: Any, train: TrainingSet, settings: S, seed: Seed) -> "Fit":
        generator = Chain((problem := cls(train, settings)).prepare, problem.solve(settings))
        # Here, so that commands that only predict need not import TensorFlow.
        from common.methods.fit import Fit

        return Fit(problem.transform, generator.model(train.semantics.shape[1], "generator"))


def choose_by_top1(
    folds: Folds, settings: S, grid: Grid, pose: Callable[[TrainingSet, S], Solvable[S]]
) -> S:
    """The feature space, then the best of `grid`, for a method that is quick to solve again."""
    settings, posed = choose_feature_space(folds, settings), []
    for fold in folds:
        problem = pose(fold.train, settings)
        posed.append((problem, fold.train.unseen, fold.test_unseen.through(problem.transform)))

    def score(candidate: S) -> float:
        return sum(
            top1(problem.scores(candidate)(test.features)[:, unseen], unseen, test.labels)
            for problem, unseen, test in posed
        )

    return coordinate_search(settings, grid, score if folds else None, 2, deadline=folds.deadline)


def with_ridge_defaults(settings: S) -> S:
    return coordinate_search(settings, RIDGE_GRID, None)


class _Fold(NamedTuple):
    """What is kept of a fold between candidates: no training rows."""

    seen: np.ndarray
    unseen: np.ndarray
    means: np.ndarray
    held_out: Examples


class _SpaceScorer:
    """How often the nearest kernel-ridge prototype is right, with the costly parts remembered."""

    def __init__(self, folds: Folds) -> None:
        self._folds = folds
        self._normalised: dict[tuple, list[tuple[_Fold, scaling.ClassMoments | Chain]]] = {}
        self._scaled: dict[tuple, list[_Fold]] = {}
        self._semantics: dict[tuple, np.ndarray] = {}

    def _normalise(
        self, candidate: FitSettings
    ) -> list[tuple[_Fold, scaling.ClassMoments | Chain]]:
        kept: list[tuple[_Fold, scaling.ClassMoments | Chain]] = []
        for fold in self._folds:
            train, test = fold.train, fold.test_unseen.numbered_among(fold.train.unseen)
            normalise = scaling.fit_normalisation(train.features, candidate)
            rows = Examples(normalise.view(train.features), train.labels)
            held_out = Examples(normalise.view(test.features), test.labels)
            if candidate.scaling == "whiten":
                moments = scaling.ClassMoments.of(rows)
                kept.append((_Fold(train.seen, train.unseen, moments.means, held_out), moments))
            else:
                scale = scaling.fit_scaling(rows, train.semantics[train.seen], candidate)
                kept.append((_Fold(train.seen, train.unseen, rows.class_means(), held_out), scale))
        return kept

    def _spaces(self, candidate: FitSettings) -> list[_Fold]:
        kind = (candidate.normalisation, candidate.normalisation != "none" and candidate.origin)
        if (key := (*kind, candidate.shrinkage)) in self._scaled:
            return self._scaled[key]
        if kind not in self._normalised:
            self._normalised.clear()
            self._normalised[kind] = self._normalise(candidate)
        self._scaled[key] = []
        for fold, basis in self._normalised[kind]:
            if isinstance(basis, scaling.ClassMoments):
                assert candidate.shrinkage
                basis = Chain(scaling.fit_whitening(basis, candidate.shrinkage, class_span=True))
            held_out = Examples(basis(fold.held_out.features), fold.held_out.labels)
            self._scaled[key].append(fold._replace(means=basis(fold.means), held_out=held_out))
        return self._scaled[key]

    def _prepared(self, candidate: FitSettings) -> np.ndarray:
        key = tuple(
            getattr(candidate, n) for n in ("attribute_scaling", *SEMANTIC_GRID, *TEXT_GRID)
        )
        if key not in self._semantics:
            raw = self._folds.train.semantics[self._folds.train.seen]
            self._semantics[key] = fit_semantic_transform(raw, candidate)(raw)
        return self._semantics[key]

    def __call__(self, candidate: FitSettings) -> float:
        candidate = with_ridge_defaults(candidate)
        semantics, accuracies = self._prepared(candidate), []
        for seen, unseen, means, held_out in self._spaces(candidate):
            if candidate.scaling == "whiten" and candidate.error_whitening:
                metric = scaling.error_metric(means, semantics[seen], candidate)
                means = means @ metric
                held_out = Examples(held_out.features @ metric, held_out.labels)
            regression = fit_kernel_ridge(semantics[seen], means, candidate).predict
            accuracies.append(nearest_prototype_accuracy(regression(semantics[unseen]), held_out))
        return float(np.mean(accuracies))


def choose_feature_space(folds: Folds, settings: S, ridge_prototypes: bool = False) -> S:
    """Choose the space in which the nearest kernel-ridge prototype is most often right."""
    whiten, semantics = settings.scaling == "whiten", folds.train.semantics
    attributes = semantics[:, : semantics.shape[1] - settings.text_columns]
    grid: dict[str, Sequence[Any]] = {}
    if attributes.shape[1] and settings.text_columns:
        grid |= TEXT_GRID
    grid |= SEMANTIC_GRID
    if ridge_prototypes or (whiten and settings.error_whitening != 0):
        grid |= RIDGE_GRID
    grid |= (WHITENING_GRID if whiten else {}) | NORMALISATION_GRID | ORIGIN_GRID
    score = _SpaceScorer(folds) if folds else None

    # First, because no other choice means anything while one attribute drowns the rest.
    scalings = ("range", "none") if has_mixed_units(attributes) else ("none", "range")
    start = coordinate_search(settings, grid, None)
    first = coordinate_search(
        start, {"attribute_scaling": scalings}, score, min_gain=RESCALING_GAIN
    )
    settings = replace(settings, attribute_scaling=first.attribute_scaling)
    return coordinate_search(settings, grid, score, deadline=folds.deadline)
