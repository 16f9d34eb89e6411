"""The one Keras model from raw features to class scores, which every score goes through."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import keras
import numpy as np
from keras import KerasTensor, ops

from common.data.dataset import Examples
from common.data.rows import score_blocks_of
from common.evaluation.classifiers import class_scores
from common.randomness import Seed
from common.settings import ScoringSettings


def build_predictor(
    transform: keras.Model,
    stand_ins: Examples,
    unseen_classes: np.ndarray,
    class_names: Sequence[str],
    settings: ScoringSettings,
    seed: Seed,
) -> keras.Model:
    """Fit the classifiers on transformed rows that stand for the classes, seen ones first.

    The outputs are `unseen` and `unseen_class`, and with seen rows `all` and `all_class`.
    """
    is_seen = ~np.isin(stand_ins.labels, unseen_classes)
    # A view, not a copy: synthesized rows can outweigh the data.
    unseen = stand_ins.take(slice(int(is_seen.sum()), None))

    def scores(rows: KerasTensor, among: str) -> KerasTensor:
        fitted_on = stand_ins if among == "all" else unseen
        return class_scores(rows, fitted_on, settings, seed.child(among))

    offset = (settings.seen_offset or 0.0) if is_seen.any() else None
    classes = np.unique(unseen.labels)
    return _assemble(
        transform, scores, classes, class_names, offset, settings.classifier == "softmax"
    )


def predictor_of_scores(
    transform: keras.Model,
    scores: Callable[[KerasTensor], KerasTensor],
    unseen_classes: np.ndarray,
    class_names: Sequence[str],
    seen_offset: float | None = None,
) -> keras.Model:
    """For `scores` that already give every class a column."""
    computed = cache(scores)

    def among_them(rows: KerasTensor, among: str) -> KerasTensor:
        return computed(rows) if among == "all" else ops.take(computed(rows), unseen_classes, 1)

    return _assemble(transform, among_them, unseen_classes, class_names, seen_offset or 0.0)


def _assemble(
    transform: keras.Model,
    scores: Callable[[KerasTensor, str], KerasTensor],
    unseen_classes: np.ndarray,
    class_names: Sequence[str],
    seen_offset: float | None,
    as_log_probabilities: bool = False,
) -> keras.Model:
    """A `seen_offset` of None leaves the output `all` out."""
    inputs = keras.Input(transform.input_shape[1:], name="features")
    rows = transform(inputs)

    def outputs_of(name: str, found: KerasTensor, names: list[str]) -> dict[str, KerasTensor]:
        if as_log_probabilities:
            found = ops.log_softmax(found)
        lookup = keras.layers.StringLookup(
            vocabulary=names, invert=True, num_oov_indices=0, oov_token="", name=f"{name}_class"
        )
        return {
            name: keras.layers.Identity(name=name)(found),
            f"{name}_class": lookup(ops.argmax(found, axis=1)),
        }

    names = [class_names[each] for each in unseen_classes]
    outputs = outputs_of("unseen", scores(rows, "unseen"), names)
    if seen_offset is not None:
        offsets = np.full(len(class_names), -seen_offset, np.float32)
        offsets[unseen_classes] = 0
        outputs |= outputs_of("all", scores(rows, "all") + offsets, list(class_names))
    return keras.Model(inputs, outputs, name="predictor")


def class_names_of(predictor: keras.Model, among: str) -> list[str]:
    """The class of each column of the output `among`."""
    return [str(name) for name in predictor.get_layer(f"{among}_class").get_vocabulary()]


def score_blocks(predictor: keras.Model, features: np.ndarray, among: str) -> Iterator[np.ndarray]:
    """The output `among` for successive blocks of rows, sized for the widest layer."""
    branch = keras.Model(predictor.input, predictor.get_layer(among).output)
    widest = max(getattr(layer, "units", 1) for layer in branch.layers)
    return (branch(features[block]).numpy() for block in score_blocks_of(len(features), widest))
