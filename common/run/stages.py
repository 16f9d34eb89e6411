"""Fitting one model: a validation fold's, or the final one. Each is a stage with checkpoints."""

import math
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import filelock
import keras
import numpy as np
import tensorflow as tf

from common import device, registry
from common.data.dataset import Examples, TrainingSet
from common.data.splits import Folds, sampled
from common.errors import UserError, note
from common.evaluation.classifiers import fit_linear
from common.evaluation.metrics import is_at_chance, nearest_prototype_accuracy, top1
from common.evaluation.results import HistoryRow, Validation
from common.evaluation.synthesis import (
    prototypes_of,
    stand_ins,
    synthesize,
    synthesized_means,
    variance_ratio,
    with_matched_variance,
)
from common.features.archives import Network, require_stock_layers, storable
from common.features.semantics import fit_semantic_transform
from common.features.steps import Chain
from common.methods.fit import Fit
from common.methods.search import choose_feature_space, with_ridge_defaults
from common.randomness import Seed
from common.run.folder import Checkpoints
from common.settings import FitSettings, GanSettings, RunSettings, ScoringSettings
from common.training.gan import Gan
from common.training.loop import Loop, Stage, StageRecord, Trained, Watchers, epoch_writer

SOFTMAX_PROBE_SAMPLES, PROBE_ROWS = 200, 20_000
# Learning has begun at this share of the way from chance to what the real means score.
START_SHARE, START_ROWS = 0.25, 5000
MOMENT_ROWS, MOMENT_ROWS_PER_CLASS = 8000, 100
# Fixed, because runs that differ only in their classifier share one generator.
PROBE_SOFTMAX = ScoringSettings(
    "softmax", classifier_learning_rate=1e-3, classifier_max_updates=600
)

# Given the number of each epoch as it ends, and the models as they then are.
Watch = Callable[[int, Trained], None]


