"""New rows from a file of features or from photographs, in the columns that a model takes."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from common.data.dataset import require_finite
from common.data.feature_files import Features, feature_blocks, open_features
from common.data.rows import view
from common.embedding.embedder import Embedder
from common.errors import UserError
from common.inference.provenance import Provenance, matching_columns

if TYPE_CHECKING:
    from common.inference.classifier import Classifier


def in_model_order(given: Features, model: "Classifier", source: str) -> Features:
    rows, headings = given.values, model.provenance.feature_names
    if (columns := matching_columns(given.headings, headings, source)) is not None:
        rows = view(rows, function=lambda block: block[:, columns])
    if (count := rows.shape[1]) not in model.widths:
        raise UserError(
            f"{source} has {count} features in a row, but the model takes {model.widths[0]}"
        )
    return dataclasses.replace(given, values=rows)


def streamed(path: Path, model: "Classifier") -> Iterator[Features]:
    return (
        in_model_order(each, model, str(path)) for each in feature_blocks(path, model.widths[0])
    )


def whole(path: Path, model: "Classifier") -> np.ndarray:
    given = open_features(path, model.widths[0])
    require_finite(given.values, str(path))
    return view(in_model_order(given, model, str(path)).values)


def embedded(paths: Sequence[Path], origin: Provenance, embedder: Embedder) -> Features:
    """The ids are the photographs' paths."""
    found = origin.embedder(embedder, for_images=True).images(paths)
    return Features(found.vectors, id_heading="file", ids=[str(paths[row]) for row in found.kept])
