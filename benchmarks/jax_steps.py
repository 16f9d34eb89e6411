"""One generator update of each method, written plainly in JAX and optax, under `jit`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

from afrnet_tf.model import AFRNet
from baae_tf.model import BAAE
from common.settings import GanSettings

Array = Any
# By network: its weights, and its optimizer's state.
State = dict[str, tuple[Any, Any]]
Losses = dict[str, Array]


def weights_of(network: Any) -> list[Array]:
    return [jnp.array(each) for each in network.get_weights()]


def perceptron(weights: list[Array], rows: Array, rectified: bool = False) -> Array:
    outputs = jax.nn.relu(rows @ weights[0] + weights[1]) @ weights[2] + weights[3]
    return jax.nn.relu(outputs) if rectified else outputs


class Twin:
    """Starts from a model's weights. `step` takes the arrays that the PyTorch twins take."""

    def __init__(self, settings: GanSettings, weights: dict[str, Any]) -> None:
        self.adam = optax.adam(settings.learning_rate, settings.beta1, settings.beta2)
        self.state: State = {name: (own, self.adam.init(own)) for name, own in weights.items()}
        self._compiled = jax.jit(self.update, donate_argnums=0)

    def update(self, state: State, *batch: Array) -> tuple[State, Losses]:
        raise NotImplementedError

    def step(self, *batch: Array) -> Losses:
        self.state, losses = self._compiled(self.state, *batch)
        return losses

    def descend(self, trained: tuple[Any, Any], objective: Callable) -> tuple[tuple, Any]:
        weights, moments = trained
        gradients, logged = jax.grad(objective, has_aux=True)(weights)
        updates, moments = self.adam.update(gradients, moments)
        return (optax.apply_updates(weights, updates), moments), logged

    def update_critic(
        self, trained: tuple[Any, Any], critic: Callable, batch: tuple, weight: float
    ) -> tuple[tuple, tuple[Array, Array]]:
        real, fake, mix = batch

        def objective(weights: Any) -> tuple[Array, tuple[Array, Array]]:
            slope = jax.grad(lambda rows: critic(weights, rows).sum())(
                mix * real + (1 - mix) * fake
            )
            penalty = jnp.square(jnp.sqrt(jnp.square(slope).sum(1) + 1e-12) - 1).mean()
            loss = critic(weights, fake).mean() - critic(weights, real).mean()
            return loss + weight * penalty, (loss, penalty)

        return self.descend(trained, objective)


class JaxBAAE(Twin):
    """One critic step, as in the default."""

    def __init__(self, model: BAAE) -> None:
        self.settings, self.semantics = model.settings, jnp.array(model.semantics.numpy())
        projection = weights_of(model.classifier)[0]
        weights = {
            "autoencoder": [weights_of(model.encoder), weights_of(model.decoder), projection],
            "visual": weights_of(model.visual_critic),
            "semantic": weights_of(model.semantic_critic),
        }
        super().__init__(model.settings, weights)

    def update(self, state: State, *batch: Array) -> tuple[State, Losses]:
        real, labels, noise, mix = batch
        settings, semantics, width = self.settings, self.semantics[labels], self.semantics.shape[1]
        code = jnp.hstack([semantics, noise])

        def autoencode(weights: Any) -> tuple[Array, Array, Array]:
            fake = perceptron(weights[0], code, settings.rectified_output)
            heads = perceptron(weights[1], both := jnp.vstack([real, fake]))
            return fake, both, jnp.hstack([jax.nn.relu(heads[:, :width]), heads[:, width:]])

        fake, _, inferred = autoencode(state["autoencoder"][0])
        visual, (visual_loss, visual_penalty) = self.update_critic(
            state["visual"], perceptron, (real, fake, mix[:, :1]), settings.visual_penalty_weight
        )
        codes = (jnp.tile(code, (2, 1)), inferred, jnp.vstack([mix[:, 1:2], mix[:, 2:]]))
        semantic, (semantic_loss, semantic_penalty) = self.update_critic(
            state["semantic"], perceptron, codes, settings.semantic_penalty_weight
        )

        def objective(weights: Any) -> tuple[Array, Losses]:
            fake, both, inferred = autoencode(weights)
            errors = jnp.tile(semantics, (2, 1)) - inferred[:, :width]
            scores = both @ weights[2] @ self.semantics.T
            entropy = optax.softmax_cross_entropy_with_integer_labels(scores, jnp.tile(labels, 2))
            terms = {
                "visual_alignment": jnp.square(real - fake).sum() / len(real),
                "visual_adversarial": -perceptron(visual[0], fake).mean(),
                "semantic_alignment": jnp.square(errors).sum() / len(real),
                "semantic_adversarial": -perceptron(semantic[0], inferred).mean(),
                "classification": 2 * entropy.mean(),
            }
            size = sum(jnp.square(each).sum() for net in weights[:2] for each in net[::2]) / 2
            total = sum(getattr(settings, f"{name}_weight") * each for name, each in terms.items())
            return total + settings.regulariser_weight * size, terms

        autoencoder, terms = self.descend(state["autoencoder"], objective)
        return {"autoencoder": autoencoder, "visual": visual, "semantic": semantic}, terms | {
            "visual_critic": visual_loss,
            "visual_penalty": visual_penalty,
            "semantic_critic": semantic_loss,
            "semantic_penalty": semantic_penalty,
        }


class JaxAFRNet(Twin):
    def __init__(self, model: AFRNet) -> None:
        self.settings, self.semantics = model.settings, jnp.array(model.semantics.numpy())
        self.prototypes = jnp.array(model.prototypes.numpy())
        weights = {"generator": weights_of(model.generator), "critic": weights_of(model.critic)}
        super().__init__(model.settings, weights)

    def synthesize(self, weights: Any, labels: Array, noise: Array) -> Array:
        code = jnp.hstack([self.semantics[labels], noise])
        return perceptron(weights, code, self.settings.rectified_output) + self.prototypes[labels]

    def score(self, labels: Array, weights: Any, features: Array) -> Array:
        return perceptron(weights, jnp.hstack([features, self.semantics[labels]]))

    def update(self, state: State, *batch: Array) -> tuple[State, Losses]:
        parts = [each.reshape(-1, self.settings.batch_size, *each.shape[1:]) for each in batch]

        def critic_step(critic: tuple, part: list[Array]) -> tuple[tuple, tuple[Array, Array]]:
            real, labels, noise, mix = part
            rows = (real, self.synthesize(state["generator"][0], labels, noise), mix)
            score = partial(self.score, labels)
            return self.update_critic(critic, score, rows, self.settings.penalty_weight)

        critic, (losses, penalties) = jax.lax.scan(
            critic_step, state["critic"], [each[:-1] for each in parts]
        )

        def objective(weights: Any) -> tuple[Array, Array]:
            fake = self.synthesize(weights, parts[1][-1], parts[2][-1])
            return (-self.score(parts[1][-1], critic[0], fake).mean(),) * 2

        generator, loss = self.descend(state["generator"], objective)
        logged = {"generator": loss, "critic": losses[-1], "penalty": penalties[-1]}
        return {"generator": generator, "critic": critic}, logged
