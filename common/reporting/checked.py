"""How models do on rows that a user has checked, as text."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from common.data.arrays import name_of
from common.data.dataset import Examples
from common.evaluation.intervals import interval_of_share
from common.evaluation.metrics import mean_class_accuracy
from common.inference.classifier import Classifier

CONFUSIONS = 15
# For up to so many rows, so many folds. Each fold costs as much as teaching does.
FOLDS = ((100, 100), (1500, 10), (math.inf, 5))


def accuracy_text(right: np.ndarray) -> str:
    low, high = interval_of_share(int(right.sum()), len(right))
    return f"{100 * right.mean():.1f} ({low:.1f} to {high:.1f})"


def _table(header: list[str], rows: list[list[object]]) -> str:
    return tabulate(rows, header, disable_numparse=True)


def _comparison(right: np.ndarray, other_right: np.ndarray) -> str:
    """McNemar's exact test: only the rows on which the two differ tell them apart."""
    from scipy.stats import binomtest

    gained, lost = int((right & ~other_right).sum()), int((~right & other_right).sum())
    chance = binomtest(gained, gained + lost).pvalue if gained + lost else 1
    verdict = "The difference could be chance"
    if chance < 0.05:
        verdict = f"--run_dir is {'better' if gained > lost else 'worse'}"
    return (
        f"Only --run_dir is right on {gained:,} rows, and only --against on {lost:,}. "
        f"{verdict} (p = {chance:.2g})."
    )


def sections(truth: np.ndarray, guesses: Mapping[str, np.ndarray]) -> Iterator[str]:
    """`guesses` are class names, by the model's title. The first model is the one in question."""
    right = {title: each == truth for title, each in guesses.items()}
    yield _table(
        ["", "right", "accuracy (95% interval)", "mean over classes"],
        [
            [title, f"{r.sum():,} of {len(r):,}", accuracy_text(r), f"{mean:.1f}"]
            for title, r in right.items()
            for mean in [mean_class_accuracy(truth, r)]
        ],
    )
    first, *others = right.values()
    yield from (_comparison(first, other) for other in others)
    rows_of = {name: truth == name for name in np.unique(truth)}
    yield _table(
        ["class", "rows", *right],
        [
            [name, rows.sum(), *(accuracy_text(each[rows]) for each in right.values())]
            for name, rows in sorted(rows_of.items(), key=lambda item: first[item[1]].mean())
        ],
    )
    guessed = next(iter(guesses.values()))
    if wrong := Counter(zip(truth[~first], guessed[~first], strict=True)):
        commonest = wrong.most_common(CONFUSIONS)
        yield _table(["class", "taken for", "times"], [[*pair, n] for pair, n in commonest])


def guesses_of(model: Classifier, features: np.ndarray) -> np.ndarray:
    best = np.concatenate([scores.argmax(axis=1) for scores in model.scores(features, "all")])
    return np.array(model.head("all").classes, object)[best]


class LeftOut(NamedTuple):
    """One example of each group of near-copies, as guessed by a model that was not taught it."""

    examples: Examples
    truth: np.ndarray
    guesses: np.ndarray
    folds: int

    @classmethod
    def of(cls, model: Classifier) -> "LeftOut":
        """The model is taught afresh for each fold, so its constants have not met the fold."""
        examples = model.lessons.examples
        first, groups = np.unique(model.originals(examples), return_inverse=True)
        rows = len(model.lessons.labelled.labels) + sum(map(len, model.lessons.piles.values()))
        count = min(next(folds for most, folds in FOLDS if rows <= most), len(first))
        folds = np.argsort(np.argsort(examples.labels[first], kind="stable")) % count
        guesses = np.empty(len(first), object)
        for fold in range(count):
            lessons = dataclasses.replace(
                model.lessons, examples=examples.take(folds[groups] != fold)
            )
            guesses[folds == fold] = guesses_of(
                model.having(lessons), examples.features[first[folds == fold]]
            )
        kept = examples.take(first).through(np.asarray)
        return cls(kept, np.array(model.names, object)[kept.labels], guesses, count)

    @property
    def right(self) -> np.ndarray:
        return self.guesses == self.truth

    @property
    def share_right(self) -> float:
        """Of the examples whose class has another."""
        has_other = np.bincount(self.examples.labels)[self.examples.labels] > 1
        return float(self.right[has_other].sum() / max(has_other.sum(), 1))


def _verdict_on_names(model: Classifier, found: LeftOut) -> Iterator[str]:
    """For names that get at most half of the examples right."""
    counts = np.bincount(found.examples.labels, minlength=len(model.names))
    if not counts.all():
        yield "Unless those were picked as hard ones, give examples of the other classes too."
    elif counts.max() > 1:
        without = LeftOut.of(dataclasses.replace(model, named=None))
        if found.share_right <= without.share_right + 0.01:
            yield "The names did not help."


def of_examples(model: Classifier, found: LeftOut | None = None) -> Iterator[str]:
    """What its own examples say of a classifier that has no method."""
    model = dataclasses.replace(model, only=())
    if not (count := len(model.lessons.examples.labels)):
        return
    found = found or LeftOut.of(model)
    kind = "Leave-one-out" if found.folds == len(found.truth) else f"{found.folds}-fold"
    yield f"{kind} accuracy, with its 95% interval: {accuracy_text(found.right)}."
    if len(found.truth) < count:
        yield f"Near-copies count as one, so the {count:,} examples are {len(found.truth):,}."
    if alone := int((np.bincount(found.examples.labels) == 1).sum()):
        basis = "only its name can find it" if model.named else "it cannot be found"
        yield (
            f"That is too low, because {alone:,} of the classes have one example. "
            f"With that left out, {basis}."
        )
    if model.named and (has_name := np.isin(found.truth, model.named.classes)).any():
        untaught = dataclasses.replace(model, taught={})
        by_names = (guesses_of(untaught, found.examples.features) == found.truth)[has_name]
        which = "the same examples" if has_name.all() else "the examples of their own classes"
        yield f"The names alone, on {which}: {accuracy_text(by_names)}."
        if by_names.mean() <= 0.5:
            yield from _verdict_on_names(model, found)


def learned_rows(model: Classifier, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Two masks: the rows that it learned from, and those with their near-copies."""
    return np.array([model.has_learned(rows), model.has_learned(rows, [*map(name_of, labels)])])


def to_score(learned: np.ndarray) -> tuple[np.ndarray, str]:
    """A mask over the rows that may be scored, and what to say of the others."""
    same, near = learned
    if not near.all():
        kind = "taught or trained on" + ", or near-copies of such" * bool((near & ~same).any())
        return ~near, f"Left out {near.sum():,} of {len(near):,} rows, {kind}." * bool(near.any())
    if same.all():
        return ~same, f"All {len(same):,} rows were taught or trained on."
    return ~same, (
        f"The {(~same).sum():,} rows that are scored are all near-copies of what it learned from, "
        "so this says nothing of other scenes."
    )


def of_held_out(model: Classifier, rows: np.ndarray, labels: np.ndarray, what: str) -> str:
    kept, caveat = to_score(learned_rows(model, rows, labels))
    score = accuracy_text(model.predict(rows[kept]) == labels[kept]) if kept.any() else "no score"
    return f"On {what}: {score}. {caveat}".strip()
