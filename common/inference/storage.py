"""A classifier as the files of a folder. docs/run-folder.md describes them."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import numpy as np

from common import device
from common.data.copies import Sketches
from common.data.dataset import Examples
from common.errors import UserError
from common.features.archives import read_archive, write_archive
from common.features.network import Network
from common.inference import old_formats
from common.inference.belief import Belief, Choices
from common.inference.gate import Gate, GateWeights
from common.inference.heads import Head
from common.inference.lessons import Lessons
from common.inference.manifest import ARRAYS, CLASSES, GENERATOR, PREDICTOR, SAVING, Manifest
from common.inference.names import Names, Tempered

if TYPE_CHECKING:
    from common.inference.classifier import Classifier

IN_ARRAYS = (
    "names", "unseen", "width", "transform", "zero_shot", "lessons", "taught", "only", "named"
)  # fmt: skip
RECORDS = (Head, Lessons, Examples, Belief, Choices, Names, Sketches, Gate, GateWeights, Tempered)


def write(
    model: "Classifier", folder: Path, others: Mapping[str, Callable[[Path], object]] | None = None
) -> None:
    """`others` write further files, which are saved or lost together with the model's."""
    folder.mkdir(parents=True, exist_ok=True)
    # Of two saves at once, the later one wins whole.
    with filelock.FileLock(folder / SAVING), device.working_on("CPU:0"):
        from common.inference.keras_export import as_keras_model

        networks = {PREDICTOR: Network(as_keras_model(model)), GENERATOR: model.generator}
        writers: dict[str, Callable[[Path], object]] = {
            ARRAYS: partial(write_archive, value={name: vars(model)[name] for name in IN_ARRAYS}),
            **{name: network.write for name, network in networks.items() if network},
            **(others or {}),
        }
        semantics = {
            name: None if np.isnan(row).any() else row.tolist()
            for name, row in zip(model.names, model.semantics, strict=True)
        }
        Manifest(model.provenance, semantics, model.labels).write(folder, writers)


def read(folder: Path) -> dict[str, Any]:
    """The fields of a `Classifier`."""
    manifest = Manifest.read(folder)
    files = manifest.files
    if ARRAYS in files:
        fields = read_archive(files[ARRAYS], RECORDS)
        if manifest.format == 3:
            fields["lessons"] = old_formats.without_training_rows(fields["lessons"], manifest)
    else:
        fields = old_formats.read_classifier(manifest)
    if set(fields["names"]) != manifest.semantics.keys():
        raise UserError(f"{folder}: the model and {CLASSES} come from different runs")
    rows = [manifest.semantics[name] for name in fields["names"]]
    try:
        blank = [np.nan] * max(len(row or ()) for row in rows)
        semantics = np.array([row or blank for row in rows], np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"{folder / CLASSES} is damaged: {error}") from None
    return fields | {
        "semantics": semantics,
        "generator": Network.read(files[GENERATOR]) if GENERATOR in files else None,
        "provenance": manifest.provenance,
        "labels": manifest.labels,
    }
