"""model.keras: a classifier in stock layers, which opens without this package."""

from typing import TYPE_CHECKING, Any

import keras
from keras import ops

if TYPE_CHECKING:
    from common.inference.classifier import Classifier


def _scores(classifier: "Classifier", features: Any, name: str = "transform") -> dict[str, Any]:
    rows = classifier.transform.model(classifier.width, name)(features)
    return {group: head.scores(features, rows) for group, head in classifier.heads.items()}


def _scores_of_either_width(classifier: "Classifier", features: Any) -> dict[str, Any]:
    """A row without the names' columns gets the method's own scores, as in `Classifier.scores`."""
    (least, width), alone = classifier.widths, classifier.without_names
    whole = ops.reshape(ops.pad(features, ((0, 0), (0, width - least)))[:, :width], (-1, width))
    has_names = ops.any(ops.not_equal(whole[:, least:], 0), axis=1, keepdims=True)
    own = _scores(alone, whole[:, :least])
    return {
        group: ops.where(has_names, scores, classifier.scale_of_own_scores(group) * own[group])
        for group, scores in _scores(classifier, whole, "whole_transform").items()
    }


def as_keras_model(classifier: "Classifier") -> keras.Model:
    """Its outputs are `all` and `all_class`, and likewise `unseen` if there are such classes."""
    has_one_width, outputs = len(classifier.widths) == 1, {}
    features = keras.Input((classifier.width if has_one_width else None,), name="features")
    by_group = (_scores if has_one_width else _scores_of_either_width)(classifier, features)
    for group, scores in by_group.items():
        names = list(classifier.heads[group].classes)
        lookup = keras.layers.StringLookup(
            vocabulary=names, invert=True, num_oov_indices=0, oov_token="", name=f"{group}_class"
        )
        outputs[group] = keras.layers.Identity(name=group)(scores)
        outputs[f"{group}_class"] = lookup(ops.argmax(scores, axis=1))
    return keras.Model(features, outputs, name="predictor")
