"""A run's statistics for adapting, and its few-shot and transductive scores."""

import dataclasses
import statistics
from typing import Any

import numpy as np

from common.data.dataset import Dataset, Examples, TrainingSet
from common.data.splits import MIN_CLASSES, sampled, validation_fold
from common.errors import UserError
from common.evaluation.scoring import Guesses, Outcome, judge
from common.evaluation.sections import Adapted
from common.evaluation.synthesis import lazily, prototypes_of
from common.features.kernel_ridge import fit_kernel_ridge
from common.inference.belief import Belief
from common.inference.export import Export
from common.inference.fitting import Trial, choose_adaptation, fit_belief, sampled_tests, with_tests
from common.methods.search import with_ridge_defaults
from common.randomness import Seed
from common.reporting.records import Report
from common.run.stages import both_semantics, transformed_sample
from common.settings import FitSettings, ProtocolSettings, RunSettings
from common.training.checkpoints import Trained

# The statistics need the covariance of the transformed rows.
MAX_WIDTH = 8192


def belief_of(trained: Trained, train: TrainingSet, settings: RunSettings) -> Belief | None:
    """None where there can be none, or nothing would use it."""
    scoring = settings.scoring
    scored = scoring.shots or scoring.transductive
    if trained.generator is None or trained.transform.output_shape[1] > MAX_WIDTH:
        if scored:
            raise UserError(
                "--shots and --transductive need a method with a generator, and at most "
                f"{MAX_WIDTH:,} features after its transform"
            )
        return None
    if not (scored or settings.runtime.export):
        return None
    raw, prepared = both_semantics(train, settings.fit)
    return fit_belief(
        transformed_sample(trained, train),
        prepared,
        prototypes_of(trained.generator, raw, Seed(settings.protocol.seed).child("prototypes")),
        with_ridge_defaults(settings.fit),
        means_are_features=scoring.classifier != "dot",
    )


def trial_of(trained: Trained, fold: Dataset, settings: RunSettings) -> Trial | None:
    belief = belief_of(trained, fold.train, settings)
    return _projected(belief, trained, fold) if belief else None


def _projected(belief: Belief, trained: Trained, dataset: Dataset) -> Trial:
    def project(part: Examples) -> Examples:
        return Examples(belief.project(lazily(trained.transform, part.features)), part.labels)

    return Trial(belief, with_tests(dataset, project))


def by_setting(outcome: Outcome, prefix: str = "") -> dict[str, Guesses]:
    names = {"unseen": "zsl", "all": "gzsl"}
    return {prefix + names[among]: each for among, each in (outcome.guesses or {}).items()}


def _scores(outcome: Outcome) -> Adapted:
    sections = outcome.sections(None)
    return {"top1": sections["zsl"]["top1"], **sections.get("gzsl", {})}  # type: ignore[typeddict-item]


def score(
    belief: Belief | None,
    trained: Trained,
    dataset: Dataset,
    settings: RunSettings,
    temperatures: dict[str, dict[str, float]],
) -> tuple[Report, dict[str, Guesses]]:
    """The sections `few_shot` and `transductive`, and the latter's guesses."""
    scoring, report, guesses = settings.scoring, Report(), dict[str, Guesses]()
    if not (belief and len(dataset.test_unseen.labels) and (scoring.shots or scoring.transductive)):
        return report, guesses
    trial = _projected(belief, trained, dataset)
    if scoring.shots:
        seed = Seed(settings.protocol.seed).child("shots")
        drawn = (trial.after_shots(scoring.shots, seed.child(n)) for n in range(scoring.shot_draws))
        draws: list[Any] = [_scores(judge(each.belief.scores, each.data)) for each in drawn]
        means: Any = {name: statistics.mean(draw[name] for draw in draws) for name in draws[0]}
        deviation = float(np.std([draw["top1"] for draw in draws]))
        report["few_shot"] = means | {
            "shots": scoring.shots,
            "draws": len(draws),
            "top1_deviation": deviation,
        }
    if scoring.transductive:
        known = temperatures.get("unlabelled")
        # T is told that the rows hold no seen class. The generalized scores are not.
        unseen_only = dataclasses.replace(trial.data, test_seen=trial.data.test_seen.take(slice(0)))
        outcome = judge(trial.after_unlabelled("unseen").belief.scores, unseen_only, 0, known)
        report["transductive"], guesses = _scores(outcome), by_setting(outcome, "transductive_")
        if len(dataset.test_seen.labels):
            outcome = judge(trial.after_unlabelled("all").belief.scores, trial.data, 0, known)
            report["transductive"] = _scores(outcome) | report["transductive"]
            guesses = by_setting(outcome, "transductive_") | guesses
    return report, guesses


def with_statistics(export: Export, train: Examples, settings: FitSettings) -> Export:
    """For a model of format 1. `train` has raw rows, labelled by position among its classes.

    The generators of its validation are gone, so kernel ridge stands in for them.
    """
    generator, settings = export.require_generator("adapting"), with_ridge_defaults(settings)
    train = sampled(train, 100_000, Seed(0))
    whole = TrainingSet(lazily(export.transform, train.features), train.labels, export.semantics)
    names = np.array(export.classes("all"))
    if set(names[whole.unseen]) != set(export.classes("unseen")):
        raise UserError("the training data's classes are not this model's seen classes")
    raw, prepared = both_semantics(whole, settings)
    means = prototypes_of(generator, raw, Seed(export.seed).child("prototypes"))
    belief = fit_belief(whole, prepared, means, settings, export.scoring.classifier != "dot")
    if len(whole.seen) < 2 * MIN_CLASSES:
        return dataclasses.replace(export, belief=belief)

    fold = sampled_tests(validation_fold(whole, ProtocolSettings(), 0))
    prepared = prepared[whole.seen]
    regression = fit_kernel_ridge(prepared[fold.train.seen], fold.train.class_means(), settings)
    stand_in = fit_belief(fold.train, prepared, regression.predict(prepared), settings)
    projected = with_tests(
        fold, lambda part: Examples(stand_in.project(part.features), part.labels)
    )
    choices, temperatures = choose_adaptation([Trial(stand_in, projected)])
    about = dataclasses.replace(export.about, temperatures=export.about.temperatures | temperatures)
    return dataclasses.replace(export, belief=belief.with_choices(**vars(choices)), about=about)
