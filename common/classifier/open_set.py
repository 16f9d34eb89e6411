"""Whether a row is of any of a classifier's classes. docs/names.md has the method."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from common.classifier.taught_heads import originals_among
from common.classifier.teaching import taking
from common.data.dataset import Examples
from common.errors import UserError
from common.features.scaling import onto_sphere
from common.features.steps import Chain, Formula, Sum, linear, operations, times
from common.model.record import Model

# These were chosen on the training classes of three folders of photographs. A cosine with the
# nearest labelled row counts as this many logits of the best name.
NEARNESS = 30
# Without such rows, the best name is set against this share of the best few common words' logits.
BACKGROUND, BACKGROUND_WORDS = 0.75, 5
# That lead for genuine photographs, in the folder where it was lowest.
USUAL_LEAD = NormalDist(2.0, 1.8)
# Examples of this many classes, or of half of them, stand for all.
TYPICAL_CLASSES = 5
# Between two genuine scores that are nearer than this, rounding would decide.
LEAST_GAP = 0.01
# The share of genuine rows that rejecting may lose.
USUAL_LOSS = 0.05


@dataclass(frozen=True)
class _Largest(Formula):
    """The mean of each row's `count` largest values, as a column."""

    count: int = 1

    def __call__(self, rows: Any) -> Any:
        ops = operations(rows)
        if self.count == 1:
            return ops.max(rows, axis=1, keepdims=True)
        return ops.mean(ops.sort(rows, axis=1)[:, -self.count :], axis=1, keepdims=True)


@dataclass(frozen=True)
class _ShareBelow(Formula):
    """From a column of scores to the share of `genuine` ones that are lower."""

    genuine: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray | None = None) -> "_ShareBelow":
        """`scores` are those of genuine rows, none of which was compared with itself."""
        weights, order = np.ones(len(scores)) if weights is None else weights, np.argsort(scores)
        order = order[weights[order] > 0]
        shares = weights[order] / (weights.sum() + 1)
        return cls(scores[order].astype(np.float32), shares.astype(np.float32))

    def __call__(self, rows: Any) -> Any:
        ops, scores, genuine = operations(rows), rows, self.genuine
        passed = ops.clip((scores - genuine[:-1]) / np.diff(genuine).clip(LEAST_GAP), 0, 1)
        within = ops.sum(passed * self.shares[1:], axis=1, keepdims=True) + float(self.shares[0])
        # Beyond the genuine scores the share goes on smoothly, so that few examples still serve.
        below, above = (
            ops.exp(ops.minimum(gap, 0) / max(float(genuine.std()), 0.1))
            for gap in (scores - float(genuine[0]), float(genuine[-1]) - scores)
        )
        return 1 - above + within * below * above


def _by_names(model: Model, best_name: Chain, examples: Examples | None) -> Chain:
    assert model.named
    common_words = model.named.logits_of(model.width, model.named.background)
    score = Sum((best_name, Chain(common_words, _Largest(BACKGROUND_WORDS), times(-BACKGROUND))))
    genuine = score(examples.features)[:, 0] if examples else np.array(USUAL_LEAD.quantiles(200))
    return Chain(score, _ShareBelow.of(genuine))


def _by_examples(model: Model, best_name: Chain | None, known: Examples, waiting: float) -> Chain:
    """`waiting` is the share of the classes that have no examples."""
    if len(known.labels) < 3:
        raise UserError(
            "to tell what is of no class, this model needs at least 3 labelled rows: teach it "
            "some examples, or its training data if it is of format 1 or 2"
        )
    points = (sphere := onto_sphere(known.features, model.names_width))(known.features)
    cosines = points @ points.T
    groups = originals_among(model, known)
    cosines[groups[:, None] == groups] = -1
    # A class without examples is no nearer to them than a row is to other classes' rows.
    to_others = np.where(known.labels[:, None] == known.labels, -1, cosines).max(axis=1)
    of_names = best_name(known.features)[:, 0] if best_name else 0
    genuine = np.concatenate(
        [of_names + NEARNESS * each for each in (cosines.max(axis=1), to_others)]
    )
    nearness = Chain(sphere, linear(points.T), _Largest(), times(NEARNESS))
    score = Sum((nearness, best_name)) if best_name else nearness
    return Chain(score, _ShareBelow.of(genuine, np.repeat([1 - waiting, waiting], len(points))))


class OpenSetScore:
    """From rows to the share of genuine rows that score lower. `basis` says how that is known."""

    def __init__(self, model: Model, among: str) -> None:
        self._model, self._among = model, among
        classes, labelled = model.head(among).classes, model.support.labelled
        own = labelled.take(np.isin(np.array(model.names, object)[labelled.labels], classes))
        own, shown, best_name = own.through(np.asarray), len(np.unique(own.labels)), None
        if model.named and (named := sorted(set(classes).intersection(model.named.classes))):
            best_name = Chain(model.named.logits(model.width, named), _Largest())

        if best_name and not (2 * shown >= len(classes) and len(own.labels) > 2):
            examples = own if shown >= TYPICAL_CLASSES else None
            self.step = _by_names(model, best_name, examples)
        else:
            waiting = 1 - shown / len(classes)
            examples = labelled if waiting and not best_name else own
            self.step = _by_examples(model, best_name, examples, waiting)
        self.basis = "going by the names alone: examples would tell more"
        if examples:
            self.basis = f"going by {len(examples.labels):,} labelled examples"

    @cached_property
    def _without_names(self) -> "OpenSetScore":
        return OpenSetScore(taking(self._model, self._model.widths[0]), self._among)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        if features.shape[1] != self._model.width:
            return self._without_names(features)
        return self.step(features)[:, 0]


def open_set_score(model: Model, among: str) -> OpenSetScore | None:
    """None for a model that has too few rows to tell."""
    try:
        return OpenSetScore(model, among)
    except UserError:
        return None
