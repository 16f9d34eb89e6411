"""What a run gains for photographs and teaching: names, few-shot and transductive scores."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from common.classifier.api import save_model
from common.classifier.names import Names
from common.classifier.teaching import taught, with_unlabelled
from common.data.class_names import says_nothing
from common.data.dataset import Dataset, EncoderRecord, Examples
from common.data.rows import stacked
from common.data.splits import Folds, drawn_shots
from common.embedding.embedder import Embedder
from common.embedding.pictures import Picture
from common.errors import DataUnavailable, note
from common.evaluation.metrics import mean_class_accuracy, probabilities
from common.evaluation.results import Adapted, Report
from common.evaluation.scoring import Guesses, Outcome, by_setting, judge
from common.features.steps import Chain, Select
from common.inputs.photographs import Sketches
from common.model.heads import with_caution
from common.model.posterior import MIN_GAIN, SHARES, Adaptation
from common.model.record import Model, SupportSet
from common.randomness import Seed
from common.run.pipeline import Extension
from common.settings import ProtocolSettings, RunSettings, ScoringSettings

WEIGHTS = tuple(step / 10 for step in range(11))
# No row counts as less likely than this, so that one mislabelled photograph decides nothing.
LEAST_PROBABILITY = 1e-3


@dataclass(frozen=True)
class _Named:
    """`dataset` has each photograph's vector under `encoder` after the method's own features."""

    dataset: Dataset
    names: Names
    encoder: EncoderRecord
    prompt: str

    def joined(self, model: Model, train: Examples, weight: float) -> Model:
        """`train` is the rows that `model` was trained on, at their whole width."""
        grown = replace(
            model,
            width=train.features.shape[1],
            transform=Chain(Select(np.arange(model.width)), model.transform),
            named=replace(self.names, weight=weight),
            provenance=replace(model.provenance, names_encoder=self.encoder, prompt=self.prompt),
        )
        nothing = SupportSet.empty(grown.width).examples
        return taught(grown, replace(model.support.with_training(train), examples=nothing))

    def validate(
        self, models: Sequence[Model], protocol: ProtocolSettings, weight: float | None
    ) -> tuple[float, list[Outcome]]:
        """The weight, and how each fold's calibrated model does under it.

        Few classes are held out, so most weights tie in accuracy. The log loss tells them apart.
        """
        train = self.dataset.train
        # The folds follow from the labels, so these are the method's own.
        folds = list(Folds(train, protocol, len(models)))
        names = replace(
            self.names, classes=folds[0].class_names, vectors=self.names.vectors[train.seen]
        )
        models = [
            with_caution(
                model,
                Examples(np.asarray(fold.train.features)[:, : model.width], fold.train.labels),
            )
            for model, fold in zip(models, folds, strict=True)
        ]
        if weight is None:
            losses = [
                _losses(model, names, fold) for model, fold in zip(models, folds, strict=True)
            ]
            weight = WEIGHTS[int(np.sum(losses, axis=0).argmin())]
        of_folds = replace(self, names=names)
        return weight, [
            judge(of_folds.joined(model, fold.train, weight).scores, fold)
            for model, fold in zip(models, folds, strict=True)
        ]


def _losses(model: Model, names: Names, fold: Dataset) -> list[float]:
    """On the held-out classes, for each of `WEIGHTS`."""
    test = fold.test_unseen.numbered_among(fold.train.unseen).through(np.asarray)
    head = model.head("unseen")
    own = np.concatenate([*model.scores(test.features[:, : model.width], "unseen")])
    own /= head.temperature or 1
    logits = names.logits(test.features.shape[1], head.classes)(test.features)

    def loss(weight: float) -> float:
        shares = probabilities((1 - weight) * own + weight * logits, 1)
        of_truth = shares[np.arange(len(shares)), test.labels]
        return mean_class_accuracy(test.labels, -np.log(of_truth + LEAST_PROBABILITY))

    return [*map(loss, WEIGHTS)]


def _named(dataset: Dataset, scoring: ScoringSettings, embedder: Embedder) -> _Named | None:
    """None unless the settings ask for it, and there are both photographs and real names."""
    if scoring.names_weight == 0 or not dataset.source.image_encoder:
        return None
    if any(map(says_nothing, dataset.class_names)):
        note("The names' own scores are not used, because some classes go by a number")
        return None
    described = dict.fromkeys(dataset.class_names, ())
    try:
        names, record = Names.of(
            described, scoring.names_encoder, scoring.prompt, embedder, described
        )
    except DataUnavailable as error:
        raise DataUnavailable(f"{error}. --names_weight=0 trains without it") from error

    def widened(part: Examples) -> np.ndarray:
        files = [
            each if isinstance(each, Picture) else Path(dataset.source.image_folder, each)
            for each in (() if part.ids is None else part.ids)
        ]
        nothing = np.empty((0, names.width), np.float32)
        vectors = embedder.images(files, record).vectors if files else nothing
        return np.hstack([np.asarray(part.features), vectors])

    parts = {name: getattr(dataset, name) for name in ("train", "test_seen", "test_unseen")}
    parts = {name: replace(part, features=widened(part)) for name, part in parts.items()}
    return _Named(replace(dataset, **parts), names, record, scoring.prompt)


def _scores(outcome: Outcome) -> Adapted:
    sections = outcome.sections(None)
    return {"top1": sections["zsl"]["top1"], **sections.get("gzsl", {})}  # type: ignore[typeddict-item]


def _judged(model: Model, dataset: Dataset) -> Outcome:
    return judge(model.scores, dataset, 0, model.temperatures)


def _after_shots(model: Model, dataset: Dataset, shots: int, seed: Seed) -> Adapted:
    test = dataset.test_unseen
    given = drawn_shots(test.labels, shots, seed)
    support = model.support.with_examples(test.take(given))
    rest = replace(dataset, test_unseen=test.take(~given))
    return _scores(judge(taught(model, support).scores, rest))


def _adapted_scores(
    model: Model, dataset: Dataset, settings: RunSettings
) -> tuple[Report, dict[str, Guesses]]:
    """The sections `few_shot` and `transductive`, and the latter's guesses."""
    scoring, report, guesses = settings.scoring, Report(), dict[str, Guesses]()
    seen, unseen = dataset.test_seen, dataset.test_unseen
    if scoring.shots and len(unseen.labels):
        seed = Seed(settings.protocol.seed).child("shots")
        draws: list[Any] = [
            _after_shots(model, dataset, scoring.shots, seed.child(draw))
            for draw in range(scoring.shot_draws)
        ]
        means: Any = {name: statistics.mean(draw[name] for draw in draws) for name in draws[0]}
        deviation = float(np.std([draw["top1"] for draw in draws]))
        counts = {"shots": scoring.shots, "draws": len(draws)}
        report["few_shot"] = means | counts | {"top1_deviation": deviation}
    if scoring.transductive and len(unseen.labels):
        # For T the classifier knows that the rows are all of unseen classes. For u, s and H not.
        unseen_only = replace(dataset, test_seen=seen.take(slice(0)))
        outcome = _judged(with_unlabelled(model, unseen.features, "unseen"), unseen_only)
        report["transductive"], guesses = _scores(outcome), by_setting(outcome, "transductive_")
        if len(seen.labels):
            pile = stacked(seen.features, unseen.features)
            outcome = _judged(with_unlabelled(model, pile), dataset)
            report["transductive"] = _scores(outcome) | report["transductive"]
            guesses = by_setting(outcome, "transductive_") | guesses
    return report, guesses


