"""How sure a difference in T is, with the unseen classes taken as the sample."""

from collections.abc import Mapping, Sequence

import numpy as np

from common.experiments.rendering import Interval, Row
from common.reporting.records import Results

LEVEL = 0.05


def class_accuracies(seeds: Sequence[Results]) -> dict[str, float]:
    """Each unseen class's accuracy, averaged over seeds."""
    found = [results.get("per_class", {}).get("zsl", {}) for results in seeds]
    return {name: float(np.mean([each[name] for each in found])) for name in found[0]}


def interval(accuracies: Mapping[str, float]) -> Interval | None:
    """Student's, for the mean over classes."""
    from scipy import stats

    if len(values := list(accuracies.values())) < 2:
        return None
    half = stats.t.ppf(1 - LEVEL / 2, len(values) - 1) * stats.sem(values)
    return Interval(
        max(float(np.mean(values) - half), 0.0), min(float(np.mean(values) + half), 100.0)
    )


def against(best: Mapping[str, float], own: Mapping[str, float]) -> Row:
    """A paired t-test over classes, with no correction for the number of rows."""
    from scipy import stats

    if len(own) < 2:
        return {"p against best": None, "differs": None}
    gaps = np.array([best[name] - own[name] for name in own])
    if not gaps.any():
        return {"p against best": None, "differs": "is the best"}
    chance = float(stats.ttest_1samp(gaps, 0).pvalue) if gaps.std() > 1e-9 else 0.0
    return {"p against best": float(f"{chance:.2g}"), "differs": "yes" if chance < LEVEL else "no"}
