"""The heads of a classifier that has been taught. docs/adapting.md has the method.

The untaught probabilities stay as the prior, and each of these adds to them in turn:
kernel ridge on the labelled rows, the posterior, a pile's neighbours, peaks at the examples of new
classes, and bumps at the examples that are still wrong. With names, or without a method,
`few_shot` takes the place of kernel ridge, the posterior and the peaks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from common.classifier import few_shot
from common.data.dataset import Examples
from common.evaluation.metrics import fit_temperature, probabilities
from common.features.scaling import onto_sphere
from common.features.steps import (
    Affine,
    Chain,
    Exp,
    LogSoftmax,
    Rescale,
    RowMap,
    Select,
    Sum,
    linear,
    log_similarity_to,
    similarity_to,
    times,
)
from common.inputs.photographs import directions, originals
from common.model.heads import SPREAD_ROWS, cautious
from common.model.posterior import Posterior
from common.model.record import Head, Model, at_most, corrected

# All were chosen on the training classes of CUB and of bird photographs, cut down to small runs.
SHARPNESS, PENALTY = 0.8, 0.06
# What is left of the prior of a class with one labelled row. It falls with the root of their count.
PRIOR_LEFT = 0.3
# The strength of a class's examples while most unseen classes have none: that of the first, and
# what each further one adds.
FIRST_EXAMPLE, FURTHER_EXAMPLE = 0.1, 0.125
# Shares of that strength, for when leave-one-out errors favour the prior.
LESSER_SHARES = (0.7, 0.4)
# A new class's peak has this logarithm, and ends this far on from other classes to its own.
PEAK, EDGE = 20, 0.7
# The temperature after full teaching, which counts as this many examples beside the fitted one.
TEMPERATURE, TEMPERATURE_ROWS = 0.36, 8
# For a run without validation.
POSTERIOR_TEMPERATURE = 4
GRAPH_ROWS = 4000
# The least sharpness of a bump: for a method, and where few examples may be all that it knows of.
WIDEST_BUMP, WIDEST_AMONG_FEW = 10, 100
# Of the unseen classes: their effective number as a share of them all, and their mean count as a
# share of every class's.
EVEN, PRESENT = 0.8, 0.85
NEIGHBOURS, SMOOTHING, VOTE_SHARPNESS = 5, 0.6, 8.0
# A point votes this far, as a share of the distance to its neighbours. Any further, and a pile of
# one class would win over the classes around it.
REACH = 0.55


def originals_among(model: Model, examples: Examples) -> np.ndarray:
    """For each row, the number of the first of its near-copies. Only pictures have any."""
    if not model.provenance.image_encoders:
        return np.arange(len(examples.labels))
    return originals(directions(examples.features, model.names_width), examples.labels)


def _probabilities(scores: RowMap, temperature: float) -> Chain:
    return Chain(scores, times(1 / temperature), LogSoftmax(), Exp())


@dataclass(frozen=True)
class _Draft:
    """A head under construction. `parts` take points on the sphere, and add to `prior`."""

    model: Model
    group: str
    sphere: Chain
    prior: Chain
    parts: tuple[Chain, ...] = ()
    temperature: float = 1
    takes_features: bool = False

    @classmethod
    def untaught(cls, model: Model, group: str, known: np.ndarray) -> Self:
        """`known` are all the rows at hand. A class that came with examples has no prior."""
        sphere = onto_sphere(known, model.names_width, few_shot.NAMES_ENCODER_WEIGHT)
        draft, head = cls(model, group, sphere, Chain()), model.priors[group]
        temperature = head.temperature or cautious(model, known)
        columns = draft.columns_in(head.classes)
        placed = Chain(Select(columns.clip(0)), times(columns >= 0))
        prior = Chain(_probabilities(head.step, temperature), placed)
        return replace(draft, prior=prior, takes_features=head.takes_features)

    @property
    def classes(self) -> np.ndarray:
        return np.flatnonzero(self.model.unseen | (self.group == "all"))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.model.names[each] for each in self.classes)

    def columns_in(self, classes: Sequence[str]) -> np.ndarray:
        """Where each of this head's classes is among `classes`, or else -1."""
        column_of = {name: column for column, name in enumerate(classes)}
        return np.array([column_of.get(name, -1) for name in self.names])

    def own(self, examples: Examples) -> Examples:
        """Those of this head's classes, labelled by column."""
        kept = examples.take(np.isin(examples.labels, self.classes))
        return kept.numbered_among(self.classes).through(np.asarray)

    def adding(self, *steps: RowMap) -> Self:
        return replace(self, parts=(*self.parts, Chain(*steps)))

    def head(self) -> Head:
        added = Chain(self.sphere, Sum(self.parts or (Chain(Select(0 * self.classes), times(0)),)))
        return Head(self.names, self.prior, self.temperature, added, self.takes_features)

    def untaught_probabilities(self, features: np.ndarray) -> np.ndarray:
        head = replace(self.head(), correction=None)
        return head.scores(features, self.model.transform(features))

    def scores(self, features: np.ndarray) -> np.ndarray:
        return self.head().scores(features, self.model.transform(features))


