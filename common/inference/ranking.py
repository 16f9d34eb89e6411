"""Each row's best classes, from blocks of scores."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from common.errors import UserError
from common.evaluation.probabilities import probabilities


class Best(NamedTuple):
    """A row for each row of a block, best class first."""

    columns: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray | None


def finite(blocks: Iterable[np.ndarray], done: int = 0) -> Iterator[np.ndarray]:
    """Refuses a row that overflows, whose best class would merely be the first."""
    for scores in blocks:
        if len(bad := np.flatnonzero(~np.isfinite(scores.max(axis=1)))):
            raise UserError(
                f"row {done + bad[0]} (from 0) has no finite score: its features are far outside "
                "those of training, or the training diverged"
            )
        done += len(scores)
        yield scores


def best_of(
    blocks: Iterable[np.ndarray], count: int, temperature: float | None = None, first_row: int = 0
) -> Iterator[Best]:
    for scores in finite(blocks, first_row):
        if count == 1:
            columns = scores.argmax(axis=1)[:, None]
        else:
            columns = np.argsort(-scores, axis=1, kind="stable")[:, :count].copy()
        shares = probabilities(scores, temperature) if temperature else None
        yield Best(
            columns,
            np.take_along_axis(scores, columns, axis=1),
            None if shares is None else np.take_along_axis(shares, columns, axis=1),
        )
