"""From class scores and test rows to the sections of a result."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from common.data.dataset import Dataset, Examples
from common.evaluation.calibration import Contest
from common.evaluation.metrics import mean_class_accuracy, per_class_accuracy
from common.evaluation.probabilities import calibration_error, probabilities, reliability
from common.evaluation.sections import Calibration, Details, Sections

CURVE_POINTS = 200

# From features and "all" or "unseen" to the scores of successive blocks of rows.
Scorer = Callable[[np.ndarray, str], Iterator[np.ndarray]]


class Guesses(NamedTuple):
    """For each row: its class, the best class, and that one's score and probability."""

    labels: np.ndarray
    best: np.ndarray
    scores: np.ndarray
    # NaN without a temperature.
    probabilities: np.ndarray


@dataclass(frozen=True)
class Outcome:
    """How a classifier did on each test row. The contest is before calibration.

    `guesses["all"]` has the seen test rows, then the unseen ones. `uncalibrated` is the contest
    of another classifier, if validation chose one for the uncalibrated scores.
    """

    unseen_labels: np.ndarray
    correct_among_unseen: np.ndarray
    contest: Contest | None
    guesses: Mapping[str, Guesses] | None = None
    in_top_five: np.ndarray | None = None
    uncalibrated: Contest | None = None

    @property
    def generalized(self) -> Contest | None:
        """The contest, if both kinds of class were tested."""
        return self.contest if len(self.unseen_labels) else None

    def sections(self, offset: float | None) -> Sections:
        sections = Sections()
        if len(labels := self.unseen_labels):
            sections["zsl"] = {"top1": mean_class_accuracy(labels, self.correct_among_unseen)}
            if self.in_top_five is not None:
                sections["zsl"]["top5"] = mean_class_accuracy(labels, self.in_top_five)
        if contest := self.generalized:
            sections["gzsl"] = (self.uncalibrated or contest).scores(0)
            if offset is not None:
                sections["gzsl_calibrated"] = {**contest.scores(offset), "ausuc": contest.area()}
        elif self.contest:
            correct = self.contest.correct(offset or 0)
            sections["seen_only"] = {"top1": mean_class_accuracy(self.contest.labels, correct)}
        return sections

    def details(self, class_names: tuple[str, ...]) -> Details:
        """Per-class accuracies and the seen-unseen curve."""

        def by_name(labels: np.ndarray, correct: np.ndarray) -> dict[str, float]:
            names = [class_names[label] for label in np.unique(labels)]
            return dict(zip(names, per_class_accuracy(labels, correct).tolist(), strict=True))

        per_class = {}
        if len(self.unseen_labels):
            per_class["zsl"] = by_name(self.unseen_labels, self.correct_among_unseen)
        if contest := self.uncalibrated or self.contest:
            per_class["gzsl"] = by_name(contest.labels, contest.correct(0))
        if not self.generalized:
            return {"per_class": per_class}
        curve = np.array(self.generalized.curve())
        kept = np.unique(np.linspace(0, curve.shape[1] - 1, CURVE_POINTS).astype(int))
        unseen, seen = curve[:, kept].round(2).tolist()
        return {"per_class": per_class, "curve": {"unseen": unseen, "seen": seen}}

    def calibration(self) -> Calibration:
        """Empty if there were no probabilities."""
        bins = {
            among: reliability(guesses.probabilities, guesses.best == guesses.labels)
            for among, guesses in (self.guesses or {}).items()
            if not np.isnan(guesses.probabilities).any()
        }
        found = Calibration(reliability=bins) if bins else Calibration()
        if "unseen" in bins:
            found["error"] = calibration_error(bins["unseen"])
        if "all" in bins:
            found["generalized_error"] = calibration_error(bins["all"])
        return found


def judge(
    scorer: Scorer,
    dataset: Dataset,
    built_in_offset: float = 0,
    temperatures: Mapping[str, float] | None = None,
) -> Outcome:
    test, seen, unseen = dataset.test_unseen, dataset.train.seen, dataset.train.unseen
    guesses: dict[str, Guesses] = {}

    def by_row(among: str, part: Examples, extra: Callable) -> list[np.ndarray]:
        """The fields of `Guesses`, then whatever `extra` makes of each block and its labels."""
        blocks, done, temperature = [], 0, (temperatures or {}).get(among)
        for scores in scorer(part.features, among):
            labels, done = part.labels[done : done + len(scores)], done + len(scores)
            best = scores.argmax(axis=1) if among == "all" else unseen[scores.argmax(axis=1)]
            top = probabilities(scores, temperature).max(1) if temperature else best * np.nan
            blocks.append((labels, best, scores.max(axis=1), top, *extra(scores, labels)))
        return list(map(np.concatenate, zip(*blocks, strict=True)))

    def rank(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray]:
        """Ties count against the true class."""
        own = scores[np.arange(len(labels)), np.searchsorted(unseen, labels)]
        return ((scores >= own[:, None]).sum(axis=1),)

    def winners(own: np.ndarray, scores: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, ...]:
        lead = scores[:, seen].max(axis=1) - scores[:, unseen].max(axis=1)
        return lead, own[scores[:, own].argmax(axis=1)]

    correct, in_top_five = np.empty(0, bool), None
    if len(test.labels):
        *fields, ranks = by_row("unseen", test, rank)
        guesses["unseen"] = Guesses(*fields)
        correct = guesses["unseen"].best == test.labels
        in_top_five = ranks <= 5 if len(unseen) > 5 else None
    if not len(dataset.test_seen.labels):
        return Outcome(test.labels, correct, None, guesses, in_top_five)

    parts = [
        by_row("all", part, partial(winners, own))
        for part, own in ((dataset.test_seen, seen), (test, unseen))
        if len(part.labels)
    ]
    *fields, leads, best_of_own = map(np.concatenate, zip(*parts, strict=True))
    guesses["all"] = Guesses(*fields)
    labels = guesses["all"].labels
    leads = leads.astype(np.float64) + built_in_offset
    contest = Contest(labels, np.isin(labels, seen), leads, best_of_own == labels)
    return Outcome(test.labels, correct, contest, guesses, in_top_five)
