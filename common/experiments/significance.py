"""Whether two runs differ by more than their seeds and their test classes explain."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from common.evaluation.metrics import harmonic_mean
from common.evaluation.results import Results
from common.reporting.tables import Interval, Row

LEVEL = 0.05


def class_interval(accuracies: Mapping[str, float]) -> Interval | None:
    """Student's, for the mean over classes, which are taken as the sample."""
    from scipy import stats

    if len(values := list(accuracies.values())) < 2:
        return None
    half = stats.t.ppf(1 - LEVEL / 2, len(values) - 1) * stats.sem(values)
    return Interval(
        max(float(np.mean(values) - half), 0.0), min(float(np.mean(values) + half), 100.0)
    )


class Scores(NamedTuple):
    """One run's accuracy for each test class: among the unseen classes, and among all."""

    validation_top1: float
    top1: Sequence[float]
    unseen: Sequence[float] = ()
    seen: Sequence[float] = ()

    @classmethod
    def of(cls, results: Results) -> "Scores":
        among_unseen, among_all = (results["per_class"].get(part, {}) for part in ("zsl", "gzsl"))
        return cls(
            results["validation"]["zsl"]["top1"],
            list(among_unseen.values()),
            [each for name, each in among_all.items() if name in among_unseen],
            [each for name, each in among_all.items() if name not in among_unseen],
        )

    def parts(self, metric: str) -> list[np.ndarray]:
        """The groups of classes from whose means `metric` follows."""
        return [*map(np.asarray, [self.top1] if metric == "T" else [self.unseen, self.seen])]


class Gap(NamedTuple):
    difference: float
    low: float
    high: float
    seeds: int
    # The chance of a difference this large, either way, if there is none.
    p: float


def _figure(parts: Sequence[np.ndarray]) -> float:
    means = [float(part.mean()) for part in parts]
    return means[0] if len(means) == 1 else harmonic_mean(*means)


def gap(first: Sequence[Scores], second: Sequence[Scores], metric: str) -> Gap:
    """The mean of `first` less `second`, which are paired by seed and by class.

    The seeds and each group of classes are a source of error. The jackknife gives each one's
    variance, and Welch's formula the degrees of freedom of their sum.
    """
    from scipy import stats

    sides = [[each.parts(metric) for each in side] for side in (first, second)]

    def by_seed(group: int = -1, left_out: int = 0) -> np.ndarray:
        def kept(parts: list[np.ndarray]) -> list[np.ndarray]:
            return [np.delete(p, left_out) if n == group else p for n, p in enumerate(parts)]

        ours, theirs = ([_figure(kept(run)) for run in side] for side in sides)
        return np.subtract(ours, theirs)

    differences, sizes = by_seed(), [len(part) for part in sides[0][0]]
    mean, seeds = float(differences.mean()), len(differences)
    if min(sizes) < 2:
        return Gap(mean, -100, 100, seeds, 1.0)
    # Each is a variance and its degrees of freedom.
    sources = [(differences.var(ddof=1) / seeds, seeds - 1)] if seeds > 1 else []
    for group, size in enumerate(sizes):
        without_each = [by_seed(group, left_out).mean() for left_out in range(size)]
        sources.append(((size - 1) * np.var(without_each), size - 1))
    if not (variance := sum(each for each, _ in sources)):
        return Gap(mean, mean, mean, seeds, float(not mean))
    freedom = variance**2 / sum(each**2 / degrees for each, degrees in sources)
    margin = float(stats.t.ppf(1 - LEVEL / 2, freedom) * np.sqrt(variance))
    p = float(2 * stats.t.sf(abs(mean) / np.sqrt(variance), freedom))
    return Gap(mean, mean - margin, mean + margin, seeds, p)


def class_accuracies(runs: Sequence[Results], metric: str = "T") -> list[dict[str, float]]:
    """For T, of the unseen classes; for H, of those and the seen ones, among all.

    Each is the mean over the runs in which the class has that role.
    """
    roles = [defaultdict[str, list[float]](list) for _ in range(1 if metric == "T" else 2)]
    for per_class in (results.get("per_class", {}) for results in runs):
        for name, accuracy in per_class.get("zsl" if metric == "T" else "gzsl", {}).items():
            roles[name not in per_class.get("zsl", ())][name].append(accuracy)
    return [{name: float(np.mean(its)) for name, its in role.items()} for role in roles]


def against_best(own: Sequence[Results], rows: Iterable[Sequence[Results]], metric: str) -> Row:
    """Paired over classes, with no correction for the number of `rows`. For T it is a t-test."""
    prefix = "" if metric == "T" else f"{metric} "
    p, differs = f"{prefix}p against best", f"{prefix}differs"
    ours = class_accuracies(own, metric)
    if min(map(len, ours)) < 2:
        return {p: None, differs: None}

    def scores(runs: Sequence[Results]) -> Scores:
        roles = zip(class_accuracies(runs, metric), ours, strict=True)
        parts = [[role[name] for name in names] for role, names in roles]
        return Scores(0, *parts) if metric == "T" else Scores(0, (), *parts)

    def mean(runs: Sequence[Results]) -> float:
        each = ([np.array([*its.values()]) for its in class_accuracies([r], metric)] for r in runs)
        return float(np.mean([*map(_figure, each)]))

    alike = (row for row in rows if [*map(set, class_accuracies(row, metric))] == [*map(set, ours)])
    if (best := scores(max(alike, key=mean))) == scores(own):
        return {p: None, differs: "is the best"}
    chance = gap([best], [scores(own)], metric).p
    return {p: float(f"{chance:.2g}"), differs: "yes" if chance < LEVEL else "no"}
