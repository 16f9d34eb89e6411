"""Joining a method's scores with those of the classes' names, for a dataset of photographs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from common.data.class_names import says_nothing
from common.data.dataset import Dataset, EncoderRecord, Examples
from common.data.given_pictures import Picture
from common.data.splits import Folds
from common.embedding.embedder import Embedder
from common.errors import DataUnavailable, note
from common.evaluation.metrics import mean_class_accuracy
from common.evaluation.probabilities import probabilities
from common.evaluation.scoring import Outcome, judge
from common.features.steps import Chain, Select
from common.inference.classifier import Classifier
from common.inference.lessons import Lessons
from common.inference.names import Names
from common.inference.temperatures import with_caution
from common.settings import ProtocolSettings, ScoringSettings

WEIGHTS = tuple(step / 10 for step in range(11))
UNVALIDATED_WEIGHT = 0.8
# No row counts as less likely than this, so that one mislabelled photograph decides nothing.
LEAST_PROBABILITY = 1e-3


@dataclass(frozen=True)
class Named:
    """`dataset` has each photograph's vector under `encoder` after the method's own features."""

    dataset: Dataset
    names: Names
    encoder: EncoderRecord
    prompt: str

    def joined(self, model: Classifier, train: Examples, weight: float) -> Classifier:
        """`train` is the rows that `model` was trained on, at their whole width."""
        kept = Lessons.of_training(train)
        grown = dataclasses.replace(
            model,
            width=train.features.shape[1],
            transform=Chain(Select(np.arange(model.width)), model.transform),
            named=dataclasses.replace(self.names, weight=weight),
            provenance=dataclasses.replace(
                model.provenance, names_encoder=self.encoder, prompt=self.prompt
            ),
        )
        digests = np.union1d(kept.digests, model.lessons.digests)
        return grown.having(
            dataclasses.replace(
                model.lessons, training=kept.training, examples=kept.examples, digests=digests
            )
        )

    def validate(
        self, models: Sequence[Classifier], protocol: ProtocolSettings, weight: float | None
    ) -> tuple[float, list[Outcome]]:
        """The weight, and how each fold's calibrated model does under it.

        Few classes are held out, so most weights tie in accuracy. The log loss tells them apart.
        """
        train = self.dataset.train
        # The folds follow from the labels, so these are the method's own.
        folds = list(Folds(train, protocol, len(models)))
        names = dataclasses.replace(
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
        of_folds = dataclasses.replace(self, names=names)
        return weight, [
            judge(of_folds.joined(model, fold.train, weight).scores, fold)
            for model, fold in zip(models, folds, strict=True)
        ]


def _losses(model: Classifier, names: Names, fold: Dataset) -> list[float]:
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


def named(dataset: Dataset, scoring: ScoringSettings, embedder: Embedder) -> Named | None:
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
    embedder = dataclasses.replace(embedder, image_encoder=record)

    def widened(part: Examples) -> np.ndarray:
        files = [
            each if isinstance(each, Picture) else Path(dataset.source.image_folder, each)
            for each in (() if part.ids is None else part.ids)
        ]
        vectors = (
            embedder.images(files).vectors if files else np.empty((0, names.width), np.float32)
        )
        return np.hstack([np.asarray(part.features), vectors])

    parts = {
        name: dataclasses.replace(part, features=widened(part))
        for name in ("train", "test_seen", "test_unseen")
        for part in [getattr(dataset, name)]
    }
    return Named(dataclasses.replace(dataset, **parts), names, record, scoring.prompt)
