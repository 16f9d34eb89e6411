"""Several generators of one feature space, as one."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from common.evaluation.synthesis import has_noise


def averaged(generators: Sequence[keras.Model]) -> keras.Model:
    """Its class means are the mean of theirs, and so are its nearest-mean scores, but for a
    constant for each class. Each generator gets its own part of the noise.
    """
    if len(generators) == 1:
        return generators[0]
    widths = [each.inputs[1].shape[1] if has_noise(each) else 0 for each in generators]
    semantics = keras.Input(generators[0].inputs[0].shape[1:], name="semantics")
    noise = [keras.Input((sum(widths),), name="noise")] if sum(widths) else []
    outputs = []
    for number, (generator, width) in enumerate(zip(generators, widths, strict=True)):
        member = keras.Model(generator.input, generator.output, name=f"member_{number}")
        columns = sum(widths[:number]) + np.arange(width)
        outputs.append(member([semantics, ops.take(noise[0], columns, 1)] if width else semantics))
    inputs = [semantics, *noise] if noise else semantics
    return keras.Model(inputs, keras.layers.Average()(outputs), name="generator")
