"""Whether a row is of a class that has examples, or of one that is still waiting for them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from common.data.dataset import Examples
from common.evaluation.probabilities import probabilities
from common.features.steps import (
    Affine,
    Chain,
    Formula,
    LogSoftmax,
    Select,
    Sum,
    UnitLength,
    apply,
    linear,
    log_sum_exp,
    operations,
    times,
)

# All were chosen as those of `few_shot` were.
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
