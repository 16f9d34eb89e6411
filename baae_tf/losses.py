"""BAAE's own loss terms. The WGAN-GP terms are in `common.training.wgan`."""

import tensorflow as tf

from common.training.losses import cross_entropy


def alignment_loss(targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """Eq. 2 and 4: squared distance, summed over dimensions and averaged over the batch."""
    return tf.reduce_mean(tf.reduce_sum(tf.square(targets - outputs), axis=1))


def classification_loss(compatibilities: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Eq. 7: -log P(y | x, A), with one compatibility for each seen and unseen class."""
    return cross_entropy(compatibilities, labels)


def log_critic_loss(real_logits: tf.Tensor, fake_logits: tf.Tensor) -> tf.Tensor:
    """Eq. 3 and 5 as printed: -E[log D(real)] - E[log(1 - D(fake))]."""
    return tf.reduce_mean(tf.nn.softplus(-real_logits)) - log_generator_loss(fake_logits)


def log_generator_loss(fake_logits: tf.Tensor) -> tf.Tensor:
    """Eq. 3 and 5 as printed: E[log(1 - D(fake))]."""
    return -tf.reduce_mean(tf.nn.softplus(fake_logits))
