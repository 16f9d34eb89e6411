"""The one classifier: a record of arrays that every score goes through."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from common.data import arrays
from common.data.arrays import Label
from common.data.class_names import ClassIndex, normalise
from common.data.dataset import Examples
from common.data.rows import Rows, score_blocks_of
from common.embedding.embedder import Embedder
from common.errors import UserError
from common.evaluation.probabilities import probabilities
from common.features.network import Network
from common.features.steps import Chain
from common.inference import piles, ranking, storage, teaching
from common.inference.heads import GROUPS, Head
from common.inference.lessons import PILE_ROWS, Lessons, at_most
from common.inference.manifest import require_replaceable
from common.inference.new_classes import with_new_classes
from common.inference.provenance import Provenance
from common.inference.rows_to_classify import in_model_order


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """A trained model of any method. It never changes: teaching it returns a new one.

    Get one from `Classifier.load(folder)`, or from a fitted estimator's `classifier_`. Wherever
    a method takes `X`, that is a table of features or a list of the paths of photographs.
    """

    # These three have an entry for each class. A class without a description has NaN semantics.
    names: tuple[str, ...]
    unseen: np.ndarray
    semantics: np.ndarray
    width: int
    transform: Chain
    # The heads by group, before and after teaching.
    zero_shot: dict[str, Head]
    lessons: Lessons
    taught: dict[str, Head] = field(default_factory=dict)
    generator: Network | None = None
    provenance: Provenance = field(default_factory=Provenance)
    # The user's own label for a name, such as an integer.
    labels: dict[str, Label] = field(default_factory=dict)
    # The names that `among` has left. Empty is all of them.
    only: tuple[str, ...] = ()

    def __repr__(self) -> str:
        counts = f"{len(self.classes_)} classes, {len(self.lessons.examples.labels)} examples"
        return f"<Classifier of {self.provenance.method or 'an unknown method'}: {counts}>"

    # Opening and saving

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open a run, an adapted folder or a saved estimator, of any method and format."""
        return cls(**storage.read(Path(folder).expanduser()))

    def save(self, folder: str | Path) -> None:
        """Write a folder that `load` and the commands open. Only an earlier save is replaced."""
        require_replaceable(folder := Path(folder).expanduser(), self.provenance.method)
        storage.write(self, folder)

    # Classes

    @cached_property
    def heads(self) -> dict[str, Head]:
        heads = self.zero_shot | self.taught
        if not self.only:
            return heads
        heads = {group: head.among(set(self.only)) for group, head in heads.items()}
        # The head of the unseen classes was fitted and calibrated for them alone.
        if len(heads["unseen"].classes) == len(self.only):
            heads["all"] = heads["unseen"]
        return {group: head for group, head in heads.items() if head.classes}

    def head(self, among: str) -> Head:
        if among not in GROUPS:
            raise UserError(f"among must be 'all' or 'unseen', not {among!r}")
        if among not in self.heads:
            raise UserError("none of this model's classes is unseen")
        return self.heads[among]

    def _sorted(self, among: str) -> tuple[np.ndarray, list[int]]:
        """The labels in scikit-learn's order, and the head's column for each."""
        own = [self.labels.get(name, name) for name in self.head(among).classes]
        columns = arrays.sorting(own)
        return arrays.as_array([own[column] for column in columns]), columns

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted: the columns of `predict_proba` and `decision_function`."""
        return self._sorted("all")[0]

    @property
    def unseen_classes_(self) -> np.ndarray:
        """The same for among="unseen": the classes that the method was not trained on."""
        return self._sorted("unseen")[0] if "unseen" in self.heads else self.classes_[:0]

    @property
    def is_described(self) -> np.ndarray:
        return ~np.isnan(self.semantics).any(axis=1)

    def described(self, names: Sequence[str], source: str) -> np.ndarray:
        """The positions of classes that the generator can synthesize."""
        found = arrays.positions(names, self.names, source)
        if len(bare := found[~self.is_described[found]]):
            raise UserError(f"{source}: class {self.names[bare[0]]!r} has no attributes")
        return found

    def require_generator(self, purpose: str) -> Network:
        if self.generator is None:
            raise UserError(f"{purpose} needs a generator, and this model's method has none")
        return self.generator

    def among(self, names: Sequence[Label]) -> Self:
        """A classifier that chooses among these classes only."""
        current = self.head("all").classes
        index, wanted = ClassIndex(current, "the model"), set[str]()
        for name in map(arrays.name_of, [names] if isinstance(names, str) else names):
            if (position := index.find(name)) is None:
                raise UserError(f"the model has no class {name!r}")
            wanted.add(current[position])
        if not wanted:
            raise UserError("name at least one class to choose among")
        return dataclasses.replace(self, only=tuple(name for name in current if name in wanted))

    # Predicting

    def features_of(
        self, X: Any, embedder: Embedder | None = None, taker: str = "Classifier"
    ) -> np.ndarray:
        """Checked rows, in the columns that the model was trained on."""
        if isinstance(X, Rows):
            return cast(np.ndarray, X)
        if paths := arrays.as_paths(X):
            embedder = self.provenance.embedder(embedder or Embedder(), for_images=True)
            return embedder.images(paths).vectors
        given = arrays.as_features(X)
        count, by_heading = given.values.shape[1], given.headings and self.provenance.feature_names
        if count != self.width and not by_heading:
            # In scikit-learn's words, which its checks look for.
            raise UserError(
                f"X has {count} features, but {taker} is expecting {self.width} features as input"
            )
        return in_model_order(given, self.provenance, self.width, "X").values

    def scores(self, features: np.ndarray, among: str) -> Iterator[np.ndarray]:
        """For successive blocks of checked rows, in the columns of `head(among).classes`."""
        head = self.head(among)
        for block in score_blocks_of(len(features), len(head.classes)):
            # `ranking.finite` names a row that overflows.
            with np.errstate(over="ignore", invalid="ignore"):
                scores = head.scores(part := features[block], self.transform(part))
            yield scores

    @property
    def temperatures(self) -> dict[str, float]:
        return {group: head.temperature for group, head in self.heads.items() if head.temperature}

    def temperature(self, among: str) -> float:
        if not (temperature := self.head(among).temperature):
            raise UserError(
                "this model has no calibrated probabilities, because it was trained without "
                "validation or saved in format 1: train it again, or give it examples"
            )
        return temperature

    def _sorted_scores(self, X: Any, among: str) -> Iterator[np.ndarray]:
        columns = self._sorted(among)[1]
        yield np.empty((0, len(columns)), np.float32)
        yield from (s[:, columns] for s in ranking.finite(self.scores(self.features_of(X), among)))

    def decision_function(self, X: Any, among: str = "all") -> np.ndarray:
        """A score for each of `classes_`, or with among="unseen" of `unseen_classes_`."""
        return np.concatenate([*self._sorted_scores(X, among)])

    def predict_proba(self, X: Any, among: str = "all") -> np.ndarray:
        """Calibrated probabilities, in the columns of `decision_function`."""
        temperature = self.temperature(among)
        return probabilities(self.decision_function(X, among).astype(float), temperature)

    def predict(self, X: Any, among: str = "all") -> np.ndarray:
        """The label of each row's best class."""
        best = [scores.argmax(axis=1) for scores in self._sorted_scores(X, among)]
        return self._sorted(among)[0][np.concatenate(best)]

    # Teaching

    def with_examples(self, X: Any, y: ArrayLike) -> Self:
        """A classifier that has learned from labelled rows too.

        A label that it lacks becomes a new class. A row that it was given before takes the new
        label in place of the old one.
        """
        if not len(features := self.features_of(X)):
            return self
        distinct, inverse = arrays.as_labels(y, len(features))
        index, names = ClassIndex(self.names, "the model"), [*map(arrays.name_of, distinct)]
        new = {normalise(n): n for n in reversed(names) if index.find(n) is None}
        grown = self.extended(
            [new[key] for key in sorted(new)], labels=dict(zip(names, distinct, strict=True))
        )
        examples = Examples(features, arrays.positions(distinct, grown.names, "y")[inverse])
        return grown.having(grown.lessons.with_examples(examples, self.transform))

    def with_unlabelled(self, X: Any, among: str = "all") -> Self:
        """A classifier that has learned from a pile of rows, where it safely can.

        among="unseen" says that none is of a seen class. Rows that are unlike the training rows
        are left out, with a warning, and rows in other units are refused.
        """
        if self.head(among) is self.heads.get("unseen"):
            among = "unseen"
        if len(rows := at_most(self.features_of(X), PILE_ROWS)):
            rows = piles.familiar(rows, self.lessons.labelled)
        return self.having(self.lessons.with_pile(rows, among)) if len(rows) else self

    def with_classes(self, attributes: Any, embedder: Embedder | None = None) -> "Classifier":
        """A classifier with more unseen classes, given as those of training were.

        `attributes` is a dict or a DataFrame of vectors or of descriptions, or a list of names.
        """
        given = arrays.as_classes(attributes)
        grown = with_new_classes(
            self, given.table, given.described, embedder or Embedder(), "attributes"
        )
        new = {name: given.labels[name] for name in grown.names[len(self.names) :]}
        return dataclasses.replace(grown, labels=self.labels | new)

    def extended(
        self,
        names: Sequence[str],
        semantics: np.ndarray | None = None,
        synthesized_means: np.ndarray | None = None,
        labels: dict[str, Label] | None = None,
    ) -> Self:
        """With more unseen classes, which the heads do not score yet."""
        if semantics is None:
            semantics = np.full((len(names), self.semantics.shape[1]), np.nan, np.float32)
        belief = self.lessons.belief
        belief = belief and belief.with_classes(synthesized_means, len(names))
        return dataclasses.replace(
            self,
            names=(*self.names, *names),
            unseen=np.append(self.unseen, np.ones(len(names), bool)),
            semantics=np.concatenate([self.semantics, semantics]),
            lessons=dataclasses.replace(self.lessons, belief=belief),
            labels=self.labels | {name: labels[name] for name in names if labels},
            only=self.only and (*self.only, *names),
        )

    def at_temperatures(self, temperatures: Mapping[str, float | None]) -> Self:
        """With those of the zero-shot heads, by group."""
        heads = {
            group: dataclasses.replace(head, temperature=temperatures.get(group))
            for group, head in self.zero_shot.items()
        }
        return dataclasses.replace(self, zero_shot=heads)

    def having(self, lessons: Lessons) -> Self:
        """With these lessons, and the heads that follow from them."""
        pupil = dataclasses.replace(self, lessons=lessons)
        return dataclasses.replace(pupil, taught=teaching.taught_heads(pupil))
