"""The WGAN-GP terms of BAAE's Eq. 3 and 5 and of AFRNet's Eq. 3 and 4."""

from collections.abc import Callable

import tensorflow as tf

Critic = Callable[[tf.Tensor], tf.Tensor]


def wasserstein_critic_loss(real_scores: tf.Tensor, fake_scores: tf.Tensor) -> tf.Tensor:
    """E[D(fake)] - E[D(real)]."""
    return tf.reduce_mean(fake_scores) - tf.reduce_mean(real_scores)


def wasserstein_generator_loss(fake_scores: tf.Tensor) -> tf.Tensor:
    """-E[D(fake)]."""
    return -tf.reduce_mean(fake_scores)


def interpolate(real: tf.Tensor, fake: tf.Tensor, mix: tf.Tensor) -> tf.Tensor:
    """One point on the line between each pair of rows; `mix` is a U(0, 1) column."""
    return mix * real + (1 - mix) * fake


def row_norms(rows: tf.Tensor, axis: int = 1) -> tf.Tensor:
    # The constant keeps the square root's derivative finite at zero.
    return tf.sqrt(tf.reduce_sum(tf.square(rows), axis, keepdims=True) + 1e-12)


def gradient_penalty(critic: Critic, points: tf.Tensor, squared_norm: bool = False) -> tf.Tensor:
    """E[(|grad D| - 1)^2] at `points`; with `squared_norm`, |grad D|^2 as BAAE prints it."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(points)
        scores = critic(points)
    norms = row_norms(tape.gradient(scores, points))
    return tf.reduce_mean(tf.square((tf.square(norms) if squared_norm else norms) - 1))