def _coverage(model: Model) -> float:
    """From 0 to 1: how far the examples may change the whole classifier.

    A class with examples gains at the cost of its neighbours that have none. So examples count
    in full only once half of the unseen classes have some, and a single one never does.
    """
    labels = model.support.examples.labels
    waiting = np.flatnonzero(model.unseen & model.is_described)
    share = np.isin(waiting, labels).mean() if len(waiting) else 1
    return min(2 * float(share), 1) * (len(labels) > 1)


def _strengths(counts: np.ndarray) -> np.ndarray:
    return FIRST_EXAMPLE + FURTHER_EXAMPLE * (counts - 1)


class _Ridge(NamedTuple):
    prior: Chain
    weights: np.ndarray
    # The scores of each labelled row, had it been left out.
    left_out: np.ndarray


def _with_ridge(draft: _Draft, coverage: float) -> _Draft:
    """Kernel ridge on what the prior gets wrong. Each class weighs the same."""
    model, width = draft.model, len(draft.classes)
    if not len(given := draft.own(model.support.examples).labels):
        return draft
    labelled = draft.own(model.support.labelled)
    labels, points = labelled.labels, draft.sphere(labelled.features)
    is_example = np.arange(len(labels)) >= len(labels) - len(given)
    counts = np.bincount(labels, minlength=width)
    untaught = draft.untaught_probabilities(labelled.features)
    kernel = similarity_to(points, SHARPNESS)(points).astype(np.float64)
    kernel[np.diag_indices_from(kernel)] += PENALTY * counts[labels] / counts[labels].min()
    inverse = np.linalg.inv(kernel)

    # A row of no strength holds the prior in place where it lies.
    by_class = _strengths(np.bincount(given, minlength=width))
    strengths = np.clip(is_example * by_class[labels], coverage, 1)[:, None]
    left = np.where(counts > 0, PRIOR_LEFT / np.sqrt(counts.clip(1)), 1)

    def ridge(share: float) -> _Ridge:
        scale = times(1 - share * coverage * (1 - left))
        residuals = share * strengths * (np.eye(width)[labels] - scale(untaught))
        weights = inverse @ residuals
        left_out = corrected(scale(untaught), residuals - weights / inverse.diagonal()[:, None])
        return _Ridge(Chain(draft.prior, scale), weights, left_out)

    # An example that has a near-copy is never really left out, and so cannot judge.
    groups = originals_among(model, labelled)
    judged = is_example & (counts[labels] > 1) & (np.bincount(groups)[groups] == 1)
    # Descriptions can be better than a few noisy examples. A posterior weighs the two by itself.
    best = ridge(1)
    if coverage and not model.support.posterior:
        rivals = [best, *map(ridge, LESSER_SHARES)]
        hits = np.array([(each.left_out.argmax(axis=1) == labels)[judged].sum() for each in rivals])
        best = rivals[hits.argmax()] if hits.max() > hits[0] + 1 else best

    temperature = TEMPERATURE
    if judged.any():
        fitted = fit_temperature([(best.left_out[judged], labels[judged])])
        temperature *= (fitted / temperature) ** (judged.sum() / (judged.sum() + TEMPERATURE_ROWS))
    # Labelled rows say nothing of the classes that have none, which do about as well as the prior
    # did on the examples of other unseen classes.
    right = (untaught.argmax(axis=1) == labels)[is_example & model.unseen[draft.classes][labels]]
    doubtful = np.mean(counts == 0) * (1 - (right.sum() / (len(right) + 1)) ** 2)
    temperature **= coverage * float(1 - doubtful) ** 2.5
    draft = replace(draft, prior=best.prior, temperature=temperature)
    return draft.adding(similarity_to(points, SHARPNESS), linear(best.weights))


