"""How pictures were prepared under encoder recipes 1 and 2, which stored models keep."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image


def middle_of(picture: Image.Image, steps: Any) -> np.ndarray:
    """Recipe 1 crops the middle, as most publishers do. `steps` is a `Preprocessing`."""
    height, width = steps.size
    if isinstance(steps.resized, tuple):
        tall, wide = steps.resized
    else:
        tall, wide = (int(steps.resized * side / min(picture.size)) for side in picture.size[::-1])
    top, left = (steps.halving(max(gap, 0) / 2) for gap in (tall - height, wide - width))
    across, down = picture.width / wide, picture.height / tall
    # Resizing the crop alone gives the same pixels, and suits a panorama too.
    right = min((left + width) * across, picture.width)
    bottom = min((top + height) * down, picture.height)
    box = (left * across, top * down, right, bottom)
    return np.asarray(picture.resize((width, height), steps.resample, box))


def onnx_middle_of(graph: Any, resize: Callable[..., str], sides: str, steps: Any) -> str:
    """The same in an ONNX graph. `resize` gives the pictures at the size that it is told."""
    from onnx import TensorProto

    resized: str | tuple[int, int]
    if isinstance(steps.resized, tuple):
        resized = steps.resized
    else:
        resized = graph("Div", graph("Mul", sides, steps.resized), graph("ReduceMin", sides))
    gaps = graph("Cast", graph("Sub", resized, steps.size), to=TensorProto.FLOAT)
    halves = graph("Round" if steps.halving is round else "Floor", graph("Mul", gaps, 0.5))
    starts = graph("Cast", halves, to=TensorProto.INT64)
    whole = resize(resized, steps.resample)
    return graph("Slice", whole, starts, graph("Add", starts, steps.size), (1, 2))
