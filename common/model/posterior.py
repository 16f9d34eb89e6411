"""What is known of each class's mean, and how examples and unlabelled rows change that.

Rows are projected to where a class is N(mean, I). A mean's prior is N(its prototype, E), with E
the covariance of the prototypes' errors, which the projection makes diagonal. Examples enter
through their counts and sums alone, so the order in which they arrive does not matter.
"""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from common.data.dataset import Dataset, Examples
from common.data.rows import blocks, score_blocks_of, stacked, view
from common.data.splits import drawn_shots, is_small
from common.evaluation.metrics import mean_class_accuracy, probabilities
from common.evaluation.scoring import best_offset, fit_temperatures, judge
from common.features.scaling import ClassMoments, fit_whitening
from common.features.semantics import fit_kernel_ridge
from common.features.steps import Affine, Chain, Quadratic
from common.randomness import Seed
from common.settings import FitSettings

ROUNDS = 20
SHRINKAGE, ERROR_SHRINKAGE = 0.7, 0.2
# A setting leaves its default only for this many points: one fold is a noisy judge.
MIN_GAIN = 0.5
PRIOR_SCALES, STRENGTHS, SOFTNESSES = (0.15, 0.6, 1.2), (0.03, 0.08), (1.0, 3.0)
# A posterior needs the covariance of the transformed rows.
MAX_WIDTH = 8192
# The points of T that a validation pile may cost before piles are kept from the posterior.
MAX_LOSS = 2
# Of the posterior, beside kernel ridge. The first is the default.
SHARES = (0.5, 1.0, 0.0)


@dataclass(frozen=True)
class Choices:
    """What validation chooses. The defaults serve a run that had none."""

    # E is this times the leave-one-out errors' covariance.
    prior_scale: float = 0.3
    # An unlabelled row counts as `strength / prior_scale` of an example.
    strength: float = 0.15
    softness: float = 1.5
    # Added to an unseen class's score: the first with no examples, the second with very many.
    uncertain_bonus: float = 0.0
    certain_bonus: float = 0.0


