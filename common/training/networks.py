"""The one-hidden-layer network that both papers build everything from."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from common.training.randomness import Seed


def product(left: tf.Tensor, right: tf.Tensor, precision: str, **transposes: bool) -> tf.Tensor:
    """A matrix product in `precision`, returned in float32."""
    result = tf.matmul(tf.cast(left, precision), tf.cast(right, precision), **transposes)
    return tf.cast(result, tf.float32)


class Linear(keras.layers.Layer):
    """A dense layer with float32 weights and outputs, whatever its product's precision."""

    def __init__(
        self, inputs: int, outputs: int, stddev: float, seed: Seed, precision: str = "float32"
    ) -> None:
        super().__init__()
        drawn = stddev * seed.numpy().standard_normal((inputs, outputs), dtype=np.float32)
        self.kernel = self.add_weight(shape=drawn.shape, initializer="zeros", name="kernel")
        self.kernel.assign(drawn)
        self.bias = self.add_weight(shape=(outputs,), initializer="zeros", name="bias")
        self.precision = precision
        self.built = True

    def call(self, inputs: tf.Tensor, constant_rows: int = 0) -> tf.Tensor:
        """The first `constant_rows` rows are data, whose gradient is not worth computing."""
        kernel = tf.convert_to_tensor(self.kernel.value)
        if not constant_rows:
            return product(inputs, kernel, self.precision) + self.bias

        @tf.custom_gradient
        def multiply(rows: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, Callable]:
            def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                varying = product(
                    upstream[constant_rows:], weights, self.precision, transpose_b=True
                )
                return (
                    tf.pad(varying, [[constant_rows, 0], [0, 0]]),
                    product(rows, upstream, self.precision, transpose_a=True),
                )

            return product(rows, weights, self.precision), backward

        return multiply(inputs, kernel) + self.bias


class Perceptron(keras.layers.Layer):
    """Linear, ReLU (leaky if `negative_slope`), linear, and a ReLU if `rectified`."""

    def __init__(
        self,
        sizes: tuple[int, int, int],
        stddev: float,
        seed: Seed,
        precision: str = "float32",
        negative_slope: float = 0.0,
        rectified: bool = False,
    ) -> None:
        super().__init__()
        inputs, hidden, outputs = sizes
        self.first = Linear(inputs, hidden, stddev, seed.child("first"), precision)
        # A critic's single output costs nothing, and its losses are differences of it.
        last_precision = precision if outputs > 1 else "float32"
        self.last = Linear(hidden, outputs, stddev, seed.child("last"), last_precision)
        self.sizes, self.negative_slope, self.rectified = sizes, negative_slope, rectified
        self.built = True

    def call(self, inputs: tf.Tensor, constant_rows: int = 0) -> tf.Tensor:
        hidden = self.first(inputs, constant_rows=constant_rows)
        slope = self.negative_slope
        outputs = self.last(tf.nn.leaky_relu(hidden, slope) if slope else tf.nn.relu(hidden))
        return tf.nn.relu(outputs) if self.rectified else outputs

    def stock_copy(self) -> keras.Model:
        """The same network in stock float32 layers, which load without this package."""
        inputs, hidden, outputs = self.sizes
        activation = "relu" if self.rectified else None
        copy = keras.Sequential(
            [
                keras.Input((inputs,)),
                keras.layers.Dense(hidden, kernel_initializer="zeros"),
                keras.layers.ReLU(negative_slope=self.negative_slope),
                keras.layers.Dense(outputs, activation, kernel_initializer="zeros"),
            ]
        )
        copy.set_weights(self.get_weights())
        return copy
