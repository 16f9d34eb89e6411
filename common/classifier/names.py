"""What the classes' names say of a photograph, alone or joined with a method's scores."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from common.data.class_names import readable, require_told_apart, says_nothing, twins
from common.data.dataset import EncoderRecord
from common.embedding.embedder import Embedder
from common.embedding.hub import logit_line
from common.errors import UserError, note
from common.features.steps import (
    Affine,
    Chain,
    Formula,
    Select,
    Sum,
    apply,
    best_of_columns,
    operations,
    times,
)
from common.model.record import Head
from common.settings import NAMES_ENCODER, PROMPT

# SigLIP learned from captions. The start of an article describes a bird far worse than its name.
CAPTION_WORDS = 40
# A name that is in no vocabulary. One that gets the same vector is not read either.
NO_LETTER = "\ue000"
# What a photograph that is of no listed class might show instead.
ANYTHING_ELSE = (
    "an animal", "a plant", "a person", "food", "a drink", "a vehicle", "a building", "a room",
    "furniture", "clothing", "a tool", "a machine", "an electronic device", "a toy", "a container",
    "a landscape", "a street", "the sky", "water", "a texture", "text", "a drawing", "a screenshot",
    "a blank image", "noise", "an object", "sports equipment", "a musical instrument", "jewellery",
    "an insect", "a fish", "a household item",
)  # fmt: skip


def prompted(prompt: str, name: str, description: str = "") -> str:
    if "{}" not in prompt:
        raise UserError(f"the prompt {prompt!r} needs a {{}} where each class's name goes")
    return f"{prompt.replace('{}', readable(name))} {description}".strip()


def _is_article(description: str) -> bool:
    return len(description.split()) > CAPTION_WORDS


def _texts(prompt: str, name: str, descriptions: Sequence[str]) -> list[str]:
    """Those whose vectors are averaged for one class."""
    if says_nothing(name):
        return list(descriptions) or [prompted(prompt, "something")]
    captions = [each for each in descriptions if not _is_article(each)]
    return [prompted(prompt, name, each) for each in ("", *captions)]


@dataclass(frozen=True)
class Tempered(Formula):
    """The names' logits, drawn toward the best one where the names mean little to the encoder.

    That shows when the best name stands out from the others less than the best common word does.
    """

    logits: Chain
    common_words: Chain
    # Chosen on the training classes of three folders of photographs, and with made-up names.
    lead_weight: float = 1.1
    common_weight: float = 1.2
    offset: float = 1.3

    def __call__(self, rows: Any) -> Any:
        ops = operations(rows)
        logits, common = apply(self.logits, rows), apply(self.common_words, rows)
        best, best_common = (ops.max(each, axis=1, keepdims=True) for each in (logits, common))
        lead = ops.sum(best - logits, axis=1, keepdims=True) / max(logits.shape[1] - 1, 1)
        common_lead = ops.mean(best_common - common, axis=1, keepdims=True)
        doubt = self.common_weight * common_lead - self.lead_weight * lead - self.offset
        # Some of each gap is left, so that the classes keep their order.
        return best + (logits - best) / (1 + ops.exp(ops.minimum(doubt, 4.0)))


@dataclass(frozen=True)
class Names:
    """A text's vector for each class. A row's last columns are the photograph's, in their space."""

    # A class that was merged from several has the vector of each.
    classes: tuple[str, ...]
    vectors: np.ndarray
    # Those of ANYTHING_ELSE.
    background: np.ndarray
    # A logit is scale * cosine + bias.
    scale: float
    bias: float
    # From 0 to 1, beside a method's calibrated scores.
    weight: float = 1.0

    @classmethod
    def of(
        cls,
        described: Mapping[str, Sequence[str]],
        encoder: str | EncoderRecord,
        prompt: str,
        embedder: Embedder,
        labelled: Collection[str] = (),
    ) -> tuple["Names", EncoderRecord]:
        """`described` has each class's descriptions, if any. The `labelled` have examples too."""
        texts = [_texts(prompt, name, its) for name, its in described.items()]
        if any(any(map(_is_article, its)) and not says_nothing(n) for n, its in described.items()):
            note(f"Descriptions of over {CAPTION_WORDS} words are passed over: names match better")
        texts += [[prompted(PROMPT, each)] for each in ANYTHING_ELSE]
        texts += [[prompted(prompt, NO_LETTER)]]
        line = logit_line(embedder.locate(encoder))
        vectors, record = embedder.texts(texts, encoder)
        own, background, unread = np.split(vectors, [len(described), -1])
        is_unread = np.isclose(own, unread, atol=1e-5).all(axis=1)
        if lost := [n for n in itertools.compress(described, is_unread) if n not in labelled]:
            raise UserError(
                f"{record['name']} cannot read {', '.join(map(repr, lost))}: use English, or an "
                f"encoder of many languages such as {NAMES_ENCODER}"
            )
        return cls(tuple(described), own, background, *line), record

    def require_distinct(
        self, described: Mapping[str, Sequence[str]], labelled: Collection[str]
    ) -> None:
        """Of the classes of `described`, the `labelled` have examples to tell them apart."""
        codes = [name for name, texts in described.items() if says_nothing(name) and not texts]
        if codes:
            note(f"These names describe nothing, so only examples count: {'; '.join(codes)}")
        told = described.keys() - {*codes, *labelled}
        groups = twins(self.classes, self.vectors)
        groups = [each for each in groups if told.intersection(each) and len({*each}) > 1]
        require_told_apart(groups, NAMES_ENCODER)

    def __add__(self, more: "Names") -> "Names":
        vectors = np.concatenate([self.vectors, more.vectors])
        return replace(self, classes=self.classes + more.classes, vectors=vectors)

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    def logits(self, width: int, classes: Sequence[str]) -> Chain:
        """From rows of `width`."""
        groups = [self._rows[name] for name in classes]
        if any(len(each) > 1 for each in groups):
            return Chain(self.logits_of(width, self.vectors), best_of_columns(groups))
        return self.logits_of(width, self.vectors[np.concatenate(groups)])

    @cached_property
    def _rows(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, name in enumerate(self.classes):
            rows.setdefault(name, []).append(row)
        return rows

    def logits_of(self, width: int, vectors: np.ndarray) -> Chain:
        weights = np.multiply(np.float32(self.scale), vectors.T, order="C")
        last_columns = Select(np.arange(width - self.width, width))
        return Chain(last_columns, Affine(weights, np.full(len(vectors), self.bias, np.float32)))

    def alone(self, width: int) -> Head:
        step = Tempered(self.logits(width, [*self._rows]), self.logits_of(width, self.background))
        return Head(tuple(self._rows), Chain(step), 1.0, takes_features=True)

    def joined(self, head: Head, transform: Chain, width: int) -> Head:
        """`head` is a method's, and `transform` takes a whole row of `width`."""
        own = Chain(transform, head.step, times((1 - self.weight) / (head.temperature or 1)))
        both = Sum((own, Chain(self.logits(width, head.classes), times(self.weight))))
        return Head(head.classes, Chain(both), 1.0, takes_features=True)
