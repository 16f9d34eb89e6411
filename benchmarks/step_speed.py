"""Time one generator update beside PyTorch's and JAX's: python -m benchmarks.step_speed"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import tensorflow as tf
import torch
from tabulate import tabulate

from afrnet_tf.model import AFRNet
from baae_tf.model import BAAE
from benchmarks.jax_steps import JaxAFRNet, JaxBAAE
from benchmarks.torch_steps import TorchAFRNet, TorchBAAE
from common import device, presets
from common.command_line import parse_command, run_command
from common.errors import UserError
from common.randomness import Seed
from common.settings import Group, RuntimeSettings, setting
from common.training.stepper import stepper_for

# AWA2's sizes.
ROWS, WIDTH, CLASSES, ATTRIBUTES = 4096, 2048, 50, 85
TOLERANCE = 5e-3
# For each method: the PyTorch twin, its mixing columns, and the updates in one timing.
METHODS: dict[str, tuple[Any, int, int]] = {
    "baae": (TorchBAAE, 3, 40),
    "afrnet": (TorchAFRNet, 1, 3),
}
JAX_TWINS: dict[str, Any] = {"baae": JaxBAAE, "afrnet": JaxAFRNet}

RANDOM = np.random.default_rng(0)
FEATURES, LABELS = RANDOM.random((ROWS, WIDTH), np.float32), RANDOM.integers(CLASSES, size=ROWS)
SEMANTICS, PROTOTYPES = (RANDOM.random((CLASSES, n), np.float32) for n in (ATTRIBUTES, WIDTH))


@dataclass(frozen=True)
class BenchmarkSettings(Group):
    """Benchmark"""

    rounds: int = setting(5, "interleaved timings of each side; the median is shown", at_least=1)


def build(method: str, *flags: str) -> Any:
    settings: Any = presets.resolve(method, flags).fit
    if method == "baae":
        return BAAE(settings, SEMANTICS, WIDTH, Seed(0))
    return AFRNet(settings, SEMANTICS, PROTOTYPES, Seed(0))


def largest_difference(method: str) -> float:
    """Between the two sides' losses and gradients in one update, relative to their size."""
    # Adam's first steps follow a gradient's sign, which rounding flips where it is near zero.
    model, (twin_class, mixes, _) = build(method, "--learning_rate=1e-7"), METHODS[method]
    twin, rows = twin_class(model), model.batches_per_step * model.settings.batch_size
    gradients: dict[str, list] = {}

    def recording(name: str, apply: Callable, given: list) -> None:
        gradients[name] = given
        apply(given)

    for name in twin.parameters:
        optimizer = getattr(model, name)
        optimizer.apply = partial(recording, name, optimizer.apply)
    inputs = [FEATURES[:rows], LABELS[:rows], *(each.numpy() for each in model.draw(rows, mixes))]
    losses = model.train_step((tf.constant(inputs[0]), tf.constant(inputs[1])))
    pairs = [(losses[name], loss) for name, loss in twin.step(*map(torch.tensor, inputs)).items()]
    for name, parameters in twin.parameters.items():
        for ours, theirs in zip(gradients[name], parameters, strict=True):
            pairs.append((tf.zeros(1) if ours is None else tf.transpose(ours), theirs.grad))
    arrays = [(ours.numpy(), theirs.detach().numpy()) for ours, theirs in pairs]
    return max(float(np.linalg.norm(a - b) / (np.linalg.norm(b) + 1e-4)) for a, b in arrays)


def difference_from_jax(method: str) -> float:
    """Between the losses of two updates in a row. The second's depend on the first's gradients."""
    model, pairs = build(method), []
    twin, rows = JAX_TWINS[method](model), model.batches_per_step * model.settings.batch_size
    for _ in range(2):
        draws = (each.numpy() for each in model.draw(rows, METHODS[method][1]))
        theirs = twin.step(FEATURES[:rows], LABELS[:rows], *draws)
        ours = model.train_step((tf.constant(FEATURES[:rows]), tf.constant(LABELS[:rows])))
        pairs += [(float(ours[name]), float(loss)) for name, loss in theirs.items()]
    return max(abs(a - b) / (abs(b) + 1) for a, b in pairs)


