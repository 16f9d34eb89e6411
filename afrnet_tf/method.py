"""AFRNet as the pipeline sees it."""

import numpy as np

from afrnet_tf import prototypes_only
from afrnet_tf.config import Settings
from afrnet_tf.model import AFRNet
from afrnet_tf.prototypes import choose, fit_prototypes
from common.data.dataset import TrainingSet
from common.training.fit import Fit, generator_model
from common.training.randomness import Seed

__all__ = ["choose", "fit"]


def fit(train: TrainingSet, settings: Settings, seed: Seed) -> Fit:
    if settings.prototypes_only:
        return prototypes_only.fit(train, settings, seed)
    fitted = fit_prototypes(train, settings)
    semantics = fitted.prepare(train.semantics)
    prototypes = fitted.predict(semantics)
    gan = AFRNet(
        settings, semantics, prototypes if settings.residual else np.zeros_like(prototypes), seed
    )
    predict = fitted.predict if settings.residual else None
    generator = generator_model(train.semantics.shape[1], fitted.prepare, gan, predict)
    return Fit(fitted.transform, generator, gan)
