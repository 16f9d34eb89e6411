"""--report_best_test_epoch: the figure that much of the field reports, and why it is higher.

The final fit is repeated apart from the run, once that is scored. Nothing comes back but numbers.
"""

from collections.abc import Iterator

import numpy as np

from common.data.dataset import Dataset, Examples
from common.evaluation.classifiers import fit_classifier, linear_epochs
from common.evaluation.metrics import harmonic_mean, mean_class_accuracy
from common.evaluation.sections import BestTestEpoch
from common.features.steps import Chain, RowMap
from common.randomness import Seed
from common.run.stages import Stages
from common.settings import RunSettings, ScoringSettings
from common.training.checkpoints import Trained


def _classifiers(rows: Examples, scoring: ScoringSettings, seed: Seed) -> Iterator[RowMap]:
    if scoring.classifier in ("softmax", "svm"):
        return linear_epochs(rows, scoring, seed)
    return iter([fit_classifier(rows, scoring, seed)])


def _accuracy(step: RowMap, classes: np.ndarray, test: Examples) -> float:
    best = classes[Chain(step)(test.features).argmax(axis=1)]
    return mean_class_accuracy(test.labels, best == test.labels)


def best_test_epoch(
    stages: Stages, settings: RunSettings, for_harmonic: ScoringSettings, dataset: Dataset
) -> BestTestEpoch:
    """The best T, and the best uncalibrated H, over the epochs of the GAN and of the classifier."""
    train, scoring, seed = dataset.train, settings.scoring, stages.seed.child("classifier")
    top1: list[tuple[float, int, int]] = []
    generalized: list[tuple[float, float, float]] = []

    def watch(epoch: int, trained: Trained) -> None:
        trained = stages.finished(trained, settings.fit, train)
        seen, unseen = (
            p.through(trained.transform) for p in (dataset.test_seen, dataset.test_unseen)
        )
        of_unseen = stages.stand_ins(trained, train, scoring, over_all=False)
        for number, step in enumerate(_classifiers(of_unseen, scoring, seed.child("unseen")), 1):
            top1.append((_accuracy(step, train.unseen, unseen), epoch, number))
        if not len(seen.labels):
            return
        rows = stages.stand_ins(trained, train, for_harmonic, over_all=True)
        for step in _classifiers(rows, scoring, seed.child("all")):
            u, s = (_accuracy(step, np.unique(rows.labels), part) for part in (unseen, seen))
            generalized.append((harmonic_mean(u, s), u, s))

    stages.replay("final", settings, train, watch)
    best, epoch, classifier_epoch = max(top1, key=lambda each: each[0])
    found = BestTestEpoch(
        top1=best, epoch=epoch, classifier_epoch=classifier_epoch, optimistic=True
    )
    if generalized:
        found["harmonic"], found["unseen"], found["seen"] = max(generalized)
    return found
