"""The Bi-Adversarial Auto-Encoder and its training step (Eq. 1-8)."""

import numpy as np
import tensorflow as tf

from baae_tf import losses
from baae_tf.config import Settings
from baae_tf.networks import Compatibility, Decoder
from common.training import wgan
from common.training.adam import Adam
from common.training.gan import Gan, Losses
from common.training.networks import Perceptron
from common.training.randomness import Seed

ADVERSARIAL_LOSSES = {
    "wasserstein": (wgan.wasserstein_critic_loss, wgan.wasserstein_generator_loss),
    "log": (losses.log_critic_loss, losses.log_generator_loss),
}
TERMS = (
    "visual_alignment",
    "visual_adversarial",
    "semantic_alignment",
    "semantic_adversarial",
    "classification",
)


class BAAE(Gan):
    """Encoder, decoder, compatibility classifier and two critics."""

    loss_names = (*TERMS, "visual_critic", "visual_penalty", "semantic_critic", "semantic_penalty")
    headline_losses = ("visual_alignment", "visual_critic")

    def __init__(self, settings: Settings, semantics: np.ndarray, width: int, seed: Seed) -> None:
        """`semantics` has a row for every seen and unseen class; `width` is the features'."""
        super().__init__(settings, semantics, seed)
        self.settings = settings
        self.batches_per_step = settings.critic_steps
        self._critic_loss, self._generator_loss = ADVERSARIAL_LOSSES[settings.adversarial_loss]
        attributes, stddev = semantics.shape[1], settings.init_stddev
        code = attributes + self.noise_size

        self.encoder = Perceptron(
            (code, settings.hidden_size, width),
            stddev,
            seed.child("encoder"),
            settings.precision,
            rectified=settings.rectified_output,
        )
        signed = bool(semantics.min() < 0)
        self.decoder = Decoder(
            (width, attributes, self.noise_size), signed, settings, seed.child("decoder")
        )
        self.classifier = Compatibility((width, attributes), settings, seed.child("classifier"))
        self.visual_critic, self.semantic_critic = (
            Perceptron((inputs, settings.critic_hidden_size, 1), stddev, seed.child(name))
            for name, inputs in (("visual critic", width), ("semantic critic", code))
        )

        # Eq. 8's R is half the squared norm of the encoder's and the decoder's kernels.
        # Its gradient is folded into the update, which saves a pass over the weights.
        regularised = [*self.encoder.weights, *self.decoder.weights]
        penalties = [settings.regulariser_weight * (each.ndim == 2) for each in regularised]
        self.autoencoder_optimizer = self.adam(
            [*regularised, *self.classifier.trainable_weights], [*penalties, 0.0]
        )
        self.visual_optimizer = self.adam(self.visual_critic.weights)
        self.semantic_optimizer = self.adam(self.semantic_critic.weights)
        self.release(self.encoder)

    def train_step(self, data: tuple[tf.Tensor, tf.Tensor]) -> Losses:
        """Update both critics on each batch, then everything else on the last."""
        features, labels = data
        noise, mixes = self.draw(features.shape[0], mixes=3)
        codes = tf.concat([tf.gather(self.semantics, labels), noise], axis=1)
        parts = (tf.split(each, self.batches_per_step) for each in (features, labels, codes, mixes))
        *critic_batches, (real, labels, code, mix) = zip(*parts, strict=True)
        rows, attributes = real.shape[0], self.semantics.shape[1]

        for critic_real, _, critic_code, critic_mix in critic_batches:
            fake = self.encoder(critic_code)
            inferred = self.decoder(tf.concat([critic_real, fake], axis=0))
            self.update_critics(critic_real, fake, critic_code, inferred, critic_mix)

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.autoencoder_optimizer.variables)
            fake = self.encoder(code)
            both = tf.concat([real, fake], axis=0)
            inferred = self.decoder(both, constant_rows=rows)
            # The critics' update leaves these outputs valid, so one forward pass serves both.
            with tape.stop_recording():
                critic_losses = self.update_critics(real, fake, code, inferred, mix)

            semantics = tf.tile(code[:, :attributes], [2, 1])
            scores = self.classifier(both, self.semantics, constant_rows=rows)
            # Eq. 4 and 6 add the real and the synthesized rows' losses: twice their mean.
            terms = {
                "visual_alignment": losses.alignment_loss(real, fake),
                "visual_adversarial": self._generator_loss(self.visual_critic(fake)),
                "semantic_alignment": 2
                * losses.alignment_loss(semantics, inferred[:, :attributes]),
                "semantic_adversarial": self._generator_loss(self.semantic_critic(inferred)),
                "classification": 2 * losses.classification_loss(scores, tf.tile(labels, [2])),
            }
            objective = sum(
                getattr(self.settings, f"{name}_weight") * terms[name] for name in TERMS
            )
        self.autoencoder_optimizer.apply(
            tape.gradient(objective, self.autoencoder_optimizer.variables)
        )
        self.finish_step()
        return terms | critic_losses

    def update_critics(
        self, real: tf.Tensor, fake: tf.Tensor, code: tf.Tensor, inferred: tf.Tensor, mix: tf.Tensor
    ) -> Losses:
        """Eq. 3 on features, and Eq. 5 on the codes inferred from real and synthesized rows."""
        visual_mix, *semantic_mixes = tf.split(mix, 3, axis=1)
        visual = self._update_critic(
            self.visual_critic,
            self.visual_optimizer,
            (real, fake, visual_mix),
            self.settings.visual_penalty_weight,
        )
        semantic = self._update_critic(
            self.semantic_critic,
            self.semantic_optimizer,
            (tf.tile(code, [2, 1]), inferred, tf.concat(semantic_mixes, axis=0)),
            self.settings.semantic_penalty_weight,
        )
        return dict(zip(self.loss_names[len(TERMS) :], (*visual, *semantic), strict=True))

    def _update_critic(
        self,
        critic: Perceptron,
        optimizer: Adam,
        batch: tuple[tf.Tensor, tf.Tensor, tf.Tensor],
        penalty_weight: float,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        real, fake, mix = batch
        squared_norm = self.settings.penalty_norm == "squared"
        with tf.GradientTape() as tape:
            loss = self._critic_loss(*tf.split(critic(tf.concat([real, fake], axis=0)), 2))
            penalty = wgan.gradient_penalty(critic, wgan.interpolate(real, fake, mix), squared_norm)
            objective = loss + penalty_weight * penalty
        optimizer.apply(tape.gradient(objective, optimizer.variables))
        return loss, penalty
