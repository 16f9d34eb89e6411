"""What a method hands to the pipeline, and the parts that methods build it from."""

from dataclasses import dataclass

import keras
import numpy as np

from common.data.dataset import Examples, TrainingSet
from common.features.scaling import fit_scaling, normalisation
from common.features.steps import Chain, Step
from common.settings import FitSettings
from common.training.gan import Gan


@dataclass(frozen=True)
class Fit:
    """`generator` maps raw semantics, and noise, into the space that `transform` leads to.

    If there is a `gan`, the pipeline trains it on the transformed rows, and `generator`
    follows because it contains `gan.released`.
    """

    transform: Chain
    generator: keras.Model
    gan: Gan | None = None


def fit_transform(train: TrainingSet, semantics: np.ndarray, settings: FitSettings) -> Chain:
    """Normalisation, then scaling. `semantics` are the prepared ones of all classes."""
    normalise = normalisation(settings)
    rows = Examples(normalise(train.features), train.labels)
    return Chain(normalise, fit_scaling(rows, semantics[train.seen], settings))


def generator_model(
    semantic_width: int, prepare: Chain, gan: Gan, prototypes: Step | None = None
) -> keras.Model:
    """G([semantics; noise]), plus the predicted prototype if there is one."""
    raw = keras.Input((semantic_width,), name="semantics")
    noise = keras.Input((gan.noise_size,), name="noise")
    semantics = prepare.layers(raw)
    features = gan.released(keras.layers.Concatenate()([semantics, noise]))
    if prototypes is not None:
        features = features + prototypes.layers(semantics)
    return keras.Model([raw, noise], features, name="generator")
