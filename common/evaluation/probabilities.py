"""From scores to probabilities by one temperature, and how far those can be trusted."""

import numpy as np

from common.evaluation.sections import Reliability

BINS = 10


def probabilities(scores: np.ndarray, temperature: float) -> np.ndarray:
    weights = np.exp((scores - scores.max(axis=1, keepdims=True)) / temperature)
    return weights / weights.sum(axis=1, keepdims=True)


def fit_temperature(tables: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """The temperature under which the top class's hits and misses are likeliest.

    Each table is (scores, the column of each row's class). One hit and one miss are spread over
    the rows, as Platt does, so that a faultless validation does not give certainty.
    """
    from scipy.optimize import minimize_scalar

    right = np.concatenate([scores.argmax(axis=1) == columns for scores, columns in tables])
    target = np.where(right, 1 - 1 / (right.sum() + 2), 1 / ((~right).sum() + 2))
    spread = (
        float(np.mean([scores.std(axis=1, dtype=np.float64).mean() for scores, _ in tables])) or 1.0
    )

    def loss(logarithm: float) -> float:
        tops = [probabilities(s, spread * np.exp(logarithm).item()).max(axis=1) for s, _ in tables]
        top = np.concatenate(tops).astype(np.float64).clip(1e-7, 1 - 1e-7)
        return -float(np.mean(target * np.log(top) + (1 - target) * np.log1p(-top)))

    # The loss is flat far from its minimum, so a coarse pass finds where to look.
    start = min(np.arange(-8.0, 5), key=loss)
    found = minimize_scalar(loss, bounds=(start - 1, start + 1), options={"xatol": 0.01})
    return spread * float(np.exp(found.x))


def reliability(top: np.ndarray, correct: np.ndarray) -> Reliability:
    bins = np.minimum((top * BINS).astype(int), BINS - 1)
    rows = np.bincount(bins)
    probability, accuracy = (
        (100 * np.bincount(bins, each)[rows > 0] / rows[rows > 0]).tolist()
        for each in (top, correct)
    )
    return {"rows": rows[rows > 0].tolist(), "probability": probability, "accuracy": accuracy}


def calibration_error(bins: Reliability) -> float:
    """The mean gap between a bin's probability and its accuracy, by rows, in points."""
    gaps = np.abs(np.subtract(bins["probability"], bins["accuracy"]))
    return float(np.average(gaps, weights=bins["rows"]))
