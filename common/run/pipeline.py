"""The one-way pipeline: split, fit, synthesize, classify, score, write."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from common import registry
from common.data.dataset import Dataset, EncoderRecord, TrainingSet
from common.data.splits import Folds, is_small, sampled_tests, with_tests
from common.errors import note
from common.evaluation.metrics import FEWEST_CLASSES, is_at_chance
from common.evaluation.results import (
    HistoryRow,
    Prediction,
    Realism,
    Report,
    Results,
    SamplePoint,
    Setting,
    Training,
    Validation,
    mean_sections,
    prediction_header,
)
from common.evaluation.scoring import (
    Guesses,
    Outcome,
    by_setting,
    fit_temperatures,
    judge,
    over_held_out_classes,
)
from common.evaluation.synthesis import has_noise, prototypes_of, realism, sample_points
from common.features.archives import Network
from common.features.steps import Chain
from common.files import file_digest, write_csv, write_text
from common.formats import CLASSES, HISTORY, MODEL_FILES, PREDICTIONS, SAMPLES
from common.methods.search import with_ridge_defaults
from common.model.heads import with_caution, with_seen_lowered
from common.model.posterior import (
    Adaptation,
    Posterior,
    Trial,
    choose_adaptation,
    fit_posterior,
    has_posterior,
)
from common.model.record import Model, Provenance
from common.model.storage import write_model
from common.presets import as_shown
from common.randomness import Seed
from common.reporting import figures
from common.reporting.summary import describe_run
from common.run.classifying import (
    best_test_epoch,
    calibration_of,
    choose_counts,
    classify,
    default_count,
    with_count,
    with_unseen_head,
)
from common.run.folder import Checkpoints
from common.run.stages import OneMethod, Stages, both_semantics, transformed_sample
from common.settings import RunSettings, ScoringSettings
from common.training.loop import Trained


@dataclass(frozen=True)
class Result:
    """`report` is what goes into results.json, and `history` the rows of history.csv."""

    model: Model
    report: Report
    history: list[HistoryRow]
    # By setting: "zsl", "gzsl", and the same after "transductive_".
    guesses: dict[str, Guesses] = field(default_factory=dict)
    samples: list[SamplePoint] = field(default_factory=list)


@dataclass(frozen=True)
class Validated:
    """What validation found. The defaults serve a run without it."""

    settings: RunSettings
    report: Report = field(default_factory=Report)
    temperatures: dict[str, float] = field(default_factory=dict)
    adaptation: Adaptation = field(default_factory=Adaptation)

    def scoring_for(self, figure: str) -> ScoringSettings:
        """With the sample count that was chosen for this figure. `settings` has that of T."""
        count = self.report.get("validation", {}).get("sample_counts", {}).get(figure)
        return with_count(self.settings.scoring, count) if count else self.settings.scoring


# The share of the names' own scores in a run without validation.
UNVALIDATED_WEIGHT = 0.8


class Extension:
    """Where photographs and teaching join a run. This one, for a benchmark, adds nothing."""

    # Set if the method's scores may be joined with those of the classes' names.
    names_encoder: EncoderRecord | None = None

    def validate_names(
        self, models: Sequence[Model], settings: RunSettings
    ) -> tuple[float, list[Outcome]]:
        """The names' weight, and how each fold's model does under it."""
        return 0, []

    def choose_share(
        self, chosen: Adaptation, models: Sequence[Model], folds: Sequence[Dataset]
    ) -> Adaptation:
        return chosen

    def finished(self, model: Model, dataset: Dataset, weight: float) -> tuple[Model, Dataset]:
        """The model to save, and the rows to score it on."""
        return model, dataset

    @staticmethod
    def scores(
        model: Model, dataset: Dataset, settings: RunSettings
    ) -> tuple[Report, dict[str, Guesses]]:
        return {}, {}

    @staticmethod
    def save(model: Model, folder: Path) -> None:
        write_model(model, folder)


class Pipeline:
    """One run. A stage that is already in `checkpoints` is not repeated."""

    def __init__(
        self,
        settings: RunSettings,
        checkpoints: Checkpoints,
        extension: Extension,
        logs: Path | None = None,
        started: float | None = None,
    ) -> None:
        """`logs` is for TensorBoard. A time budget counts from `started`, a `time.monotonic`."""
        self._asked = settings
        self._extension = extension
        self._started = started or time.monotonic()
        self._stages = Stages(settings, checkpoints, logs)

    def run(self, dataset: Dataset) -> Result:
        """No test row is read before the last line."""
        train, source, settings = dataset.train, dataset.source, self._asked
        if source.text_columns:
            settings = replace(
                settings, fit=replace(settings.fit, text_columns=source.text_columns)
            )
        method = OneMethod(self._stages, settings)
        if registry.describe(settings.method).members:
            from common.run.auto import BestMethod

            method = BestMethod(self._stages, settings, self._started)
        method.search(train)
        validated = Validated(method.settings)
        if settings.protocol.validate:
            validated = self._validate(method, train, dataset.class_names)
        method.settings = validated.settings
        trained = self._stages.finished(method.final(train), method.settings.fit, train)
        scoring = method.settings.scoring
        scoring = with_count(scoring, scoring.samples_per_class or default_count(scoring, train))
        validated = replace(validated, settings=replace(method.settings, scoring=scoring))
        model, scored = self._classify(trained, dataset, validated)
        return self._score(model, scored, dataset, trained, validated)

    def _validate(self, method: OneMethod, train: TrainingSet, names: tuple[str, ...]) -> Validated:
        """Choose the training length, then the sample counts, then the calibration."""
        stages, protocol = self._stages, self._asked.protocol
        fits = method.validate(folds := Folds(train, protocol, protocol.validation_folds))
        settings, scoring = method.settings, method.settings.scoring
        fits = [stages.finished(m, settings.fit, f.train) for m, f in zip(fits, folds, strict=True)]
        with stages.timed("validation_classify"):
            counts, models, outcomes = choose_counts(stages, fits, folds, scoring)
            offset = calibration_of(outcomes, scoring.seen_offset)
            scorers = [(each.scores, fold) for each, fold in zip(models, folds, strict=True)]
            temperatures = fit_temperatures(scorers, offset or 0)
            scoring = replace(scoring, samples_per_class=counts["T"], seen_offset=offset)
            models = [with_seen_lowered(m, offset).at_temperatures(temperatures) for m in models]
            if self._extension.names_encoder:
                weight, joined = self._extension.validate_names(models, settings)
                scoring = replace(scoring, names_weight=weight)
                outcomes, offset = (joined, 0.0) if weight else (outcomes, offset)
            settings = replace(settings, scoring=scoring)
            report = _validation_report(outcomes, offset, [names[each] for each in train.seen])
            report |= {**method.report, "sample_counts": counts}  # type: ignore[typeddict-item]
            if measured := self._realism(fits[0], next(iter(folds)), settings):
                report["realism"] = measured
        note(f"Validation chose: {as_shown(self._choices(settings)) or 'the given settings'}")
        with stages.timed("adaptation"):
            adaptation = self._adaptation(fits, models, folds, settings)
        return Validated(settings, {"validation": report}, temperatures, adaptation)

    def _adaptation(
        self, fits: list[Trained], models: list[Model], folds: Folds, settings: RunSettings
    ) -> Adaptation:
        """The settings of the class statistics, which need the folds' generators to be chosen."""
        if not (_may_be_taught(settings) and _has_posterior(fits[0], folds.train)):
            return Adaptation()
        tests, trials = [*map(sampled_tests, folds)], list[Trial]()
        for number, (trained, fold) in enumerate(zip(fits, tests, strict=True)):
            posterior = _posterior_of(trained, fold.train, settings)
            projection = Chain(trained.transform, posterior.projection)
            trials.append(Trial(posterior, with_tests(fold, projection.view)))
            support = replace(models[number].support, posterior=posterior)
            models[number] = replace(models[number], support=support)
        return self._extension.choose_share(choose_adaptation(trials), models, tests)

    def _classify(
        self, trained: Trained, dataset: Dataset, validated: Validated
    ) -> tuple[Model, Dataset]:
        """The model to save, and the rows to score it on."""
        settings, train, source = validated.settings, dataset.train, dataset.source
        scoring, calibrated = settings.scoring, validated.scoring_for("calibrated_H")
        weight = UNVALIDATED_WEIGHT if scoring.names_weight is None else scoring.names_weight
        is_kept = _may_be_taught(settings) or bool(self._extension.names_encoder and weight)
        tests_seen = bool(len(dataset.test_seen.labels)) or source.withheld_seen_test
        over_all = tests_seen or is_kept or is_small(len(train.seen), len(train.labels))
        fitted = partial(classify, self._stages, trained, train, dataset.class_names)
        with self._stages.timed("classify"):
            model = fitted(calibrated if over_all else scoring, over_all)
            if over_all and scoring != calibrated:
                model = with_unseen_head(model, fitted(scoring, over_all=False))
        # A model that is given new classes keeps its offset, and so the count that goes with it.
        provenance = Provenance(
            settings.protocol.seed, calibrated, dataset.attribute_names, settings.method,
            source.feature_names, source.image_encoder, source.text_encoder, source.text_columns,
        )  # fmt: skip
        model = with_caution(model.at_temperatures(validated.temperatures), train)
        generator = None if trained.generator is None else Network(trained.generator)
        model = replace(model, generator=generator, provenance=provenance)
        if not is_kept:
            return model, dataset
        with self._stages.timed("adaptation"):
            posterior = (
                _posterior_of(trained, train, settings) if _has_posterior(trained, train) else None
            )
            support = model.support.with_training(train).with_posterior(
                posterior, validated.adaptation
            )
            return self._extension.finished(replace(model, support=support), dataset, weight)

    def _score(
        self, model: Model, dataset: Dataset, own: Dataset, trained: Trained, validated: Validated
    ) -> Result:
        """`own` is `dataset` without any columns of the names' encoder."""
        stages, settings, scoring = self._stages, validated.settings, validated.settings.scoring
        offset = 0.0 if model.named else scoring.seen_offset
        for_harmonic = validated.scoring_for("H")
        with stages.timed("classify"):
            outcome = judge(model.scores, dataset, offset or 0, model.temperatures)
            if outcome.contest and for_harmonic != model.provenance.scoring and not model.named:
                plain = classify(stages, trained, dataset.train, dataset.class_names, for_harmonic)
                contest = judge(plain.scores, dataset, offset or 0).contest
                outcome = replace(outcome, uncalibrated=contest)
            samples = (
                sample_points(trained.generator, trained.transform, own)
                if scoring.means_are_features
                else []
            )
        with stages.timed("adaptation"):
            adapted, guesses = self._extension.scores(model, dataset, settings)
        report: Report = {
            **outcome.sections(offset),  # type: ignore[typeddict-item]
            **adapted,
            "training": _training(trained),
            **validated.report,
            "choices": self._choices(settings),
            **outcome.details(dataset.class_names),
            "stage_seconds": dict(stages.seconds),
        }
        if scoring.report_best_test_epoch and len(dataset.test_unseen.labels):
            if registry.describe(settings.method).members or not report["training"]["updates"]:
                note("warning: --report_best_test_epoch needs one GAN, so there is no such figure")
            else:
                report["best_test_epoch"] = best_test_epoch(stages, settings, for_harmonic, own)
        if calibration := outcome.calibration():
            report["calibration"] = calibration
        return Result(model, report, stages.history, by_setting(outcome) | guesses, samples)

    def _choices(self, settings: RunSettings) -> dict[str, Setting]:
        asked = self._asked.values()
        return {name: value for name, value in settings.values().items() if value != asked[name]}

    def _realism(self, trained: Trained, fold: Dataset, settings: RunSettings) -> Realism | None:
        if trained.generator is None or not has_noise(trained.generator):
            return None
        return realism(
            trained.generator,
            both_semantics(fold.train, settings.fit),
            transformed_sample(trained, fold.train, 20_000),
            sampled_tests(fold).test_unseen.through(trained.transform.view),
            with_ridge_defaults(settings.fit),
            self._stages.seed.child("realism"),
        )