def step_bytes(method: str, model: Any) -> int:
    """The least memory traffic: each product's weights, and Adam's passes.

    Adam reads the gradient, and reads and writes the weights and their second moments.
    """
    products = step_flops(method, model) // (2 * model.settings.batch_size)
    updated = sum(int(np.prod(each.shape)) for each in model.trainable_weights)
    if method == "afrnet":
        updated += (model.settings.critic_steps - 1) * model.critic.count_params()
    # Rows that pass through a layer together share one reading of it: about three batches.
    return 4 * (products // 3 + 5 * updated)


def step_flops(method: str, model: Any) -> int:
    """Of the matrix products that this package's update needs."""

    def size(layer: Any) -> int:
        return int(np.prod(layer.kernel.shape))

    # Each count is of passes, forward or backward, of one batch through the layer.
    if method == "baae":
        encoder, decoder = model.encoder, model.decoder.body
        passes = [(encoder.first, 2), (encoder.last, 3), (decoder.first, 5), (decoder.last, 6)]
        passes += [(model.classifier.projection, 5), (model.visual_critic.first, 10)]
    else:
        steps, generator = model.settings.critic_steps, model.generator
        passes = [(generator.first, steps + 2), (generator.last, steps + 3)]
        passes += [(model.critic.first, 6 * steps + 2)]
    return 2 * model.settings.batch_size * sum(size(layer) * count for layer, count in passes)


def timed(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def compare(method: str, rounds: int) -> list[dict[str, Any]]:
    twin_class, mixes, updates = METHODS[method]
    model = build(method)
    twin, rows = twin_class(model), model.batches_per_step * model.settings.batch_size
    features, labels = torch.tensor(FEATURES), torch.tensor(LABELS)

    def torch_updates() -> None:
        for _ in range(updates):
            batch = torch.randint(ROWS, (rows,))
            noise, mix = torch.randn(rows, model.noise_size), torch.rand(rows, mixes)
            twin.step(features[batch], labels[batch], noise, mix)

    in_jax, draws = JAX_TWINS[method](model), [each.numpy() for each in model.draw(rows, mixes)]

    def jax_updates() -> None:
        for batch in RANDOM.integers(ROWS, size=(updates, rows)):
            in_jax.step(FEATURES[batch], LABELS[batch], *draws)
        jax.block_until_ready(in_jax.state)

    sides: dict[str, Callable[[], Any]] = {"PyTorch": torch_updates, "JAX": jax_updates}
    for precision in ("float32", "bfloat16"):
        ours, size = build(method, f"--precision={precision}"), model.settings.batch_size
        stepper = stepper_for(ours, (FEATURES, LABELS), size, Seed(0), xla=True)
        sides[precision] = partial(stepper.run, 0, updates)
    square, long = tf.constant(FEATURES[:WIDTH]), torch.ones(2**26)
    limits = {"peak": partial(tf.matmul, square, square), "memory": partial(long.mul_, 1.0)}

    # The first round compiles, and is dropped.
    times = [{n: timed(side) for n, side in (sides | limits).items()} for _ in range(rounds + 1)][
        1:
    ]
    peak = 2 * WIDTH**3 / min(each["peak"] for each in times)
    bandwidth = 8 * len(long) / min(each["memory"] for each in times)
    arithmetic, traffic = step_flops(method, model) / peak, step_bytes(method, model) / bandwidth
    print(
        f"{method}: arithmetic takes {1000 * arithmetic:.1f} ms at {peak / 1e9:.0f} GFLOPS, and "
        f"memory traffic {1000 * traffic:.1f} ms at {bandwidth / 1e9:.0f} GB/s"
    )
    table = []
    for name in sides:
        seconds = statistics.median(each[name] for each in times) / updates
        row = {"method": method, "side": name, "ms": 1000 * seconds}
        for peer in () if name in ("PyTorch", "JAX") else ("PyTorch", "JAX"):
            ratios = sorted(each[peer] / each[name] for each in times)
            row[f"times {peer}"] = (
                f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            )
            row["of float32 matmul peak"] = f"{arithmetic / seconds:.0%}"
        table.append(row)
    return table


def main(arguments: list[str]) -> None:
    rounds = parse_command(__doc__, BenchmarkSettings, arguments).rounds
    with tf.device(device.start(RuntimeSettings(device="cpu"))):
        for method in METHODS:
            for peer, measure in (("PyTorch", largest_difference), ("JAX", difference_from_jax)):
                if not (difference := measure(method)) < TOLERANCE:
                    raise UserError(f"{method} differs from {peer} by {difference:.2g}")
                print(f"{method} agrees with {peer} to {difference:.1g}")
        rows = [row for method in METHODS for row in compare(method, rounds)]
    print(tabulate(rows, "keys", "github", floatfmt=".1f"))


if __name__ == "__main__":
    run_command(main)
