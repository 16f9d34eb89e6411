"""The one-way pipeline: split, fit, synthesize, classify, score."""

import dataclasses
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import filelock
import keras
import numpy as np
import tensorflow as tf

from common import methods
from common.data.dataset import Dataset, Examples, TrainingSet
from common.data.splits import Folds
from common.errors import note
from common.evaluation import sample_counts
from common.evaluation.calibration import best_offset
from common.evaluation.metrics import nearest_prototype_accuracy
from common.evaluation.predictor import build_predictor
from common.evaluation.scoring import Outcome, evaluate
from common.evaluation.synthesis import stand_ins, synthesize, variance_ratio
from common.presets import as_flags
from common.settings import FitSettings, GanSettings, RunSettings, ScoringSettings
from common.training.checkpoints import Stage, Trained
from common.training.device import uses_xla
from common.training.export import Export
from common.training.loop import Loop, Schedule
from common.training.randomness import Seed
from common.training.run_folder import Checkpoints

PROBE_SAMPLES = 20
TRAINING_KEYS = ("updates", "seconds", "variance_ratio")


@dataclass(frozen=True)
class Result:
    """`report` is what goes into results.json, and `history` the rows of history.csv."""

    export: Export
    report: dict[str, Any]
    history: list[dict[str, Any]]


