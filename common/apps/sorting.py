"""The pictures under review: their vectors, their likeliest classes, and the next questions."""

import dataclasses
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from common.classifier import questions
from common.classifier.classes import regrouped, with_names
from common.classifier.open_set import USUAL_LOSS, open_set_score
from common.classifier.pooling import closest
from common.classifier.prediction import best_of
from common.classifier.teaching import with_examples
from common.data.class_names import NO_CLASS
from common.embedding.embedder import Embedder
from common.embedding.pictures import Picture
from common.model.record import Model
from common.randomness import Seed

FEWEST_AT_ONCE, MOST_AT_ONCE = 16, 2048
# One for each number key, and one more in case "none of these" is among them.
CANDIDATES = 10
# Enough for a person to go on with while a large pile is sorted again.
QUESTIONS = 10


@dataclass(frozen=True)
class Pile:
    """A row for each distinct picture. Copies of one picture share it, and so share an answer."""

    digests: Sequence[str]
    files: Sequence[Sequence[Path]]
    features: np.ndarray

    @cached_property
    def rows(self) -> dict[str, int]:
        return {digest: row for row, digest in enumerate(self.digests)}


@dataclass
class Progress:
    """`unreadable` has the reason for each such file."""

    total: int
    done: int = 0
    unreadable: dict[Picture, str] = dataclasses.field(default_factory=dict)


def growing(
    paths: Sequence[Path], model: Model, embedder: Embedder, progress: Progress
) -> Iterator[Pile | None]:
    """Yields after each few files: the pile so far if it has doubled or is whole, and else None.

    The order is random, so that an unfinished pile is a fair sample of the whole.
    """
    embedder = replace(embedder, on_unreadable=progress.unreadable.__setitem__)
    waiting = [paths[each] for each in Seed(0).numpy().permutation(len(paths))]
    files, vectors = dict[str, list[Path]](), dict[str, np.ndarray]()
    count, published = FEWEST_AT_ONCE, 0
    while some := waiting[progress.done : progress.done + count]:
        start = time.monotonic()
        for each in closest(model, some, embedder):
            files.setdefault(each.digest, []).append(some[each.position])
            vectors[each.digest] = each.row
        progress.done += len(some)
        # Cached files go by quickly.
        count = min(2 * count, MOST_AT_ONCE) if time.monotonic() - start < 1 else FEWEST_AT_ONCE
        if files and (len(files) >= 2 * published or progress.done == len(paths)):
            order, published = sorted(files, key=lambda digest: min(files[digest])), len(files)
            rows = np.array([vectors[digest] for digest in order])
            yield Pile(order, [sorted(files[digest]) for digest in order], rows)
        else:
            yield None


@dataclass(frozen=True)
class Sorting:
    """`columns` and `shares` have a row for each of the pile's, best class first."""

    model: Model
    pile: Pile
    columns: np.ndarray
    shares: np.ndarray
    # The rows that are worth asking about, best first. The least sure follow them.
    questions: np.ndarray
    # The model's class for each row, and how sure it is of that.
    guesses: list[str]
    sureness: list[float]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.head("all").classes


class Sorter:
    def __init__(self, model: Model, embedder: Embedder) -> None:
        self._model, self._embedder = model, embedder
        self._becomes: Mapping[str, str] = {}
        self._untaught = model

    def _with_classes(self, becomes: Mapping[str, str]) -> Model:
        """A classifier of names reads each new name. Any other learns a new class by examples."""
        if becomes != self._becomes:
            if self._model.named and not self._model.has_method:
                new = {name: () for name in becomes if name != NO_CLASS}
                self._model = with_names(self._model, new, self._embedder, have_more=True)
            self._untaught, self._becomes = regrouped(self._model, becomes), becomes
        return self._untaught

    def sort(
        self,
        pile: Pile,
        becomes: Mapping[str, str],
        answers: Mapping[str, str],
        skipped: Collection[str] = (),
        rejects: bool = False,
    ) -> Sorting:
        labels = {pile.rows[each]: name for each, name in answers.items() if each in pile.rows}
        model = with_examples(
            self._with_classes(becomes), pile.features[[*labels]], [*labels.values()]
        )
        temperature = questions.temperature_of(model, pile.features)
        best = [*best_of(model.scores(pile.features, "all"), CANDIDATES, temperature)]
        columns = np.concatenate([each.columns for each in best])
        shares = np.concatenate([np.asarray(each.probabilities) for each in best])

        rows = np.flatnonzero(
            [each not in answers and each not in skipped for each in pile.digests]
        )
        doubts = questions.doubts_of(shares[rows])
        asked = questions.most_telling(model, pile.features, rows, doubts, QUESTIONS)
        guesses, sureness = np.array(model.head("all").classes, object)[columns[:, 0]], shares[:, 0]
        if rejects and (open_set := open_set_score(model, "all")):
            known = open_set(pile.features)
            guesses[known < USUAL_LOSS] = NO_CLASS
            sureness = np.where(known < USUAL_LOSS, 1 - known, sureness)
        asked = np.append(asked, rows[np.argsort(-doubts)])
        return Sorting(model, pile, columns, shares, asked, guesses.tolist(), sureness.tolist())
