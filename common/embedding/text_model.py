"""A text encoder with its publisher's special tokens, window and pooling."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

from common.embedding.hub import Located, load_from
from common.errors import UserError

PIECES_PER_CALL = 8


def unit(vector: np.ndarray) -> np.ndarray:
    return (vector / (np.linalg.norm(vector) or 1)).astype(np.float32)


class TextModel:
    def __init__(self, located: Located) -> None:
        self._backbone = backbone = load_from(located, "models.Backbone", dtype="float32")
        if not isinstance(backbone.input, dict) or "token_ids" not in backbone.input:
            raise UserError(f"{located.record['name']} is not an encoder of text")
        self._tokenizer = tokenizer = load_from(located, "tokenizers.Tokenizer")
        # KerasHub's tokenizers add neither.
        self._start, self._end = (
            [token] if (token := getattr(tokenizer, f"{name}_token_id", None)) is not None else []
            for name in ("start", "end")
        )
        stated = located.config("sentence_bert_config.json").get("max_seq_length")
        window = stated or min(getattr(backbone, "max_sequence_length", 512), 512)
        self._room = window - len(self._start + self._end)
        # BERT's own tokenizer strips accents when it lowers the case, and KerasHub's does not.
        stated = located.config("tokenizer_config.json")
        strips = stated.get("strip_accents")
        self._strips_accents = stated.get("do_lower_case") if strips is None else strips
        self._first_token = located.config("1_Pooling/config.json").get("pooling_mode_cls_token")

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([*map(self.vector, texts)])

    def vector(self, text: str) -> np.ndarray:
        """Of unit length. A long text is the mean of pieces of equal length that fit the window."""
        if self._strips_accents:
            letters = unicodedata.normalize("NFD", text)
            text = "".join(each for each in letters if unicodedata.category(each) != "Mn")
        tokens = np.asarray(self._tokenizer(text), np.int32).ravel()
        pieces = np.array_split(tokens, max(math.ceil(len(tokens) / self._room), 1))
        rows = [[*self._start, *piece, *self._end] for piece in pieces]
        groups = (rows[at : at + PIECES_PER_CALL] for at in range(0, len(rows), PIECES_PER_CALL))
        return unit(
            np.mean([unit(each) for group in groups for each in self._pooled(group)], axis=0)
        )

    def _pooled(self, rows: list[list[int]]) -> np.ndarray:
        mask = np.arange(len(rows[0])) < np.array([[len(row)] for row in rows])
        tokens = np.zeros(mask.shape, np.int32)
        tokens[mask] = np.concatenate(rows)
        given = {
            "token_ids": tokens,
            "padding_mask": mask.astype(np.int32),
            "segment_ids": 0 * tokens,
        }
        outputs = self._backbone(
            {name: given[name] for name in self._backbone.input}, training=False
        )
        states = np.asarray(outputs["sequence_output"] if isinstance(outputs, dict) else outputs)
        if self._first_token:
            return states[:, 0]
        return (states * mask[..., None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)
