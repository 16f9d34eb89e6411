"""AFRNet's residual generator and its training step (Eq. 4)."""

import keras
import numpy as np
import tensorflow as tf

from afrnet_tf.config import Settings
from common.randomness import Seed
from common.training import wgan
from common.training.critic import CriticBatch, train_critic
from common.training.gan import Gan, Losses
from common.training.step import row_count


class AFRNet(Gan):
    """A conditional WGAN-GP whose features are a predicted prototype plus a residual."""

    def __init__(
        self,
        settings: Settings,
        semantics: np.ndarray,
        prototypes: np.ndarray,
        seed: Seed,
        *,
        generator: keras.Model | None = None,
        critic: keras.Model | None = None,
    ) -> None:
        """Both arrays have a row for each class. Prototypes of zero give Eq. 3."""
        super().__init__(settings, semantics, seed)
        self.settings = settings
        self.batches_per_step = settings.critic_steps + 1
        self.prototypes = tf.constant(prototypes, tf.float32)
        attributes, width = semantics.shape[1], prototypes.shape[1]

        self.generator = self.network(
            "generator",
            (attributes + self.noise_size, settings.hidden_size, width),
            generator,
            negative_slope=settings.negative_slope,
            rectified=settings.rectified_output,
        )
        self.critic = self.network(
            "critic",
            (width + attributes, settings.critic_hidden_size, 1),
            critic,
            negative_slope=settings.negative_slope,
        )
        self.generator_optimizer = self.updater("generator", self.generator)
        self.critic_optimizer = self.updater("critic", self.critic)
        self.release(self.generator)

    def call(self, labels: tf.Tensor, noise: tf.Tensor | None = None) -> tf.Tensor:
        return super().call(labels, noise) + tf.gather(self.prototypes, self.class_indices(labels))

    def synthesize(self, labels: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """r_y + p'_y, from the generator under training."""
        code = tf.concat([tf.gather(self.semantics, labels), noise], axis=1)
        return self.generator(code, training=self.training) + tf.gather(self.prototypes, labels)

    def train_step(self, data: tuple[tf.Tensor, tf.Tensor]) -> Losses:
        """Update the critic on each batch but the last, then the generator on that one."""
        features, labels = data
        steps, rows = self.settings.critic_steps, row_count(features)
        noise, mixes = self.draw(rows, mixes=1)
        semantics = tf.gather(self.semantics, labels)
        end = rows // self.batches_per_step * steps

        # The generator does not change between the critic's steps: one pass serves them all.
        fakes = self.synthesize(labels[:end], noise[:end])
        critic_losses = train_critic(
            self.critic,
            self.critic_optimizer,
            CriticBatch(features[:end], fakes, semantics[:end], mixes[:end]),
            steps,
            self.settings.penalty_weight,
            closed_form=self.settings.critic_gradient == "closed_form",
        )

        with tf.GradientTape() as tape:
            fake = self.synthesize(labels[end:], noise[end:])
            scores = self.critic(tf.concat([fake, semantics[end:]], axis=1), training=self.training)
            loss = wgan.wasserstein_generator_loss(scores)
        self.generator_optimizer.minimize(tape, loss)
        self.finish_step(loss)
        return {"generator": loss} | critic_losses
