"""How models do on rows that a user has checked, as text."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from tabulate import tabulate

from common.evaluation.intervals import interval_of_share
from common.evaluation.metrics import mean_class_accuracy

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
