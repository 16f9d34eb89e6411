"""Two ways to the gradient of Eq. 4's critic objective: by tape, and in closed form."""

from typing import NamedTuple

import tensorflow as tf

from common.training import wgan
from common.training.networks import Perceptron, product


class CriticBatch(NamedTuple):
    real: tf.Tensor
    fake: tf.Tensor
    semantics: tf.Tensor
    mix: tf.Tensor


class CriticGradient(NamedTuple):
    loss: tf.Tensor
    penalty: tf.Tensor
    gradients: list[tf.Tensor | None]


def tape_gradient(critic: Perceptron, batch: CriticBatch, penalty_weight: float) -> CriticGradient:
    """Eq. 4 as written. The penalty is on the features, not on the semantics."""

    def score(features: tf.Tensor) -> tf.Tensor:
        return critic(tf.concat([features, batch.semantics], axis=1))

    with tf.GradientTape() as tape:
        loss = wgan.wasserstein_critic_loss(score(batch.real), score(batch.fake))
        penalty = wgan.gradient_penalty(score, wgan.interpolate(batch.real, batch.fake, batch.mix))
        objective = loss + penalty_weight * penalty
    return CriticGradient(loss, penalty, tape.gradient(objective, critic.weights))


def closed_form_gradient(
    critic: Perceptron, batch: CriticBatch, penalty_weight: float
) -> CriticGradient:
    """The same values from four matrix products, for D(x) = relu(x W + b) v + c.

    The hidden layer is linear before its ReLU, so the mixed rows need no pass of their
    own. With s the ReLU's slopes, grad D = (s * v) W^T, and s has no derivative. So the
    real rows, the fake rows and the penalty each add an outer product to W's gradient,
    and one product sums all three.
    """
    real, fake, semantics, mix = batch
    rows, width = real.shape
    precision = critic.first.precision
    kernel = tf.cast(critic.first.kernel.value, precision)
    output = tf.transpose(critic.last.kernel.value)

    def slopes(hidden: tf.Tensor) -> tf.Tensor:
        return tf.where(hidden > 0, 1.0, critic.negative_slope)

    inputs = tf.concat([tf.concat([real, fake], 0), tf.tile(semantics, [2, 1])], 1)
    hidden = product(inputs, kernel, precision) + critic.first.bias
    signs = tf.repeat([[-1 / rows], [1 / rows]], rows, axis=0)
    signed_slopes = signs * slopes(hidden)
    mean_activation_gap = tf.reduce_sum(signed_slopes * hidden, axis=0)
    loss = tf.reduce_sum(mean_activation_gap * output)

    mixed_slopes = slopes(wgan.interpolate(hidden[:rows], hidden[rows:], mix))
    input_gradient = product(mixed_slopes * output, kernel, precision, transpose_b=True)[:, :width]
    norms = wgan.row_norms(input_gradient)
    penalty = tf.reduce_mean(tf.square(norms - 1))
    pull = 2 * penalty_weight / rows * (norms - 1) / norms * input_gradient
    pull = tf.pad(pull, [[0, 0], [0, semantics.shape[1]]])

    kernel_gradient = product(
        tf.concat([inputs, pull], 0),
        tf.concat([signed_slopes, mixed_slopes], 0) * output,
        precision,
        transpose_a=True,
    )
    bias_gradient = tf.reduce_sum(signed_slopes, axis=0) * output[0]
    pulled_activations = tf.reduce_sum(mixed_slopes * product(pull, kernel, precision), axis=0)
    output_gradient = (mean_activation_gap + pulled_activations)[:, None]
    # c cancels between the real and the fake rows.
    return CriticGradient(loss, penalty, [kernel_gradient, bias_gradient, output_gradient, None])