def _validation_report(
    outcomes: list[Outcome], offset: float | None, names: list[str]
) -> Validation:
    """`names` are those of the seen classes, which the folds number afresh."""
    report: Any = mean_sections([each.sections(offset) for each in outcomes])
    report["intervals"] = over_held_out_classes(outcomes, offset or 0)
    report["classes"] = [[names[n] for n in np.unique(each.unseen_labels)] for each in outcomes]
    rows, classes = sum(len(each.unseen_labels) for each in outcomes), len(report["classes"][0])
    can_tell = report["intervals"]["classes"] >= FEWEST_CLASSES
    if can_tell and is_at_chance(report["zsl"]["top1"], classes, rows):
        report["at_chance"] = True
    return report


def _may_be_taught(settings: RunSettings) -> bool:
    return bool(settings.runtime.export or settings.scoring.shots or settings.scoring.transductive)


def _has_posterior(trained: Trained, train: TrainingSet) -> bool:
    return trained.generator is not None and has_posterior(train, trained.transform)


def _posterior_of(trained: Trained, train: TrainingSet, settings: RunSettings) -> Posterior:
    raw, prepared = both_semantics(train, settings.fit)
    means = prototypes_of(trained.generator, raw, Seed(settings.protocol.seed).child("prototypes"))
    rows, ridge = transformed_sample(trained, train), with_ridge_defaults(settings.fit)
    return fit_posterior(rows, prepared, means, ridge, settings.scoring.means_are_features)


