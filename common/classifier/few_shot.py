"""Examples, for a classifier that has names or no method. docs/names.md has the method.

Kernel ridge chooses among the classes that have examples, and the names among those that have
none. A gate says which of the two kinds a row is of, so that neither swallows the other.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from common.data.dataset import Examples
from common.evaluation.metrics import fit_temperature, probabilities
from common.features.steps import (
    Affine,
    Chain,
    Exp,
    Formula,
    LogSoftmax,
    Select,
    Sum,
    UnitLength,
    apply,
    linear,
    log_sum_exp,
    operations,
    similarity_to,
    times,
)

# The gate's constants were chosen as those of kernel ridge, below, were.
# Added to each squared distance, so that the noise between like frames counts for nothing.
GRAIN = 0.04
# Where no class has two examples, a class's usual squared distance is this share of that between
# classes. Its logarithm is at most the second.
WITHIN_CLASS, LONE_SPREAD = 0.57, -0.4
# A class's own spread is averaged with that of all the classes, which counts as this many rows.
POOLED_ROWS = 3
# The share of a name's mean lead on the examples, which are not of its class, that is taken off:
# where the other names are borne out, and where they are not.
NAME_BIAS = (0.9, 1.8)
# How far behind the best a name is no longer matters beyond this many logits.
OUT_OF_THE_RUNNING = 7
# A class's margin at the gate, in logits. It is less without a name or with one example, and by
# multiples of the logarithms of its spread and of its logits', which is wide in a mixture of kinds.
MARGIN, UNNAMED, ONE_EXAMPLE, PER_SPREAD, PER_MIXTURE = 4.7, -2.1, -1.2, -1.0, -1.75
# The standard deviation of a name's logit within one kind, which counts as this many examples.
LOGIT_SPREAD, LOGIT_ROWS = 2.0, 2
# What is lost of a name's own claim, for each unit of the logarithm of its examples' probability.
BORNE_OUT = 4.4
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


@dataclass(frozen=True)
class GateWeights:
    """In logits. They are stored with a model, so that later ones never change its answers."""

    distance: float = 3.0
    # More, for each unit of the distance's logarithm above this.
    outlying: float = 6.0
    outlying_from: float = 0.1
    rival_name: float = 2.9
    rival_from: float = -0.8
    sure_name: float = 1.2
    own_name: float = 1.1
    distance_beside_name: float = 2.0
    # The share of a row's mean logit that is taken off before it is compared with other rows'.
    common_level: float = 0.6


@dataclass(frozen=True)
class Gate(Formula):
    """From features to the probabilities of the `taught` columns, and then of the `waiting` ones.

    A taught class claims a row by its examples, if the row is as near to them as they are to
    each other and fits no waiting name better than they do. Or it claims the row by its own
    name, as far as its examples bore that name out.
    """

    logits: Chain
    # To the squared distance from each taught class's mean, and to kernel ridge's logits.
    distances: Chain
    ridge: Chain
    # The weight of kernel ridge's own probabilities of all the classes, beside the gate's.
    ridge_share: float
    taught: np.ndarray
    waiting: np.ndarray
    # From the logits to their mean over the classes that have names.
    level: Affine
    # For each waiting name: its mean logit on each taught class's examples, and its bias.
    usual_logits: Affine
    biases: np.ndarray
    # These have an entry for each taught class.
    log_spreads: np.ndarray
    usual_rises: np.ndarray
    usual_own: np.ndarray
    has_name: np.ndarray
    margins: np.ndarray
    name_margins: np.ndarray
    weights: GateWeights = GateWeights()

    def rises(self, logits: Any) -> Any:
        """How much better a row fits its waiting name than each taught class's examples do."""
        ops, waiting = operations(logits), Select(self.waiting)(logits)
        usual = apply(self.usual_logits, ops.exp(LogSoftmax()(waiting)))
        level = self.weights.common_level * apply(self.level, logits)
        return log_sum_exp(waiting) - usual - level - self.usual_rises

    def __call__(self, rows: Any) -> Any:
        ops, weights, logits = operations(rows), self.weights, apply(self.logits, rows)
        own, waiting = Select(self.taught)(logits), Select(self.waiting)(logits)
        far = ops.log(ops.maximum(apply(self.distances, rows), GRAIN)) - self.log_spreads
        sureness = ops.exp(ops.max(waiting, axis=1, keepdims=True) - log_sum_exp(logits))
        by_examples = (
            (own - self.usual_own) * (weights.own_name * self.has_name)
            + self.margins
            - weights.distance * far
            - weights.outlying * ops.maximum(far - weights.outlying_from, 0.0)
            - weights.rival_name * ops.maximum(self.rises(logits) - weights.rival_from, 0.0)
            - weights.sure_name * sureness
        )
        by_name = own - log_sum_exp(waiting) - weights.distance_beside_name * ops.maximum(far, 0.0)
        claim = log_sum_exp(ops.concatenate([by_examples, by_name + self.name_margins], axis=1))
        is_taught, is_waiting = (1 / (1 + ops.exp(ops.minimum(e, 60.0))) for e in (-claim, claim))
        among_waiting = ops.exp(LogSoftmax()(waiting - self.biases))
        ridge = apply(self.ridge, rows)
        among_taught = ops.exp(LogSoftmax()(ridge[:, : len(self.taught)]))
        gated = ops.concatenate([is_taught * among_taught, is_waiting * among_waiting], axis=1)
        return (1 - self.ridge_share) * gated + self.ridge_share * ops.exp(LogSoftmax()(ridge))


