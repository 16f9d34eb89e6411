"""New rows from a file of features or from photographs, in the columns that a model takes."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from common.data.dataset import require_finite
from common.data.feature_files import Features, feature_blocks, open_features
from common.data.photographs import photographs_at
from common.data.rows import view
from common.embedding.embedder import Embedder
from common.errors import UserError
from common.inference.provenance import Provenance, matching_columns


def in_model_order(given: Features, origin: Provenance, width: int, source: str) -> Features:
    if (columns := matching_columns(given.headings, origin.feature_names, source)) is not None:
        given = dataclasses.replace(
            given, values=view(given.values, function=lambda r: r[:, columns])
        )
    if (count := given.values.shape[1]) != width:
        raise UserError(f"{source} has {count} features in a row, but the model takes {width}")
    return given


def streamed(path: Path, origin: Provenance, width: int) -> Iterator[Features]:
    return (in_model_order(each, origin, width, str(path)) for each in feature_blocks(path, width))


def whole(path: Path, origin: Provenance, width: int) -> np.ndarray:
    given = open_features(path, width)
    require_finite(given.values, str(path))
    return view(in_model_order(given, origin, width, str(path)).values)


def embedded(places: Sequence[Path], origin: Provenance, embedder: Embedder) -> Features:
    """The ids are the photographs' paths."""
    embedder, paths = origin.embedder(embedder, for_images=True), photographs_at(places)
    found = embedder.images(paths)
    return Features(found.vectors, id_heading="file", ids=[str(paths[row]) for row in found.kept])
