"""The pipeline with scikit-learn's conventions, for notebooks and programs."""

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from common import presets, run
from common.data.class_names import ClassIndex, tidy
from common.data.dataset import Examples, finite_matrix
from common.data.own import own_dataset, sorted_by_name
from common.data.user_files import Attributes
from common.errors import UserError
from common.evaluation.metrics import mean_class_accuracy
from common.files import write_json
from common.settings import DataSettings, RuntimeSettings
from common.training import device
from common.training.randomness import Seed
from common.training.run_folder import FORMAT_VERSION, RunFolder, read_versioned

if TYPE_CHECKING:
    from common.training.export import Export


def _as_attributes(attributes: Any) -> tuple[Attributes, dict[str, Any]]:
    """The table, and the user's own label for each class name."""
    if isinstance(attributes, Mapping):
        labels, columns, rows = list(attributes), [], list(attributes.values())
    elif hasattr(attributes, "columns"):
        labels, columns, rows = list(attributes.index), list(attributes.columns), attributes
    else:
        labels, columns, rows = list(range(len(attributes))), [], attributes
    names = [tidy(str(label)) for label in labels]
    if not all(names):
        raise UserError("attributes has a class with an empty name")
    ClassIndex(names, "attributes")
    table = Attributes(
        names, list(map(str, columns)), finite_matrix(np.asarray(rows), "attributes")
    )
    plain = [label.item() if isinstance(label, np.generic) else label for label in labels]
    return sorted_by_name(table), dict(zip(names, plain, strict=True))


def _positions(labels: ArrayLike, names: Sequence[str], source: str) -> np.ndarray:
    distinct, inverse = np.unique(np.ravel(labels).astype(str), return_inverse=True)
    found = list(map(ClassIndex(names, "attributes").find, distinct))
    if None in found:
        raise UserError(f"{source}: class {str(distinct[found.index(None)])!r} has no attributes")
    return np.array(found, np.int64)[inverse]


