"""AFRNet's residual generator and its training step (Eq. 4)."""

import numpy as np
import tensorflow as tf

from afrnet_tf.config import Settings
from afrnet_tf.critic import CriticBatch, closed_form_gradient, tape_gradient
from common.training import wgan
from common.training.gan import Gan, Losses
from common.training.networks import Perceptron
from common.training.randomness import Seed

CRITIC_GRADIENTS = {"closed_form": closed_form_gradient, "tape": tape_gradient}


class AFRNet(Gan):
    """A conditional WGAN-GP whose features are a predicted prototype plus a residual."""

    loss_names = headline_losses = ("generator", "critic", "penalty")

    def __init__(
        self, settings: Settings, semantics: np.ndarray, prototypes: np.ndarray, seed: Seed
    ) -> None:
        """Both arrays have a row for each class. Prototypes of zero give Eq. 3."""
        super().__init__(settings, semantics, seed)
        self.settings = settings
        self.batches_per_step = settings.critic_steps + 1
        self.prototypes = tf.constant(prototypes, tf.float32)
        attributes, width = semantics.shape[1], prototypes.shape[1]

        self.generator = Perceptron(
            (attributes + self.noise_size, settings.hidden_size, width),
            settings.init_stddev,
            seed.child("generator"),
            settings.precision,
            settings.negative_slope,
            settings.rectified_output,
        )
        self.critic = Perceptron(
            (width + attributes, settings.critic_hidden_size, 1),
            settings.init_stddev,
            seed.child("critic"),
            settings.precision,
            settings.negative_slope,
        )
        self.generator_optimizer = self.adam(self.generator.weights)
        self.critic_optimizer = self.adam(self.critic.weights)
        self.release(self.generator)

    def synthesize(self, labels: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """r_y + p'_y."""
        residuals = self.generator(tf.concat([tf.gather(self.semantics, labels), noise], axis=1))
        return residuals + tf.gather(self.prototypes, labels)

    def train_step(self, data: tuple[tf.Tensor, tf.Tensor]) -> Losses:
        """Update the critic on each batch but the last, then the generator on that one."""
        features, labels = data
        steps = self.settings.critic_steps
        noise, mixes = self.draw(features.shape[0], mixes=1)
        semantics = tf.gather(self.semantics, labels)
        end = features.shape[0] // self.batches_per_step * steps

        # The generator does not change between the critic's steps: one pass serves them all.
        fakes = self.synthesize(labels[:end], noise[:end])
        batches = [
            tf.reshape(each[:end], (steps, -1, each.shape[1]))
            for each in (features, fakes, semantics, mixes)
        ]

        def critic_step(step: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            batch = CriticBatch(*(tf.gather(each, step) for each in batches))
            loss, penalty, gradients = CRITIC_GRADIENTS[self.settings.critic_gradient](
                self.critic, batch, self.settings.penalty_weight
            )
            self.critic_optimizer.apply(gradients)
            return step + 1, loss, penalty

        # Unrolled, XLA would recompute Adam's moments from every earlier gradient.
        _, critic_loss, penalty = tf.while_loop(
            lambda step, *_: step < steps, critic_step, (0, 0.0, 0.0), parallel_iterations=1
        )

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.generator_optimizer.variables)
            fake = self.synthesize(labels[end:], noise[end:])
            scores = self.critic(tf.concat([fake, semantics[end:]], axis=1))
            generator_loss = wgan.wasserstein_generator_loss(scores)
        self.generator_optimizer.apply(
            tape.gradient(generator_loss, self.generator_optimizer.variables)
        )
        self.finish_step()
        return {"generator": generator_loss, "critic": critic_loss, "penalty": penalty}
