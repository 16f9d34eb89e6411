"""From the decisions so far to every picture's likeliest classes, and the next questions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from common.data.class_names import NO_CLASS
from common.embedding.embedder import Embedder
from common.inference import questions, ranking
from common.inference.classifier import Classifier
from common.inference.new_classes import with_names
from common.inference.regrouping import regrouped
from common.reviewing.pile import Pile

# One for each number key, and one more in case "none of these" is among them.
CANDIDATES = 10
# Enough for a person to go on with while a large pile is sorted again.
QUESTIONS = 10


@dataclass(frozen=True)
class Sorting:
    """`columns` and `shares` have a row for each of the pile's, best class first."""

    model: Classifier
    pile: Pile
    columns: np.ndarray
    shares: np.ndarray
    # The rows that are worth asking about, best first. The least sure follow them.
    questions: np.ndarray

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.head("all").classes


class Sorter:
    def __init__(self, model: Classifier, embedder: Embedder) -> None:
        self._model, self._embedder = model, embedder
        self._becomes: Mapping[str, str] = {}
        self._untaught = model

    def _with_classes(self, becomes: Mapping[str, str]) -> Classifier:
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
    ) -> Sorting:
        labels = {pile.rows[each]: name for each, name in answers.items() if each in pile.rows}
        model = self._with_classes(becomes).with_examples(
            pile.features[[*labels]], [*labels.values()]
        )
        temperature = questions.temperature_of(model, pile.features)
        best = [*ranking.best_of(model.scores(pile.features, "all"), CANDIDATES, temperature)]
        columns = np.concatenate([each.columns for each in best])
        shares = np.concatenate([np.asarray(each.probabilities) for each in best])

        rows = np.flatnonzero(
            [each not in answers and each not in skipped for each in pile.digests]
        )
        doubts = questions.doubts_of(shares[rows])
        asked = questions.most_telling(model, pile.features, rows, doubts, QUESTIONS)
        return Sorting(model, pile, columns, shares, np.append(asked, rows[np.argsort(-doubts)]))