def _with_few_shot(draft: _Draft) -> _Draft:
    """The names have not seen a method's training rows, so their stand-ins are examples too."""
    model, examples = draft.model, draft.own(draft.model.support.labelled)
    if not len(examples.labels):
        return draft
    step, classes, widths = Chain(), list[str](), [model.width]
    if named := model.named:
        head = model.priors[draft.group]
        classes = [*head.classes]
        step = head.step if model.has_method else named.logits(model.width, classes)
        widths = [*filter(None, (model.width - named.width, named.width))]
    columns = draft.columns_in(classes)
    has_name = (columns >= 0).astype(np.float32)
    placed = Rescale(has_name, few_shot.NO_NAME * (1 - has_name))
    logits = Chain(step, Select(columns.clip(0)), placed)
    given = few_shot.Given(
        examples, originals_among(model, examples), logits, columns >= 0, draft.sphere, widths
    )
    prior = few_shot.taught_probabilities(given)
    return replace(draft, prior=prior, takes_features=True)


def _taught_posterior(model: Model, posterior: Posterior) -> tuple[Posterior, bool]:
    """After the examples and any even piles, and whether there was such a pile."""
    support, projection = model.support, Chain(model.transform, posterior.projection)
    posterior = before = posterior.with_examples(support.examples.through(projection))
    for group, pile in support.unlabelled.items() if support.posterior_takes_unlabelled else ():
        rows, unseen = projection(pile), posterior.unseen[posterior.unseen | (group == "all")]
        totals = np.sum([probabilities(s, 1).sum(axis=0) for s in posterior.scores(rows, group)], 0)
        if is_even(totals, unseen):
            posterior = posterior.with_unlabelled(rows, group)
    return posterior, posterior is not before


def _with_posterior(draft: _Draft, posterior: Posterior, kind: str, share: float) -> _Draft:
    temperature = draft.model.support.temperatures.get(kind, {}).get(
        draft.group, POSTERIOR_TEMPERATURE
    )
    believed = _probabilities(
        Chain(posterior.projection, posterior.scorer(draft.group)), temperature
    )
    if share == 1:
        return replace(draft, prior=believed, parts=(), temperature=1)
    rest = times(1 - share)
    return replace(
        draft,
        prior=Chain(Sum((Chain(draft.prior, rest), Chain(believed, times(share))))),
        parts=tuple(Chain(part, rest) for part in draft.parts),
        temperature=draft.temperature ** (1 - share),
    )


def _with_neighbours(drafts: dict[str, _Draft]) -> dict[str, _Draft]:
    """Each head takes its own columns of one vote."""
    whole, rows, shares = drafts["all"], [], []
    for group, pile in whole.model.support.unlabelled.items():
        rows.append(at_most(pile, GRAPH_ROWS))
        shares.append(np.zeros((len(rows[-1]), len(whole.classes)), np.float32))
        shares[-1][:, drafts[group].classes] = probabilities(drafts[group].scores(rows[-1]), 1)
    if sum(map(len, rows)) <= 2 * NEIGHBOURS:
        return drafts
    vote = neighbours_vote(whole.sphere(np.concatenate(rows)), np.concatenate(shares))
    return {
        group: _as_sure_as(draft, draft.adding(vote, Select(draft.classes)), np.concatenate(rows))
        for group, draft in drafts.items()
    }


def _as_sure_as(before: _Draft, after: _Draft, features: np.ndarray) -> _Draft:
    """Averaging with neighbours flattens the probabilities, though it loses no accuracy."""
    sample = at_most(features, SPREAD_ROWS)
    wanted = probabilities(before.scores(sample), before.temperature).max(axis=1).mean()
    scores, tried = after.scores(sample), before.temperature * np.geomspace(0.4, 1, 13)
    best = min(tried, key=lambda each: abs(probabilities(scores, each).max(axis=1).mean() - wanted))
    return replace(after, temperature=float(best))


def _with_new_classes(draft: _Draft) -> _Draft:
    """A class without a description wins near its first examples, however sure the prior is."""
    support = draft.model.support
    examples = draft.own(support.examples)
    examples = examples.take(~draft.model.is_described[draft.classes][examples.labels])
    counts = np.bincount(examples.labels, minlength=len(draft.classes))
    examples = examples.take(_strengths(counts)[examples.labels] < 1)
    if not len(examples.labels):
        return draft
    known, labels = draft.sphere(support.labelled.features), support.labelled.labels
    alike = (labels[:, None] == labels) & ~np.eye(len(labels), dtype=bool)
    points = draft.sphere(examples.features)
    others = draft.classes[examples.labels][:, None] != labels
    nearest = np.where(others, points @ known.T, 0).max(axis=1)
    usual = np.median((known @ known.T)[alike]) if alike.any() else (1 + nearest) / 2
    edge = nearest + EDGE * np.maximum(usual - nearest, 0.1 * (1 - nearest))
    sharpness, heights = PEAK / (1 - edge).clip(1e-3), np.exp(PEAK) / counts[examples.labels]
    weights = heights[:, None] * np.eye(len(draft.classes))[examples.labels]
    return draft.adding(similarity_to(points, sharpness), linear(weights))


