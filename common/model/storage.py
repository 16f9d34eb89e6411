"""A model as the files of a folder. docs/run-folder.md describes them."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from common import device
from common.data.class_names import Label
from common.errors import UserError
from common.features.archives import Network, write_archive
from common.files import atomic, file_digest, write_json
from common.formats import (
    ARRAYS,
    CLASSES,
    ESTIMATOR,
    FORMAT_VERSION,
    GENERATOR,
    MODEL_FILES,
    PREDICTOR,
    STORED_AS,
    read_versioned,
)
from common.model.record import Model, Provenance
from common.settings import ScoringSettings

IN_ARRAYS = (
    "names", "unseen", "width", "transform", "zero_shot", "support", "taught", "only", "named",
)  # fmt: skip
Writers = Mapping[str, Callable[[Path], object]]
WAITING, SAVING = ".waiting-", ".saving.lock"


@dataclass(frozen=True)
class Manifest:
    """classes.json: what a saved model is, and which files belong to it.

    `semantics` is None for a class that came with examples and no description.
    """

    provenance: Provenance
    semantics: dict[str, list[float] | None]
    labels: dict[str, Label]
    files: dict[str, Path] = field(default_factory=dict)
    format: int = FORMAT_VERSION

    def write(self, folder: Path, writers: Writers) -> None:
        """Save the files that `writers` make. A kill leaves the earlier model, or this one.

        The new files wait under other names until classes.json, in one rename, names them.
        """
        digests = {}
        for name, write in writers.items():
            with atomic(draft := folder / (WAITING + name)) as partial:
                write(partial)
            digests[name] = file_digest(draft)
            draft.replace(_waiting(folder, name, digests[name]))
        about = dataclasses.asdict(self.provenance)
        whole = {key: about.pop(key) for key in ("seed", "scoring", "attribute_names")} | {
            "format_version": FORMAT_VERSION,
            "semantics": self.semantics,
            "about": about,
            "labels": {
                n: x.decode() if isinstance(x, bytes) else x for n, x in self.labels.items()
            },
            "bytes_labels": [n for n, label in self.labels.items() if isinstance(label, bytes)],
            "files": digests,
        }
        write_json(folder / CLASSES, whole, compact=True)
        for name, digest in digests.items():
            _waiting(folder, name, digest).replace(folder / name)
        for name in (*MODEL_FILES, ESTIMATOR):
            # What a killed save left, and what only the earlier model had.
            left = [folder / (WAITING + name), *folder.glob(f"{WAITING}{'[0-9a-f]' * 16}-{name}")]
            for path in left + [folder / name] * (name not in (*digests, CLASSES)):
                path.unlink(missing_ok=True)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Checks that the folder's files are the ones that were saved with it."""
        if not (path := folder / CLASSES).exists():
            advice = ": give the command that trained it --export" * (folder / "run.json").exists()
            raise UserError(f"{folder} holds no saved model{advice}")
        stored = read_versioned(path, "seed", "scoring", "attribute_names", "semantics")
        try:
            if stored["format_version"] < 3:
                from common.migrations.runs import upgraded_manifest

                stored = upgraded_manifest(stored, folder)
            about = dict(stored["about"])
            about["feature_names"] = tuple(about.get("feature_names", ()))
            provenance = Provenance(
                stored["seed"],
                ScoringSettings(**stored["scoring"]),
                tuple(stored["attribute_names"]),
                **about,
            )
            semantics, digests = dict(stored["semantics"]), dict(stored["files"])
        except (TypeError, AttributeError, KeyError, ValueError) as error:
            raise UserError(f"{path} is damaged: {error}") from None
        files = {
            name: _located(folder, name, digests[name])
            for name in (*MODEL_FILES, ESTIMATOR)
            if name in digests
        }
        labels = stored.get("labels", {})
        labels |= {name: labels[name].encode() for name in stored.get("bytes_labels", ())}
        return cls(provenance, semantics, labels, files, stored["format_version"])


