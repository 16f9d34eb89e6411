"""Making a `Belief` from a trained generator, and choosing its settings on validation classes."""

import dataclasses
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from common.data.dataset import Dataset, Examples
from common.data.rows import stacked
from common.data.splits import sampled
from common.evaluation.calibration import best_offset
from common.evaluation.metrics import mean_class_accuracy
from common.evaluation.probabilities import fit_temperature
from common.evaluation.scoring import Scorer, judge
from common.features.kernel_ridge import fit_kernel_ridge
from common.features.scaling import ClassMoments, fit_whitening
from common.inference.belief import Belief, Choices
from common.randomness import Seed
from common.settings import FitSettings

SHRINKAGE, ERROR_SHRINKAGE = 0.7, 0.2
VALIDATION_ROWS = 3000
# A setting leaves its default only for this many points: one fold is a noisy judge.
MIN_GAIN = 0.5
PRIOR_SCALES, STRENGTHS, SOFTNESSES = (0.15, 0.6, 1.2), (0.03, 0.08), (1.0, 3.0)


def fit_belief(
    train: Examples,
    prepared_semantics: np.ndarray,
    synthesized_means: np.ndarray,
    settings: FitSettings,
    means_are_features: bool = True,
) -> Belief:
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
    return Belief(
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


def with_tests(dataset: Dataset, function: Callable[[np.ndarray], np.ndarray]) -> Dataset:
    """With `function` of the test rows in their place."""
    seen, unseen = dataset.test_seen.through(function), dataset.test_unseen.through(function)
    return dataclasses.replace(dataset, test_seen=seen, test_unseen=unseen)


def sampled_tests(dataset: Dataset) -> Dataset:
    seen, unseen = (
        sampled(part, VALIDATION_ROWS, Seed(0)) for part in (dataset.test_seen, dataset.test_unseen)
    )
    return dataclasses.replace(dataset, test_seen=seen, test_unseen=unseen)


def drawn_shots(labels: np.ndarray, shots: int, seed: Seed) -> np.ndarray:
    """A mask over `shots` rows of each class, or over all but one of a smaller class."""
    random, mask = seed.numpy(), np.zeros(len(labels), bool)
    for rows in Examples(labels, labels).rows_by_class():
        mask[random.permutation(rows)[: min(shots, len(rows) - 1)]] = True
    return mask


class Trial(NamedTuple):
    """A belief, and projected test rows that it has not been given the labels of."""

    belief: Belief
    data: Dataset

    def after_shots(self, shots: int, seed: Seed) -> "Trial":
        test = self.data.test_unseen
        given = drawn_shots(test.labels, shots, seed)
        rest = dataclasses.replace(self.data, test_unseen=test.take(~given))
        return Trial(self.belief.with_examples(test.take(given)), rest)

    def after_unlabelled(self, among: str) -> "Trial":
        """Only features are passed on."""
        rows = self.data.test_unseen.features
        if among == "all":
            rows = stacked(self.data.test_seen.features, rows)
        return Trial(self.belief.with_unlabelled(rows, among), self.data)

    def top1(self) -> float:
        test = self.data.test_unseen
        best = np.concatenate([s.argmax(1) for s in self.belief.scores(test.features, "unseen")])
        return mean_class_accuracy(test.labels, self.data.train.unseen[best] == test.labels)


def choose_adaptation(trials: Sequence[Trial]) -> tuple[Choices, dict[str, dict[str, float]]]:
    """The settings, and the temperatures after "examples" and after "unlabelled" rows."""
    choices, seed = Choices(), Seed(0).child("validation shots")

    def under(candidate: Choices) -> list[Trial]:
        return [Trial(t.belief.with_choices(**vars(candidate)), t.data) for t in trials]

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
        rivals = [choices, *(dataclasses.replace(choices, **{name: value}) for value in values)]
        scores = [statistics.mean(trial.top1() for trial in adapted(each)) for each in rivals]
        scores[0] += MIN_GAIN
        choices = rivals[int(np.argmax(scores))]

    def bonus(adapted: list[Trial]) -> float:
        contests = [c for t in adapted if (c := judge(t.belief.scores, t.data).generalized)]
        return best_offset(contests) if contests else 0.0

    # Two points fix the line from no examples to very many.
    at_none, several = bonus(under(choices)), with_shots(choices, (5, 5))
    doubt = float(np.mean([trial.belief.doubt[trial.belief.unseen].mean() for trial in several]))
    at_many = (bonus(several) - doubt * at_none) / (1 - doubt) if doubt < 0.8 else at_none
    choices = dataclasses.replace(choices, uncertain_bonus=at_none, certain_bonus=at_many)

    few = [(trial.belief.scores, trial.data) for trial in with_shots(choices, (1, 5))]
    temperatures = {"examples": fit_temperatures(few), "unlabelled": {}}
    for among in temperatures["examples"]:
        adapted_trials = [trial.after_unlabelled(among) for trial in under(choices)]
        found = fit_temperatures([(t.belief.scores, t.data) for t in adapted_trials], only=among)
        temperatures["unlabelled"] |= found
    return choices, temperatures


def fit_temperatures(
    folds: Sequence[tuple[Scorer, Dataset]], seen_offset: float = 0, only: str = ""
) -> dict[str, float]:
    """For "unseen" and for "all". `seen_offset` is one that the scorers do not include yet."""
    tables: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {"unseen": [], "all": []}
    for scorer, fold in folds:
        fold, offsets = sampled_tests(fold), np.zeros(len(fold.train.semantics), np.float32)
        offsets[fold.train.seen] = seen_offset
        test = fold.test_unseen.numbered_among(fold.train.unseen)
        tables["unseen"].append((np.concatenate([*scorer(test.features, "unseen")]), test.labels))
        for part in (fold.test_seen, fold.test_unseen):
            if len(part.labels):
                scores = np.concatenate([*scorer(part.features, "all")])
                tables["all"].append((scores - offsets, part.labels))
    return {among: fit_temperature(its) for among, its in tables.items() if only in ("", among)}
