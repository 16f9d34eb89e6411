"""What a run keeps so that it can be taught, and its few-shot and transductive scores."""

import dataclasses
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from common import device
from common.data.dataset import Dataset, Examples, TrainingSet
from common.data.rows import stacked
from common.data.splits import Folds, sampled, validation_fold
from common.errors import UserError
from common.evaluation.scoring import Guesses, Outcome, judge
from common.evaluation.sections import Adapted
from common.evaluation.synthesis import prototypes_of
from common.features.kernel_ridge import fit_kernel_ridge
from common.features.steps import Chain
from common.inference.belief import Belief, Choices
from common.inference.classifier import Classifier
from common.inference.fitting import (
    MIN_GAIN,
    Trial,
    choose_adaptation,
    drawn_shots,
    fit_belief,
    sampled_tests,
    with_tests,
)
from common.inference.lessons import Lessons
from common.inference.temperatures import is_small
from common.methods.search import with_ridge_defaults
from common.randomness import Seed
from common.reporting.records import Report
from common.run.stages import both_semantics, transformed_sample
from common.settings import FitSettings, ProtocolSettings, RunSettings
from common.training.checkpoints import Trained

# A belief needs the covariance of the transformed rows.
MAX_WIDTH = 8192
# The first is the default.
BELIEF_SHARES = (0.5, 1.0, 0.0)
# The points of T that a validation pile may cost before piles are kept from the belief.
MAX_LOSS = 2


@dataclass(frozen=True)
class TeachingChoices:
    """The defaults serve a run without validation."""

    belief: Choices = field(default_factory=Choices)
    temperatures: dict[str, dict[str, float]] = field(default_factory=dict)
    belief_share: float = BELIEF_SHARES[0]
    belief_takes_piles: bool = True

    def applied(self, lessons: Lessons, belief: Belief | None) -> Lessons:
        belief = belief and dataclasses.replace(belief, choices=self.belief)
        fields: dict[str, Any] = vars(self) | {"belief": belief}
        return dataclasses.replace(lessons, **fields)


def _has_belief(train: Examples, transform: Chain) -> bool:
    is_narrow = transform.output_width(train.features.shape[1]) <= MAX_WIDTH
    return is_narrow and not is_small(len(np.unique(train.labels)), len(train.labels))


def _belief_of(trained: Trained, train: TrainingSet, settings: RunSettings) -> Belief:
    raw, prepared = both_semantics(train, settings.fit)
    return fit_belief(
        transformed_sample(trained, train),
        prepared,
        prototypes_of(trained.generator, raw, Seed(settings.protocol.seed).child("prototypes")),
        with_ridge_defaults(settings.fit),
        settings.scoring.means_are_features,
    )


def choose_teaching(
    models: Sequence[Trained],
    classifiers: Sequence[Classifier],
    folds: Folds,
    settings: RunSettings,
) -> TeachingChoices:
    """`classifiers` are the folds' own, calibrated. Only a belief has anything to choose."""
    scoring = settings.scoring
    is_used = settings.runtime.export or scoring.shots or scoring.transductive
    if not (is_used and models[0].generator and _has_belief(folds.train, models[0].transform)):
        return TeachingChoices()
    trials, pupils = list[Trial](), list[tuple[Classifier, Dataset]]()
    for trained, classifier, fold in zip(
        models, classifiers, map(sampled_tests, folds), strict=True
    ):
        belief = _belief_of(trained, fold.train, settings)
        trials.append(
            Trial(belief, with_tests(fold, Chain(trained.transform, belief.projection).view))
        )
        pupils.append(
            (dataclasses.replace(classifier, lessons=Lessons.of_training(fold.train)), fold)
        )
    chosen = TeachingChoices(*choose_adaptation(trials))
    trials = [Trial(t.belief.with_choices(**vars(chosen.belief)), t.data) for t in trials]

    def quality(share: float) -> float:
        """The mean of T and H, after one example of each held-out class and after five."""
        candidate, found = dataclasses.replace(chosen, belief_share=share), list[float]()
        for (pupil, fold), trial in zip(pupils, trials, strict=True):
            pupil = pupil.having(candidate.applied(pupil.lessons, trial.belief))
            for shots in (1, 5):
                scores: Any = _after_shots(pupil, fold, shots, Seed(0).child("belief share", shots))
                found += [scores[name] for name in ("top1", "harmonic") if name in scores]
        return statistics.mean(found) + MIN_GAIN * (share == BELIEF_SHARES[0])

    gain = statistics.mean(t.after_unlabelled("unseen").top1() - t.top1() for t in trials)
    return dataclasses.replace(
        chosen, belief_share=max(BELIEF_SHARES, key=quality), belief_takes_piles=gain > -MAX_LOSS
    )