class ZeroShotClassifier(ClassifierMixin, BaseEstimator):
    """Keywords are the method's flags, except those about files: `preset="tuned", seed=1`.

    After `fit`: `classes_`, `unseen_classes_`, `n_features_in_`, and `report_` with
    validation's scores and choices.
    """

    method: ClassVar[str]

    def __init__(self, **settings: Any) -> None:
        self.set_params(**settings)

    @classmethod
    def _setting_names(cls) -> list[str]:
        groups = [group for group in presets.groups_of(cls.method) if group is not DataSettings]
        names = [field.name for group in groups for field in dataclasses.fields(group)]
        return [name for name in names if name != "export"]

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

    def fit(self, X: ArrayLike, y: ArrayLike, attributes: Any) -> Self:
        """Train on every row. The classes of `attributes` that `y` lacks are the unseen ones.

        `attributes` maps each class to its vector: a dict, a DataFrame indexed by class,
        or an array whose row numbers are the classes.
        """
        # Naming a folder keeps any benchmark's preset out.
        settings = presets.resolve(
            self.method, ["--dataset=.", *presets.as_flags(self.get_params())]
        )
        table, labels = _as_attributes(attributes)
        examples = Examples(
            finite_matrix(np.asarray(X), "X"), _positions(y, table.class_names, "y")
        )
        if len(examples.features) != len(examples.labels):
            raise UserError(
                f"X has {len(examples.features)} rows, but y has {len(examples.labels)}"
            )
        dataset = own_dataset("attributes", examples, table, np.empty(0, np.int64), seen_share=0)
        run.check(settings, dataset)
        device_name = device.start(settings.runtime)
        from common.pipeline import Pipeline

        with tempfile.TemporaryDirectory() as scratch:
            result = Pipeline(settings, RunFolder(Path(scratch)).checkpoints, device_name).run(
                dataset
            )
        self.report_ = result.report
        return self._adopt(result.export, labels)

    def _adopt(self, export: "Export", labels: dict[str, Any]) -> Self:
        self._export, self._labels = export, labels
        self.classes_, self.unseen_classes_ = (
            np.array([labels.get(name, name) for name in export.classes(among)])
            for among in ("all", "unseen")
        )
        self.n_features_in_ = export.predictor.input_shape[1]
        return self

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        features = finite_matrix(np.asarray(X), "X")
        self._export.require_width(features, "X")
        return features

    def _candidates(self, among: str) -> np.ndarray:
        if among not in ("all", "unseen"):
            raise UserError(f"among must be 'all' or 'unseen', not {among!r}")
        return self.classes_ if among == "all" else self.unseen_classes_

    def decision_function(self, X: ArrayLike, among: str = "all") -> np.ndarray:
        """A score for each of `classes_`, or with among="unseen" of `unseen_classes_`."""
        features = self._checked(X)
        self._candidates(among)
        from common.evaluation.predictor import score_blocks

        return np.concatenate(list(score_blocks(self._export.predictor, features, among)))

    def predict(self, X: ArrayLike, among: str = "all") -> np.ndarray:
        features = self._checked(X)
        return self._candidates(among)[self._export.top_classes(features, among, 1)[0][:, 0]]

    def score(self, X: ArrayLike, y: ArrayLike, among: str = "all") -> float:
        """Per-class top-1 accuracy, from 0 to 1."""
        guesses = self.predict(X, among)
        truth, guessed = (
            _positions(each, self._export.classes("all"), "y") for each in (y, guesses)
        )
        return mean_class_accuracy(truth, truth == guessed) / 100

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Raw features in the space where `synthesize` works."""
        rows = self._checked(X)
        from common.evaluation.synthesis import transformed

        transform = self._export.predictor.get_layer("transform")
        return transformed(transform, Examples(rows, np.zeros(len(rows), np.int64))).features

    def synthesize(
        self, classes: ArrayLike | None = None, samples_per_class: int = 100, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Features and their labels, for `classes` or else for the unseen classes."""
        check_is_fitted(self)
        from common.evaluation.synthesis import synthesize

        export = self._export
        wanted = self.unseen_classes_ if classes is None else classes
        positions = _positions(wanted, export.classes("all"), "classes")
        made = synthesize(
            export.generator, export.semantics, positions, samples_per_class, Seed(seed)
        )
        return made.features, self.classes_[made.labels]

    def add_classes(self, attributes: Any) -> Self:
        """Add unseen classes without training the generator again."""
        check_is_fitted(self)
        table, labels = _as_attributes(attributes)
        return self._adopt(self._export.with_classes(table, "attributes"), labels | self._labels)

    def save(self, folder: str | Path) -> None:
        """Write a folder that `load` and `python -m common.predict` open."""
        check_is_fitted(self)
        folder = Path(folder)
        if RunFolder(folder).finished:
            raise UserError(f"{folder} holds a finished run: save to another folder")
        folder.mkdir(parents=True, exist_ok=True)
        self._export.save(folder)
        settings = {name: np.asarray(value).item() for name, value in self.get_params().items()}
        stored = {
            "format_version": FORMAT_VERSION,
            "method": self.method,
            "settings": settings,
            "labels": self._labels,
            "report": self.report_,
        }
        write_json(folder / "estimator.json", stored)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open what `save` wrote, or the run folder of a command."""
        folder = Path(folder)
        if (folder / "estimator.json").exists():
            stored = read_versioned(folder / "estimator.json")
        else:
            report, values = RunFolder(folder).results(), RunFolder(folder).settings().values()
            settings = {name: values[name] for name in cls._setting_names() if name in values}
            stored = {
                "method": report["method"],
                "settings": settings,
                "labels": {},
                "report": report,
            }
        if stored["method"] != cls.method:
            raise UserError(f"{folder} holds a model of {stored['method']}, not of {cls.method}")
        device.start(RuntimeSettings())
        from common.training.export import Export

        loaded = cls(**stored["settings"])
        loaded.report_ = stored["report"]
        return loaded._adopt(Export.load(folder), stored["labels"])
