"""What a classifier has been shown. Its taught heads are worked out afresh from this."""

import dataclasses
import hashlib
from dataclasses import dataclass, field

import numpy as np

from common.data.dataset import Examples
from common.data.rows import blocks, score_blocks_of
from common.data.splits import sampled
from common.features.steps import Chain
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


def _are_among(features: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which rows are also in `others`, but for the rounding of a CSV file or of an encoder."""
    found = np.zeros(len(features), bool)
    if not len(others):
        return found
    centred = others - (centre := others.mean(axis=0))
    half_lengths = np.square(centred).sum(axis=1) / 2
    for block in score_blocks_of(len(features), len(others)):
        rows = features[block]
        nearest = others[((rows - centre) @ centred.T - half_lengths).argmax(axis=1)]
        slack = 1e-4 * np.median(np.abs(nearest), axis=1, keepdims=True)
        found[block] = np.isclose(rows, nearest, rtol=1e-5, atol=slack).all(axis=1)
    return found


@dataclass(frozen=True)
class Lessons:
    """Rows are raw features, and labels are positions among the classifier's names."""

    # A sample of the rows that the method was trained on.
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

    @classmethod
    def of_training(cls, train: Examples) -> "Lessons":
        kept = sampled(train, TRAINING_ROWS, Seed(0))
        return cls(
            Examples(np.array(kept.features, np.float32), kept.labels),
            no_examples(train.features.shape[1]),
            digests_of(train.features),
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

    def has_label_for(self, features: np.ndarray) -> np.ndarray:
        kept = self.labelled.features[:, : features.shape[1]]
        return np.isin(digests_of(features), self.digests) | _are_among(features, kept)

    def with_examples(self, new: Examples, transform: Chain) -> "Lessons":
        """A row that is given again keeps its latest label."""
        digests = digests_of(new.features)
        new = new.take(np.sort(len(digests) - 1 - np.unique(digests[::-1], return_index=True)[1]))
        recent = np.asarray(new.features[-EXAMPLE_ROWS:])
        training, earlier = (
            part.take(~_are_among(part.features, recent)) for part in (self.training, self.examples)
        )
        examples, belief = joined(earlier, new), self.belief
        if len(examples.labels) > EXAMPLE_ROWS:
            kept = _evenly(examples.labels, EXAMPLE_ROWS)
            if belief:
                rest = examples.take(~kept).through(Chain(transform, belief.projection).view)
                belief = belief.with_examples(rest)
            examples = examples.take(kept).through(np.asarray)
        return dataclasses.replace(
            self,
            training=training,
            examples=examples,
            digests=np.union1d(self.digests, digests),
            belief=belief,
        )


def _evenly(labels: np.ndarray, count: int) -> np.ndarray:
    """A mask over `count` rows, for which the classes take turns, each with its latest first."""
    turns = np.empty(len(labels))
    for rows in Examples(labels, labels).rows_by_class():
        turns[rows] = np.arange(len(rows))[::-1]
    return np.isin(np.arange(len(labels)), np.argsort(turns, kind="stable")[:count])
