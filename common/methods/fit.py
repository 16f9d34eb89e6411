"""What a method hands to the pipeline, and the parts that methods build it from."""

from dataclasses import dataclass

import keras
import numpy as np

from common.data.dataset import Examples, TrainingSet
from common.errors import UserError
from common.features.scaling import fit_normalisation, fit_scaling
from common.features.steps import Chain, RowMap
from common.settings import FitSettings
from common.training.gan import Gan


@dataclass(frozen=True)
class Fit:
    """`transform` leads from raw features to the method's space. Give one of two things more.

    `generator` maps raw semantics, and optionally noise, into that space. If there is a `gan`,
    the pipeline trains it on the transformed rows, and `generator` follows because it contains
    `gan.released`.

    `scores` maps transformed rows to a score for each row of `train.semantics`.
    """

    transform: Chain
    generator: keras.Model | None = None
    gan: Gan | None = None
    scores: keras.Model | RowMap | None = None

    def __post_init__(self) -> None:
        if (self.generator is None) == (self.scores is None):
            raise UserError("a Fit needs either a generator or scores")
        if self.gan is None:
            return
        used = set() if self.generator is None else set(map(id, self.generator.weights))
        if not used.issuperset(map(id, self.gan.released.weights)):
            raise UserError("a Fit's generator must contain gan.released, or it is never trained")


def fit_transform(train: TrainingSet, semantics: np.ndarray, settings: FitSettings) -> Chain:
    """Normalisation, then scaling. `semantics` are the prepared ones of all classes."""
    normalise = fit_normalisation(train.features, settings)
    rows = Examples(normalise.view(train.features), train.labels)
    return Chain(normalise, fit_scaling(rows, semantics[train.seen], settings))


def generator_model(
    semantic_width: int, prepare: Chain, gan: Gan, prototypes: RowMap | None = None
) -> keras.Model:
    """G([semantics; noise]), plus the predicted prototype if there is one."""
    raw = keras.Input((semantic_width,), name="semantics")
    noise = keras.Input((gan.noise_size,), name="noise")
    semantics = prepare.layers(raw)
    features = gan.released(keras.layers.Concatenate()([semantics, noise]))
    if prototypes is not None:
        features = features + prototypes.layers(semantics)
    return keras.Model([raw, noise], features, name="generator")
