"""The classification loss that the methods and the classifiers share."""

import tensorflow as tf


def cross_entropy(scores: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The mean of -log softmax(scores)[label]: BAAE's Eq. 7 and AFRNet's Eq. 5."""
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, scores))
