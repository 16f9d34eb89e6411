"""SJE (Akata et al., 2015): a bilinear score, under the structured SVM's loss."""

from functools import partial

from common.data.dataset import TrainingSet
from common.data.splits import Folds
from common.methods.fit import Fit
from common.methods.rivals import bilinear
from common.methods.rivals.descent import DescentSettings, choose_with
from common.randomness import Seed

Settings, PRESETS = DescentSettings, bilinear.PRESETS
learner = partial(bilinear.learner, bilinear.structured_loss)


def choose(folds: Folds, settings: DescentSettings) -> DescentSettings:
    return choose_with(learner, folds, settings, learning_rate=(3.0, 1.0, 10.0))


def fit(train: TrainingSet, settings: DescentSettings, seed: Seed) -> Fit:
    return learner(train, settings, seed).fit(settings.epochs)
