"""The pipeline with scikit-learn's conventions, for notebooks and programs."""

import contextlib
import dataclasses
import inspect
import os
import tempfile
from collections.abc import Callable
from inspect import Parameter
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from common import device, presets, run
from common.command_line import describe
from common.data import arrays
from common.data.arrays import Label
from common.data.dataset import Examples, Source
from common.data.feature_files import Features
from common.data.own import own_dataset, sorted_by_name, with_text
from common.embedding.embedder import Embedder
from common.errors import UserError, note
from common.evaluation.probabilities import probabilities
from common.files import write_json
from common.formats import FORMAT_VERSION, read_versioned
from common.inference import ranking
from common.inference.about import CLASSES, MODEL_FILES, Stored
from common.inference.new_input import embedder_of, with_new_classes
from common.inference.rows_to_classify import in_model_order
from common.randomness import Seed
from common.reporting.summary import warnings_of
from common.run.execution import warn_of_wide_features
from common.run.folder import RunFolder
from common.settings import DataSettings, RunSettings, RuntimeSettings

if TYPE_CHECKING:
    from common.inference.export import Export

SAVED = "estimator.json"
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

    After `fit`: `classes_`, `unseen_classes_`, `n_features_in_`, and `report_` with
    validation's scores and choices. A subclass sets `method`, as for --method.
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

    # Training

    def fit(self, X: Any, y: ArrayLike, attributes: Any) -> Self:
        """Train on every row. The classes of `attributes` that `y` lacks are the unseen ones.

        `X` is features, or the paths of photographs. `attributes` gives each class a vector or a
        description: a dict, a DataFrame indexed by class, an array whose row numbers are the
        classes, or a list of names that describe themselves.
        """
        settings, classes = self._settings(), arrays.as_classes(attributes)
        paths = arrays.as_paths(X)
        given = None if paths else arrays.as_features(X, least_rows=1)
        distinct, inverse = arrays.as_labels(y, len(given.values) if given else len(X))
        arrays.positions(distinct, list(classes.labels), "y")

        embedder = Embedder(
            settings.data.image_encoder, settings.data.text_encoder, start=self._device
        )
        table, source = classes.table, Source()
        if classes.described:
            table, source = with_text(None, classes.described, embedder)
        if given is None:
            found = embedder.images(paths or ())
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
            given.values, arrays.positions(distinct, table.class_names, "y")[inverse]
        )
        dataset = own_dataset("attributes", examples, table, np.empty(0, np.int64), 0, source)
        run.check(settings, dataset)
        warn_of_wide_features(settings, dataset)
        device_name = device.choose(settings.runtime)
        from common.run.pipeline import Pipeline

        with tempfile.TemporaryDirectory() as scratch:
            result = Pipeline(settings, RunFolder(Path(scratch)).checkpoints, device_name).run(
                dataset
            )
        self.report_ = result.report
        for warning in warnings_of(settings, result.report):
            note(f"warning: {warning}")
        labels = classes.labels
        if isinstance(distinct[0], bytes):
            labels = {
                n: each.encode() if isinstance(each, str) else each for n, each in labels.items()
            }
        return self._adopt(result.export, labels)

    def _adopt(self, export: "Export", labels: dict[str, Label]) -> Self:
        self._export, self._labels, self._order = export, labels, {}
        candidates = {}
        for among in ("all", "unseen"):
            own = [labels.get(name, name) for name in export.classes(among)]
            self._order[among] = order = arrays.sorting(own)
            candidates[among] = arrays.as_array([own[column] for column in order])
        self.classes_, self.unseen_classes_ = candidates["all"], candidates["unseen"]
        self.n_features_in_ = export.width
        self.__dict__.pop("feature_names_in_", None)
        if export.about.feature_names:
            self.feature_names_in_ = np.array(export.about.feature_names, object)
        return self

    def add_classes(self, attributes: Any) -> Self:
        """Add unseen classes, given as in `fit`, without training the generator again."""
        check_is_fitted(self)
        classes, embedder = arrays.as_classes(attributes), Embedder(start=self._device)
        with device.working_on(self._device()):
            export = with_new_classes(
                self._export, classes.table, classes.described, embedder, "attributes"
            )
        return self._adopt(export, classes.labels | self._labels)

    def adapt(
        self,
        X: Any,
        y: ArrayLike | None = None,
        among: str = "all",
        training: tuple[Any, ArrayLike] | None = None,
    ) -> Self:
        """Learn from labelled rows, or without `y` from unlabelled ones, in closed form.

        A label that the model lacks becomes a new class. among="unseen" says that no unlabelled
        row is of a seen class. A model of format 1 needs its `training` data, as (X, y).
        """
        rows, labels = self._rows(X, among), self._labels
        with device.working_on(self._device()):
            export = self._export
            if training is not None and export.belief is None:
                from common.run.adapting import with_statistics

                distinct, inverse = arrays.as_labels(
                    training[1], len(train := self._rows(training[0]))
                )
                known = arrays.positions(distinct, export.classes("all"), "training")
                export = with_statistics(
                    export, Examples(train, known[inverse]), self._settings().fit
                )
            if not len(rows):
                return self
            if y is None:
                return self._adopt(export.with_unlabelled(rows, among), labels)
            distinct, inverse = arrays.as_labels(y, len(rows))
            names, before = list(map(arrays.name_of, distinct)), set(export.classes("all"))
            new = {
                name: label
                for name, label in zip(names, distinct, strict=True)
                if name not in before
            }
            return self._adopt(export.with_examples(rows, names, inverse), new | labels)

    # Predicting

    def _rows(self, X: Any, among: str = "all") -> np.ndarray:
        check_is_fitted(self)
        if among not in ("all", "unseen"):
            raise UserError(f"among must be 'all' or 'unseen', not {among!r}")
        about, width = self._export.about, self.n_features_in_
        if paths := arrays.as_paths(X):
            return (
                embedder_of(about, Embedder(start=self._device), for_images=True)
                .images(paths)
                .vectors
            )
        given = arrays.as_features(X)
        if (count := given.values.shape[1]) != width and not (
            given.headings and about.feature_names
        ):
            raise UserError(
                f"X has {count} features, but {type(self).__name__} "
                f"is expecting {width} features as input"
            )
        return in_model_order(given, about, width, "X").values

    def _by_block(
        self, X: Any, among: str, function: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """`function` of each block's scores, whose columns are in the order of `classes_`."""
        rows, order = self._rows(X, among), self._order[among]
        with device.working_on(self._device()):
            found = [
                function(each[:, order])
                for each in ranking.finite(self._export.scores(rows, among))
            ]
        return np.concatenate(found) if found else function(np.empty((0, len(order)), np.float32))

    def decision_function(self, X: Any, among: str = "all") -> np.ndarray:
        """A score for each of `classes_`, or with among="unseen" of `unseen_classes_`."""
        return self._by_block(X, among, lambda scores: scores)

    def predict_proba(self, X: Any, among: str = "all") -> np.ndarray:
        """In the columns of `decision_function`, calibrated on validation classes."""
        return self._by_block(
            X,
            among,
            lambda scores: probabilities(
                scores.astype(float), self._export.about.temperature(among)
            ),
        )

    def predict(self, X: Any, among: str = "all") -> np.ndarray:
        best = self._by_block(X, among, lambda scores: scores.argmax(axis=1))
        return (self.classes_ if among == "all" else self.unseen_classes_)[best]

    def score(
        self, X: Any, y: ArrayLike, among: str = "all", sample_weight: ArrayLike | None = None
    ) -> float:
        """Per-class top-1 accuracy, from 0 to 1. Weights count within each class."""
        guesses, names = self.predict(X, among), self._export.classes("all")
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
        from common.evaluation.synthesis import transformed

        with device.working_on(self._device()):
            return transformed(
                self._export.transform, Examples(rows, np.zeros(len(rows), np.int64))
            ).features

    def synthesize(
        self, classes: ArrayLike | None = None, samples_per_class: int = 100, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Features and their labels, for `classes` or else for the unseen classes."""
        check_is_fitted(self)
        if not isinstance(samples_per_class, Integral) or samples_per_class < 0:
            raise UserError(f"samples_per_class={samples_per_class} must be a whole number of rows")
        from common.evaluation.synthesis import synthesize

        export = self._export
        wanted = np.ravel(np.array(self.unseen_classes_ if classes is None else classes, object))
        names = list(map(arrays.name_of, wanted))
        if classes is None:
            undescribed = np.array(export.classes("all"))[np.isnan(export.semantics[:, 0])]
            names = [name for name in names if name not in undescribed]
        generator, positions = (
            export.require_generator("synthesizing"),
            export.described(names, "classes"),
        )
        with device.working_on(self._device()):
            made = synthesize(generator, export.semantics, positions, samples_per_class, Seed(seed))
        return made.features, self.classes_[np.argsort(self._order["all"])[made.labels]]

    # Saving

    def save(self, folder: str | Path) -> None:
        """Write a folder that `load` and `zsl predict` open. Only an earlier save is replaced."""
        check_is_fitted(self)
        folder = Path(folder)
        self._require_replaceable(folder)
        folder.mkdir(parents=True, exist_ok=True)
        plain = (
            os.fspath(v) if isinstance(v, os.PathLike) else v for v in self.get_params().values()
        )
        stored = {
            "format_version": FORMAT_VERSION,
            "method": self.method,
            "settings": {
                n: np.asarray(v).item() for n, v in zip(self.get_params(), plain, strict=True)
            },
            "labels": {
                n: v.decode() if isinstance(v, bytes) else v for n, v in self._labels.items()
            },
            "bytes_labels": [
                name for name, label in self._labels.items() if isinstance(label, bytes)
            ],
            "report": self.report_,
        }
        write_json(folder / SAVED, stored)
        self._export.save(folder)

    def _require_replaceable(self, folder: Path) -> None:
        if (folder / "run.json").exists():
            raise UserError(f"{folder} holds a run: save to another folder")
        foreign = [name for name in MODEL_FILES if (folder / name).exists()]
        if (folder / SAVED).exists():
            if (method := read_versioned(folder / SAVED, "method")["method"]) != self.method:
                raise UserError(f"{folder} holds a model of {method}: save to another folder")
            if CLASSES in foreign:
                read_versioned(folder / CLASSES)
        elif foreign:
            raise UserError(f"{folder} already has a {foreign[0]}: save to another folder")

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open what `save` wrote, the run folder of a command, or what `zsl adapt` wrote."""
        folder, run_folder = Path(folder), RunFolder(Path(folder))
        if (folder / SAVED).exists():
            stored = read_versioned(folder / SAVED, "method", "settings", "labels", "report")
        elif (folder / "run.json").exists():
            report, values = run_folder.results(), run_folder.settings().values()
            settings = {name: values[name] for name in cls._setting_names() if name in values}
            stored = {"method": report["method"], "settings": settings, "report": report}
        else:
            stored = {"method": Stored.read(folder).about.method or cls.method}
        if stored["method"] != cls.method:
            raise UserError(f"{folder} holds a model of {stored['method']}, not of {cls.method}")
        loaded, labels = cls(**stored.get("settings", {})), stored.get("labels", {})
        labels |= {name: labels[name].encode() for name in stored.get("bytes_labels", ())}
        loaded.report_ = stored.get("report", {})
        with device.working_on(loaded._device()):
            from common.inference.export import Export

            return loaded._adopt(Export.load(folder), labels)


class AutoClassifier(ZeroShotClassifier):
    """Compares the methods on validation classes and keeps the best, as --method=auto does."""

    method = "auto"
