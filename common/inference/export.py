"""The saved models of a run, and how they take new classes, examples and unlabelled rows."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import keras
import numpy as np
from keras import KerasTensor, ops

from common.data.class_names import ClassIndex, normalise, tidy
from common.data.class_vectors import Attributes
from common.data.dataset import Examples
from common.errors import UserError
from common.evaluation.predictor import (
    build_predictor,
    class_names_of,
    predictor_of_scores,
    score_blocks,
)
from common.evaluation.sample_counts import most_for_each
from common.evaluation.synthesis import lazily, prototypes_of, stand_ins
from common.features.steps import Affine
from common.files import file_digest
from common.inference import ranking
from common.inference.about import BELIEF, GENERATOR, PREDICTOR, About, Stored, matching_columns
from common.inference.belief import Belief
from common.randomness import Seed
from common.settings import ScoringSettings
from common.training.saved_models import load_model, save_model


@dataclass(frozen=True)
class Export:
    """A trained model. `semantics` has a row for each class of the output `all`."""

    predictor: keras.Model
    # None for a method that gives class scores.
    generator: keras.Model | None
    semantics: np.ndarray
    attribute_names: tuple[str, ...]
    scoring: ScoringSettings
    seed: int
    about: About = field(default_factory=About)
    belief: Belief | None = None

    def save(self, folder: Path) -> None:
        save_model(self.predictor, folder / PREDICTOR)
        parts = {PREDICTOR: self.predictor, GENERATOR: self.generator, BELIEF: self.belief}
        if self.generator is not None:
            save_model(self.generator, folder / GENERATOR)
        if self.belief:
            self.belief.save(folder / BELIEF)
        files = {
            name: file_digest(folder / name) for name, part in parts.items() if part is not None
        }
        rows = (None if np.isnan(row[0]) else row.tolist() for row in self.semantics)
        semantics = dict(zip(self.classes("all"), rows, strict=True))
        Stored(self.seed, self.scoring, self.attribute_names, semantics, self.about, files).write(
            folder
        )

    @classmethod
    def load(cls, folder: Path) -> "Export":
        stored = Stored.read(folder)
        predictor = load_model(folder / PREDICTOR)
        if "all_class" not in (layer.name for layer in predictor.layers):
            raise UserError(f"{folder / PREDICTOR} is not a model that this package saved")
        return cls(
            predictor,
            load_model(folder / GENERATOR) if GENERATOR in stored.files else None,
            stored.semantics_of(class_names_of(predictor, "all"), folder),
            stored.attribute_names,
            stored.scoring,
            stored.seed,
            stored.about,
            Belief.load(folder / BELIEF) if BELIEF in stored.files else None,
        )

    @property
    def transform(self) -> keras.Model:
        return self.predictor.get_layer("transform")

    @property
    def width(self) -> int:
        return self.predictor.input_shape[1]

    def classes(self, among: str) -> list[str]:
        return class_names_of(self.predictor, among)

    def scores(self, features: np.ndarray, among: str) -> Iterator[np.ndarray]:
        return score_blocks(self.predictor, features, among)

    def top_classes(
        self, features: np.ndarray, among: str, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The columns of each row's `count` best classes, and their scores."""
        best = list(ranking.best_of(self.scores(features, among), count))
        return np.concatenate([b.columns for b in best]), np.concatenate([b.scores for b in best])

    def require_width(self, features: np.ndarray, source: str) -> None:
        ranking.require_width(features.shape[1], self.width, source)

    def require_generator(self, purpose: str) -> keras.Model:
        if self.generator is None:
            raise UserError(f"{purpose} needs a generator, and this model's method has none")
        return self.generator

    def described(self, names: Sequence[str], source: str) -> np.ndarray:
        """The positions of classes that the generator can synthesize."""
        index, found = ClassIndex(self.classes("all"), "the model"), []
        for name in names:
            if (position := index.find(name)) is None or np.isnan(self.semantics[position, 0]):
                raise UserError(f"{source}: class {name!r} has no attributes")
            found.append(position)
        return np.array(found, np.int64)

    # New classes

    def with_classes(self, added: Attributes, source: str) -> "Export":
        """Add unseen classes. The classifiers are refitted on synthesized rows alone."""
        generator = self.require_generator("adding classes")
        names, semantics = added.class_names, self.in_trained_order(added, source)
        old, new = self.classes("all"), []
        known = dict(zip(map(normalise, old), self.semantics, strict=True))
        for row in sorted(range(len(names)), key=lambda row: normalise(names[row])):
            if normalise(names[row]) not in known:
                new.append(row)
            elif not np.allclose(known[normalise(names[row])], semantics[row], atol=1e-5):
                raise UserError(
                    f"{source}: the model has class {names[row]!r} with other attributes"
                )
        if not new:
            return self

        everything, seed = np.concatenate([self.semantics, semantics[new]]), Seed(self.seed)
        all_names, grown = [*old, *(names[row] for row in new)], self
        if self.belief:
            means = prototypes_of(generator, semantics[new], seed.child("prototypes"))
            grown = dataclasses.replace(self, belief=self.belief.with_classes(means, len(new)))
        grown = dataclasses.replace(grown, semantics=everything)
        if grown.belief and self.about.adapted_to != "nothing":
            return grown._predicting_from(grown.belief, all_names, self.about.adapted_to)

        seen = np.flatnonzero(~np.isin(old, self.classes("unseen")))
        unseen = np.setdiff1d(np.arange(len(everything)), seen)
        most = most_for_each(len(everything), self.scoring)
        count = min(self.scoring.samples_per_class or 1, most)
        # An offset that was chosen against real seen rows does not fit synthesized ones.
        offset = self.scoring.seen_offset if self.scoring.seen_features == "synthesized" else None
        scoring = dataclasses.replace(
            self.scoring, seen_features="synthesized", samples_per_class=count, seen_offset=offset
        )
        rows = stand_ins(
            generator, everything, seen, unseen, count, seed.child("synthesis"), settings=scoring
        )
        predictor = build_predictor(
            self.transform, rows, unseen, all_names, scoring, seed.child("classifier")
        )
        return dataclasses.replace(grown, predictor=predictor, scoring=scoring)

    def in_trained_order(self, added: Attributes, source: str, text_columns: int = 0) -> np.ndarray:
        """Columns are matched by their headings, where both tables have them."""
        wanted = self.semantics.shape[1] - text_columns
        if (width := added.values.shape[1]) != wanted:
            raise UserError(f"{source} has {width} attributes, but the model takes {wanted}")
        if not added.attribute_names or not self.attribute_names:
            return added.values
        columns = matching_columns(tuple(added.attribute_names), self.attribute_names, source)
        return added.values if columns is None else added.values[:, columns]

    # Adapting

    def require_belief(self) -> Belief:
        self.require_generator("adapting")
        if self.belief is None:
            raise UserError(
                "this model lacks the statistics that adapting needs, as those of format 1 do: "
                "give its training data as --dataset, or train it again"
            )
        return self.belief

    def with_examples(
        self, features: np.ndarray, names: Sequence[str], labels: np.ndarray
    ) -> "Export":
        """`labels` index `names`. A name that the model lacks becomes an unseen class."""
        belief, classes = self.require_belief(), self.classes("all")
        index = ClassIndex(classes, "the model")
        new = {normalise(name): tidy(name) for name in names if index.find(name) is None}
        belief, classes = belief.with_classes(None, len(new)), [*classes, *new.values()]
        blank = np.full((len(new), self.semantics.shape[1]), np.nan, np.float32)
        # Classes without a description go last, by name, whichever step brought them.
        keys = [
            (False, "") if described else (True, normalise(name))
            for name, described in zip(classes, belief.described, strict=True)
        ]
        order = np.array(sorted(range(len(classes)), key=keys.__getitem__))
        belief, classes = belief.reordered(order), [classes[each] for each in order]

        positions = np.array([*map(ClassIndex(classes, "the model").find, names)])
        rows = belief.project(lazily(self.transform, features))
        belief = belief.with_examples(Examples(rows, positions[labels]))
        grown = dataclasses.replace(self, semantics=np.concatenate([self.semantics, blank])[order])
        last = "unlabelled" if self.about.adapted_to == "unlabelled" else "examples"
        return grown._predicting_from(belief, classes, last)

    def with_unlabelled(self, features: np.ndarray, among: str) -> "Export":
        belief = self.require_belief()
        rows = np.asarray(belief.project(lazily(self.transform, features)))
        return self._predicting_from(
            belief.with_unlabelled(rows, among), self.classes("all"), "unlabelled"
        )

    def _predicting_from(self, belief: Belief, names: list[str], adapted_to: str) -> "Export":
        square, linear, constant = belief.score_map

        def scores(rows: KerasTensor) -> KerasTensor:
            rows = Affine(belief.row_map[:-1], belief.row_map[-1]).layers(rows)
            squares = Affine(square, np.zeros_like(constant)).layers(ops.square(rows))
            return squares + Affine(linear, constant).layers(rows)

        predictor = predictor_of_scores(
            self.transform, scores, np.flatnonzero(belief.unseen), names
        )
        about = dataclasses.replace(self.about, adapted_to=adapted_to)
        return dataclasses.replace(self, predictor=predictor, belief=belief, about=about)
