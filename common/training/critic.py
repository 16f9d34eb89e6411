"""Training a conditional WGAN-GP critic: its gradient by tape, and in closed form."""

from typing import NamedTuple

import keras
import tensorflow as tf

from common.training import wgan
from common.training.networks import Perceptron, agrees_with, product
from common.training.optimizers import Updater
from common.training.step import current_step, row_count

WIDE_SEMANTICS = 0.25


class CriticBatch(NamedTuple):
    real: tf.Tensor
    fake: tf.Tensor
    semantics: tf.Tensor
    mix: tf.Tensor


class CriticGradient(NamedTuple):
    loss: tf.Tensor
    penalty: tf.Tensor
    gradients: list[tf.Tensor | None]


def train_critic(
    critic: keras.Model,
    updater: Updater,
    batches: CriticBatch,
    steps: int,
    penalty_weight: float,
    closed_form: bool = True,
) -> dict[str, tf.Tensor]:
    """Update `critic` on each of `steps` equal parts of `batches`. Returns the last losses."""
    suits = closed_form and has_closed_form(critic)
    gradient_of = closed_form_gradient if suits else tape_gradient
    parts = [tf.reshape(each, (steps, -1, each.shape[1])) for each in batches]

    def update(step: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        batch = CriticBatch(*(tf.gather(each, step) for each in parts))
        loss, penalty, gradients = gradient_of(critic, batch, penalty_weight)
        by_weight = dict(zip(map(id, critic.trainable_weights), gradients, strict=True))
        updater.apply([by_weight.get(id(weight)) for weight in updater.weights])
        return step + 1, loss, penalty

    state = (0, 0.0, 0.0)
    if tf.distribute.has_strategy():
        # Replicas cannot exchange gradients inside a tf.while_loop.
        for _ in range(steps):
            state = update(*state)
    else:
        # Unrolled, XLA would recompute Adam's moments from every earlier gradient.
        state = tf.while_loop(lambda step, *_: step < steps, update, state, parallel_iterations=1)
    return {"critic": state[1], "penalty": state[2]}


def tape_gradient(critic: keras.Model, batch: CriticBatch, penalty_weight: float) -> CriticGradient:
    """AFRNet's Eq. 4 as written. The penalty is on the features, not on the semantics."""

    def score(features: tf.Tensor) -> tf.Tensor:
        rows = tf.concat([features, batch.semantics], axis=1)
        return critic(rows, training=current_step().training)

    with tf.GradientTape() as tape:
        loss = wgan.wasserstein_critic_loss(score(batch.real), score(batch.fake))
        penalty = wgan.gradient_penalty(score, wgan.interpolate(batch.real, batch.fake, batch.mix))
        objective = loss + penalty_weight * penalty + sum(critic.losses)
    variables = [weight.value for weight in critic.trainable_weights]
    return CriticGradient(loss, penalty, tape.gradient(objective, variables) if variables else [])


def has_closed_form(critic: keras.Model) -> bool:
    """Whether `critic` is exactly the architecture that the closed form was derived for."""
    layers, dense = keras.layers, keras.layers.Dense
    if type(critic) is not Perceptron or [*map(type, critic.layers)] != [dense, layers.ReLU, dense]:
        return False
    first, relu, last = critic.layers

    def as_derived(rows: tf.Tensor) -> tf.Tensor:
        hidden = tf.nn.leaky_relu(rows @ first.kernel + first.bias, relu.negative_slope)
        return hidden @ last.kernel + last.bias

    return (
        len(critic.weights) == len(critic.trainable_weights) == 4
        and first.activation is last.activation is keras.activations.linear
        and (relu.max_value, relu.threshold) == (None, 0)
        and not any(layer.activity_regularizer for layer in critic.layers)
        and not any(weight.regularizer for weight in critic.weights)
        # The layers say nothing about an edit to `call`.
        and agrees_with(critic, as_derived)
    )


def closed_form_gradient(
    critic: Perceptron, batch: CriticBatch, penalty_weight: float
) -> CriticGradient:
    """The same values from three matrix products, for D(x) = relu(x W + b) v + c.

    The hidden layer is linear before its ReLU, so the mixed rows need no pass of their
    own. With s the ReLU's slopes, grad D = (s * v) W^T, and s has no derivative. So the
    real rows, the fake rows and the penalty each add an outer product to W's gradient,
    and one product sums all three. A unit's W and b matter only times its v, so v's
    gradient follows from theirs.
    """
    real, fake, semantics, mix = batch
    rows, width = row_count(real), real.shape[1]
    precision, share = critic.precision, 1 / tf.cast(rows, tf.float32)
    # Each is read once: without XLA, a later read can race with the variable's own update.
    weights, bias = (tf.convert_to_tensor(each) for each in critic.first.weights)
    kernel, output = tf.cast(weights, precision), tf.transpose(critic.last.kernel.value)

    def slopes(hidden: tf.Tensor) -> tf.Tensor:
        return tf.where(hidden > 0, 1.0, float(critic.layers[1].negative_slope))

    inputs, conditions = tf.concat([real, fake], 0), bias
    # The real and the fake rows share their semantics. Using that costs a copy of the kernel.
    apart = semantics.shape[1] > WIDE_SEMANTICS * width
    if apart:
        kernel, conditions = (
            kernel[:width],
            conditions + product(semantics, kernel[width:], precision),
        )
    else:
        inputs = tf.concat([inputs, tf.tile(semantics, [2, 1])], 1)
    of_real, of_fake = (
        half + conditions for half in tf.split(product(inputs, kernel, precision), 2)
    )
    activation_gap = share * tf.reduce_sum(slopes(of_fake) * of_fake - slopes(of_real) * of_real, 0)
    loss = tf.reduce_sum(activation_gap * output)

    mixed_slopes = slopes(wgan.interpolate(of_real, of_fake, mix))
    input_gradient = product(mixed_slopes * output, kernel, precision, transpose_b=True)[:, :width]
    norms = wgan.row_norms(input_gradient)
    penalty = tf.reduce_mean(tf.square(norms - 1))
    pull = 2 * penalty_weight * share * (norms - 1) / norms * input_gradient
    pull = tf.pad(pull, [[0, 0], [0, inputs.shape[1] - width]])

    # Scaled before they are joined: XLA does not vectorise arithmetic on a concatenation.
    to_real, to_fake = -share * slopes(of_real), share * slopes(of_fake)
    upstream = tf.concat([to_real, to_fake, mixed_slopes], 0)
    # Both lack the factor v.
    of_bias = tf.reduce_sum(to_real + to_fake, axis=0)
    of_kernel = product(tf.concat([inputs, pull], 0), upstream, precision, transpose_a=True)
    if apart:
        rest = product(semantics, to_real + to_fake, precision, transpose_a=True)
        of_kernel = tf.concat([of_kernel, rest], 0)
    of_output = tf.reduce_sum(of_kernel * weights, axis=0) + of_bias * bias
    gradients = [of_kernel * output, of_bias * output[0], of_output[:, None]]
    # c cancels between the real and the fake rows.
    return CriticGradient(loss, penalty, [*gradients, None])
