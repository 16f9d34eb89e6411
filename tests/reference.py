"""NumPy versions of the networks, in float64, to check the training steps against."""

import numpy as np


def weights_of(layer):
    return [each.astype(np.float64) for each in layer.get_weights()]


def forward(weights, rows, slope=0.0):
    first, first_bias, last, last_bias = weights
    hidden = rows @ first + first_bias
    return np.maximum(hidden, slope * hidden) @ last + last_bias


def derivative(function, array, step=1e-6):
    """Of `function()` by each entry of `array`, from central differences."""
    result = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        original = array[index]
        array[index] = original + step
        above = function()
        array[index] = original - step
        result[index] = (above - function()) / (2 * step)
        array[index] = original
    return result


def penalty(weights, points, width=None, slope=0.0):
    """WGAN-GP's penalty on the first `width` inputs."""
    first, first_bias, last, _ = weights
    gradients = (np.where(points @ first + first_bias > 0, 1, slope) * last.T) @ first.T
    return np.mean((np.linalg.norm(gradients[:, :width], axis=1) - 1) ** 2)


def record_gradients(optimizer, apply=False):
    """Collect what `optimizer` is given, and unless `apply`, leave its variables alone."""
    calls, original = [], optimizer.apply

    def record(gradients):
        calls.append(gradients)
        if apply:
            original(gradients)

    optimizer.apply = record
    return calls