@dataclass(frozen=True)
class Posterior:
    # Affine maps into the space, offset in the last row: of transformed and of synthesized rows.
    row_map: np.ndarray
    prototype_map: np.ndarray
    # Along each axis: the variance of the prototypes' errors, and of the class means.
    errors: np.ndarray
    spread: np.ndarray
    # The rest has a row for each class.
    prototypes: np.ndarray
    described: np.ndarray
    unseen: np.ndarray
    counts: np.ndarray
    sums: np.ndarray
    choices: Choices = Choices()

    @cached_property
    def projection(self) -> Affine:
        return Affine(self.row_map[:-1], self.row_map[-1])

    def project(self, rows: np.ndarray) -> np.ndarray:
        return view(rows, function=self.projection)

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each class's mean, and that mean's variance along each axis."""
        prior = np.where(
            self.described[:, None], self.choices.prior_scale * self.errors, self.spread
        )
        variances = 1 / (1 / prior + self.counts[:, None].astype(np.float32))
        return (variances * (self.prototypes / prior + self.sums)).astype(np.float32), variances

    @property
    def doubt(self) -> np.ndarray:
        """For each class: 1 with a description alone, and nearer 0 with each example."""
        at_first = self.choices.prior_scale * self.errors.sum()
        return np.minimum(self.moments[1].sum(axis=1) / at_first, 1)

    def scorer(self, among: str) -> Quadratic:
        """From a projected row to its log-likelihood under each class of the group."""
        (means, variances), choices, doubt = self.moments, self.choices, self.doubt
        precisions, classes = 1 / (1 + variances), self._among(among)
        bonus = doubt * choices.uncertain_bonus + (1 - doubt) * choices.certain_bonus
        constant = (np.log(precisions) - precisions * np.square(means)).sum(axis=1) / 2
        constant = (constant + self.unseen * bonus).astype(np.float32)
        linear = Affine((precisions * means)[classes].T, constant[classes])
        return Quadratic(-precisions[classes].T / 2, linear)

    def _among(self, among: str) -> np.ndarray:
        return np.flatnonzero(self.unseen | (among == "all"))

    def scores(self, rows: np.ndarray, among: str) -> Iterator[np.ndarray]:
        """For successive blocks of projected rows."""
        return (scores for _, scores in self._scored_blocks(rows, among))

    def _scored_blocks(
        self, rows: np.ndarray, among: str
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        scorer = self.scorer(among)
        for part in map(rows.__getitem__, score_blocks_of(len(rows), len(self.counts))):
            yield part, scorer(part)

    def with_choices(self, **changes: float) -> Self:
        return replace(self, choices=replace(self.choices, **changes))

    def with_examples(self, examples: Examples) -> Self:
        """After labelled, projected rows."""
        sums = self.sums.copy()
        for block in blocks(len(examples.labels)):
            np.add.at(sums, examples.labels[block], examples.features[block])
        counts = self.counts + np.bincount(examples.labels, minlength=len(sums))
        return replace(self, counts=counts, sums=sums)

    def with_unlabelled(self, rows: np.ndarray, among: str) -> Self:
        """After EM on projected rows. The classes' shares are learned, not taken to be equal."""
        classes, choices, current = self._among(among), self.choices, self
        weight = min(choices.strength / choices.prior_scale, 1)
        log_shares = np.zeros(len(classes), np.float32)
        for _ in range(ROUNDS):
            counts, sums = np.zeros_like(self.counts), np.zeros_like(self.sums)
            for part, scores in current._scored_blocks(rows, among):
                shares = probabilities(scores / choices.softness + log_shares, 1)
                # Denormal numbers would slow the product down many times over.
                shares[shares < 1e-9] = 0
                counts[classes] += shares.sum(axis=0)
                sums[classes] += shares.T @ part
            # Smoothed, or a class that starts small would lose its rows and stay small.
            log_shares = np.log1p(counts[classes] + counts[classes].mean()).astype(np.float32)
            current = replace(
                self, counts=self.counts + weight * counts, sums=self.sums + weight * sums
            )
        return current

    def with_classes(self, synthesized_means: np.ndarray | None, count: int) -> Self:
        """With `count` more unseen classes. Without means, they have no description."""
        width, described = len(self.errors), synthesized_means is not None
        prototypes = np.zeros((count, width), np.float32)
        if synthesized_means is not None:
            prototypes = synthesized_means @ self.prototype_map[:-1] + self.prototype_map[-1]
        return replace(
            self,
            prototypes=np.concatenate([self.prototypes, prototypes]),
            described=np.append(self.described, np.full(count, described)),
            unseen=np.append(self.unseen, np.ones(count, bool)),
            counts=np.append(self.counts, np.zeros(count)),
            sums=np.concatenate([self.sums, np.zeros((count, width))]),
        )


def fit_posterior(
    train: Examples,
    prepared_semantics: np.ndarray,
    synthesized_means: np.ndarray,
    settings: FitSettings,
    means_are_features: bool = True,
) -> Posterior:
    """`train` has transformed rows. Both arrays have a row for every class."""
    seen, counts = np.unique(train.labels, return_counts=True)
    moments = ClassMoments.of(train)
    whitening = fit_whitening(moments, SHRINKAGE, class_span=True)
    means = whitening(moments.means)
    errors = fit_kernel_ridge(prepared_semantics[seen], means, settings).leave_one_out_errors
    variances, axes = np.linalg.eigh(errors.T @ errors / len(errors))
    variances = (1 - ERROR_SHRINKAGE) * variances + ERROR_SHRINKAGE * variances.mean() + 1e-6
    row_map, means = np.vstack([whitening.weights, whitening.offset]) @ axes, means @ axes

    # A generator's rows may all be displaced alike, as under AFRNet's rectified residual.
    weights, centre = row_map[:-1], synthesized_means[seen].mean(axis=0)
    if not means_are_features:
        weights = _ridge(synthesized_means[seen] - centre, means)
    prototype_map = np.vstack([weights, -centre @ weights]).astype(np.float32)

    prototypes = synthesized_means @ prototype_map[:-1] + prototype_map[-1]
    spread = means.var(axis=0) + variances
    # A generator that misses even the seen classes' means is trusted that much less.
    variances *= max(np.square(prototypes[seen] - means).sum(axis=1).mean() / variances.sum(), 1)
    classes = len(synthesized_means)
    all_counts, sums = np.zeros(classes), np.zeros((classes, len(variances)))
    all_counts[seen], sums[seen] = counts, counts[:, None] * means
    return Posterior(
        row_map.astype(np.float32),
        prototype_map,
        variances.astype(np.float32),
        spread.astype(np.float32),
        prototypes,
        np.ones(classes, bool),
        all_counts == 0,
        all_counts,
        sums,
    )


