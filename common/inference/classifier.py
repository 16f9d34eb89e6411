"""The one classifier: a record of arrays that every score goes through."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from common.data import arrays, copies
from common.data.arrays import Label
from common.data.class_names import ClassIndex, normalise, require_one_class_each
from common.data.dataset import Examples
from common.data.given_pictures import Picture, as_pictures
from common.data.rows import Rows, score_blocks_of
from common.embedding.embedder import Embedder
from common.errors import UserError
from common.evaluation.probabilities import probabilities
from common.features.network import Network
from common.features.steps import Chain
from common.inference import no_method, piles, ranking, storage, teaching
from common.inference.familiarity import Familiarity
from common.inference.heads import GROUPS, Head
from common.inference.lessons import PILE_ROWS, Lessons, at_most, digests_of
from common.inference.likeness import onto_sphere
from common.inference.manifest import require_replaceable
from common.inference.names import Names
from common.inference.new_classes import with_new_classes
from common.inference.provenance import NO_METHOD, Provenance
from common.inference.questions import questions
from common.inference.rows_to_classify import in_model_order
from common.settings import IMAGE_ENCODER, NAMES_ENCODER, PROMPT


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """A model of any method, or of none. It never changes: teaching it returns a new one.

    Get one from `from_names`, `from_examples` or `load`, or from a fitted estimator's
    `classifier_`. `X` is a table of features, or pictures: paths, PIL images, encoded bytes, open
    files or uint8 arrays, in a list or alone. Threads may share it.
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
    # For photographs: the names' own scores, which are joined with those of `zero_shot`.
    named: Names | None = None

    def __repr__(self) -> str:
        counts = f"{len(self.classes_)} classes, {len(self.lessons.examples.labels)} examples"
        return f"<Classifier of {self.provenance.method or 'an unknown method'}: {counts}>"

    # Making, opening and saving

    @classmethod
    def from_names(
        cls,
        classes: Any,
        prompt: str = PROMPT,
        encoder: str = NAMES_ENCODER,
        image_encoder: str = IMAGE_ENCODER,
        embedder: Embedder | None = None,
    ) -> Self:
        """A classifier of photographs that needs no labels.

        `classes` lists the names, or is a dict from each name to a description. A name goes where
        `prompt` has {}. `encoder` is a SigLIP model. `image_encoder` is used beside it once the
        classifier is taught with photographs, unless it is empty.
        """
        described, labels = arrays.as_named(classes)
        fields = no_method.named(described, encoder, prompt, image_encoder, embedder or Embedder())
        return cls(**fields, labels=labels)

    @classmethod
    def from_examples(cls, X: Any, y: ArrayLike) -> Self:
        """A classifier of labelled rows alone. For photographs, the labels serve as names too."""
        distinct = arrays.as_labels(y)[0]
        labels = {arrays.name_of(label): label for label in distinct}
        require_one_class_each(labels, labels)
        if pictures := as_pictures(X):
            described = dict.fromkeys(labels, ())
            fields = no_method.named(
                described, NAMES_ENCODER, PROMPT, IMAGE_ENCODER, Embedder(), labels
            )
        else:
            given = arrays.as_features(X, least_rows=1)
            fields = no_method.blank([*labels], given.values.shape[1], feature_names=given.headings)
        return cls(**fields, labels=labels).with_examples(pictures or X, y)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open a run, an adapted folder or a saved estimator, of any method and format."""
        return cls(**storage.read(Path(folder).expanduser()))

    def save(self, folder: str | Path) -> None:
        """Write a folder that `load` and the commands open. Only an earlier save is replaced."""
        require_replaceable(folder := Path(folder).expanduser(), self.provenance.method)
        storage.write(self, folder)

    # Classes

    @property
    def has_method(self) -> bool:
        return self.provenance.method != NO_METHOD

    @cached_property
    def priors(self) -> dict[str, Head]:
        """The heads before any teaching."""
        if not self.named:
            return self.zero_shot
        if not self.has_method:
            return {"all": self.named.alone(self.width)}
        return {
            group: self.named.joined(head, self.transform, self.width)
            for group, head in self.zero_shot.items()
        }

    @cached_property
    def heads(self) -> dict[str, Head]:
        heads = self.priors | self.taught
        if not self.has_method:
            heads["unseen"] = heads["all"]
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

    def columns_by_label(self, among: str) -> list[int]:
        """The head's columns, in the order in which scikit-learn sorts their labels."""
        return arrays.sorting([self.labels.get(name, name) for name in self.head(among).classes])

    def _sorted(self, among: str) -> np.ndarray:
        names = map(self.head(among).classes.__getitem__, self.columns_by_label(among))
        return arrays.as_array([self.labels.get(name, name) for name in names])

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted: the columns of `predict_proba` and `decision_function`."""
        return self._sorted("all")

    @property
    def unseen_classes_(self) -> np.ndarray:
        """The same for among="unseen": the classes that the method was not trained on."""
        return self._sorted("unseen") if "unseen" in self.heads else self.classes_[:0]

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

    @property
    def widths(self) -> tuple[int, ...]:
        """A method that is joined with the names also takes its own features, without theirs."""
        if self.named and self.has_method:
            return self.width - self.named.width, self.width
        return (self.width,)

    @cached_property
    def without_names(self) -> Self:
        """The method alone, with what it can use of the lessons."""
        if len(self.widths) == 1:
            return self
        alone = dataclasses.replace(
            self,
            width=self.widths[0],
            # The first step picks the method's columns.
            transform=Chain(*self.transform.steps[1:]),
            provenance=dataclasses.replace(self.provenance, names_encoder=None),
            named=None,
        )
        return alone.having(self.lessons.narrowed(alone.width))

    def scale_of_own_scores(self, among: str) -> float:
        """What keeps the scores of `without_names` calibrated at this one's temperature."""
        ours, its = (each.head(among).temperature for each in (self, self.without_names))
        return float((ours or 1) / (its or 1))

    def _for(self, features: np.ndarray) -> Self:
        return self if features.shape[1] == self.width else self.without_names

    def sphere_of(self, features: np.ndarray, names_weight: float = 1) -> Chain:
        """The map from rows like these to the points by which they are compared."""
        return onto_sphere(features, self.named.width if self.named else 0, names_weight)

    def _pictures(self, X: Any) -> list[Picture] | None:
        """An encoder's features are never bytes, so such a table is one grey picture."""
        is_grey = isinstance(X, np.ndarray) and (X.ndim, X.dtype) == (2, np.uint8)
        return as_pictures([X] if is_grey and self.provenance.image_encoders else X)

    def features_of(
        self, X: Any, embedder: Embedder | None = None, taker: str = "Classifier"
    ) -> np.ndarray:
        """Checked rows, in the columns that the model was trained on."""
        if isinstance(X, Rows):
            return cast(np.ndarray, X)
        if pictures := self._pictures(X):
            embedder = self.provenance.embedder(embedder or Embedder(), for_images=True)
            return embedder.images(pictures).vectors
        given = arrays.as_features(X)
        count, by_heading = given.values.shape[1], given.headings and self.provenance.feature_names
        if count not in self.widths and not by_heading:
            # In scikit-learn's words, which its checks look for.
            raise UserError(
                f"X has {count} features, but {taker} is expecting {self.width} features as input"
            )
        return in_model_order(given, self, "X").values

    def scores(self, features: np.ndarray, among: str) -> Iterator[np.ndarray]:
        """For successive blocks of checked rows, in the columns of `head(among).classes`."""
        head = self.head(among)
        if (alone := self._for(features)) is not self:
            yield from (
                self.scale_of_own_scores(among) * each for each in alone.scores(features, among)
            )
            return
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
        columns = self.columns_by_label(among)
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
        return self._sorted(among)[np.concatenate(best)]

    def familiarity(self, among: str = "all") -> Familiarity:
        return Familiarity(self, among)

    def known(self, X: Any, among: str = "all") -> np.ndarray:
        """For each row, the share of genuine ones that are less like the classes than it is.

        To reject the rows below 0.05 is to lose about one genuine row in twenty.
        """
        return self.familiarity(among)(self.features_of(X))

    def questions(self, X: Any, count: int, among: str = "all") -> np.ndarray:
        """The numbers of the `count` rows whose labels would teach it most, best first."""
        if not isinstance(count, Integral) or count < 0:
            raise UserError(f"count={count} must be a whole number of rows")
        return questions(self._for(features := self.features_of(X)), features, count, among)

    # Teaching

    def _directions(self, features: np.ndarray) -> np.ndarray:
        return copies.directions(features, self.named.width if self.named else 0)

    def originals(self, examples: Examples) -> np.ndarray:
        """For each row, the number of the first of its near-copies. Only pictures have any."""
        if not self.provenance.image_encoders:
            return np.arange(len(examples.labels))
        return copies.originals(self._directions(examples.features), examples.labels)

    def has_learned(self, features: np.ndarray, truth: Sequence[str] = ()) -> np.ndarray:
        """Which rows it was trained on or taught. With their classes, near-copies count too."""
        lessons = (model := self._for(features)).lessons
        found = np.isin(digests_of(features), lessons.digests)
        if not self.provenance.image_encoders:
            return found
        positions = {name: position for position, name in enumerate(self.names)}
        labels = [positions.get(name, -1) for name in truth] or [-1] * len(found)
        rows, known = (
            Examples(features, np.array(labels)),
            lessons.examples.through(model._directions),
        )
        reach = copies.reach_of(known.features, known.labels)
        found |= copies.are_copies(rows.through(model._directions), known, reach)
        return found | lessons.sketches.include(rows) if lessons.sketches else found

    def before_photographs(self, embedder: Embedder | None = None) -> Self:
        """The same, with the encoders that a lesson of photographs needs."""
        return cast(Self, no_method.with_second_encoder(self, embedder or Embedder()))

    def with_examples(self, X: Any, y: ArrayLike) -> Self:
        """A classifier that has learned from labelled rows too.

        A label that it lacks becomes a new class. A row that it was given before takes the new
        label in place of the old one.
        """
        if pictures := self._pictures(X):
            model = self.before_photographs()
            return model.with_examples(model.features_of(pictures), y)
        if not len(features := self.features_of(X)):
            return self
        if (alone := self._for(features)) is not self:
            return alone.with_examples(features, y)
        distinct, inverse = arrays.as_labels(y, len(features))
        index, names = ClassIndex(self.names, "the model"), [*map(arrays.name_of, distinct)]
        new = {normalise(n): n for n in reversed(names) if index.find(n) is None}
        require_one_class_each(new.values(), [*self.names, *names])
        grown = self.extended(
            [new[key] for key in sorted(new)], labels=dict(zip(names, distinct, strict=True))
        )
        examples = Examples(features, arrays.positions(distinct, grown.names, "y")[inverse])
        lessons = grown.lessons
        if self.provenance.image_encoders:
            # A picture that was embedded again may differ in its last digits.
            earlier, given = map(self._directions, (lessons.examples.features, features))
            is_replaced = copies.nearest_distances(earlier, given) < copies.ROUNDING
            lessons = dataclasses.replace(lessons, examples=lessons.examples.take(~is_replaced))
        return grown.having(lessons.with_examples(examples))

    def with_unlabelled(self, X: Any, among: str = "all") -> Self:
        """A classifier that has learned from a pile of rows, where it safely can.

        among="unseen" says that none is of a seen class. Rows that are unlike the training rows
        are left out, with a warning, and rows in other units are refused.
        """
        if pictures := self._pictures(X):
            model = self.before_photographs()
            return model.with_unlabelled(model.features_of(pictures), among)
        if self.head(among) is self.heads.get("unseen"):
            among = "unseen" if self.has_method else "all"
        if (alone := self._for(rows := at_most(self.features_of(X), PILE_ROWS))) is not self:
            return alone.with_unlabelled(rows, among)
        if len(rows):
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
