"""BAAE's decoder and classifier. The encoder and the critics are plain perceptrons."""

import keras
import numpy as np
import tensorflow as tf

from baae_tf.config import Settings
from common.randomness import Seed
from common.training.networks import Linear, Perceptron

# AWA's attributes mark four missing values with a small negative number, and are not signed.
SIGNED_SHARE = 0.01


def are_signed(semantics: np.ndarray) -> bool:
    """Whether a ReLU would lose a noticeable share of their squared length."""
    squares = np.square(semantics)
    return bool(squares[semantics < 0].sum() > SIGNED_SHARE * squares.sum())


class Decoder(keras.layers.Layer):
    """E(x) = [semantics; noise]: two heads on one hidden layer."""

    def __init__(
        self, widths: tuple[int, int, int], signed_semantics: bool, settings: Settings, seed: Seed
    ) -> None:
        super().__init__(dtype="float32")
        features, self._semantic_width, noise = widths
        sizes = (features, settings.hidden_size, self._semantic_width + noise)
        self.body = Perceptron(sizes, settings.init_stddev, seed, settings.precision)
        self._signed_semantics, self._rectified = signed_semantics, settings.rectify_decoder
        self.built = True

    def call(
        self, features: tf.Tensor, training: bool | None = None, constant_rows: int = 0
    ) -> tf.Tensor:
        heads = self.body(features, training=training, constant_rows=constant_rows)
        if self._rectified:
            return tf.nn.relu(heads)
        if self._signed_semantics:
            return heads
        # The noise head stays linear: a ReLU cannot produce Gaussian noise.
        semantics, noise = tf.split(heads, [self._semantic_width, -1], axis=1)
        return tf.concat([tf.nn.relu(semantics), noise], axis=1)


class Compatibility(keras.layers.Layer):
    """Eq. 7's scores x^T F(a) for every class, with F linear."""

    def __init__(self, widths: tuple[int, int], settings: Settings, seed: Seed) -> None:
        super().__init__(dtype="float32")
        self.projection = Linear(*widths, settings.init_stddev, seed, settings.precision)
        # F has no such bias: one of its own would add the same to every class's score.
        self.projection.bias.trainable = False
        self.built = True

    def call(self, features: tf.Tensor, semantics: tf.Tensor, constant_rows: int = 0) -> tf.Tensor:
        # (x^T F) a costs less than x^T (F a) when there are many classes.
        projected = self.projection(features, constant_rows=constant_rows)
        return tf.matmul(projected, semantics, transpose_b=True)