def lessons_of(
    trained: Trained,
    train: TrainingSet,
    settings: RunSettings,
    chosen: TeachingChoices,
    are_photographs: bool,
) -> Lessons:
    has_belief = trained.generator and _has_belief(train, trained.transform)
    belief = _belief_of(trained, train, settings) if has_belief else None
    return chosen.applied(Lessons.of_training(train, are_photographs), belief)


def with_training(model: Classifier, train: Examples, settings: FitSettings) -> Classifier:
    """A model of format 1 or 2, with what it did not keep of its training rows.

    The generators of its validation are gone, so kernel ridge stands in for them.
    """
    if len(model.lessons.training.labels):
        return model
    if not np.array_equal(np.unique(train.labels), np.flatnonzero(~model.unseen)):
        raise UserError("the training data's classes are not this model's seen classes")
    kept = Lessons.of_training(train, bool(model.provenance.image_encoders))
    digests = np.union1d(kept.digests, model.lessons.digests)
    lessons = dataclasses.replace(
        model.lessons, training=kept.training, digests=digests, sketches=kept.sketches
    )
    can_have_one = model.generator and model.is_described.all()
    if lessons.belief or not (can_have_one and _has_belief(train, model.transform)):
        return model.having(lessons)

    settings, train = with_ridge_defaults(settings), sampled(train, 100_000, Seed(0))
    whole = TrainingSet(model.transform.view(train.features), train.labels, model.semantics)
    (raw, prepared), origin = both_semantics(whole, settings), model.provenance
    with device.working_on():
        generator = model.require_generator("adapting").model()
        means = prototypes_of(generator, raw, Seed(origin.seed).child("prototypes"))
    belief = fit_belief(whole, prepared, means, settings, origin.scoring.means_are_features)
    fold, prepared = (
        sampled_tests(validation_fold(whole, ProtocolSettings(), 0)),
        prepared[whole.seen],
    )
    regression = fit_kernel_ridge(prepared[fold.train.seen], fold.train.class_means(), settings)
    stand_in = fit_belief(fold.train, prepared, regression.predict(prepared), settings)
    chosen = TeachingChoices(
        *choose_adaptation([Trial(stand_in, with_tests(fold, stand_in.project))])
    )
    return model.having(chosen.applied(lessons, belief))


def by_setting(outcome: Outcome, prefix: str = "") -> dict[str, Guesses]:
    names = {"unseen": "zsl", "all": "gzsl"}
    return {prefix + names[among]: each for among, each in (outcome.guesses or {}).items()}


def _scores(outcome: Outcome) -> Adapted:
    sections = outcome.sections(None)
    return {"top1": sections["zsl"]["top1"], **sections.get("gzsl", {})}  # type: ignore[typeddict-item]


def _judged(classifier: Classifier, dataset: Dataset) -> Outcome:
    return judge(classifier.scores, dataset, 0, classifier.temperatures)


def _after_shots(classifier: Classifier, dataset: Dataset, shots: int, seed: Seed) -> Adapted:
    test = dataset.test_unseen
    given = drawn_shots(test.labels, shots, seed)
    lessons = classifier.lessons.with_examples(test.take(given))
    rest = dataclasses.replace(dataset, test_unseen=test.take(~given))
    return _scores(judge(classifier.having(lessons).scores, rest))


def score(
    classifier: Classifier, dataset: Dataset, settings: RunSettings
) -> tuple[Report, dict[str, Guesses]]:
    """The sections `few_shot` and `transductive`, and the latter's guesses."""
    scoring, report, guesses = settings.scoring, Report(), dict[str, Guesses]()
    seen, unseen = dataset.test_seen, dataset.test_unseen
    if scoring.shots and len(unseen.labels):
        seed = Seed(settings.protocol.seed).child("shots")
        draws: list[Any] = [
            _after_shots(classifier, dataset, scoring.shots, seed.child(draw))
            for draw in range(scoring.shot_draws)
        ]
        means: Any = {name: statistics.mean(draw[name] for draw in draws) for name in draws[0]}
        deviation = float(np.std([draw["top1"] for draw in draws]))
        report["few_shot"] = means | {
            "shots": scoring.shots,
            "draws": len(draws),
            "top1_deviation": deviation,
        }
    if scoring.transductive and len(unseen.labels):
        # For T the classifier knows that the rows are all of unseen classes. For u, s and H not.
        unseen_only = dataclasses.replace(dataset, test_seen=seen.take(slice(0)))
        outcome = _judged(classifier.with_unlabelled(unseen.features, "unseen"), unseen_only)
        report["transductive"], guesses = _scores(outcome), by_setting(outcome, "transductive_")
        if len(seen.labels):
            pile = stacked(seen.features, unseen.features)
            outcome = _judged(classifier.with_unlabelled(pile), dataset)
            report["transductive"] = _scores(outcome) | report["transductive"]
            guesses = by_setting(outcome, "transductive_") | guesses
    return report, guesses
