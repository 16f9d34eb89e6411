"""How many rows to synthesize for each class."""

from collections.abc import Callable, Collection, Mapping

from common.data.dataset import TrainingSet
from common.settings import ScoringSettings

# With real seen rows, a trained classifier's bias follows the ratio of synthesized to real.
RATIOS_TO_REAL = (1, 3, 9, 27)
NEIGHBOUR_COUNTS, MEAN_COUNTS, LINEAR_COUNTS = (1, 10, 50), (200,), (30, 100, 300)
# More unseen rows can help T and yet tip H, so each of these gets a count of its own.
FIGURES = ("T", "H", "calibrated_H")


def candidates(settings: ScoringSettings, train: TrainingSet) -> list[int]:
    """The counts that validation may try, in ascending order."""
    if settings.samples_per_class:
        return [settings.samples_per_class]
    real_seen = settings.seen_features == "real"
    counts: tuple[int, ...] = LINEAR_COUNTS
    if settings.classifier not in ("softmax", "svm"):
        counts = MEAN_COUNTS if settings.reads_means else NEIGHBOUR_COUNTS
    elif real_seen:
        counts = tuple(
            round(ratio * len(train.labels) / len(train.seen)) for ratio in RATIOS_TO_REAL
        )
    elif settings.linear_samples:
        counts = (settings.linear_samples,)
    most = most_for_each(len(train.unseen if real_seen else train.semantics), settings)
    return sorted({min(count, most) for count in counts})


def most_for_each(classes: int, settings: ScoringSettings) -> int:
    """A class's share of the bound on all rows."""
    averaged = settings.reads_means and settings.max_averaged_rows
    most = max((averaged or settings.max_synthesized_rows) // classes, 1)
    # Even, or one row would have no opposite.
    return most - most % 2 if settings.paired_noise and most > 1 else most


def default(settings: ScoringSettings, train: TrainingSet) -> int:
    """Without validation: the middle candidate."""
    counts = candidates(settings, train)
    return counts[len(counts) // 2]


def climb(
    counts: list[int], measure: Callable[[int, Collection[str]], Mapping[str, float]]
) -> dict[str, int]:
    """For each figure, go up the counts until it falls, since each costs several times the last.

    `measure` is given a count and the `FIGURES` that are still rising, and scores those it can.
    """
    last = measure(counts[0], FIGURES)
    best = dict.fromkeys(last, counts[0])
    for count in counts[1:]:
        found = measure(count, last.keys())
        if not (last := {name: found[name] for name in last if found[name] >= last[name]}):
            break
        best |= dict.fromkeys(last, count)
    return best
