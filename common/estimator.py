"""The pipeline with scikit-learn's conventions, for notebooks and programs."""

import contextlib
import dataclasses
import inspect
import os
import tempfile
from functools import partial
from inspect import Parameter
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from common import device, presets, run
from common.command_line import describe
from common.data import arrays
from common.data.dataset import Examples, Source
from common.data.feature_files import Features
from common.data.given_pictures import as_pictures
from common.data.own import own_dataset, sorted_by_name, with_text
from common.embedding.embedder import Embedder
from common.errors import UserError, in_keywords, note
from common.files import write_json
from common.formats import FORMAT_VERSION, read_versioned
from common.inference import storage
from common.inference.classifier import Classifier
from common.inference.manifest import ESTIMATOR, Manifest, require_replaceable
from common.randomness import Seed
from common.reporting.summary import warnings_of
from common.run.execution import warn_of_wide_features
from common.run.folder import RunFolder
from common.settings import DataSettings, RunSettings, RuntimeSettings

# These are about files, or about test rows, and `fit` has neither.
NOT_SETTINGS = {
    *(DataSettings.__dataclass_fields__.keys() - {"image_encoder", "text_encoder"}),
    *(
        "export",
        "tensorboard",
        "figure_format",
        "shots",
        "shot_draws",
        "transductive",
        "validation",
    ),
}


def _show_settings(cls: Any) -> None:
    """In `help` and `inspect.signature`, with the paper preset's defaults."""
    values, fields = presets.of_keywords(cls.method, {}).values(), cls._fields()

    def __init__(self: Any, **settings: Any) -> None:
        super(cls, self).__init__(**settings)

    parameters = [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)] + [
        Parameter(
            each.name, Parameter.KEYWORD_ONLY, default=values[each.name], annotation=each.type
        )
        for each in fields
    ]
    cls.__init__ = __init__
    cls.__init__.__signature__ = inspect.Signature(parameters)
    listed = "\n".join(f"{field.name}: {describe(field)}" for field in fields)
    cls.__doc__ = f"{inspect.getdoc(cls)}\n\nNone is auto. Defaults follow `preset`.\n\n{listed}"


