"""From class scores and test rows to the sections of a result, and the seen-unseen trade-off."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from common.data.dataset import Dataset, Examples
from common.data.splits import sampled_tests
from common.evaluation.metrics import (
    calibration_error,
    fit_temperature,
    harmonic_mean,
    interval_over_classes,
    mean_class_accuracy,
    per_class_accuracy,
    probabilities,
    reliability,
)
from common.evaluation.results import Calibration, Details, Generalized, Intervals, Sections

CURVE_POINTS = 200

# From features and "all" or "unseen" to the scores of successive blocks of rows.
Scorer = Callable[[np.ndarray, str], Iterator[np.ndarray]]


@dataclass(frozen=True)
class Contest:
    """For each test row: how far the best seen class leads the best unseen one, and whether
    the best class of the row's own group is its label. That fixes the outcome at any offset.
    """

    labels: np.ndarray
    is_seen: np.ndarray
    seen_lead: np.ndarray
    best_of_own_group: np.ndarray

    def correct(self, offset: float) -> np.ndarray:
        return self.best_of_own_group & ((self.seen_lead > offset) == self.is_seen)

    def scores(self, offset: float) -> Generalized:
        correct = self.correct(offset)
        unseen, seen = (
            mean_class_accuracy(self.labels[rows], correct[rows])
            for rows in (~self.is_seen, self.is_seen)
        )
        return {"unseen": unseen, "seen": seen, "harmonic": harmonic_mean(unseen, seen)}

    def accuracies_at(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(unseen, seen) accuracy at each offset, from one sort of the rows."""

        def gone_over(rows: np.ndarray) -> tuple[np.ndarray, float]:
            """The accuracy at stake in the rows that are classed as unseen, and in all."""
            _, classes, sizes = np.unique(
                self.labels[rows], return_inverse=True, return_counts=True
            )
            stakes = 100 * self.best_of_own_group[rows] / sizes[classes] / len(sizes)
            order = np.argsort(self.seen_lead[rows])
            running = np.concatenate([[0], np.cumsum(stakes[order])])
            return running[np.searchsorted(self.seen_lead[rows][order], offsets, "right")], running[
                -1
            ]

        lost, at_stake = gone_over(self.is_seen)
        return gone_over(~self.is_seen)[0], at_stake - lost

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Every point of the seen-unseen curve."""
        return self.accuracies_at(np.concatenate([[-np.inf], np.unique(self.seen_lead)]))

    def area(self) -> float:
        """AUSUC, in percent."""
        unseen, seen = self.curve()
        return float(np.trapezoid(seen, unseen) / 100)


def best_offset(contests: Sequence[Contest]) -> float:
    """The offset with the highest mean H over validation folds."""
    leads = np.unique(np.concatenate([contest.seen_lead for contest in contests]))
    offsets = np.concatenate([[0], (leads[1:] + leads[:-1]) / 2])
    total = np.zeros(len(offsets))
    for contest in contests:
        unseen, seen = contest.accuracies_at(offsets)
        total += 2 * unseen * seen / np.maximum(unseen + seen, 1e-12)
    return float(offsets[total.argmax()])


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


def over_held_out_classes(folds: Sequence[Outcome], seen_offset: float) -> Intervals:
    """For T, and for the calibrated u. A class that several folds held out counts once."""
    found: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for fold in folds:
        labels, right = fold.unseen_labels, {"top1": fold.correct_among_unseen}
        if contest := fold.generalized:
            right["unseen"] = contest.correct(seen_offset)[-len(labels) :]
        for name, each in right.items():
            for label, accuracy in zip(
                np.unique(labels), per_class_accuracy(labels, each), strict=True
            ):
                found[name][label].append(accuracy)
    intervals = {
        name: list(interval_over_classes(np.array([*map(np.mean, by_class.values())])))
        for name, by_class in found.items()
    }
    return {"classes": len(found["top1"]), "bounds": intervals}


def fit_temperatures(
    folds: Sequence[tuple[Scorer, Dataset]], seen_offset: float = 0, only: str = ""
) -> dict[str, float]:
    """For "unseen" and for "all". `seen_offset` is one that the scorers do not include yet."""
    tables: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {"unseen": [], "all": []}
    for scorer, fold in folds:
        fold, offsets = sampled_tests(fold), np.zeros(len(fold.train.semantics), np.float32)
        offsets[fold.train.seen] = seen_offset
        test = fold.test_unseen.numbered_among(fold.train.unseen)
        tables["unseen"].append((np.concatenate([*scorer(test.features, "unseen")]), test.labels))
        for part in (fold.test_seen, fold.test_unseen):
            if len(part.labels):
                scores = np.concatenate([*scorer(part.features, "all")])
                tables["all"].append((scores - offsets, part.labels))
    return {among: fit_temperature(its) for among, its in tables.items() if only in ("", among)}


def by_setting(outcome: Outcome, prefix: str = "") -> dict[str, Guesses]:
    names = {"unseen": "zsl", "all": "gzsl"}
    return {prefix + names[among]: each for among, each in (outcome.guesses or {}).items()}
