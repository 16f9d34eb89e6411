"""The scores of a run, as results.json holds them. Accuracies are in percent."""

import statistics
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict


class Accuracy(TypedDict):
    top1: float
    top5: NotRequired[float]


class Generalized(TypedDict):
    unseen: float
    seen: float
    harmonic: float
    ausuc: NotRequired[float]


class Sections(TypedDict, total=False):
    """A section that the data cannot give is absent."""

    zsl: Accuracy
    gzsl: Generalized
    gzsl_calibrated: Generalized
    seen_only: Accuracy


class Adapted(TypedDict, total=False):
    """Scores after adapting to examples or to unlabelled rows. Never those of `Sections`."""

    top1: float
    unseen: float
    seen: float
    harmonic: float
    shots: int
    draws: int
    top1_deviation: float


class BestTestEpoch(TypedDict, total=False):
    """Chosen on the test rows. The epochs are those of the best `top1`."""

    optimistic: bool
    top1: float
    epoch: int
    classifier_epoch: int
    unseen: float
    seen: float
    harmonic: float


class Reliability(TypedDict):
    """For each bin of the top probability: its rows, their mean probability and accuracy."""

    rows: list[int]
    probability: list[float]
    accuracy: list[float]


class Calibration(TypedDict, total=False):
    """Expected calibration errors in points: among the unseen classes, and among all."""

    error: float
    generalized_error: float
    reliability: dict[str, Reliability]


class Realism(TypedDict):
    """Squared MMD from the validation classes' real rows."""

    mmd: float
    gaussian_mmd: float


class Curve(TypedDict):
    unseen: list[float]
    seen: list[float]


class Details(TypedDict, total=False):
    """`per_class` has accuracies by class name, under "zsl" and "gzsl"."""

    per_class: dict[str, dict[str, float]]
    curve: Curve


class Intervals(TypedDict):
    """95% bounds for "top1" and "unseen", over so many held-out classes."""

    classes: int
    bounds: dict[str, list[float]]


def mean_sections(folds: Sequence[Sections]) -> Sections:
    """Of the sections that every fold has."""
    parts: Any = folds
    means: Any = {
        section: {name: statistics.mean(part[section][name] for part in parts) for name in scores}
        for section, scores in parts[0].items()
        if all(section in part for part in parts)
    }
    return means