class ZeroShotClassifier(ClassifierMixin, BaseEstimator):
    """Keywords are the method's flags, except those about files: `preset="tuned", seed=1`.

    After `fit`: `classes_`, `unseen_classes_`, `n_features_in_`, `classifier_`, and `report_`
    with validation's scores and choices. A subclass sets `method`, as for --method.
    """

    method: ClassVar[str]

    def __init__(self, **settings: Any) -> None:
        self.set_params(**settings)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "method" not in vars(cls) or "__init__" in vars(cls):
            return
        # A method may be registered, or finish its own import, only later.
        with contextlib.suppress(UserError):
            _show_settings(cls)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @classmethod
    def _fields(cls) -> list[dataclasses.Field]:
        fields = (f for group in presets.groups_of(cls.method) for f in dataclasses.fields(group))
        return [field for field in fields if field.name not in NOT_SETTINGS]

    @classmethod
    def _setting_names(cls) -> list[str]:
        return [field.name for field in cls._fields()]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Only the settings that were given: the rest follow the preset."""
        return {name: vars(self)[name] for name in self._setting_names() if name in vars(self)}

    def set_params(self, **settings: Any) -> Self:
        if unknown := settings.keys() - set(self._setting_names()):
            raise UserError(f"{type(self).__name__} has no setting {min(unknown)!r}")
        for name, value in settings.items():
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"{type(self).__name__}({given})"

    def _settings(self) -> RunSettings:
        # TensorFlow never frees what XLA has compiled: about 30 MB a fit, in the caller's process.
        given = self.get_params() | {"jit_compile": vars(self).get("jit_compile") or False}
        return presets.of_keywords(self.method, given)

    def _device(self) -> str:
        """A model that was trained on a GPU is used on whatever there is."""
        return device.choose(
            RuntimeSettings(device="cpu" if vars(self).get("device") == "cpu" else "auto")
        )

    def _working(self) -> contextlib.AbstractContextManager[None]:
        return device.working_on(tf32=bool(vars(self).get("tf32")))

    # Training

    def fit(self, X: Any, y: ArrayLike, attributes: Any) -> Self:
        """Train on every row. The classes of `attributes` that `y` lacks are the unseen ones.

        `X` is features or pictures. `attributes` gives each class a vector or a
        description: a dict, a DataFrame indexed by class, an array whose row numbers are the
        classes, or a list of names that describe themselves.
        """
        try:
            return self._fit(X, y, attributes)
        except UserError as error:
            error.args = (in_keywords(str(error)),)
            raise

    def _fit(self, X: Any, y: ArrayLike, attributes: Any) -> Self:
        settings, classes = self._settings(), arrays.as_classes(attributes)
        pictures = as_pictures(X)
        given = None if pictures else arrays.as_features(X, least_rows=1)
        distinct, inverse = arrays.as_labels(y, len(given.values) if given else len(pictures or ()))
        arrays.positions(distinct, list(classes.labels), "y")

        embedder = Embedder(
            settings.data.image_encoder, settings.data.text_encoder, start=self._device
        )
        table, source = classes.table, Source()
        if classes.described:
            table, source = with_text(None, classes.described, embedder)
        if given is None:
            found = embedder.images(pictures or ())
            given, source = (
                Features(found.vectors),
                dataclasses.replace(source, image_encoder=found.encoder),
            )
        assert table
        table, source = (
            sorted_by_name(table),
            dataclasses.replace(source, feature_names=given.headings),
        )
        examples = Examples(
            given.values,
            arrays.positions(distinct, table.class_names, "y")[inverse],
            ids=None if pictures is None else np.array(pictures, object),
        )
        dataset = own_dataset("attributes", examples, table, np.empty(0, np.int64), 0, source)
        run.check(settings, dataset)
        warn_of_wide_features(settings, dataset)
        device_name = device.choose(settings.runtime)
        from common.run import naming
        from common.run.pipeline import Pipeline

        named = naming.named(dataset, settings.scoring, embedder)
        with tempfile.TemporaryDirectory() as scratch, self._working():
            result = Pipeline(settings, RunFolder(Path(scratch)).checkpoints, device_name).run(
                dataset, named
            )
        self.report_ = result.report
        for warning in warnings_of(settings, result.report):
            note(f"warning: {in_keywords(warning)}")
        labels = classes.labels
        if isinstance(distinct[0], bytes):
            labels = {
                n: each.encode() if isinstance(each, str) else each for n, each in labels.items()
            }
        return self._adopt(dataclasses.replace(result.classifier, labels=labels))

    def _adopt(self, classifier: Classifier) -> Self:
        self.classifier_, self.n_features_in_ = classifier, classifier.widths[0]
        self.classes_, self.unseen_classes_ = classifier.classes_, classifier.unseen_classes_
        self.__dict__.pop("feature_names_in_", None)
        if names := classifier.provenance.feature_names:
            self.feature_names_in_ = np.array(names, object)
        return self

    def add_classes(self, attributes: Any) -> Self:
        """Add unseen classes, given as in `fit`, without training the generator again."""
        check_is_fitted(self)
        with self._working():
            return self._adopt(
                self.classifier_.with_classes(attributes, Embedder(start=self._device))
            )

    def adapt(
        self,
        X: Any,
        y: ArrayLike | None = None,
        among: str = "all",
        training: tuple[Any, ArrayLike] | None = None,
    ) -> Self:
        """Learn from labelled rows, or without `y` from unlabelled ones, in closed form.

        A label that the model lacks becomes a new class. among="unseen" says that no unlabelled
        row is of a seen class. A model of format 1 learns more if it is given its `training`
        data, as (X, y).
        """
        rows, classifier = self._rows(X), self.classifier_
        classifier.head(among)
        if training is not None:
            from common.run.adapting import with_training

            distinct, inverse = arrays.as_labels(training[1], len(train := self._rows(training[0])))
            labels = arrays.positions(distinct, classifier.names, "training")[inverse]
            classifier = with_training(classifier, Examples(train, labels), self._settings().fit)
        if y is None:
            return self._adopt(classifier.with_unlabelled(rows, among))
        return self._adopt(classifier.with_examples(rows, y))

    # Predicting

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.classifier_.features_of(X, Embedder(start=self._device), type(self).__name__)

    def decision_function(self, X: Any, among: str = "all") -> np.ndarray:
        """A score for each of `classes_`, or with among="unseen" of `unseen_classes_`."""
        rows = self._rows(X)
        return self.classifier_.decision_function(rows, among)

    def predict_proba(self, X: Any, among: str = "all") -> np.ndarray:
        """In the columns of `decision_function`, calibrated on validation classes."""
        rows = self._rows(X)
        return self.classifier_.predict_proba(rows, among)

    def predict(self, X: Any, among: str = "all") -> np.ndarray:
        rows = self._rows(X)
        return self.classifier_.predict(rows, among)

    def score(
        self, X: Any, y: ArrayLike, among: str = "all", sample_weight: ArrayLike | None = None
    ) -> float:
        """Per-class top-1 accuracy, from 0 to 1. Weights count within each class."""
        guesses, names = self.predict(X, among), self.classifier_.names
        truth, guessed = (
            arrays.positions(distinct, names, "y")[inverse]
            for distinct, inverse in (arrays.as_labels(each, len(guesses)) for each in (y, guesses))
        )
        weights = np.ones(len(truth)) if sample_weight is None else np.asarray(sample_weight, float)
        if weights.shape != truth.shape or not (weights >= 0).all() or not weights.any():
            raise UserError(
                "score needs at least one row, and a sample_weight of 0 or more for each"
            )
        totals = np.bincount(truth, weights)
        return float(
            np.mean(
                np.bincount(truth, weights * (truth == guessed))[totals > 0] / totals[totals > 0]
            )
        )

    def transform(self, X: Any) -> np.ndarray:
        """Raw features in the space where `synthesize` works."""
        rows = self._rows(X)
        return np.array(self.classifier_.transform(rows))

    def synthesize(
        self, classes: ArrayLike | None = None, samples_per_class: int = 100, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Features and their labels, for `classes` or else for the unseen classes."""
        check_is_fitted(self)
        if not isinstance(samples_per_class, Integral) or samples_per_class < 0:
            raise UserError(f"samples_per_class={samples_per_class} must be a whole number of rows")
        from common.evaluation.synthesis import synthesize

        model = self.classifier_
        wanted = np.ravel(np.array(self.unseen_classes_ if classes is None else classes, object))
        positions = arrays.positions(wanted.tolist(), model.names, "classes")
        if classes is None:
            positions = positions[model.is_described[positions]]
        positions = model.described([model.names[each] for each in positions], "classes")
        with self._working(), device.working_on(self._device()):
            generator = model.require_generator("synthesizing").model()
            made = synthesize(generator, model.semantics, positions, samples_per_class, Seed(seed))
        labels = arrays.as_array([model.labels.get(name, name) for name in model.names])
        return made.features, labels[made.labels]

    # Saving

    def save(self, folder: str | Path) -> None:
        """Write a folder that `load` and `zsl predict` open. Only an earlier save is replaced."""
        check_is_fitted(self)
        require_replaceable(folder := Path(folder), self.method)
        plain = (
            os.fspath(v) if isinstance(v, os.PathLike) else v for v in self.get_params().values()
        )
        stored = {
            "format_version": FORMAT_VERSION,
            "method": self.method,
            "settings": {
                n: np.asarray(v).item() for n, v in zip(self.get_params(), plain, strict=True)
            },
            "report": self.report_,
        }
        storage.write(self.classifier_, folder, {ESTIMATOR: partial(write_json, value=stored)})

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open what `save` wrote, the run folder of a command, or what `zsl adapt` wrote."""
        folder, run_folder = Path(folder), RunFolder(Path(folder))
        if path := (manifest := Manifest.read(folder)).files.get(ESTIMATOR):
            stored = read_versioned(path, "method", "settings", "report")
        elif (folder / "run.json").exists():
            report, values = run_folder.results(), run_folder.settings().values()
            settings = {name: values[name] for name in cls._setting_names() if name in values}
            stored = {"method": report["method"], "settings": settings, "report": report}
        else:
            stored = {"method": manifest.provenance.method or cls.method}
        if stored["method"] != cls.method:
            raise UserError(
                f"{folder} holds a model of {stored['method']}, not of {cls.method}: "
                "common.Classifier.load opens that of any method"
            )
        loaded = cls(**stored.get("settings", {}))
        loaded.report_ = stored.get("report", {})
        classifier = Classifier.load(folder)
        provenance = dataclasses.replace(classifier.provenance, method=cls.method)
        return loaded._adopt(dataclasses.replace(classifier, provenance=provenance))


class AutoClassifier(ZeroShotClassifier):
    """Compares the methods on validation classes and keeps the best, as --method=auto does."""

    method = "auto"