def _waiting(folder: Path, name: str, digest: str) -> Path:
    return folder / f"{WAITING}{digest[:16]}-{name}"


def _located(folder: Path, name: str, digest: str) -> Path:
    path = waiting if (waiting := _waiting(folder, name, digest)).is_file() else folder / name
    if not path.is_file():
        raise UserError(f"{path} is missing")
    if digest and digest != file_digest(path):
        raise UserError(f"{path} is not the file that was saved with {CLASSES}")
    return path


def require_replaceable(folder: Path, method: str) -> None:
    """A save replaces nothing but an earlier save of the same method."""
    if (folder / "run.json").exists():
        raise UserError(f"{folder} holds a run: save to another folder")
    earlier = None
    if (folder / ESTIMATOR).exists():
        earlier = read_versioned(folder / ESTIMATOR, "method")["method"]
    if (folder / CLASSES).exists():
        try:
            about = read_versioned(folder / CLASSES, "semantics").get("about", {})
        except UserError as error:
            raise UserError(f"{folder} already has a {CLASSES}: {error}") from None
        earlier = earlier or about.get("method", "")
    if earlier and earlier != method:
        raise UserError(f"{folder} holds a model of {earlier}: save to another folder")
    if earlier is None and (foreign := [n for n in MODEL_FILES if (folder / n).exists()]):
        raise UserError(f"{folder} already has a {foreign[0]}: save to another folder")


def _scores(model: Model, features: Any, name: str = "transform") -> dict[str, Any]:
    rows = model.transform.model(model.width, name)(features)
    return {group: head.scores(features, rows) for group, head in model.heads.items()}


def _scores_of_either_width(model: Model, alone: Model, features: Any) -> dict[str, Any]:
    """A row without the names' columns gets the method's own scores, as it does in Python."""
    from keras import ops

    least, width = model.widths
    whole = ops.reshape(ops.pad(features, ((0, 0), (0, width - least)))[:, :width], (-1, width))
    has_names = ops.any(ops.not_equal(whole[:, least:], 0), axis=1, keepdims=True)
    own = _scores(alone, whole[:, :least])
    return {
        group: ops.where(has_names, scores, model.scale_of(alone, group) * own[group])
        for group, scores in _scores(model, whole, "whole_transform").items()
    }


def as_keras_model(model: Model, alone: Model | None) -> Any:
    """model.keras, in stock layers, which opens without this package."""
    import keras

    features, outputs = keras.Input((None if alone else model.width,), name="features"), {}
    by_group = (
        _scores_of_either_width(model, alone, features) if alone else _scores(model, features)
    )
    for group, scores in by_group.items():
        names = list(model.heads[group].classes)
        lookup = keras.layers.StringLookup(
            vocabulary=names, invert=True, num_oov_indices=0, oov_token="", name=f"{group}_class"
        )
        outputs[group] = keras.layers.Identity(name=group)(scores)
        outputs[f"{group}_class"] = lookup(keras.ops.argmax(scores, axis=1))
    return keras.Model(features, outputs, name="predictor")


def write_model(
    model: Model, folder: Path, alone: Model | None = None, others: Writers | None = None
) -> None:
    """`alone` is the method of a model that has names too.

    `others` write further files, which are saved or lost together with the model's.
    """
    folder.mkdir(parents=True, exist_ok=True)
    # Of two saves at once, the later one wins whole.
    with filelock.FileLock(folder / SAVING), device.working_on("CPU:0"):
        networks = {PREDICTOR: Network(as_keras_model(model, alone)), GENERATOR: model.generator}
        arrays = {STORED_AS.get(name, name): vars(model)[name] for name in IN_ARRAYS}
        writers: Writers = {
            ARRAYS: partial(write_archive, value=arrays),
            **{name: network.write for name, network in networks.items() if network},
            **(others or {}),
        }
        semantics = {
            name: None if np.isnan(row).any() else row.tolist()
            for name, row in zip(model.names, model.semantics, strict=True)
        }
        Manifest(model.provenance, semantics, model.labels).write(folder, writers)
