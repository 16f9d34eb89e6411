"""How alike two rows of raw features are, whatever method was trained on them.

Rows become points on a sphere, where likeness is exp(sharpness * (cosine - 1)).
"""

import numpy as np

from common.features.steps import Affine, Chain, Exp, Rescale, Select, UnitLength, times

# A column that varies more than this many times the median column is scaled down to that.
WIDEST_COLUMN = 4
# An extra coordinate, as a share of a typical row's length. With few features, direction alone
# would not tell a row near the centre from one far out.
HEIGHT = 0.3


def onto_sphere(features: np.ndarray, unit_columns: int = 0, weight: float = 1) -> Chain:
    """The map from rows like `features` to points.

    If the last `unit_columns` hold another encoder's unit vector, it is `weight` times as long as
    the rest.
    """
    count, width = features.shape
    if 0 < unit_columns < width:
        length = np.median(np.linalg.norm(features[:, :-unit_columns], axis=1)) or 1
        even = times(np.where(np.arange(width) < width - unit_columns, 1 / length, weight))
        return Chain(even, onto_sphere(even(features)))
    # A few rows would otherwise be centred on themselves, and point anywhere.
    centre = features.mean(axis=0) * count / (count + 2)
    spreads, scale = features.std(axis=0), np.ones(width)
    if count >= 10 and spreads.any():
        scale = 1 / np.maximum(spreads / (WIDEST_COLUMN * np.median(spreads[spreads > 0])), 1)
    scale /= np.median(np.linalg.norm((features - centre) * scale, axis=1)) or 1
    scale, offset = np.append(scale, 0), np.append(-centre * scale, HEIGHT)
    raised = Rescale(scale.astype(np.float32), offset.astype(np.float32))
    return Chain(Select(np.arange(width + 1) % width), raised, UnitLength(root=False))


def log_likeness_to(points: np.ndarray, sharpness: float | np.ndarray) -> Affine:
    """A column for each of `points`, which may each have a sharpness of their own."""
    each = np.broadcast_to(sharpness, len(points)).astype(np.float32)
    return Affine(np.multiply(points.T, each, order="C"), -each)


def likeness_to(points: np.ndarray, sharpness: float | np.ndarray) -> Chain:
    return Chain(log_likeness_to(points, sharpness), Exp())