def _distances(examples: Examples, widths: list[int]) -> Chain:
    """Squared, to each class's mean. Each encoder's vector has the same length, and a row 1."""
    parts = []
    for columns in np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1]):
        direction = Chain(Select(columns), UnitLength(root=False))
        means = examples.through(direction).class_means()
        squared = Affine(-2 * means.T, 1 + GRAIN + np.square(means).sum(axis=1))
        parts.append(Chain(direction, squared, times(1 / len(widths))))
    return Chain(Sum(tuple(parts)))


def _log_spreads(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How far from each class's mean a new row of it would lie. `distances` are the examples'."""
    counts, is_own = np.bincount(labels), labels[:, None] == np.arange(distances.shape[1])
    if not (several := counts > 1).any():
        between = np.median(np.where(is_own, np.inf, distances).min(axis=1))
        return np.full(len(counts), min(np.log(WITHIN_CLASS * between), LONE_SPREAD))
    # From the mean of the class's other examples.
    stretch = np.square(counts / (counts - 1).clip(1))[labels]
    own = (
        np.bincount(labels, np.log((distances[is_own] - GRAIN).clip(0) * stretch + GRAIN)) / counts
    )
    return ((counts - 1) * own + POOLED_ROWS * own[several].mean()) / (counts - 1 + POOLED_ROWS)


def _margins(
    logits: np.ndarray, labels: np.ndarray, log_spreads: np.ndarray, has_name: np.ndarray
) -> np.ndarray:
    """`logits` are the examples' under every name, and `has_name` is by taught class."""
    counts, residuals = np.bincount(labels), logits - Examples(logits, labels).class_means()[labels]
    squares = np.bincount(labels, residuals.var(axis=1, ddof=min(logits.shape[1] - 1, 1)))
    mixture = (squares / LOGIT_SPREAD**2 + LOGIT_ROWS) / (counts - 1 + LOGIT_ROWS)
    is_lone = (counts == 1) & (~has_name | (len(counts) == 1))
    margins = MARGIN + UNNAMED * ~has_name + ONE_EXAMPLE * is_lone + PER_SPREAD * log_spreads
    return (margins + PER_MIXTURE * np.log(mixture) / 2).astype(np.float32)


def fit_gate(
    examples: Examples,
    to_logits: Chain,
    has_name: np.ndarray,
    widths: list[int],
    ridge: Chain,
    ridge_share: float,
) -> Gate:
    """The labels of `examples` are columns of the logits. `widths` are those of the encoders."""
    taught, labels = np.unique(examples.labels, return_inverse=True)
    waiting, logits = np.setdiff1d(np.flatnonzero(has_name), taught), to_logits(examples.features)

    def by_class(values: np.ndarray) -> np.ndarray:
        return Examples(values, labels).class_means()

    distances, usual = _distances(examples, widths), by_class(logits)
    behind = np.maximum(logits - logits.max(axis=1, keepdims=True), -OUT_OF_THE_RUNNING)
    leads, classes = by_class(behind)[:, waiting].mean(axis=0), len(taught)
    # A name is borne out if it finds its own class's examples, and not the other classes' too.
    shares = by_class(probabilities(logits, 1))[:, taught]
    found = shares.diagonal()
    mistaken = (shares.sum(axis=0) - found) * (1 + len(waiting) / classes)
    borne_out = np.minimum(found, found / (found + mistaken + 1e-9)).astype(np.float32)
    doubt = (1 - borne_out)[has_name[taught]].sum() / (has_name[taught].sum() + 0.5)
    bias = min(np.interp(doubt, (0, 1), NAME_BIAS) * classes / (classes + 1), 1.3)
    log_spreads = _log_spreads(distances(examples.features), labels).astype(np.float32)
    gate = Gate(
        to_logits,
        distances,
        ridge,
        ridge_share,
        taught,
        waiting,
        linear(has_name[:, None] / has_name.sum()),
        linear(usual[:, waiting].T),
        (leads - leads.mean()) * np.float32(bias),
        log_spreads,
        np.zeros(classes, np.float32),
        usual[:, taught].diagonal().copy(),
        has_name[taught].astype(np.float32),
        _margins(logits[:, has_name], labels, log_spreads, has_name[taught]),
        BORNE_OUT * np.log(borne_out + np.float32(0.02)),
    )
    return replace(gate, usual_rises=by_class(gate.rises(logits)).diagonal().copy())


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
    counts = np.bincount(labels)
    truth = (labels[:, None] == np.arange(len(columns))).astype(np.float32)
    usual = np.median(distinct := np.bincount(labels[is_original]))
    points, growth = given.sphere(features), usual**0.25
    similarity = similarity_to(points, min(SHARPNESS * growth, NARROWEST))
    kernel = similarity(points).astype(np.float64)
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
    scores = Sum((Chain(given.sphere, similarity, linear(weights)), *parts))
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
