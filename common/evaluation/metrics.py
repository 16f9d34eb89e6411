"""Per-class top-1 accuracy, in percent."""

import numpy as np

from common.data.dataset import Examples, blocks


def per_class_accuracy(labels: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """The accuracy of each class that has rows, in ascending order of label."""
    classes = np.unique(labels, return_inverse=True)[1]
    return 100 * np.bincount(classes, correct) / np.bincount(classes)


def mean_class_accuracy(labels: np.ndarray, correct: np.ndarray) -> float:
    """T, u or s: every class counts the same, whatever its size."""
    return float(per_class_accuracy(labels, correct).mean())


def harmonic_mean(unseen: float, seen: float) -> float:
    return 2 * unseen * seen / (unseen + seen) if unseen + seen else 0.0


def nearest_prototype_accuracy(prototypes: np.ndarray, examples: Examples) -> float:
    """Of 1-NN, where a label is a row of `prototypes`."""
    half_lengths = np.square(prototypes).sum(axis=1) / 2
    nearest = [
        (examples.features[block] @ prototypes.T - half_lengths).argmax(axis=1)
        for block in blocks(len(examples.labels))
    ]
    return mean_class_accuracy(examples.labels, np.concatenate(nearest) == examples.labels)
