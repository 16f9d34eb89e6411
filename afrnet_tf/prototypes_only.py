"""The predicted prototypes without a GAN: Table 6's 1NN, and the `svr_nn` baseline."""

from afrnet_tf.config import PrototypeSettings
from afrnet_tf.prototypes import choose, fit_prototypes
from common.data.dataset import TrainingSet
from common.features.steps import Chain
from common.methods.fit import Fit
from common.randomness import Seed

__all__ = ["choose", "fit"]


def fit(train: TrainingSet, settings: PrototypeSettings, seed: Seed) -> Fit:
    prototypes = fit_prototypes(train, settings)
    generator = Chain(prototypes.prepare, prototypes.predict)
    return Fit(prototypes.transform, generator.model(train.semantics.shape[1], "generator"))
