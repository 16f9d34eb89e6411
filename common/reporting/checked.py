"""How models do on rows that a user has checked, as text."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from tabulate import tabulate

from common.evaluation.intervals import interval_of_share
from common.evaluation.metrics import mean_class_accuracy
from common.inference.classifier import Classifier
from common.inference.teaching import left_out_guesses

CONFUSIONS = 15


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


def _names_were_no_help(model: Classifier, by_names: np.ndarray, left_out: np.ndarray) -> bool:
    """The arrays say which examples the names alone get right, and which the taught model does."""
    from scipy.stats import binomtest

    labels = model.lessons.examples.labels
    if by_names.mean() > 0.5:
        return False
    if (judged := np.bincount(labels)[labels] > 1).any():
        without = left_out_guesses(dataclasses.replace(model, named=None)) == labels
        return left_out[judged].mean() <= without[judged].mean() + 0.01
    luck = binomtest(int(by_names.sum()), len(labels), 1 / len(model.names), "greater").pvalue
    return luck > 0.05


def of_examples(model: Classifier) -> Iterator[str]:
    """What its own examples say of a classifier that has no method."""
    model, examples = dataclasses.replace(model, only=()), model.lessons.examples
    if not len(labels := examples.labels):
        return
    right = left_out_guesses(model) == labels
    yield f"Leave-one-out accuracy, with its 95% interval: {accuracy_text(right)}."
    if alone := int((np.bincount(labels) == 1).sum()):
        basis = "only its name can find it" if model.named else "it cannot be found"
        yield (
            f"That is too low, because {alone:,} of the classes have one example. "
            f"With that left out, {basis}."
        )
    if model.named:
        head = model.priors["all"]
        best = np.array(head.classes, object)[head.step(examples.features).argmax(axis=1)]
        by_names = best == np.array(model.names, object)[labels]
        yield f"The names alone, on the same examples: {accuracy_text(by_names)}."
        if _names_were_no_help(model, by_names, right):
            yield "The names did not help, so give examples of every class."


def of_held_out(model: Classifier, rows: np.ndarray, labels: np.ndarray, what: str) -> str:
    right = model.predict(rows) == labels
    return f"On {what}: {accuracy_text(right)}."