class Stages:
    """A stage that is already in `checkpoints` is not repeated."""

    def __init__(self, settings: RunSettings, checkpoints: Checkpoints, logs: Path | None) -> None:
        self.settings, self.seed = settings, Seed(settings.protocol.seed)
        self._checkpoints, self._logs = checkpoints, logs
        for folder in checkpoints:
            folder.mkdir(parents=True, exist_ok=True)
        self.seconds: dict[str, float] = defaultdict(float)
        self.history: list[HistoryRow] = []

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    def stage(self, name: str) -> Stage:
        return Stage(self._checkpoints.stages, name, self.settings.runtime.checkpoint_seconds)

    def search(
        self,
        settings: RunSettings,
        train: TrainingSet,
        name: str = "search",
        deadline: float = math.inf,
    ) -> FitSettings:
        """Fill the auto settings that need no training."""
        protocol, asked = settings.protocol, settings.fit
        stage = Stage(self._checkpoints.search, name)
        with filelock.FileLock(self._checkpoints.search / "search.lock"):
            if stage.record() is None:
                with self.timed("search"):
                    rows = sampled(train, protocol.search_rows, Seed(protocol.split_seed))
                    train = replace(train, features=rows.features, labels=rows.labels, ids=None)
                    count = protocol.search_folds if protocol.validate else 0
                    chosen = _choose(
                        settings.method, Folds(train, protocol, count, deadline), asked
                    )
                stage.finish(
                    {n: value for n, value in vars(chosen).items() if value != vars(asked)[n]}
                )
        return replace(asked, **(stage.record() or {}))

    def train(
        self,
        name: str,
        settings: RunSettings,
        train: TrainingSet,
        held_out: Examples | None = None,
        deadline: float = math.inf,
    ) -> Trained:
        """With `held_out` rows of the unseen classes, a GAN keeps its best epoch."""
        stage = self.stage(name)
        if stage.record() is None:
            trained = self._fit(stage, settings, train, held_out, deadline)
        else:
            trained = stage.trained()
        for epoch, row in enumerate(trained.record.get("history", ()), 1):
            self.history.append({"stage": name, "epoch": epoch, **row})
        return trained

    def replay(self, name: str, settings: RunSettings, train: TrainingSet, watch: Watch) -> None:
        """Train a GAN's stage again from the same seeds, and keep nothing of it."""
        apart = Stages(self.settings, self._checkpoints, None)
        with tempfile.TemporaryDirectory() as scratch:
            apart._fit(Stage(Path(scratch), name, math.inf), settings, train, None, math.inf, watch)

    def finished(self, trained: Trained, settings: FitSettings, train: TrainingSet) -> Trained:
        """With its variance matched to the real rows', if the settings ask for that."""
        if not settings.match_variance or trained.generator is None:
            return trained
        with self.timed("prepare"):
            rows, seed = transformed_sample(trained, train), self.seed.child("variance")
            generator = with_matched_variance(
                trained.generator,
                both_semantics(train, settings),
                rows,
                with_ridge_defaults(settings),
                seed,
            )
            record = trained.record.copy()
            record["unmatched_variance_ratio"] = record.get("variance_ratio", 0.0)
            record["variance_ratio"] = variance_ratio(generator, train.semantics, rows, seed)
        return replace(trained, generator=generator, record=record)

    def stand_ins(
        self, trained: Trained, train: TrainingSet, scoring: ScoringSettings, over_all: bool
    ) -> Examples:
        """The rows that a classifier is fitted on: of the unseen classes, or `over_all`."""
        uses_real = over_all and scoring.seen_features == "real"
        return stand_ins(
            trained.generator,
            train.semantics,
            train.seen if over_all else train.seen[:0],
            train.unseen,
            scoring.samples_per_class or 1,
            self.seed.child("synthesis"),
            scoring,
            (trained.transform, train) if uses_real else None,
        )

    def _fit(
        self,
        stage: Stage,
        settings: RunSettings,
        train: TrainingSet,
        held_out: Examples | None,
        deadline: float,
        watch: Watch | None = None,
    ) -> Trained:
        seed, record = self.seed.child(stage.name), StageRecord()
        with self.timed("prepare"):
            given = train if registry.describe(settings.method).streams else _in_memory(train)
            fit = registry.implementation(settings.method).fit(given, settings.fit, seed)
            trained = _checked(fit, train, record, settings.method)
        if fit.gan is not None:
            after_epoch = (lambda epoch: watch(epoch, trained)) if watch else None
            record |= self._train_gan(fit, stage, settings, train, held_out, deadline, after_epoch)
        stage.finish(record, trained)
        return trained

    def _train_gan(
        self,
        fit: Fit,
        stage: Stage,
        settings: RunSettings,
        train: TrainingSet,
        held_out: Examples | None,
        deadline: float,
        after_epoch: Callable[[int], None] | None,
    ) -> StageRecord:
        options, seed = settings.fit, self.seed.child(stage.name)
        if not isinstance(options, GanSettings):
            raise UserError(f"{settings.method} returns a gan, so its Settings must be GanSettings")
        assert fit.gan is not None and fit.generator is not None
        gan, generator = _mirrored(fit.gan, device.replica_devices(settings.runtime)), fit.generator

        def publish() -> None:
            if fit.gan is not None and gan is not fit.gan:
                fit.gan.released.set_weights(gan.released.get_weights())

        probe = None
        if held_out is not None:
            accuracy = _probe(fit, settings, train, held_out, train.unseen, seed)

            def probe() -> float:
                publish()
                return accuracy()

        on_epoch = epoch_writer(self._logs / stage.name) if self._logs else None
        if after_epoch:

            def on_epoch(epoch: int, _: dict[str, float]) -> None:
                publish()
                after_epoch(epoch)

        is_learning = partial(_is_learning, fit, train, held_out, seed)
        watchers = Watchers(probe, is_learning, on_epoch, deadline)
        examples = Examples(fit.transform.view(train.features), train.labels)
        record = Loop(gan, examples, settings, watchers, stage, seed).run()
        publish()
        record["variance_ratio"] = variance_ratio(generator, train.semantics, examples, seed)
        record["networks"], record["noise_size"] = gan.network_sizes(), gan.noise_size
        self.seconds["compile"] += record["compile_seconds"]
        updates = "updates" if held_out is None else "validation_updates"
        self.seconds[updates] += record["seconds"] - record["compile_seconds"]
        if held_out is None:
            accuracy_on_seen = _probe(fit, settings, train, train, train.seen, seed)()
            if is_at_chance(accuracy_on_seen, len(train.seen), min(len(train.labels), PROBE_ROWS)):
                record["at_chance"] = True
        return record


class OneMethod:
    """`settings` gains each choice as it is made, and `report` what led to it."""

    def __init__(self, stages: Stages, settings: RunSettings, prefix: str = "") -> None:
        self.settings, self.report = settings, Validation()
        self._stages, self._prefix = stages, prefix

    def search(self, train: TrainingSet, deadline: float = math.inf) -> None:
        fit = self._stages.search(self.settings, train, f"{self._prefix}search", deadline)
        self.settings = replace(self.settings, fit=fit)

    def validate(self, folds: Folds, seconds_each: float = math.inf) -> list[Trained]:
        """A model for each fold. Their best epochs set the length."""
        models = []
        for number, fold in enumerate(folds, 1):
            # Only the first is cut short: by then the rest are known to fit.
            deadline = time.monotonic() + seconds_each if number == 1 else math.inf
            name = f"{self._prefix}validation-{number}"
            models.append(
                self._stages.train(name, self.settings, fold.train, fold.test_unseen, deadline)
            )
        if isinstance(fit := self.settings.fit, GanSettings) and "best_epoch" in models[0].record:
            lengths = [model.record["best_epoch"] for model in models]
            self.report = {"best_epochs": lengths, "reached_ceiling": fit.epochs in lengths}
            fit = replace(fit, epochs=round(statistics.mean(lengths)))
            self.settings = replace(self.settings, fit=fit)
        return models

    def final(self, train: TrainingSet) -> Trained:
        return self._stages.train(f"{self._prefix}final", self.settings, train)


