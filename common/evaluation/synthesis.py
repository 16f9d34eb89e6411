"""Running a saved transform or generator on NumPy rows, in blocks."""

import keras
import numpy as np

from common.data.dataset import Examples, blocks
from common.errors import UserError
from common.training.randomness import Seed

VARIANCE_CLASSES, VARIANCE_SAMPLES = 50, 16


def _empty_rows(count: int, model: keras.Model) -> np.ndarray:
    return np.empty((count, model.output_shape[1]), np.float32)


def transformed(
    transform: keras.Model, examples: Examples, out: np.ndarray | None = None
) -> Examples:
    rows = _empty_rows(len(examples.labels), transform) if out is None else out
    for block in blocks(len(rows)):
        rows[block] = transform(examples.features[block])
    return Examples(rows, examples.labels)


def synthesize(
    generator: keras.Model,
    semantics: np.ndarray,
    classes: np.ndarray,
    count: int,
    seed: Seed,
    out: np.ndarray | None = None,
) -> Examples:
    """`count` rows for each of `classes`. A baseline's generator has no noise input."""
    labels = np.repeat(classes, count)
    rows = _empty_rows(len(labels), generator) if out is None else out
    random = seed.numpy()
    for block in blocks(len(labels)):
        given = semantics[labels[block]]
        noise = [
            random.standard_normal((len(given), each.shape[1]), dtype=np.float32)
            for each in generator.inputs[1:]
        ]
        rows[block] = generator([given, *noise] if noise else given)
        # The last update can diverge after its loss was found finite.
        if not np.isfinite(rows[block]).all():
            raise UserError(
                "the generator's output is NaN or infinite; try a lower --learning_rate"
            )
    return Examples(rows, labels)


def stand_ins(
    generator: keras.Model,
    semantics: np.ndarray,
    seen: np.ndarray,
    unseen: np.ndarray,
    count: int,
    seed: Seed,
    real_seen: tuple[keras.Model, Examples] | None = None,
) -> Examples:
    """The seen classes' rows, then the unseen classes', made in one array to save a copy.

    `real_seen` is a transform and the real rows to put through it, in place of synthesized ones.
    """
    cut = len(real_seen[1].labels) if real_seen else len(seen) * count
    rows = _empty_rows(cut + len(unseen) * count, generator)
    if real_seen:
        first = transformed(*real_seen, rows[:cut])
    else:
        first = synthesize(generator, semantics, seen, count, seed.child("seen"), rows[:cut])
    second = synthesize(generator, semantics, unseen, count, seed.child("unseen"), rows[cut:])
    return Examples(rows, np.concatenate([first.labels, second.labels]))


def within_class_variance(examples: Examples) -> float:
    """Summed over dimensions and averaged over the classes with more than one row."""
    classes, sizes = np.unique(examples.labels, return_counts=True)
    variances = [
        examples.features[examples.labels == label].var(axis=0, ddof=1).sum()
        for label in classes[sizes > 1][:VARIANCE_CLASSES]
    ]
    return float(np.mean(variances)) if variances else 0.0


def variance_ratio(
    generator: keras.Model, semantics: np.ndarray, real: Examples, seed: Seed
) -> float | None:
    """Synthesized over real within-class variance. Near 0, the generator ignores its noise."""
    classes = np.unique(real.labels)[:VARIANCE_CLASSES]
    fake = synthesize(generator, semantics, classes, VARIANCE_SAMPLES, seed)
    real_variance = within_class_variance(real)
    return within_class_variance(fake) / real_variance if real_variance else None