def _ridge(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    gram = inputs.astype(np.float64) @ inputs.T
    penalty = 0.1 * (np.trace(gram) / len(gram) or 1)
    return inputs.T @ np.linalg.solve(gram + penalty * np.eye(len(gram)), targets)


class Trial(NamedTuple):
    """A posterior, and projected test rows that it has not been given the labels of."""

    posterior: Posterior
    data: Dataset

    def after_shots(self, shots: int, seed: Seed) -> "Trial":
        test = self.data.test_unseen
        given = drawn_shots(test.labels, shots, seed)
        rest = replace(self.data, test_unseen=test.take(~given))
        return Trial(self.posterior.with_examples(test.take(given)), rest)

    def after_unlabelled(self, among: str) -> "Trial":
        """Only features are passed on."""
        rows = self.data.test_unseen.features
        if among == "all":
            rows = stacked(self.data.test_seen.features, rows)
        return Trial(self.posterior.with_unlabelled(rows, among), self.data)

    def top1(self) -> float:
        test = self.data.test_unseen
        best = np.concatenate([s.argmax(1) for s in self.posterior.scores(test.features, "unseen")])
        return mean_class_accuracy(test.labels, self.data.train.unseen[best] == test.labels)


@dataclass(frozen=True)
class Adaptation:
    """What validation chooses for a posterior. The defaults serve a run without it."""

    choices: Choices = field(default_factory=Choices)
    temperatures: dict[str, dict[str, float]] = field(default_factory=dict)
    share: float = SHARES[0]
    takes_unlabelled: bool = True


def choose_adaptation(trials: Sequence[Trial]) -> Adaptation:
    choices, seed = Choices(), Seed(0).child("validation shots")

    def under(candidate: Choices) -> list[Trial]:
        return [Trial(t.posterior.with_choices(**vars(candidate)), t.data) for t in trials]

    def with_shots(candidate: Choices, counts: tuple[int, ...] = (1, 1, 5)) -> list[Trial]:
        return [
            trial.after_shots(count, seed.child(draw))
            for trial in under(candidate)
            for draw, count in enumerate(counts)
        ]

    def with_unlabelled(candidate: Choices) -> list[Trial]:
        return [trial.after_unlabelled("unseen") for trial in under(candidate)]

    for name, values, adapted in (
        ("prior_scale", PRIOR_SCALES, with_shots),
        ("strength", STRENGTHS, with_unlabelled),
        ("softness", SOFTNESSES, with_unlabelled),
    ):
        rivals = [choices, *(replace(choices, **{name: value}) for value in values)]
        scores = [statistics.mean(trial.top1() for trial in adapted(each)) for each in rivals]
        scores[0] += MIN_GAIN
        choices = rivals[int(np.argmax(scores))]

    def bonus(adapted: list[Trial]) -> float:
        contests = [c for t in adapted if (c := judge(t.posterior.scores, t.data).generalized)]
        return best_offset(contests) if contests else 0.0

    # Two points fix the line from no examples to very many.
    at_none, several = bonus(under(choices)), with_shots(choices, (5, 5))
    doubt = float(
        np.mean([trial.posterior.doubt[trial.posterior.unseen].mean() for trial in several])
    )
    at_many = (bonus(several) - doubt * at_none) / (1 - doubt) if doubt < 0.8 else at_none
    choices = replace(choices, uncertain_bonus=at_none, certain_bonus=at_many)

    few = [(trial.posterior.scores, trial.data) for trial in with_shots(choices, (1, 5))]
    temperatures = {"examples": fit_temperatures(few), "unlabelled": {}}
    for among in temperatures["examples"]:
        adapted_trials = [trial.after_unlabelled(among) for trial in under(choices)]
        found = fit_temperatures([(t.posterior.scores, t.data) for t in adapted_trials], only=among)
        temperatures["unlabelled"] |= found
    gain = statistics.mean(t.after_unlabelled("unseen").top1() - t.top1() for t in under(choices))
    return Adaptation(choices, temperatures, takes_unlabelled=gain > -MAX_LOSS)


def has_posterior(train: Examples, transform: Chain) -> bool:
    is_narrow = transform.output_width(train.features.shape[1]) <= MAX_WIDTH
    return is_narrow and not is_small(len(np.unique(train.labels)), len(train.labels))