def both_semantics(train: TrainingSet, settings: FitSettings) -> tuple[np.ndarray, np.ndarray]:
    """Raw, and prepared."""
    return train.semantics, fit_semantic_transform(train.semantics, settings)(train.semantics)


def transformed_sample(trained: Trained, train: TrainingSet, most: int = 100_000) -> Examples:
    """Enough rows of each class for their moments."""
    most = min(most, max(MOMENT_ROWS, MOMENT_ROWS_PER_CLASS * len(train.seen)))
    return sampled(train, most, Seed(0)).through(trained.transform.view)


def _choose(method: str, folds: Folds, asked: FitSettings) -> FitSettings:
    """A method's base chooses first. A plug-in's feature space is chosen for it."""
    chosen, names = asked, registry.lineage(method)
    if names[0] not in registry.METHODS or not hasattr(registry.implementation(names[0]), "choose"):
        chosen = choose_feature_space(folds, chosen)
    for module in map(registry.implementation, names):
        chosen = module.choose(folds, chosen) if hasattr(module, "choose") else chosen
        if type(chosen) is not type(asked):
            raise UserError(
                f"{method}.choose must return its settings, not {type(chosen).__name__}"
            )
    return chosen


def _in_memory(train: TrainingSet) -> TrainingSet:
    return replace(train, features=np.asarray(train.features))


def _checked(fit: Fit, train: TrainingSet, record: StageRecord, method: str) -> Trained:
    """Whatever would fail after training fails here."""
    if not isinstance(fit, Fit):
        raise UserError(f"{method}.fit must return a Fit, not {type(fit).__name__}")
    transform = storable(fit.transform, train.features.shape[1], "own_transform")
    width, scores = transform.output_width(train.features.shape[1]), None
    if isinstance(model := fit.scores if fit.generator is None else fit.generator, keras.Model):
        require_stock_layers(model)
        found = (model.inputs[0].shape[1], model.outputs[0].shape[1])
        scores = None if fit.scores is None else Chain(Network(model))
    else:
        assert model is not None
        scores = storable(Chain(model), width, "scores")
        found = (width, scores.output_width(width))
    wanted = (train.semantics.shape[1], width) if scores is None else (width, len(train.semantics))
    if found != wanted:
        raise UserError(
            "{}'s {} must map {} numbers to {}, not {} to {}".format(
                method, "generator" if scores is None else "scores", *wanted, *found
            )
        )
    return Trained(transform, fit.generator, record, scores)


def _mirrored(gan: Gan, devices: list[str]) -> Gan:
    """A copy on every device. A method builds other models too, which are better left on one."""
    if len(devices) < 2:
        return gan
    note(f"Each batch is split among {len(devices)} devices")
    # The default collective ops share their keys with any earlier strategy in the process.
    with tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice()).scope():
        copy = type(gan).from_config(gan.get_config())
        if gan.compiled:
            copy.compile_from_config(gan.get_compile_config())
    copy.set_weights(gan.get_weights())
    return copy


def _is_learning(
    fit: Fit, train: TrainingSet, held_out: Examples | None, seed: Seed, probe_score: float
) -> bool:
    """Whether the probe is above chance, and the training classes' means tell their rows apart.

    The probe alone cannot say: its classes are few, and random means get some of them right.
    """
    assert held_out is not None
    if is_at_chance(probe_score, len(train.unseen), min(len(held_out.labels), PROBE_ROWS)):
        return False
    rows = sampled(train, START_ROWS, seed).numbered_among(train.seen).through(fit.transform)
    means = synthesized_means(fit.generator, train.semantics, train.seen, 10, seed, paired=True)
    found, possible = (nearest_prototype_accuracy(m, rows) for m in (means, rows.class_means()))
    chance = 100 / len(train.seen)
    return found >= chance + START_SHARE * (possible - chance)


def _probe(
    fit: Fit,
    settings: RunSettings,
    train: TrainingSet,
    rows: Examples,
    classes: np.ndarray,
    seed: Seed,
) -> Callable[[], float]:
    """The accuracy on `rows` of a small classifier of `classes`, whatever --classifier says."""
    rows = sampled(rows, PROBE_ROWS, seed).numbered_among(classes)
    rows = Examples(fit.transform(rows.features), rows.labels)
    generator, semantics = fit.generator, train.semantics

    def nearest_mean() -> float:
        if count := settings.values()["probe_samples"]:
            means = synthesized_means(generator, semantics, classes, count, seed)
        else:
            means = prototypes_of(generator, semantics[classes], seed)
        return nearest_prototype_accuracy(means, rows)

    def softmax() -> float:
        samples = synthesize(generator, semantics, classes, SOFTMAX_PROBE_SAMPLES, seed)
        scores = fit_linear(samples, PROBE_SOFTMAX, seed)(rows.features)
        return top1(scores, np.arange(len(classes)), rows.labels)

    return softmax if settings.values()["probe"] == "softmax" else nearest_mean
