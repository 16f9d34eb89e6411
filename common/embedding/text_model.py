"""A text encoder with its publisher's tokenizer, window and pooling."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

from common.data.rows import blocks
from common.embedding.hub import Located, load_from
from common.embedding.sentence_recipe import SentenceRecipe, unit
from common.embedding.tokenizer_file import TokenizerFile
from common.errors import UserError

PIECES_PER_CALL = 8


class _KerasHubTokenizer:
    """For an encoder that comes without a tokenizer.json."""

    def __init__(self, located: Located) -> None:
        self._tokenizer = tokenizer = load_from(located, "tokenizers.Tokenizer")
        # KerasHub's tokenizers add neither.
        self.start, self.end = (
            [token] if (token := getattr(tokenizer, f"{name}_token_id", None)) is not None else []
            for name in ("start", "end")
        )
        # BERT's own tokenizer strips accents when it lowers the case, and KerasHub's does not.
        stated = located.config("tokenizer_config.json")
        strips = stated.get("strip_accents")
        self._strips_accents = stated.get("do_lower_case") if strips is None else strips

    def __call__(self, text: str) -> list[int]:
        if self._strips_accents:
            letters = unicodedata.normalize("NFD", text)
            text = "".join(each for each in letters if unicodedata.category(each) != "Mn")
        return np.ravel(self._tokenizer(text)).tolist()


class TextModel:
    def __init__(self, located: Located) -> None:
        self._recipe = SentenceRecipe.of(located)
        self._backbone = backbone = load_from(located, "models.Backbone", dtype="float32")
        if not isinstance(backbone.input, dict) or "token_ids" not in backbone.input:
            raise UserError(f"{located.record['name']} is not an encoder of text")
        self._tokens = TokenizerFile.of(located) or _KerasHubTokenizer(located)
        prefix = self._recipe.prefix.strip()
        self._start = self._tokens.start + (self._tokens(prefix) if prefix else [])
        stated = located.config("sentence_bert_config.json")
        window = min(getattr(backbone, "max_sequence_length", 512), 512)
        if located.recipe > 1:
            window = min(
                located.config("tokenizer_config.json").get("model_max_length", window), window
            )
        window = stated.get("max_seq_length") or window
        self._room = window - len(self._start + self._tokens.end)
        self._lowers = stated.get("do_lower_case") and located.recipe > 1

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([*map(self.vector, texts)])

    def vector(self, text: str) -> np.ndarray:
        """Of unit length. A long text is the mean of pieces of equal length that fit the window."""
        tokens = np.array(self._tokens(text.lower() if self._lowers else text), np.int32)
        pieces = np.array_split(tokens, max(math.ceil(len(tokens) / self._room), 1))
        rows = [[*self._start, *piece, *self._tokens.end] for piece in pieces]
        states = (s for b in blocks(len(rows), PIECES_PER_CALL) for s in self._states(rows[b]))
        return unit(np.mean([*map(self._recipe.vector, states)], axis=0))

    def _states(self, rows: list[list[int]]) -> list[np.ndarray]:
        """For each row, the last layer's state at each of its tokens."""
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
        return [each[: len(row)] for each, row in zip(states, rows, strict=True)]
