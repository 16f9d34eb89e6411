"""What a classifier has been shown. Its taught heads are worked out afresh from this."""

import dataclasses
import hashlib
from dataclasses import dataclass, field

import numpy as np

from common.data.copies import Sketches
from common.data.dataset import Examples
from common.data.rows import blocks
from common.data.splits import sampled
from common.inference.belief import Belief
from common.randomness import Seed

# The cost of teaching grows with the cube of the labelled rows that are kept.
TRAINING_ROWS, EXAMPLE_ROWS, PILE_ROWS = 1500, 4000, 12_000


def no_examples(width: int) -> Examples:
    return Examples(np.empty((0, width), np.float32), np.empty(0, np.int64))


def joined(first: Examples, second: Examples) -> Examples:
    return Examples(
        np.concatenate([first.features, second.features]),
        np.concatenate([first.labels, second.labels]),
    )


def at_most(rows: np.ndarray, count: int) -> np.ndarray:
    """A sample that is the same every time."""
    if len(rows) <= count:
        return np.asarray(rows)
    return np.asarray(rows[np.sort(Seed(0).numpy().permutation(len(rows))[:count])])


def digests_of(features: np.ndarray) -> np.ndarray:
    rows = (row for block in blocks(len(features)) for row in features[block])
    return np.array([hashlib.sha256(row.tobytes()).digest()[:8] for row in rows], "S8")


def stand_ins_for(train: Examples) -> Examples:
    """Made-up rows with the classes' means, and with the pooled covariance of a sample of `train`.

    They follow from those statistics alone, so that a model gives no training row away. Under a
    Gaussian model they are as like a new row as the real ones are.
    """
    kept = sampled(train, TRAINING_ROWS, Seed(0)).through(np.asarray)
    labels = np.unique(kept.labels, return_inverse=True)[1]

    def centred(rows: np.ndarray) -> np.ndarray:
        return rows - Examples(rows, labels).class_means()[labels]

    residuals = centred(kept.features).astype(np.float64)
    rank = min(len(labels) - labels.max() - 1, residuals.shape[1])
    # The covariance's axes, each as long as the rows' spread along it.
    axes = np.linalg.eigh(residuals @ residuals.T)[1][:, ::-1][:, :rank].T @ residuals
    turn = np.linalg.qr(centred(Seed(0).numpy().standard_normal((len(labels), rank))))[0]
    return Examples((train.class_means()[labels] + turn @ axes).astype(np.float32), kept.labels)


@dataclass(frozen=True)
class Lessons:
    """Rows are raw features, and labels are positions among the classifier's names."""

    # Stand-ins for the rows that the method was trained on.
    training: Examples
    examples: Examples
    # Of labelled rows that were learned from, and may not have been kept.
    digests: np.ndarray = field(default_factory=lambda: np.empty(0, "S8"))
    # Unlabelled rows, by the group of classes that they belong to.
    piles: dict[str, np.ndarray] = field(default_factory=dict)
    # Only where there were enough classes and rows to trust it.
    belief: Belief | None = None
    # The belief's, after "examples" and after "unlabelled" rows, then by group.
    temperatures: dict[str, dict[str, float]] = field(default_factory=dict)
    # How much the belief counts beside kernel ridge, and whether a pile may change it.
    belief_share: float = 1.0
    belief_takes_piles: bool = True
    # Of the training rows, if they were photographs.
    sketches: Sketches | None = None

    @classmethod
    def of_training(cls, train: Examples, are_photographs: bool = False) -> "Lessons":
        return cls(
            stand_ins_for(train),
            no_examples(train.features.shape[1]),
            digests_of(train.features),
            sketches=Sketches.of(train) if are_photographs else None,
        )

    @property
    def labelled(self) -> Examples:
        return joined(self.training, self.examples)

    def narrowed(self, width: int) -> "Lessons":
        """With the first `width` columns of each row."""
        training, examples = (
            part.through(lambda rows: rows[:, :width]) for part in (self.training, self.examples)
        )
        piles = {group: rows[:, :width] for group, rows in self.piles.items()}
        return dataclasses.replace(self, training=training, examples=examples, piles=piles)

    def with_pile(self, rows: np.ndarray, group: str) -> "Lessons":
        """A row that is given again counts once."""
        pile = np.concatenate([self.piles.get(group, rows[:0]), rows])
        pile = pile[np.sort(np.unique(digests_of(pile), return_index=True)[1])]
        return dataclasses.replace(self, piles=self.piles | {group: at_most(pile, PILE_ROWS)})

    def with_examples(self, new: Examples) -> "Lessons":
        """A row that is given again keeps its latest label, and every class keeps an example."""
        digests = np.concatenate([digests_of(self.examples.features), digests_of(new.features)])
        labels = np.concatenate([self.examples.labels, new.labels])
        rows = np.sort(len(digests) - 1 - np.unique(digests[::-1], return_index=True)[1])
        if len(rows) > EXAMPLE_ROWS:
            rows = rows[_evenly(labels[rows], max(EXAMPLE_ROWS, len(np.unique(labels[rows]))))]
        earlier = len(self.examples.labels)
        examples = joined(
            self.examples.take(rows[rows < earlier]), new.take(rows[rows >= earlier] - earlier)
        )
        return dataclasses.replace(
            self, examples=examples, digests=np.union1d(self.digests, digests)
        )


def _evenly(labels: np.ndarray, count: int) -> np.ndarray:
    """A mask over `count` rows, for which the classes take turns, each with its latest first."""
    turns = np.empty(len(labels))
    for rows in Examples(labels, labels).rows_by_class():
        turns[rows] = np.arange(len(rows))[::-1]
    return np.isin(np.arange(len(labels)), np.argsort(turns, kind="stable")[:count])
