"""A picture's way to an encoder, in ONNX, whose antialiased Resize is Pillow's."""

from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto
from PIL import Image

from common.embedding.onnx_graph import Graph
from common.embedding.preprocessing import Preprocessing
from common.errors import UserError
from common.migrations.recipes import onnx_middle_of

SMOOTH = {"antialias": 1, "exclude_outside": 1}
FILTERS: dict[int, dict[str, Any]] = {
    Image.Resampling.NEAREST: {"mode": "nearest", "nearest_mode": "round_prefer_ceil"},
    Image.Resampling.BILINEAR: {"mode": "linear", **SMOOTH},
    Image.Resampling.BICUBIC: {"mode": "cubic", "cubic_coeff_a": -0.5, **SMOOTH},
}


def _resized(graph: Graph, pixels: str, sides: str | tuple[int, int], resample: int) -> str:
    if resample not in FILTERS:
        raise UserError(
            f"ONNX cannot resize by {Image.Resampling(resample).name}, as the encoder does"
        )
    planes = graph("Transpose", pixels, perm=(0, 3, 1, 2))
    sizes = graph("Concat", graph("Shape", planes, end=2), sides, axis=0)
    planes = graph("Resize", planes, "", "", sizes, **FILTERS[resample])
    return graph("Transpose", planes, perm=(0, 2, 3, 1))


def _tiles(graph: Graph, pixels: str, sides: str, steps: Preprocessing) -> str:
    (height, width), twice_the_other = steps.size, graph("Mul", graph("Gather", sides, (1, 0)), 2)
    odd = graph("Add", graph("Mul", graph("Div", sides, twice_the_other), 2), 1)
    counts = graph("Min", odd, steps.most_tiles)
    whole = _resized(graph, pixels, graph("Mul", counts, steps.size), steps.resample)
    across = graph("Gather", counts, [1])
    grid = graph("Reshape", whole, graph("Concat", (-1, height), across, (width, 3), axis=0))
    return graph("Reshape", graph("Transpose", grid, perm=(0, 2, 1, 3, 4)), (-1, height, width, 3))


def normalised_tiles(graph: Graph, pixels: str, steps: Preprocessing) -> str:
    """From (batch, height, width, 3) bytes. A picture's tiles follow each other."""
    sides = graph("Shape", pixels, start=1, end=3)
    if steps.recipe == 1:
        tiles = onnx_middle_of(graph, partial(_resized, graph, pixels), sides, steps)
    else:
        tiles = _tiles(graph, pixels, sides, steps)
    scaled = graph("Mul", graph("Cast", tiles, to=TensorProto.FLOAT), np.float32(steps.scale))
    return graph("Add", scaled, np.float32(steps.offset))