def _training(trained: Trained) -> Training:
    record: Any = {"updates": 0, "seconds": 0.0} | trained.record
    return {name: record[name] for name in Training.__annotations__ if name in record}  # type: ignore[return-value]


def predictions(result: Result, dataset: Dataset) -> Iterator[Prediction]:
    seen, unseen = (
        np.arange(len(part.labels)) if part.ids is None else part.ids
        for part in (dataset.test_seen, dataset.test_unseen)
    )
    names = dataset.class_names
    for setting, guesses in result.guesses.items():
        rows = itertools.chain(seen, unseen) if setting.endswith("gzsl") else unseen
        for row, label, best, score, top in zip(rows, *guesses, strict=True):
            probability = None if np.isnan(top) else round(float(top), 6)
            yield Prediction(setting, str(row), names[label], names[best], score, probability)


def write_outputs(
    path: Path,
    settings: RunSettings,
    dataset: Dataset,
    result: Result,
    results: Results,
    save: Callable[[Model, Path], None],
) -> None:
    """Everything in a run folder but results.json, which comes last."""
    photographs = dataset.source.image_folder
    # Those of an earlier training of this run would pass for this one's.
    for name in (*MODEL_FILES, "report.html"):
        (path / name).unlink(missing_ok=True)
    if settings.runtime.export:
        save(result.model, path)
        results["model"] = file_digest(path / CLASSES)
    columns = list(dict.fromkeys(["stage", "epoch", *(k for row in result.history for k in row)]))
    rows = ([row.get(column, "") for column in columns] for row in result.history)
    write_csv(path / HISTORY, [columns, *rows])
    if result.guesses:
        header = prediction_header(bool(photographs))
        write_csv(path / PREDICTIONS, itertools.chain([header], predictions(result, dataset)))
    if result.samples:
        write_csv(path / SAMPLES, [("kind", "class", "x", "y"), *result.samples])
    write_text(path / "summary.md", describe_run(settings, results))
    figures.draw_run(path, results, result.history, settings.runtime.figure_format)
    if photographs and "zsl" in result.guesses:
        from common.apps.pages import draw_examples

        draw_examples(path / "examples.png", list(predictions(result, dataset)), photographs)
