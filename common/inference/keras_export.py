"""model.keras: a classifier in stock layers, which opens without this package."""

from typing import TYPE_CHECKING

import keras
from keras import ops

if TYPE_CHECKING:
    from common.inference.classifier import Classifier


def as_keras_model(classifier: "Classifier") -> keras.Model:
    """Its outputs are `all` and `all_class`, and likewise `unseen` if there are such classes."""
    features = keras.Input((classifier.width,), name="features")
    rows, outputs = classifier.transform.model(classifier.width, "transform")(features), {}
    for group, head in classifier.heads.items():
        scores, names = head.scores(features, rows), list(head.classes)
        lookup = keras.layers.StringLookup(
            vocabulary=names, invert=True, num_oov_indices=0, oov_token="", name=f"{group}_class"
        )
        outputs[group] = keras.layers.Identity(name=group)(scores)
        outputs[f"{group}_class"] = lookup(ops.argmax(scores, axis=1))
    return keras.Model(features, outputs, name="predictor")
