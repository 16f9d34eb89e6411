"""The heads of a trained method, before any teaching, and their temperatures."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from common.data.dataset import Examples, TrainingSet
from common.evaluation.classifiers import fit_classifier
from common.features.steps import Chain, LogSoftmax, Rescale, RowMap
from common.inference.classifier import Classifier
from common.inference.heads import Head
from common.inference.lessons import Lessons, no_examples
from common.randomness import Seed
from common.settings import ScoringSettings


def _lowering_seen(unseen: np.ndarray, classes: int, offset: float | None) -> Rescale:
    offsets = np.full(classes, -(offset or 0), np.float32)
    offsets[unseen] = 0
    return Rescale(np.ones((), np.float32), offsets)


def _rows_of_unseen(stand_ins: Examples, unseen: np.ndarray) -> Examples:
    """They come last. A slice is a view, and synthesized rows can outweigh the data."""
    return stand_ins.take(slice(int(np.isin(stand_ins.labels, unseen, invert=True).sum()), None))


def heads_from_rows(
    stand_ins: Examples,
    unseen: np.ndarray,
    names: Sequence[str],
    scoring: ScoringSettings,
    seed: Seed,
) -> dict[str, Head]:
    """Fitted on transformed rows that stand for the classes, those of the seen ones first.

    Without rows of seen classes there is no head for "all".
    """
    last: list[RowMap] = [LogSoftmax()] if scoring.classifier == "softmax" else []
    of_unseen = _rows_of_unseen(stand_ins, unseen)
    step = fit_classifier(of_unseen, scoring, seed.child("unseen"))
    heads = {"unseen": Head(tuple(names[each] for each in unseen), Chain(step, *last))}
    if len(of_unseen.labels) < len(stand_ins.labels):
        step = fit_classifier(stand_ins, scoring, seed.child("all"))
        lowering = _lowering_seen(unseen, len(names), scoring.seen_offset)
        heads["all"] = Head(tuple(names), Chain(step, lowering, *last))
    return heads


def heads_from_scores(
    scores: Chain, unseen: np.ndarray, names: Sequence[str], seen_offset: float | None
) -> dict[str, Head]:
    """For a method whose `scores` give every class a column."""
    return {
        "unseen": Head(tuple(names), scores).among({names[each] for each in unseen}),
        "all": Head(tuple(names), Chain(scores, _lowering_seen(unseen, len(names), seen_offset))),
    }


def with_seen_lowered(model: Classifier, offset: float | None) -> Classifier:
    head = model.zero_shot["all"]
    lowering = _lowering_seen(model.unseen, len(model.names), offset)
    lowered = dataclasses.replace(head, step=Chain(head.step, lowering))
    return dataclasses.replace(model, zero_shot=model.zero_shot | {"all": lowered})


def untaught(
    train: TrainingSet, names: Sequence[str], transform: Chain, heads: dict[str, Head]
) -> Classifier:
    """Enough of a classifier to be scored."""
    nothing = no_examples(width := train.features.shape[1])
    unseen = np.isin(np.arange(len(names)), train.unseen)
    lessons = Lessons(nothing, nothing)
    return Classifier(tuple(names), unseen, train.semantics, width, transform, heads, lessons)
