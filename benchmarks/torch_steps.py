"""One generator update of each method, written plainly in eager PyTorch with fused Adam."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from afrnet_tf.model import AFRNet
from baae_tf.model import BAAE
from common.settings import GanSettings


def linear(source: Any, bias: bool = True) -> nn.Linear:
    """A copy of one of this package's linear layers."""
    layer = nn.Linear(*source.kernel.shape, bias=bias)
    layer.weight.data = torch.tensor(source.kernel.numpy().T.copy())
    if bias:
        layer.bias.data = torch.tensor(source.bias.numpy())
    return layer


def perceptron(source: Any) -> nn.Sequential:
    ending = [nn.ReLU()] if source.rectified else []
    return nn.Sequential(linear(source.first), nn.ReLU(), linear(source.last), *ending)


def adam(parameters: Iterable, settings: GanSettings) -> torch.optim.Adam:
    betas = (settings.beta1, settings.beta2)
    return torch.optim.Adam(parameters, settings.learning_rate, betas, fused=True)


def descend(optimizer: torch.optim.Adam, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward(inputs=[each for group in optimizer.param_groups for each in group["params"]])
    optimizer.step()


def update_critic(
    critic: Callable[[Tensor], Tensor], optimizer: Any, batch: Sequence[Tensor], weight: float
) -> tuple[Tensor, Tensor]:
    real, fake, mix = batch
    mixed = (mix * real + (1 - mix) * fake).requires_grad_()
    (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
    penalty = (slope.norm(dim=1) - 1).square().mean()
    loss = critic(fake).mean() - critic(real).mean()
    descend(optimizer, loss + weight * penalty)
    return loss, penalty


class TorchBAAE:
    """Starts from the weights of `model`. One critic step, as in the default."""

    def __init__(self, model: BAAE) -> None:
        self.settings = settings = model.settings
        self.semantics = torch.tensor(model.semantics.numpy())
        self.encoder, self.decoder = perceptron(model.encoder), perceptron(model.decoder.body)
        self.classifier = linear(model.classifier.projection, bias=False)
        self.visual_critic = perceptron(model.visual_critic)
        self.semantic_critic = perceptron(model.semantic_critic)
        body = [*self.encoder.parameters(), *self.decoder.parameters()]
        groups = [
            {"params": body[0::2], "weight_decay": settings.regulariser_weight},
            {"params": [*body[1::2], self.classifier.weight]},
        ]
        self.optimizer = adam(groups, settings)
        self.visual_optimizer = adam(self.visual_critic.parameters(), settings)
        self.semantic_optimizer = adam(self.semantic_critic.parameters(), settings)
        self.parameters = {
            "autoencoder_optimizer": [*body, self.classifier.weight],
            "visual_optimizer": [*self.visual_critic.parameters()],
            "semantic_optimizer": [*self.semantic_critic.parameters()],
        }

    def decode(self, features: Tensor) -> Tensor:
        heads, width = self.decoder(features), self.semantics.shape[1]
        return torch.cat([heads[:, :width].relu(), heads[:, width:]], 1)

    def step(self, real: Tensor, labels: Tensor, noise: Tensor, mix: Tensor) -> dict[str, Tensor]:
        settings, semantics = self.settings, self.semantics[labels]
        code = torch.cat([semantics, noise], 1)
        with torch.no_grad():
            fake = self.encoder(code)
            inferred = self.decode(torch.cat([real, fake]))
        losses = {}
        losses["visual_critic"], losses["visual_penalty"] = update_critic(
            self.visual_critic,
            self.visual_optimizer,
            (real, fake, mix[:, :1]),
            settings.visual_penalty_weight,
        )
        batch = (code.repeat(2, 1), inferred, torch.cat([mix[:, 1:2], mix[:, 2:]]))
        losses["semantic_critic"], losses["semantic_penalty"] = update_critic(
            self.semantic_critic, self.semantic_optimizer, batch, settings.semantic_penalty_weight
        )

        fake = self.encoder(code)
        both = torch.cat([real, fake])
        inferred = self.decode(both)
        errors = semantics.repeat(2, 1) - inferred[:, : semantics.shape[1]]
        scores = self.classifier(both) @ self.semantics.T
        terms = {
            "visual_alignment": (real - fake).square().sum() / len(real),
            "visual_adversarial": -self.visual_critic(fake).mean(),
            "semantic_alignment": errors.square().sum() / len(real),
            "semantic_adversarial": -self.semantic_critic(inferred).mean(),
            "classification": 2 * functional.cross_entropy(scores, labels.repeat(2)),
        }
        descend(self.optimizer, sum(getattr(settings, f"{k}_weight") * v for k, v in terms.items()))
        return losses | terms


class TorchAFRNet:
    """Starts from the weights of `model`."""

    def __init__(self, model: AFRNet) -> None:
        self.settings = model.settings
        self.semantics = torch.tensor(model.semantics.numpy())
        self.prototypes = torch.tensor(model.prototypes.numpy())
        self.generator, self.critic = perceptron(model.generator), perceptron(model.critic)
        self.generator_optimizer = adam(self.generator.parameters(), self.settings)
        self.critic_optimizer = adam(self.critic.parameters(), self.settings)
        self.parameters = {
            "generator_optimizer": [*self.generator.parameters()],
            "critic_optimizer": [*self.critic.parameters()],
        }

    def synthesize(self, labels: Tensor, noise: Tensor) -> Tensor:
        return (
            self.generator(torch.cat([self.semantics[labels], noise], 1)) + self.prototypes[labels]
        )

    def critic_given(self, labels: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda features: self.critic(torch.cat([features, self.semantics[labels]], 1))

    def step(self, real: Tensor, labels: Tensor, noise: Tensor, mix: Tensor) -> dict[str, Tensor]:
        parts = (each.split(self.settings.batch_size) for each in (real, labels, noise, mix))
        *critic_batches, last = zip(*parts, strict=True)
        for real, labels, noise, mix in critic_batches:
            with torch.no_grad():
                fake = self.synthesize(labels, noise)
            critic_loss, penalty = update_critic(
                self.critic_given(labels),
                self.critic_optimizer,
                (real, fake, mix),
                self.settings.penalty_weight,
            )
        _, labels, noise, _ = last
        generator_loss = -self.critic_given(labels)(self.synthesize(labels, noise)).mean()
        descend(self.generator_optimizer, generator_loss)
        return {"generator": generator_loss, "critic": critic_loss, "penalty": penalty}
