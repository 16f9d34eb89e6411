"""The seen-unseen trade-off, as one offset is subtracted from the seen classes' scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from common.evaluation.metrics import harmonic_mean, mean_class_accuracy
from common.evaluation.sections import Generalized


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
