"""What the training loop needs from a method's Keras model."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from common.settings import GanSettings
from common.training.adam import Adam
from common.training.networks import Perceptron
from common.training.randomness import Seed

Losses = dict[str, tf.Tensor]


class Gan(keras.Model):
    """A conditional feature generator under training.

    A subclass builds its networks, calls `release`, and writes `train_step`, which takes
    (features, labels) for `batches_per_step` batches and ends with `finish_step`.
    """

    loss_names: tuple[str, ...]
    headline_losses: tuple[str, ...]
    batches_per_step: int

    def __init__(self, settings: GanSettings, semantics: np.ndarray, seed: Seed) -> None:
        super().__init__()
        self.semantics = tf.constant(semantics, tf.float32)
        self.noise_size = settings.noise_size or semantics.shape[1]
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._shared, self._draw_key = settings, seed.child("draws").integer()
        self._adams: list[Adam] = []
        self.built = True

    def adam(
        self, variables: Sequence[keras.Variable], penalties: Sequence[float] | None = None
    ) -> Adam:
        """An optimizer for `variables`, included in checkpoints."""
        betas = (self._shared.beta1, self._shared.beta2)
        self._adams.append(Adam(variables, self._shared.learning_rate, betas, penalties))
        return self._adams[-1]

    def release(self, generator: Perceptron) -> None:
        """Make `released`: the copy of `generator` that is scored and saved."""
        self.released = generator.stock_copy()
        self.released.trainable = False
        self._trained_weights = [weight.value for weight in generator.weights]

    def draw(self, rows: int, mixes: int) -> tuple[tf.Tensor, tf.Tensor]:
        """This step's Gaussian noise and uniform mixing columns, for `rows` rows."""
        noise_seed, mix_seed = ([self._draw_key + stream, self.steps] for stream in (0, 1))
        return (
            tf.random.stateless_normal((rows, self.noise_size), noise_seed, alg="philox"),
            tf.random.stateless_uniform((rows, mixes), mix_seed, alg="philox"),
        )

    def finish_step(self) -> None:
        steps = tf.cast(self.steps.assign_add(1), tf.float32)
        if decay := self._shared.weight_averaging:
            # Bias-corrected, so that the initial weights have no share in the average.
            share = (1 - decay) / (1 - decay**steps)
            for average, weight in zip(self.released.weights, self._trained_weights, strict=True):
                average.assign_add(share * (weight - average.value))

    def publish(self) -> None:
        """Bring `released` up to date. An average is so after every step."""
        if not self._shared.weight_averaging:
            for copy, weight in zip(self.released.weights, self._trained_weights, strict=True):
                copy.assign(weight)

    @property
    def state(self) -> list[tf.Variable]:
        """Every variable that the next step depends on."""
        averages = self.released.weights if self._shared.weight_averaging else []
        trained = [each for adam in self._adams for each in (*adam.variables, *adam.state)]
        return [self.steps, *trained, *(average.value for average in averages)]
