"""How much synthesized rows look like real ones, and giving them the spread that they lack."""

import keras
import numpy as np
from keras import ops

from common.data.dataset import Examples
from common.evaluation.sections import Realism
from common.evaluation.synthesis import has_noise, prototypes_of, synthesize
from common.features.kernel_ridge import fit_kernel_ridge
from common.features.scaling import ClassMoments
from common.features.steps import Affine
from common.randomness import Seed
from common.settings import FitSettings

COMPARED_CLASSES, COMPARED_ROWS = 50, 100
MEASURED_CLASSES, MEASURED_ROWS = 200, 8000
# Real rows lie around a predicted prototype with their own spread plus its error. This much of
# the error is added, and never more than this share of their own spread.
ERROR_WEIGHT, ERROR_SHARE = 1.0, 0.3


def squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    left, right = left.astype(np.float64), right.astype(np.float64)
    return np.square(left).sum(1)[:, None] + np.square(right).sum(1) - 2 * left @ right.T


def squared_mmd(real: np.ndarray, fake: np.ndarray) -> float:
    """Unbiased, under a Gaussian kernel as wide as the real rows' median squared distance."""
    within = squared_distances(real, real)[np.triu_indices(len(real), 1)]
    among_fake = squared_distances(fake, fake)[np.triu_indices(len(fake), 1)]
    width = np.median(within) or 1.0
    real_term, fake_term, between = (
        np.exp(-np.maximum(each, 0) / width).mean()
        for each in (within, among_fake, squared_distances(real, fake))
    )
    return float(real_term + fake_term - 2 * between)


def realism(
    generator: keras.Model,
    semantics: tuple[np.ndarray, np.ndarray],
    train: Examples,
    held_out: Examples,
    settings: FitSettings,
    seed: Seed,
) -> Realism | None:
    """Beside the Gaussian baseline's samples: its prototype, and the classes' shared covariance.

    `semantics` are the raw and the prepared ones. All rows are transformed ones.
    """
    groups = [rows[:COMPARED_ROWS] for rows in held_out.rows_by_class() if len(rows) > 1]
    if not (groups := groups[:COMPARED_CLASSES]):
        return None
    (raw, prepared), seen = semantics, np.unique(train.labels)
    classes, means = held_out.labels[[rows[0] for rows in groups]], train.class_means()
    prototypes = fit_kernel_ridge(prepared[seen], means, settings).predict(prepared[classes])
    made = synthesize(generator, raw, classes, COMPARED_ROWS, seed).features

    # Random mixtures of real deviations have their covariance, which need not be factored.
    random = seed.child("gaussian").numpy()
    sample = train.take(random.permutation(len(train.labels))[:MEASURED_ROWS]).numbered_among(seen)
    deviations = (sample.features[:] - means[sample.labels]) / np.float32(len(sample.labels) ** 0.5)
    noise = random.standard_normal((COMPARED_ROWS, len(deviations)), np.float32) @ deviations

    distances = [
        [squared_mmd(held_out.features[rows], fake) for fake in (ours, prototype + noise)]
        for rows, ours, prototype in zip(
            groups, np.split(made, len(groups)), prototypes, strict=True
        )
    ]
    ours, theirs = np.mean(distances, axis=0).tolist()
    return {"mmd": ours, "gaussian_mmd": theirs}


def with_matched_variance(
    generator: keras.Model,
    semantics: tuple[np.ndarray, np.ndarray],
    train: Examples,
    settings: FitSettings,
    seed: Seed,
) -> keras.Model:
    """`generator`, plus Gaussian noise in the directions where its classes are too tight.

    Whatever displaces all of its classes alike, as the last few updates do, is taken off.
    """
    (raw, prepared), seen = semantics, np.unique(train.labels)
    moments = ClassMoments.of(train)
    rows = len(train.labels)
    wanted = moments.within_covariance * (rows / max(rows - len(seen), 1))
    errors = fit_kernel_ridge(prepared[seen], moments.means, settings).leave_one_out_errors
    spread = errors.T @ errors / len(errors)
    share = ERROR_SHARE * np.trace(wanted) / (np.trace(spread) or 1)
    wanted = wanted + min(ERROR_WEIGHT, share) * spread
    shift = np.zeros(len(wanted), np.float32)
    if has_noise(generator):
        classes = seen[:MEASURED_CLASSES]
        made = synthesize(generator, raw, classes, MEASURED_ROWS // len(classes), seed)
        wanted -= ClassMoments.of(made).within_covariance
        means = prototypes_of(generator, raw[classes], seed)
        shift = (moments.means[: len(classes)] - means).mean(axis=0)
    variances, axes = np.linalg.eigh(wanted)
    factor = (axes * np.sqrt(np.maximum(variances, 0))).T.astype(np.float32)

    own = generator.inputs[1].shape[1] if has_noise(generator) else 0
    given = keras.Input((raw.shape[1],), name="semantics")
    noise = keras.Input((own + len(factor),), name="noise")
    features = generator([given, ops.take(noise, np.arange(own), axis=1)] if own else given)
    extra = ops.take(noise, own + np.arange(len(factor)), axis=1)
    added = Affine(factor, shift).layers(extra)
    return keras.Model([given, noise], features + added, name="generator")
