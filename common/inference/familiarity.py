"""Whether a row is of any of a classifier's classes. docs/names.md has the method."""

from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from common.data.rows import score_blocks_of
from common.errors import UserError

if TYPE_CHECKING:
    from common.inference.classifier import Classifier

# These were chosen on the training classes of three folders of photographs. A cosine with the
# nearest labelled row counts as this many logits of the best name.
NEARNESS = 30
# Without such rows, the best name is set against this share of the best few common words' logits.
BACKGROUND, BACKGROUND_WORDS = 0.75, 5
# That lead for genuine photographs, in the folder where it was lowest.
USUAL_LEAD = NormalDist(2.0, 1.8)
# Examples of this many classes, or of half of them, stand for all.
TYPICAL_CLASSES = 5


class Familiarity:
    """From rows to the share of genuine rows that score lower. `basis` says how that is known."""

    def __init__(self, model: "Classifier", among: str) -> None:
        self._model, self._among = model, among
        classes, labelled = model.head(among).classes, model.lessons.labelled
        own = labelled.take(np.isin(np.array(model.names, object)[labelled.labels], classes))
        own, shown = own.through(np.asarray), len(np.unique(own.labels))
        with_names = set(model.named.classes if model.named else ())
        named = [name for name in classes if name in with_names]
        self._logits = model.named.logits(model.width, named) if model.named and named else None
        self._points: np.ndarray | None = None
        is_half_shown = 2 * shown >= len(classes) and len(own.labels) > 2

        if self._logits and not is_half_shown:
            if shown >= TYPICAL_CLASSES:
                self.basis = f"going by {len(own.labels):,} labelled examples"
                self._calibrate(self._scores(own.features))
            else:
                self.basis = "going by the names alone: examples would tell more"
                self._calibrate(np.array(USUAL_LEAD.quantiles(200)))
            return
        waiting = 1 - shown / len(classes)
        known = labelled if waiting and not self._logits else own
        if len(known.labels) < 3:
            raise UserError(
                "to tell what is of no class, this model needs at least 3 labelled rows: give "
                "zsl adapt some --examples, or --dataset if the model is of format 1 or 2"
            )
        self.basis = f"going by {len(known.labels):,} labelled examples"
        self._sphere = model.sphere_of(known.features)
        self._points = points = self._sphere(known.features)
        cosines = points @ points.T
        np.fill_diagonal(cosines, -1)
        # A class without examples is no nearer to them than a row is to other classes' rows.
        to_others = np.where(known.labels[:, None] == known.labels, -1, cosines).max(axis=1)
        of_names = self._of_names(known.features)
        scores = [of_names + NEARNESS * each for each in (cosines.max(axis=1), to_others)]
        self._calibrate(np.concatenate(scores), np.repeat([1 - waiting, waiting], len(points)))

    def _of_names(self, features: np.ndarray) -> np.ndarray:
        return self._logits(features).max(axis=1) if self._logits else np.zeros(len(features))

    def _calibrate(self, scores: np.ndarray, weights: np.ndarray | None = None) -> None:
        """`scores` are those of genuine rows, none of which was compared with itself."""
        weights = np.ones(len(scores)) if weights is None else weights
        order = np.argsort(scores)
        order = order[weights[order] > 0]
        self._genuine, weights = scores[order].astype(np.float64), weights[order]
        self._shares = np.cumsum(weights) / (weights.sum() + 1)

    def _scores(self, features: np.ndarray) -> np.ndarray:
        if self._points is not None:
            nearest = (self._sphere(features) @ self._points.T).max(axis=1)
            return self._of_names(features) + NEARNESS * nearest
        named = self._model.named
        assert named
        others = np.sort(named.logits_of(self._model.width, named.background)(features), axis=1)
        return self._of_names(features) - BACKGROUND * others[:, -BACKGROUND_WORDS:].mean(axis=1)

    @cached_property
    def _without_names(self) -> "Familiarity":
        return Familiarity(self._model.without_names, self._among)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        if features.shape[1] != self._model.width:
            return self._without_names(features)
        parts = score_blocks_of(len(features), max(len(self._genuine), len(self._model.names)))
        scores = np.concatenate([[], *(self._scores(np.asarray(features[b])) for b in parts)])
        genuine, spread = self._genuine, max(self._genuine.std(), 0.1)
        # Beyond the genuine scores the share goes on smoothly, so that few examples still serve.
        below, above = (
            np.exp(np.minimum(gap, 0) / spread)
            for gap in (scores - genuine[0], genuine[-1] - scores)
        )
        return 1 - above + np.interp(scores, genuine, self._shares) * below * above
