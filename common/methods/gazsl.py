"""GAZSL (Zhu et al., 2018): a WGAN-GP whose critic also classifies, with visual pivots."""

from dataclasses import dataclass
from typing import ClassVar

import keras
import numpy as np
import tensorflow as tf

from common.data.dataset import TrainingSet
from common.features.semantics import fit_semantic_transform
from common.methods.fit import Fit, fit_transform, generator_model
from common.randomness import Seed
from common.settings import GanSettings, Values, setting
from common.training import wgan
from common.training.gan import Gan, Losses
from common.training.losses import cross_entropy
from common.training.networks import affine
from common.training.step import row_count

PRESETS = {
    "tuned": "--flagfile=flags/presets/tuned_generator.cfg --output_activation=linear "
    "--hidden_size=512 --critic_hidden_size=512 --batch_size=256 --learning_rate=0.001"
}


@dataclass(frozen=True)
class Settings(GanSettings):
    """GAZSL"""

    hidden_size: int = 4096
    critic_hidden_size: int = 4096
    noise_size: int | None = 100
    batch_size: int = 1024
    critic_steps: int = 5
    beta1: float = 0.5
    patience_updates: int = 500
    # On validation classes, a class's mean is as good as its authors' vote among 20 neighbours.
    run_defaults: ClassVar[Values] = {"classifier": "centroid", "distance": "cosine"}
    pivot_weight: float = setting(5.0, "of the class means' distance to the real ones", at_least=0)
    regulariser_weight: float = setting(0.001, "of the generator's squared kernels", at_least=0)
    penalty_weight: float = setting(10.0, "of the gradient penalty", at_least=0)
    text_size: int = setting(0, "a linear layer reduces text to this size; 0 is none", at_least=0)
    word_weight: float = setting(1e-4, "of that layer's l2,1 norm", at_least=0)


def pivot_loss(fake: tf.Tensor, labels: tf.Tensor, pivots: tf.Tensor) -> tf.Tensor:
    """The distance from each class's mean row to its pivot. A class that is absent adds 0."""
    members = tf.transpose(tf.one_hot(labels, len(pivots)))
    counts = tf.reduce_sum(members, axis=1, keepdims=True)
    distances = wgan.row_norms(members @ fake / tf.maximum(counts, 1) - pivots)
    return tf.reduce_mean(distances * tf.minimum(counts, 1))


class GAZSL(Gan):
    def __init__(
        self,
        settings: Settings,
        semantics: np.ndarray,
        seen: np.ndarray,
        pivots: np.ndarray,
        seed: Seed,
    ) -> None:
        """`pivots` are the means of the `seen` classes."""
        super().__init__(settings, semantics, seed)
        self.settings, self.batches_per_step = settings, settings.critic_steps + 1
        self.pivots = tf.constant(pivots, tf.float32)
        self.columns = tf.constant(np.searchsorted(seen, np.arange(len(semantics))))

        def dense(name: str, units: int, activation: str | None = None) -> keras.Layer:
            start = keras.initializers.GlorotNormal(seed.child(name).integer())
            return keras.layers.Dense(units, activation, kernel_initializer=start, name=name)

        words, width = semantics.shape[1], pivots.shape[1]
        rows = code = keras.Input((words + self.noise_size,))
        if settings.text_size:
            text = dense("text", settings.text_size)(code[:, :words])
            rows = keras.ops.concatenate([text, code[:, words:]], axis=1)
        rows = keras.layers.LeakyReLU(0.01)(dense("hidden", settings.hidden_size)(rows))
        squashing = "tanh" if settings.rectified_output else None
        self.generator = keras.Model(code, dense("features", width, squashing)(rows))
        # Its first output is the critic's score, and the others are the seen classes' logits.
        layers = [
            dense("shared", settings.critic_hidden_size),
            keras.layers.ReLU(),
            dense("heads", 1 + len(seen)),
        ]
        self.critic = keras.Sequential([keras.Input((width,)), *layers])
        kernels = [each for each in self.generator.weights if each.ndim > 1]
        penalised = [(each, 2 * settings.regulariser_weight) for each in kernels]
        self.generator_optimizer = self.updater("generator", self.generator, penalised=penalised)
        self.critic_optimizer = self.updater("critic", self.critic)
        self.release(self.generator)

    def update_critic(
        self, real: tf.Tensor, fake: tf.Tensor, columns: tf.Tensor, mix: tf.Tensor
    ) -> Losses:
        shared, relu, heads = self.critic.layers
        with tf.GradientTape() as tape:
            hidden = affine(shared, tf.concat([real, fake], axis=0), "float32", large=True)
            of_real, of_fake = tf.split(heads(relu(hidden)), 2)
            loss = wgan.wasserstein_critic_loss(of_real[:, 0], of_fake[:, 0])
            errors = sum(cross_entropy(each[:, 1:], columns) for each in (of_real, of_fake))
            # The score's gradient at a mixed row is the sum of the active units' weights, and the
            # layer is linear before its ReLU: so those rows need no pass of their own.
            mixed = wgan.interpolate(hidden[: row_count(real)], hidden[row_count(real) :], mix)
            active = tf.cast(mixed > 0, tf.float32)
            gradients = tf.matmul(shared.kernel * heads.kernel[:, 0], active, transpose_b=True)
            penalty = tf.reduce_mean(tf.square(wgan.row_norms(gradients, axis=0) - 1))
            objective = loss + errors + self.settings.penalty_weight * penalty
        self.critic_optimizer.minimize(tape, objective)
        return {"critic": loss, "critic_classification": errors, "penalty": penalty}

    def train_step(self, data: tuple[tf.Tensor, tf.Tensor]) -> Losses:
        (real, labels), settings = data, self.settings
        noise, mix = self.draw(row_count(real), mixes=1)
        codes = tf.concat([tf.gather(self.semantics, labels), noise], axis=1)
        whole = (real, codes, tf.gather(self.columns, labels), mix)
        parts = (tf.split(each, self.batches_per_step) for each in whole)
        *for_critic, (_, code, columns, _) = zip(*parts, strict=True)
        for rows, its_code, *rest in for_critic:
            losses = self.update_critic(rows, self.generator(its_code), *rest)
        with tf.GradientTape() as tape:
            outputs = self.critic(fake := self.generator(code, training=self.training))
            adversarial = wgan.wasserstein_generator_loss(outputs[:, 0])
            # The other half is the real rows' loss, which the generator cannot change.
            errors = cross_entropy(outputs[:, 1:], columns) / 2
            pivot = pivot_loss(fake, columns, self.pivots)
            objective = adversarial + errors + settings.pivot_weight * pivot
            if settings.text_size:
                by_word = wgan.row_norms(self.generator.get_layer("text").kernel)
                objective += settings.word_weight * tf.reduce_sum(by_word)
        self.generator_optimizer.minimize(tape, objective)
        self.finish_step(objective)
        return {"generator": adversarial, "classification": errors, "pivot": pivot} | losses


def fit(train: TrainingSet, settings: Settings, seed: Seed) -> Fit:
    prepare = fit_semantic_transform(train.semantics, settings)
    transform = fit_transform(train, semantics := prepare(train.semantics), settings)
    gan = GAZSL(settings, semantics, train.seen, train.through(transform.view).class_means(), seed)
    return Fit(transform, generator_model(train.semantics.shape[1], prepare, gan), gan)