def _with_examples_right(draft: _Draft, widest: float) -> _Draft:
    """A narrow bump on each example that is still wrong, which fades before any other class."""
    examples, labelled = map(
        draft.own, (draft.model.support.examples, draft.model.support.labelled)
    )
    if not len(examples.labels):
        return draft
    now = np.exp(draft.scores(examples.features))
    if not (wrong := now.argmax(axis=1) != examples.labels).any():
        return draft
    points, labels = draft.sphere(examples.features[wrong]), examples.labels[wrong]
    cosines = points @ draft.sphere(labelled.features).T
    nearest = np.where(labels[:, None] == labelled.labels, -1, cosines).max(axis=1)
    bumps = similarity_to(points, np.clip(4 / (1 - nearest).clip(1e-6), widest, 4000))
    missing = np.eye(len(draft.classes))[labels] - now[wrong]
    weights = np.linalg.solve(bumps(points) + 0.01 * np.eye(len(points)), missing)
    return draft.adding(bumps, linear(weights))


def taught_heads(model: Model) -> dict[str, Head]:
    """By group. None without examples or a pile."""
    support = model.support
    if not (
        len((support.labelled if model.named else support.examples).labels) or support.unlabelled
    ):
        return {}
    samples = (at_most(pile, GRAPH_ROWS) for pile in support.unlabelled.values())
    known, coverage = np.concatenate([support.labelled.features, *samples]), _coverage(model)
    drafts = {group: _Draft.untaught(model, group, known) for group in model.priors}
    if model.named or not model.has_method:
        drafts = _with_neighbours({group: _with_few_shot(d) for group, d in drafts.items()})
        return {g: _with_examples_right(d, WIDEST_AMONG_FEW).head() for g, d in drafts.items()}
    posterior, took_pile, share = None, False, 0.0
    if support.posterior:
        posterior, took_pile = _taught_posterior(model, support.posterior)
        share = support.posterior_share * coverage + took_pile * (1 - coverage)
    if share < 1:
        drafts = {group: _with_ridge(draft, coverage) for group, draft in drafts.items()}
    if posterior and share:
        kind = "unlabelled" if took_pile else "examples"
        drafts = {group: _with_posterior(d, posterior, kind, share) for group, d in drafts.items()}
    if not took_pile:
        drafts = _with_neighbours(drafts)
    return {
        group: _with_examples_right(_with_new_classes(draft), WIDEST_BUMP).head()
        for group, draft in drafts.items()
    }


def is_even(totals: np.ndarray, unseen: np.ndarray) -> bool:
    """Whether a pile with these expected class counts seems to hold every unseen class.

    A class that is missing would take over part of another's rows, and then its place.
    """
    # Among seen rows alone, a few are still mistaken for each unseen class.
    if not unseen.any() or totals[unseen].mean() < PRESENT * totals.mean():
        return False
    shares = totals[unseen] / totals[unseen].sum() + 1e-30
    return bool(np.exp(-(shares * np.log(shares)).sum()) > EVEN * len(shares))


def neighbours_vote(points: np.ndarray, probabilities: np.ndarray) -> Chain:
    """From a point to the smoothed probabilities of the pile's points near it, if there are any."""
    from scipy.sparse import csr_array

    count, cosines = len(points), points @ points.T
    np.fill_diagonal(cosines, -1)
    nearest = np.argpartition(-cosines, NEIGHBOURS - 1, axis=1)[:, :NEIGHBOURS]
    cosines = np.take_along_axis(cosines, nearest, axis=1)
    starts = np.arange(count + 1) * NEIGHBOURS
    links = csr_array((cosines.clip(1e-3).ravel() ** 3, nearest.ravel(), starts), (count, count))
    links = links + links.T
    links, smoothed = links / links.sum(axis=1)[:, None], probabilities
    for _ in range(10):
        smoothed = (1 - SMOOTHING) * probabilities + SMOOTHING * (links @ smoothed)

    # Beyond their reach, an extra column that votes for nothing outweighs all the points.
    distances = np.maximum(1 - cosines.mean(axis=1), 1e-3)
    near = log_similarity_to(points, VOTE_SHARPNESS / distances)
    nobody = np.float32(-VOTE_SHARPNESS * REACH)
    near = Affine(np.pad(near.weights, ((0, 0), (0, 1))), np.append(near.offset, nobody))
    return Chain(near, LogSoftmax(), Exp(), linear(np.pad(smoothed, ((0, 1), (0, 0)))))
