"""The one Keras model from raw features to class scores, which every score goes through."""

from collections.abc import Iterator, Sequence

import keras
import numpy as np
from keras import KerasTensor, ops

from common.data.dataset import BLOCK_ROWS, Examples, blocks
from common.evaluation.classifiers import class_scores
from common.features.steps import Rescale
from common.settings import ScoringSettings
from common.training.randomness import Seed

SCORE_CELLS_PER_BLOCK = 2**24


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
    inputs = keras.Input(transform.input_shape[1:], name="features")
    rows = transform(inputs)

    def outputs_of(name: str, scores: KerasTensor, names: list[str]) -> dict[str, KerasTensor]:
        if settings.classifier == "softmax":
            scores = ops.log_softmax(scores)
        lookup = keras.layers.StringLookup(
            vocabulary=names, invert=True, num_oov_indices=0, oov_token="", name=f"{name}_class"
        )
        return {
            name: keras.layers.Identity(name=name)(scores),
            f"{name}_class": lookup(ops.argmax(scores, axis=1)),
        }

    scores = class_scores(rows, unseen, settings, seed.child("unseen"))
    outputs = outputs_of("unseen", scores, [class_names[each] for each in np.unique(unseen.labels)])
    if is_seen.any():
        scores = class_scores(rows, stand_ins, settings, seed.child("all"))
        seen_columns = np.isin(np.arange(len(class_names)), stand_ins.labels[is_seen])
        offsets = -(settings.seen_offset or 0.0) * seen_columns
        outputs |= outputs_of(
            "all", Rescale(np.ones(()), offsets).layers(scores), list(class_names)
        )
    return keras.Model(inputs, outputs, name="predictor")


def class_names_of(predictor: keras.Model, among: str) -> list[str]:
    """The class of each column of the output `among`."""
    return [str(name) for name in predictor.get_layer(f"{among}_class").get_vocabulary()]


def score_blocks(predictor: keras.Model, features: np.ndarray, among: str) -> Iterator[np.ndarray]:
    """The output `among` for successive blocks of rows, sized for the widest layer."""
    branch = keras.Model(predictor.input, predictor.get_layer(among).output)
    widest = max(getattr(layer, "units", 1) for layer in branch.layers)
    size = min(max(SCORE_CELLS_PER_BLOCK // widest, 64), BLOCK_ROWS)
    return (branch(features[block]).numpy() for block in blocks(len(features), size))
