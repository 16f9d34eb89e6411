"""BAAE as the pipeline sees it."""

from baae_tf.config import Settings
from baae_tf.model import BAAE
from common.data.dataset import TrainingSet
from common.data.splits import Folds
from common.features.search import choose_feature_space
from common.features.semantics import fit_semantic_transform
from common.training.fit import Fit, fit_transform, generator_model
from common.training.randomness import Seed


def choose(folds: Folds, settings: Settings) -> Settings:
    return choose_feature_space(folds, settings, ridge_prototypes=False)


def fit(train: TrainingSet, settings: Settings, seed: Seed) -> Fit:
    prepare = fit_semantic_transform(train.semantics, settings)
    semantics = prepare(train.semantics)
    transform = fit_transform(train, semantics, settings)
    gan = BAAE(settings, semantics, transform(train.features[:1]).shape[1], seed)
    return Fit(transform, generator_model(train.semantics.shape[1], prepare, gan), gan)