class Teaching(Extension):
    def __init__(self, dataset: Dataset, settings: RunSettings, embedder: Embedder) -> None:
        self._named = _named(dataset, settings.scoring, embedder)
        self.names_encoder = self._named.encoder if self._named else None

    def validate_names(
        self, models: Sequence[Model], settings: RunSettings
    ) -> tuple[float, list[Outcome]]:
        assert self._named
        return self._named.validate(models, settings.protocol, settings.scoring.names_weight)

    def choose_share(
        self, chosen: Adaptation, models: Sequence[Model], folds: Sequence[Dataset]
    ) -> Adaptation:
        """By the mean of T and H, after one example of each held-out class and after five."""
        supports = [m.support.with_training(f.train) for m, f in zip(models, folds, strict=True)]

        def quality(share: float) -> float:
            found = list[float]()
            for model, support, fold in zip(models, supports, folds, strict=True):
                model = taught(
                    model, support.with_posterior(support.posterior, replace(chosen, share=share))
                )
                for shots in (1, 5):
                    scores: Any = _after_shots(
                        model, fold, shots, Seed(0).child("belief share", shots)
                    )
                    found += [scores[name] for name in ("top1", "harmonic") if name in scores]
            return statistics.mean(found) + MIN_GAIN * (share == SHARES[0])

        return replace(chosen, share=max(SHARES, key=quality))

    def finished(self, model: Model, dataset: Dataset, weight: float) -> tuple[Model, Dataset]:
        if dataset.source.image_encoder:
            model = replace(
                model, support=replace(model.support, sketches=Sketches.of(dataset.train))
            )
        if not (self._named and weight):
            return model, dataset
        return self._named.joined(model, self._named.dataset.train, weight), self._named.dataset

    scores = staticmethod(_adapted_scores)
    save = staticmethod(save_model)
