"""`Classifier`, which programs hold, and opening and saving a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from common.classifier import teaching
from common.classifier.classes import blank, from_names, with_new_classes, with_second_encoder
from common.classifier.few_shot import Gate, GateWeights
from common.classifier.names import Names, Tempered
from common.classifier.open_set import OpenSetScore
from common.classifier.prediction import (
    columns_by_label,
    features_of,
    finite,
    pictures_in,
    scores_of,
)
from common.classifier.questions import questions
from common.data.class_names import Label, name_of, require_one_class_each
from common.data.dataset import Examples
from common.embedding.embedder import IN_PYTHON, Embedder
from common.embedding.pictures import as_pictures
from common.errors import UserError
from common.evaluation.metrics import probabilities
from common.features.archives import Network, read_archive
from common.formats import ARRAYS, CLASSES, FORMAT_VERSION, GENERATOR, STORED_AS
from common.inputs.arrays import as_array, as_classes, as_features, as_labels, as_named
from common.inputs.photographs import Sketches
from common.model.posterior import Choices, Posterior
from common.model.record import Head, Model, SupportSet
from common.model.storage import IN_ARRAYS, Manifest, Writers, require_replaceable, write_model
from common.settings import IMAGE_ENCODER, NAMES_ENCODER, PROMPT

# What classifier.npz may hold besides steps.
RECORDS = (
    Head, SupportSet, Examples, Posterior, Choices, Names, Sketches, Gate, GateWeights, Tempered,
)  # fmt: skip


def load_model(folder: Path) -> Model:
    manifest = Manifest.read(folder)
    files, fields = manifest.files, dict[str, Any]()
    if ARRAYS in files:
        stored = read_archive(files[ARRAYS], RECORDS)
        fields = {n: stored[key] for n in IN_ARRAYS if (key := STORED_AS.get(n, n)) in stored}
    if manifest.format < FORMAT_VERSION:
        from common.migrations.models import upgraded_fields

        fields = upgraded_fields(fields, manifest, folder)
    if set(fields["names"]) != manifest.semantics.keys():
        raise UserError(f"{folder}: the model and {CLASSES} come from different runs")
    rows = [manifest.semantics[name] for name in fields["names"]]
    try:
        blank = [np.nan] * max(len(row or ()) for row in rows)
        fields["semantics"] = np.array([row or blank for row in rows], np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"{folder / CLASSES} is damaged: {error}") from None
    generator = Network.read(files[GENERATOR]) if GENERATOR in files else None
    return Model(
        **fields, generator=generator, provenance=manifest.provenance, labels=manifest.labels
    )


def save_model(model: Model, folder: Path, others: Writers | None = None) -> None:
    alone = teaching.taking(model, model.widths[0])
    write_model(model, folder, None if alone is model else alone, others)


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """A model of any method, or of none. It never changes: teaching it returns a new one.

    Get one from `from_names`, `from_examples` or `load`, or from a fitted estimator's
    `classifier_`. `X` is a table of features, or pictures: paths, PIL images, encoded bytes, open
    files or uint8 arrays, in a list or alone. Threads may share it.
    """

    model: Model
    embedder: Embedder = IN_PYTHON

    def __repr__(self) -> str:
        counts = f"{len(self.classes_)} classes, {len(self.model.support.examples.labels)} examples"
        return f"<Classifier of {self.model.provenance.method or 'an unknown method'}: {counts}>"

    @classmethod
    def from_names(
        cls,
        classes: Any,
        prompt: str = PROMPT,
        encoder: str = NAMES_ENCODER,
        image_encoder: str = IMAGE_ENCODER,
    ) -> Self:
        """A classifier of photographs that needs no labels.

        `classes` lists the names, or is a dict from each name to a description. A name goes where
        `prompt` has {}. `encoder` is a SigLIP model. `image_encoder` is used beside it once the
        classifier is taught with photographs, unless it is empty.
        """
        described, labels = as_named(classes)
        model = from_names(described, IN_PYTHON, prompt, encoder, image_encoder)
        return cls(replace(model, labels=labels))

    @classmethod
    def from_examples(cls, X: Any, y: ArrayLike) -> Self:
        """A classifier of labelled rows alone. For photographs, the labels serve as names too."""
        labels = {name_of(label): label for label in as_labels(y)[0]}
        require_one_class_each(labels, labels)
        if pictures := as_pictures(X):
            model = from_names(dict.fromkeys(labels, ()), IN_PYTHON, labelled=labels)
        else:
            given = as_features(X, least_rows=1)
            model = blank([*labels], given.values.shape[1], feature_names=given.headings)
        return cls(replace(model, labels=labels)).with_examples(pictures or X, y)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open a run, an adapted folder or a saved estimator, of any method and format."""
        return cls(load_model(Path(folder).expanduser()))

    def save(self, folder: str | Path) -> None:
        """Write a folder that `load` and the commands open. Only an earlier save is replaced."""
        require_replaceable(folder := Path(folder).expanduser(), self.model.provenance.method)
        save_model(self.model, folder)

    def _labels(self, among: str) -> np.ndarray:
        names = map(self.model.head(among).classes.__getitem__, columns_by_label(self.model, among))
        return as_array([self.model.labels.get(name, name) for name in names])

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted: the columns of `predict_proba` and `decision_function`."""
        return self._labels("all")

    @property
    def unseen_classes_(self) -> np.ndarray:
        """The same for among="unseen": the classes that the method was not trained on."""
        return self._labels("unseen") if "unseen" in self.model.heads else self.classes_[:0]

    def _features(self, X: Any) -> np.ndarray:
        return features_of(self.model, X, self.embedder)

    def _scores(self, X: Any, among: str) -> Iterator[np.ndarray]:
        columns = columns_by_label(self.model, among)
        yield np.empty((0, len(columns)), np.float32)
        yield from (s[:, columns] for s in finite(scores_of(self.model, self._features(X), among)))

    def decision_function(self, X: Any, among: str = "all") -> np.ndarray:
        """A score for each of `classes_`, or with among="unseen" of `unseen_classes_`."""
        return np.concatenate([*self._scores(X, among)])

    def predict_proba(self, X: Any, among: str = "all") -> np.ndarray:
        """Calibrated probabilities, in the columns of `decision_function`."""
        temperature = self.model.temperature(among)
        return probabilities(self.decision_function(X, among).astype(float), temperature)

    def predict(self, X: Any, among: str = "all") -> np.ndarray:
        """The label of each row's best class."""
        best = [scores.argmax(axis=1) for scores in self._scores(X, among)]
        return self._labels(among)[np.concatenate(best)]

    def known(self, X: Any, among: str = "all") -> np.ndarray:
        """For each row, the share of genuine ones that are less like the classes than it is.

        To reject the rows below 0.05 is to lose about one genuine row in twenty.
        """
        return OpenSetScore(self.model, among)(self._features(X))

    def questions(self, X: Any, count: int, among: str = "all") -> np.ndarray:
        """The numbers of the `count` rows whose labels would teach it most, best first."""
        if not isinstance(count, Integral) or count < 0:
            raise UserError(f"count={count} must be a whole number of rows")
        return questions(self.model, self._features(X), count, among)

    def among(self, names: Sequence[Label]) -> Self:
        """A classifier that chooses among these classes only."""
        return replace(self, model=self.model.among(names))

    def _to_teach(self, X: Any) -> tuple[Model, np.ndarray]:
        pictures = pictures_in(self.model, X)
        model = with_second_encoder(self.model, self.embedder) if pictures else self.model
        return model, features_of(model, pictures or X, self.embedder)

    def with_examples(self, X: Any, y: ArrayLike) -> Self:
        """A classifier that has learned from labelled rows too.

        A label that it lacks becomes a new class. A row that it was given before takes the new
        label in place of the old one.
        """
        return replace(self, model=teaching.with_examples(*self._to_teach(X), y))

    def with_unlabelled(self, X: Any, among: str = "all") -> Self:
        """A classifier that has learned from a pile of rows, where it safely can.

        among="unseen" says that none is of a seen class. Rows that are unlike the training rows
        are left out, with a warning, and rows in other units are refused.
        """
        return replace(self, model=teaching.with_unlabelled(*self._to_teach(X), among))

    def with_classes(self, attributes: Any) -> Self:
        """A classifier with more unseen classes, given as those of training were.

        `attributes` is a dict or a DataFrame of vectors or of descriptions, or a list of names.
        """
        given, old = as_classes(attributes), self.model
        grown = with_new_classes(old, given.table, given.described, self.embedder, "attributes")
        new = {name: given.labels[name] for name in grown.names[len(old.names) :]}
        return replace(self, model=replace(grown, labels=old.labels | new))
