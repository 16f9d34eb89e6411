"""Examples, for a classifier that has names or no method. docs/names.md has the method.

Kernel ridge chooses among the classes that have examples, and the names among those that have
none. A gate says which of the two kinds a row is of, so that neither swallows the other.
"""

from typing import NamedTuple

import numpy as np

from common.data.dataset import Examples
from common.evaluation.probabilities import fit_temperature, probabilities
from common.features.steps import (
    Chain,
    Exp,
    LogSoftmax,
    Select,
    Sum,
    linear,
    times,
)
from common.inference.gate import fit_gate
from common.inference.likeness import likeness_to

# All were chosen on the training classes of three folders of photographs, and on such birds
# pasted into one scene. The kernel narrows as classes gain rows.
SHARPNESS, NARROWEST, PENALTY = 0.75, 3.0, 0.03
# The names' encoder sees less of a shared background than the other, so it counts for more.
NAMES_ENCODER_WEIGHT = 1.5
# The weights of the names' probabilities beside kernel ridge, where the examples bear them out:
# as they are, and to this power, which leaves only the sure ones.
NAMES_WEIGHT, SURE_WEIGHT, SURE_POWER = 0.35, 0.8, 8
# The temperature of kernel ridge's scores, over the fourth root of the classes. It counts as this
# many examples beside the fitted one.
TEMPERATURE, TEMPERATURE_ROWS = 0.125, 8
# The logit of a class that has no name.
NO_NAME = -1e4
# Kernel ridge can tell that a row is of no taught class only once it has many to compare. Its
# share grows between these counts of them.
RIDGE_SHARE, RIDGE_CLASSES = 0.6, (2, 6)
# The weight there of a class that has no examples. It grows as the kernel narrows, to keep up.
WAITING_WEIGHT = 0.85


class Given(NamedTuple):
    """The labels of `examples` are columns of `logits`, a map from features."""

    examples: Examples
    # For each example, the number of the first of its near-copies.
    originals: np.ndarray
    logits: Chain
    has_name: np.ndarray
    sphere: Chain
    # The width of each encoder's part of a row.
    widths: list[int]

    @property
    def is_original(self) -> np.ndarray:
        return self.originals == np.arange(len(self.originals))


class _Record(NamedTuple):
    """How the names do on the examples. Each is from 0 to 1."""

    # Of the examples' classes on the names' probabilities. Doubtful examples leave it as it is.
    slope: float
    right: float
    # How far the examples lack rows of which the names are sure, as the answers to questions do.
    untested: float


def _record_of_names(given: Given) -> _Record:
    judged = given.examples.take(given.is_original & given.has_name[given.examples.labels])
    shares = probabilities(given.logits(judged.features), 1)
    truth, count = np.eye(shares.shape[1])[judged.labels], len(shares)
    centred = shares - shares.sum(axis=0) / max(count, 1)
    slope = np.clip(((centred * truth).sum() + 0.5) / (np.square(centred).sum() + 0.5) / 0.95, 0, 1)
    right = ((shares * truth).sum() + 1) / (count + 1)
    untested = max(1 - 2 * (shares.max(axis=1) ** SURE_POWER).sum() / max(count, 1), 0)
    return _Record(float(slope), right, untested)


def _by_names(
    given: Given, record: _Record, columns: np.ndarray, missed: float, growth: float
) -> Chain:
    """The names' part of the scores. `missed` is the share that kernel ridge alone gets wrong."""
    is_taught = np.isin(columns, given.examples.labels)
    slope, right, untested = record
    plain = NAMES_WEIGHT * slope**3 * min(right / (0.85 * (1 - missed)), 1)
    sure = SURE_WEIGHT * slope * untested * min(missed / 0.25, 2)
    powers = (
        Chain(Exp(), times(np.where(is_taught, plain, WAITING_WEIGHT * growth))),
        Chain(times(SURE_POWER), Exp(), times(sure * is_taught)),
    )
    return Chain(given.logits, LogSoftmax(), Select(columns), Sum(powers))


def _left_out_errors(inverse: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Kernel ridge's error on each row, had the row's whole group been left out."""
    errors = weights / inverse.diagonal()[:, None]
    for rows in Examples(groups, groups).rows_by_class():
        if len(rows) > 1:
            errors[rows] = np.linalg.solve(inverse[np.ix_(rows, rows)], weights[rows])
    return errors


def _ridge(given: Given, record: _Record | None, taught: np.ndarray, waiting: np.ndarray) -> Chain:
    """Logits, by kernel ridge on what the names get wrong. Each class weighs the same."""
    features, columns = given.examples.features, np.concatenate([taught, waiting])
    labels, is_original = np.searchsorted(taught, given.examples.labels), given.is_original
    counts, truth = (
        np.bincount(labels),
        (labels[:, None] == np.arange(len(columns))).astype(np.float32),
    )
    usual = np.median(distinct := np.bincount(labels[is_original]))
    points, growth = given.sphere(features), usual**0.25
    likeness = likeness_to(points, min(SHARPNESS * growth, NARROWEST))
    kernel = likeness(points).astype(np.float64)
    kernel[np.diag_indices_from(kernel)] += PENALTY * counts[labels] / usual
    inverse, residuals, parts = np.linalg.inv(kernel), truth, []
    judged = is_original & (distinct[labels] > 1)
    if record:
        alone = truth - _left_out_errors(inverse, inverse @ truth, given.originals)
        # One miss in eight rows more, so that a few rows prove little.
        missed = ((alone.argmax(axis=1) != labels)[judged].sum() + 1) / (judged.sum() + 8)
        parts = [_by_names(given, record, columns, missed, min(growth, 2))]
        residuals = truth - parts[0](features)
    weights, temperature = inverse @ residuals, TEMPERATURE / len(taught) ** 0.25
    if judged.any() and len(taught) > 1:
        left_out = truth - _left_out_errors(inverse, weights, given.originals)
        fitted = fit_temperature([(left_out[judged, : len(taught)], labels[judged])])
        temperature *= (fitted / temperature) ** (judged.sum() / (judged.sum() + TEMPERATURE_ROWS))
    scores = Sum((Chain(given.sphere, likeness, linear(weights)), *parts))
    return Chain(scores, times(1 / temperature))


def taught_probabilities(given: Given) -> Chain:
    """From features to a probability for each column. There must be examples."""
    taught = np.unique(given.examples.labels)
    waiting = np.setdiff1d(np.flatnonzero(given.has_name), taught)
    record = _record_of_names(given) if given.has_name.any() else None
    ridge = _ridge(given, record, taught, waiting)
    step = Chain(ridge, LogSoftmax(), Exp())
    if record and len(waiting):
        share = np.interp(len(taught), RIDGE_CLASSES, (0, RIDGE_SHARE)) * record.slope
        examples = given.examples.take(given.is_original).through(np.asarray)
        step = Chain(
            fit_gate(examples, given.logits, given.has_name, given.widths, ridge, float(share))
        )
    places = np.full(len(given.has_name), -1)
    places[np.concatenate([taught, waiting])] = np.arange(len(taught) + len(waiting))
    return Chain(step, Select(places.clip(0)), times(places >= 0))
