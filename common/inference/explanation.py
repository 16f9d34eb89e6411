"""Which attributes favour a row's best class over its runner-up."""

import numpy as np
import tensorflow as tf

from common.errors import UserError
from common.evaluation.synthesis import has_noise
from common.inference.classifier import Classifier

PATH_POINTS, NAMED = 4, 3


def attribute_names(model: Classifier) -> list[str]:
    model.require_generator("--explain")
    if not (count := model.semantics.shape[1] - model.provenance.text_columns):
        raise UserError("--explain names attributes, and this model's classes have only words")
    return list(model.provenance.attribute_names) or [f"attribute {n}" for n in range(1, count + 1)]


def contributions(
    model: Classifier, features: np.ndarray, best: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Each attribute's share of the gain in nearness, as the runner-up turns into the best class.

    These are integrated gradients through the generator with its noise at zero, so an attribute
    that the features do not show gets no credit, however much the two classes differ in it.
    """
    generator = model.require_generator("--explain").model()
    rows = model.transform(features)
    start, change = model.semantics[second], model.semantics[best] - model.semantics[second]
    start, change = np.nan_to_num(start), np.nan_to_num(change)
    total = np.zeros_like(change)
    for share in (np.arange(PATH_POINTS, dtype=np.float32) + 0.5) / PATH_POINTS:
        point = tf.constant(start + share * change)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(point)
            noise = tf.zeros((len(rows), generator.inputs[-1].shape[1]))
            made = generator([point, noise] if has_noise(generator) else point)
            by_distance = model.provenance.scoring.means_are_features
            nearness = -tf.square(rows - made) if by_distance else rows * made
        # A power's slope at zero is infinite, but only where the two classes agree.
        total += np.nan_to_num(tape.gradient(nearness, point), posinf=0, neginf=0) * change
    return total / PATH_POINTS


def explain(
    model: Classifier, features: np.ndarray, best: np.ndarray, second: np.ndarray
) -> list[str]:
    """For each row, such as "more stripes; less water". Classes are positions among all."""
    names = attribute_names(model)
    shares = contributions(model, features, best, second)[:, : len(names)]
    more = model.semantics[best] > model.semantics[second]
    return [
        "; ".join(
            f"{'more' if is_more[column] else 'less'} {names[column]}"
            for column in np.argsort(-row, kind="stable")[:NAMED]
            if row[column] > 0.1 * row.max() > 0
        )
        for row, is_more in zip(shares, more, strict=True)
    ]
