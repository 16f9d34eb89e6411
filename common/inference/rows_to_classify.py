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
from common.inference.about import About
from common.inference.new_input import embedder_of
from common.inference.ranking import require_width


def in_model_order(given: Features, about: About, width: int, source: str) -> Features:
    if (columns := about.in_trained_order(given.headings, source)) is not None:
        given = dataclasses.replace(
            given, values=view(given.values, function=lambda r: r[:, columns])
        )
    require_width(given.values.shape[1], width, source)
    return given


def streamed(path: Path, about: About, width: int) -> Iterator[Features]:
    return (in_model_order(block, about, width, str(path)) for block in feature_blocks(path, width))


def whole(path: Path, about: About, width: int) -> np.ndarray:
    given = open_features(path, width)
    require_finite(given.values, str(path))
    return view(in_model_order(given, about, width, str(path)).values)


def embedded(places: Sequence[Path], about: About, embedder: Embedder) -> Features:
    """The ids are the photographs' paths."""
    embedder, paths = embedder_of(about, embedder, for_images=True), photographs_at(places)
    found = embedder.images(paths)
    return Features(found.vectors, id_heading="file", ids=[str(paths[row]) for row in found.kept])