class Pipeline:
    """One run. A stage that is already in `checkpoints` is not repeated."""

    def __init__(self, settings: RunSettings, checkpoints: Checkpoints, device: str) -> None:
        self._settings, self._checkpoints, self._device = settings, checkpoints, device
        for folder in checkpoints:
            folder.mkdir(parents=True, exist_ok=True)
        self._method = methods.implementation(settings.method)
        self._seed = Seed(settings.protocol.seed)
        self._seconds: dict[str, float] = defaultdict(float)
        self._history: list[dict[str, Any]] = []

    def run(self, dataset: Dataset) -> Result:
        with tf.device(self._device):
            return self._run(dataset)

    def _run(self, dataset: Dataset) -> Result:
        settings, train = self._settings, dataset.train
        tests_seen = bool(len(dataset.test_seen.labels))
        fit, scoring, report = self._choose_before_training(train), settings.scoring, {}
        if settings.protocol.validate:
            fit, scoring, report["validation"] = self._validate(train, fit, tests_seen)
        elif scoring.samples_per_class is None:
            count = sample_counts.default(scoring, train)
            scoring = dataclasses.replace(scoring, samples_per_class=count)

        trained = self._train("final", train, fit)
        with self._timed("classify"):
            over_all = tests_seen or settings.runtime.export
            predictor = self._classify(trained, train, dataset.class_names, scoring, over_all)
            # The only line that touches test rows.
            outcome = evaluate(predictor, dataset, scoring.seen_offset or 0)

        record = {"updates": 0, "seconds": 0.0} | trained.record
        report = {
            **outcome.sections(scoring.seen_offset),
            "training": {name: record[name] for name in TRAINING_KEYS if name in record},
            **report,
            "choices": self._choices(fit, scoring),
            **outcome.details(dataset.class_names),
            "stage_seconds": dict(self._seconds),
        }
        export = Export(
            predictor,
            trained.generator,
            train.semantics,
            dataset.attribute_names,
            scoring,
            settings.protocol.seed,
        )
        return Result(export, report, self._history)

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[name] += time.perf_counter() - start

    def _choices(self, fit: FitSettings, scoring: ScoringSettings) -> dict[str, Any]:
        asked, used = self._settings.values(), vars(fit) | vars(scoring)
        return {name: value for name, value in used.items() if value != asked[name]}

    def _stage(self, name: str) -> Stage:
        return Stage(self._checkpoints.stages, name, self._settings.runtime.checkpoint_seconds)

    def _choose_before_training(self, train: TrainingSet) -> FitSettings:
        protocol, asked = self._settings.protocol, self._settings.fit
        stage = Stage(self._checkpoints.search, "search")
        with filelock.FileLock(self._checkpoints.search / "search.lock"):
            if stage.record() is None:
                with self._timed("search"):
                    folds = Folds(
                        train, protocol, protocol.search_folds if protocol.validate else 0
                    )
                    chosen = vars(self._method.choose(folds, asked))
                stage.finish(
                    {name: value for name, value in chosen.items() if value != vars(asked)[name]}
                )
        return dataclasses.replace(asked, **(stage.record() or {}))

    def _validate(
        self, train: TrainingSet, fit: FitSettings, tests_seen: bool
    ) -> tuple[FitSettings, ScoringSettings, dict[str, Any]]:
        """Choose the training length, then the sample count, then the calibration."""
        protocol, scoring = self._settings.protocol, self._settings.scoring
        folds = Folds(train, protocol, protocol.validation_folds)
        models = [
            self._train(f"validation-{number}", fold.train, fit, fold.test_unseen)
            for number, fold in enumerate(folds, 1)
        ]
        report: dict[str, Any] = {}
        if isinstance(fit, GanSettings) and "best_epoch" in models[0].record:
            lengths = [model.record["best_epoch"] for model in models]
            report = {"best_epochs": lengths, "reached_ceiling": fit.epochs in lengths}
            if fit.epochs in lengths:
                note(f"Validation was best at the ceiling, --epochs={fit.epochs}: more may help")
            fit = dataclasses.replace(fit, epochs=round(statistics.mean(lengths)))

        outcomes: dict[int, list[Outcome]] = {}

        def quality(count: int) -> float:
            candidate = dataclasses.replace(scoring, samples_per_class=count, seen_offset=0.0)
            outcomes[count] = [
                evaluate(self._classify(model, fold.train, fold.class_names, candidate), fold, 0)
                for model, fold in zip(models, folds, strict=True)
            ]
            scores = _mean_sections(outcomes[count], None)
            harmonic = [scores["gzsl"]["harmonic"]] if tests_seen and "gzsl" in scores else []
            return statistics.mean([scores["zsl"]["top1"], *harmonic])

        with self._timed("validation_classify"):
            count = sample_counts.climb(sample_counts.candidates(scoring, train), quality)
        offset = scoring.seen_offset
        contests = [outcome.contest for outcome in outcomes[count] if outcome.contest]
        if offset is None and contests:
            offset = best_offset(contests)
        scoring = dataclasses.replace(scoring, samples_per_class=count, seen_offset=offset)
        chosen = " ".join(as_flags(self._choices(fit, scoring)))
        note(f"Validation chose: {chosen or 'the given settings'}")
        return fit, scoring, _mean_sections(outcomes[count], offset) | report

    def _train(
        self, name: str, train: TrainingSet, settings: FitSettings, held_out: Examples | None = None
    ) -> Trained:
        stage = self._stage(name)
        if stage.record() is None:
            self._fit_stage(stage, train, settings, held_out)
        trained = stage.trained()
        for epoch, row in enumerate(trained.record.get("history", ()), 1):
            self._history.append({"stage": name, "epoch": epoch, **row})
        return trained

    def _fit_stage(
        self, stage: Stage, train: TrainingSet, settings: FitSettings, held_out: Examples | None
    ) -> None:
        seed, record = self._seed.child(stage.name), {}
        with self._timed("prepare"):
            fit = self._method.fit(train, settings, seed)
        if fit.gan is not None and isinstance(settings, GanSettings):
            examples = Examples(fit.transform(train.features), train.labels)
            if held_out is not None:
                labels = np.searchsorted(train.unseen, held_out.labels)
                probed = Examples(fit.transform(held_out.features), labels)

            def probe() -> float:
                """Accuracy of the nearest synthesized class mean, whatever --classifier says."""
                samples = synthesize(
                    fit.generator, train.semantics, train.unseen, PROBE_SAMPLES, seed
                )
                return nearest_prototype_accuracy(samples.class_means(), probed)

            schedule = Schedule(
                settings.epochs,
                settings.batch_size,
                uses_xla(self._settings.runtime, settings.precision, self._device),
                None if held_out is None else probe,
                self._settings.protocol.patience,
            )
            record = Loop(fit.gan, examples, schedule, stage, seed).run()
            record["variance_ratio"] = variance_ratio(
                fit.generator, train.semantics, examples, seed
            )
            self._seconds["compile"] += record["compile_seconds"]
            updates = "updates" if held_out is None else "validation_updates"
            self._seconds[updates] += record["seconds"] - record["compile_seconds"]
        transform = fit.transform.model(train.features.shape[1], "transform")
        stage.finish(record, transform=transform, generator=fit.generator)

    def _classify(
        self,
        trained: Trained,
        train: TrainingSet,
        class_names: tuple[str, ...],
        scoring: ScoringSettings,
        over_all: bool = True,
    ) -> keras.Model:
        uses_real = over_all and scoring.seen_features == "real"
        rows = stand_ins(
            trained.generator,
            train.semantics,
            train.seen if over_all else train.seen[:0],
            train.unseen,
            scoring.samples_per_class or 1,
            self._seed.child("synthesis"),
            real_seen=(trained.transform, train) if uses_real else None,
        )
        seed = self._seed.child("classifier")
        return build_predictor(trained.transform, rows, train.unseen, class_names, scoring, seed)


def _mean_sections(outcomes: list[Outcome], offset: float | None) -> dict[str, Any]:
    folds = [outcome.sections(offset) for outcome in outcomes]
    return {
        section: {name: statistics.mean(fold[section][name] for fold in folds) for name in scores}
        for section, scores in folds[0].items()
        if all(section in fold for fold in folds)
    }
