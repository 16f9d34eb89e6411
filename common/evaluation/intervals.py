"""95% intervals, in percent."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from common.evaluation.metrics import per_class_accuracy
from common.evaluation.scoring import Outcome
from common.evaluation.sections import Intervals

# Fewer held-out classes say next to nothing of how other classes will do.
FEWEST_CLASSES = 5


def interval_of_share(right: int, rows: int) -> tuple[float, float]:
    """Wilson's, which holds for few rows and near 0 or 100."""
    from scipy.stats import binomtest

    low, high = binomtest(right, rows).proportion_ci(method="wilson")
    return 100 * float(low), 100 * float(high)


def interval_over_classes(accuracies: np.ndarray) -> tuple[float, float]:
    """For the mean accuracy of other classes like these: Student's, since the classes are few.

    The spread counts one more class, 50 points from the mean: a few classes may agree by luck.
    """
    from scipy.stats import t

    count, mean = len(accuracies), float(np.mean(accuracies))
    variance = (np.square(accuracies - mean).sum() + 50**2) / count
    margin = float(t.ppf(0.975, max(count - 1, 1)) * np.sqrt(variance / count))
    return max(mean - margin, 0), min(mean + margin, 100)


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
