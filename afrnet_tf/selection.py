"""Eq. 2: keeping the dimensions whose prototypes the semantics predict best."""

import numpy as np


def select_dimensions(
    predicted: np.ndarray, means: np.ndarray, share: float, relative: bool
) -> np.ndarray:
    """The `share` of dimensions with the smallest squared error, in ascending order of index.

    The absolute error favours dimensions that hardly vary. The relative one divides by each
    dimension's variance between classes, and ranks constant dimensions last.
    """
    errors = np.square(predicted - means, dtype=np.float64).sum(axis=0)
    if relative:
        variances = means.var(axis=0, dtype=np.float64)
        errors = np.divide(errors, variances, out=np.full_like(errors, np.inf), where=variances > 0)
    return np.sort(np.argsort(errors, kind="stable")[: max(int(share * len(errors)), 1)])
