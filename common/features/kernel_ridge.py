"""RBF kernel ridge regression from class semantics to class means."""

from typing import NamedTuple

import numpy as np

from common.features.semantics import rbf_kernel
from common.features.steps import Affine, Chain
from common.settings import FitSettings


class KernelRidge(NamedTuple):
    predict: Chain
    leave_one_out_errors: np.ndarray


def fit_kernel_ridge(
    semantics: np.ndarray, means: np.ndarray, settings: FitSettings
) -> KernelRidge:
    assert settings.ridge_gamma and settings.ridge_penalty
    kernel = rbf_kernel(semantics, settings.ridge_gamma)
    # A wide kernel varies little, so a penalty in units of gamma means the same at any width.
    ridge = settings.ridge_penalty * settings.ridge_gamma * np.eye(len(semantics))
    # The constant in the kernel is an intercept.
    inverse = np.linalg.inv(kernel(semantics).astype(np.float64) + 1 + ridge)
    centre = means.mean(axis=0)
    dual = inverse @ (means - centre)
    readout = Affine(dual.astype(np.float32), (centre + dual.sum(axis=0)).astype(np.float32))
    return KernelRidge(Chain(kernel, readout), dual / np.diag(inverse)[:, None])
