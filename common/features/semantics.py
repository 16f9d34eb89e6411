"""Preparing class semantics. Those of all classes are used, as ZSL takes them to be known."""

import numpy as np

from common.features.steps import Affine, Chain, Rbf, Rescale
from common.settings import FitSettings


def pca(rows: np.ndarray, components: int) -> Affine:
    """The projection on `components` principal axes, or on as many as the rank allows."""
    mean = rows.mean(axis=0, dtype=np.float64)
    _, singular_values, axes = np.linalg.svd(rows - mean, full_matrices=False)
    rank = max(int(np.sum(singular_values > 1e-6 * singular_values[0])), 1)
    axes = axes[: min(components, rank)].T
    return Affine(axes.astype(np.float32), (-mean @ axes).astype(np.float32))


def fit_semantic_transform(semantics: np.ndarray, settings: FitSettings) -> Chain:
    """From raw semantics to what the networks and the regressions are given."""
    wide = 0 < settings.semantic_components < semantics.shape[1]
    reduction = Chain(pca(semantics, settings.semantic_components)) if wide else Chain()
    if not settings.scale_semantics:
        return reduction
    # Unit-length attributes are drowned by the noise inputs, and train four times slower.
    largest = np.abs(reduction(semantics)).max() or np.float32(1)
    return Chain(reduction, Rescale(np.asarray(1 / largest), np.zeros((), np.float32)))


def rbf_kernel(centres: np.ndarray, gamma: float) -> Chain:
    """`gamma` is in units of one over the centres' mean squared distance."""
    mean = centres.mean(axis=0)
    mean_squared_distance = 2 * float(centres.var(axis=0).sum()) or 1.0
    # Centring first keeps the expanded squared distance accurate in float32.
    centring = Rescale(np.ones((), np.float32), -mean)
    return Chain(centring, Rbf(centres - mean, gamma / mean_squared_distance))
