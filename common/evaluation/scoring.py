"""From a predictor and test rows to the sections of a result."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from common.data.dataset import Dataset, Examples
from common.evaluation.calibration import Contest
from common.evaluation.metrics import mean_class_accuracy, per_class_accuracy
from common.evaluation.predictor import score_blocks

CURVE_POINTS = 200


@dataclass(frozen=True)
class Outcome:
    """How a predictor did on each test row. The contest is before calibration."""

    unseen_labels: np.ndarray
    correct_among_unseen: np.ndarray
    contest: Contest | None

    @property
    def generalized(self) -> Contest | None:
        """The contest, if both kinds of class were tested."""
        return self.contest if len(self.unseen_labels) else None

    def sections(self, offset: float | None) -> dict[str, dict[str, float]]:
        sections = {}
        if len(self.unseen_labels):
            top1 = mean_class_accuracy(self.unseen_labels, self.correct_among_unseen)
            sections["zsl"] = {"top1": top1}
        if contest := self.generalized:
            sections["gzsl"] = contest.scores(0)
            if offset is not None:
                sections["gzsl_calibrated"] = contest.scores(offset) | {"ausuc": contest.area()}
        elif self.contest:
            correct = self.contest.correct(offset or 0)
            sections["seen_only"] = {"top1": mean_class_accuracy(self.contest.labels, correct)}
        return sections

    def details(self, class_names: tuple[str, ...]) -> dict[str, Any]:
        """Per-class accuracies and the seen-unseen curve."""

        def by_name(labels: np.ndarray, correct: np.ndarray) -> dict[str, float]:
            names = [class_names[label] for label in np.unique(labels)]
            return dict(zip(names, per_class_accuracy(labels, correct).tolist(), strict=True))

        per_class = {}
        if len(self.unseen_labels):
            per_class["zsl"] = by_name(self.unseen_labels, self.correct_among_unseen)
        if self.contest:
            per_class["gzsl"] = by_name(self.contest.labels, self.contest.correct(0))
        if not self.generalized:
            return {"per_class": per_class}
        curve = np.array(self.generalized.curve())
        kept = np.unique(np.linspace(0, curve.shape[1] - 1, CURVE_POINTS).astype(int))
        unseen, seen = curve[:, kept].round(2).tolist()
        return {"per_class": per_class, "curve": {"unseen": unseen, "seen": seen}}


def evaluate(predictor: keras.Model, dataset: Dataset, built_in_offset: float) -> Outcome:
    test = dataset.test_unseen
    best = [each.argmax(axis=1) for each in score_blocks(predictor, test.features, "unseen")]
    correct = dataset.train.unseen[np.concatenate([np.empty(0, int), *best])] == test.labels
    if not len(dataset.test_seen.labels):
        return Outcome(test.labels, correct, None)

    def winners(examples: Examples, own: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        seen, unseen = dataset.train.seen, dataset.train.unseen
        return [
            (
                each[:, seen].max(axis=1) - each[:, unseen].max(axis=1),
                own[each[:, own].argmax(axis=1)],
            )
            for each in score_blocks(predictor, examples.features, "all")
        ]

    parts = winners(dataset.test_seen, dataset.train.seen) + winners(test, dataset.train.unseen)
    leads, guesses = map(np.concatenate, zip(*parts, strict=True))
    labels = np.concatenate([dataset.test_seen.labels, test.labels])
    is_seen = np.isin(labels, dataset.train.seen)
    contest = Contest(
        labels, is_seen, leads.astype(np.float64) + built_in_offset, guesses == labels
    )
    return Outcome(test.labels, correct, contest)
