"""From a trained stage to a classifier, with a sample count for each figure that it reports."""

import dataclasses
import statistics
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from common.data.dataset import Dataset, TrainingSet
from common.data.splits import Folds
from common.evaluation import sample_counts
from common.evaluation.calibration import best_offset
from common.evaluation.scoring import Outcome, judge
from common.evaluation.synthesis import has_noise
from common.inference.classifier import Classifier
from common.inference.zero_shot import heads_from_rows, heads_from_scores, untaught
from common.reporting.summary import metrics_of
from common.run.stages import Stages
from common.settings import ScoringSettings
from common.training.checkpoints import Trained


def with_count(scoring: ScoringSettings, count: int) -> ScoringSettings:
    return dataclasses.replace(scoring, samples_per_class=count)


def classify(
    stages: Stages,
    trained: Trained,
    train: TrainingSet,
    class_names: tuple[str, ...],
    scoring: ScoringSettings,
    over_all: bool = True,
) -> Classifier:
    """With a head for the unseen classes and, if `over_all`, one for all classes."""
    if trained.scores is not None:
        heads = heads_from_scores(trained.scores, train.unseen, class_names, scoring.seen_offset)
    else:
        rows = stages.stand_ins(trained, train, scoring, over_all)
        seed = stages.seed.child("classifier")
        heads = heads_from_rows(rows, train.unseen, class_names, scoring, seed)
    return untaught(train, class_names, trained.transform, heads)


def with_unseen_head(classifier: Classifier, of: Classifier) -> Classifier:
    heads = classifier.zero_shot | {"unseen": of.zero_shot["unseen"]}
    return dataclasses.replace(classifier, zero_shot=heads)


def calibration_of(outcomes: Sequence[Outcome], given: float | None = None) -> float | None:
    """The offset that was given, or else the best one for these folds."""
    contests = [outcome.contest for outcome in outcomes if outcome.contest]
    return best_offset(contests) if contests and given is None else given


class Counted(NamedTuple):
    """The count for each figure, and each fold's uncalibrated classifier and outcome with them."""

    counts: dict[str, int]
    classifiers: list[Classifier]
    outcomes: list[Outcome]


def choose_counts(
    stages: Stages, models: Sequence[Trained], folds: Folds, scoring: ScoringSettings
) -> Counted:
    """`models` has one for each fold."""
    tried: dict[int, list[tuple[Classifier, Outcome]]] = {}

    def attempt(trained: Trained, fold: Dataset, count: int, over_all: bool) -> tuple:
        candidate = dataclasses.replace(scoring, samples_per_class=count, seen_offset=0.0)
        classifier = classify(stages, trained, fold.train, fold.class_names, candidate, over_all)
        if not over_all:
            fold = dataclasses.replace(fold, test_seen=fold.test_seen.take(slice(0)))
        return classifier, judge(classifier.scores, fold)

    def measure(count: int, figures: Collection[str]) -> Mapping[str, float]:
        over_all = set(figures) != {"T"}
        tried[count] = [attempt(*pair, count, over_all) for pair in zip(models, folds, strict=True)]
        outcomes = [outcome for _, outcome in tried[count]]
        offset = calibration_of(outcomes, scoring.seen_offset)
        scores = [metrics_of(outcome.sections(offset)) for outcome in outcomes]
        shared = (name for name in figures if all(name in each for each in scores))
        return {name: statistics.mean(each[name] for each in scores) for name in shared}

    counts = sample_counts.climb(_candidates(models[0], folds.train, scoring), measure)
    for_top1, for_harmonic, for_calibrated = (
        tried[counts.get(name, min(tried))] for name in sample_counts.FIGURES
    )
    classifiers, outcomes = [], []
    for (of_unseen, outcome), (_, plain), (of_all, calibrated) in zip(
        for_top1, for_harmonic, for_calibrated, strict=True
    ):
        classifiers.append(with_unseen_head(of_all, of_unseen))
        outcomes.append(
            dataclasses.replace(outcome, contest=calibrated.contest, uncalibrated=plain.contest)
        )
    return Counted(counts, classifiers, outcomes)


def _candidates(trained: Trained, train: TrainingSet, scoring: ScoringSettings) -> list[int]:
    counts, generator = sample_counts.candidates(scoring, train), trained.generator
    repeats_itself = generator is None or (not has_noise(generator) and scoring.classifier == "nn")
    # One or two rows in each class are too few to show a bias against the seen classes.
    few_rows = len(train.labels) <= 2 * len(train.seen) and scoring.seen_features == "real"
    return counts[:1] if repeats_itself or few_rows else counts
