"""What is known of each class's mean, and how examples and unlabelled rows change that.

Rows are projected to where a class is N(mean, I). A mean's prior is N(its prototype, E), with E
the covariance of the prototypes' errors, which the projection makes diagonal. Examples enter
through their counts and sums alone, so the order in which they arrive does not matter.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from common.data.dataset import Examples
from common.data.rows import blocks, score_blocks_of, view
from common.evaluation.probabilities import probabilities
from common.features.steps import Affine, Quadratic

ROUNDS = 20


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
class Belief:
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
    def posterior(self) -> tuple[np.ndarray, np.ndarray]:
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
        return np.minimum(self.posterior[1].sum(axis=1) / at_first, 1)

    def scorer(self, among: str) -> Quadratic:
        """From a projected row to its log-likelihood under each class of the group."""
        (means, variances), choices, doubt = self.posterior, self.choices, self.doubt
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
        return dataclasses.replace(self, choices=dataclasses.replace(self.choices, **changes))

    def with_examples(self, examples: Examples) -> Self:
        """After labelled, projected rows."""
        sums = self.sums.copy()
        for block in blocks(len(examples.labels)):
            np.add.at(sums, examples.labels[block], examples.features[block])
        counts = self.counts + np.bincount(examples.labels, minlength=len(sums))
        return dataclasses.replace(self, counts=counts, sums=sums)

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
            current = dataclasses.replace(
                self, counts=self.counts + weight * counts, sums=self.sums + weight * sums
            )
        return current

    def with_classes(self, synthesized_means: np.ndarray | None, count: int) -> Self:
        """With `count` more unseen classes. Without means, they have no description."""
        width, described = len(self.errors), synthesized_means is not None
        prototypes = np.zeros((count, width), np.float32)
        if synthesized_means is not None:
            prototypes = synthesized_means @ self.prototype_map[:-1] + self.prototype_map[-1]
        return dataclasses.replace(
            self,
            prototypes=np.concatenate([self.prototypes, prototypes]),
            described=np.append(self.described, np.full(count, described)),
            unseen=np.append(self.unseen, np.ones(count, bool)),
            counts=np.append(self.counts, np.zeros(count)),
            sums=np.concatenate([self.sums, np.zeros((count, width))]),
        )
