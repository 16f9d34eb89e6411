"""A text encoder with its publisher's tokenizer, window and pooling."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from common.data.rows import blocks
from common.embedding.hub import Located, Weights, load_from
from common.errors import UserError, one_line
from common.files import read_json

UNKNOWN_TOKENS = ("[UNK]", "<unk>")
Step = Callable[[np.ndarray], np.ndarray]
# From the states of one text's tokens to a vector. The order is that in which several are joined.
POOLINGS: dict[str, Step] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(axis=0),
    "mean": lambda states: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=0) / np.sqrt(len(states)),
    "weightedmean": lambda states: np.average(states, axis=0, weights=1 + np.arange(len(states))),
    "lasttoken": lambda states: states[-1],
}
ACTIVATIONS: dict[str, Step] = {"Identity": np.asarray, "Tanh": np.tanh}
PIECES_PER_CALL = 8


class TokenizerFile:
    """`start` and `end` are the special tokens that go around a text."""

    def __init__(self, path: Path) -> None:
        from tokenizers import Tokenizer

        # Long texts are cut into pieces later, so nothing may be dropped here.
        stated = json.dumps(read_json(path) | {"truncation": None, "padding": None})
        try:
            tokenizer: Any = Tokenizer.from_str(stated)
        # The library raises nothing more exact.
        except Exception as error:
            raise UserError(f"{path} is damaged ({one_line(error)}): fetch it again") from None
        # From its version 1 on, it encodes only once it is compiled.
        self._tokenizer = tokenizer = getattr(tokenizer, "compile", lambda: tokenizer)()
        around, (letter, *_) = list(tokenizer.encode("a").ids), self("a")
        self.start, self.end = around[: (at := around.index(letter))], around[at + len(self("a")) :]
        self._unknown = set(map(tokenizer.token_to_id, UNKNOWN_TOKENS))

    @classmethod
    def of(cls, located: Located) -> "TokenizerFile | None":
        # A KerasHub preset has a file of this name too, which describes a layer.
        is_usable = "model_type" in located.config("config.json") and not located.is_siglip
        path = Path(located.preset) / "tokenizer.json"
        return cls(path) if located.recipe > 1 and is_usable and path.is_file() else None

    def __call__(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def cannot_read(self, text: str) -> bool:
        """Whether half of its tokens or more are not in the vocabulary."""
        tokens = self(text)
        return 2 * sum(each in self._unknown for each in tokens) >= len(tokens)


def unit(vector: np.ndarray) -> np.ndarray:
    return (vector / (np.linalg.norm(vector) or 1)).astype(np.float32)


@dataclass(frozen=True)
class SentenceRecipe:
    prefix: str = ""
    poolings: tuple[str, ...] = ("mean",)
    after: tuple[Step, ...] = ()

    @classmethod
    def of(cls, located: Located) -> "SentenceRecipe":
        pooling, after = located.config("1_Pooling/config.json"), []
        if located.recipe == 1:
            return cls(poolings=("cls" if pooling.get("pooling_mode_cls_token") else "mean",))
        for module in located.config("modules.json"):
            kind, folder = module["type"].rpartition(".")[2], module["path"]
            if kind == "Pooling":
                pooling = _required(located, f"{folder}/config.json")
            elif kind == "Dense":
                after.append(_dense(located, folder))
            elif kind == "Normalize":
                after.append(unit)
            elif kind != "Transformer" or folder:
                raise _unsupported(located, f"the module {kind}")
        prefix = _prefix(located)
        if prefix and not pooling.get("include_prompt", True):
            raise _unsupported(located, "a pooling that leaves out its prompt")
        return cls(prefix, _poolings(located, pooling), tuple(after))

    def vector(self, states: np.ndarray) -> np.ndarray:
        vector = np.concatenate([POOLINGS[name](states) for name in self.poolings])
        for step in self.after:
            vector = step(vector)
        return unit(vector)


def _unsupported(located: Located, what: str) -> UserError:
    return UserError(f"the encoder {located.record['name']} needs {what}: choose another")


def _required(located: Located, name: str) -> dict:
    if not (config := located.config(name)):
        raise UserError(f"the encoder {located.record['name']} lacks {name}: fetch it again")
    return config


def _poolings(located: Located, config: dict) -> tuple[str, ...]:
    """Newer files name them, and older ones have a switch for each."""

    def short(name: str) -> str:
        return re.sub("^pooling_mode_|_tokens?$", "", name)

    stated = config.get("pooling_mode") or [
        key for key, is_on in config.items() if key.startswith("pooling_mode_") and is_on
    ]
    known = {short(name): name for name in POOLINGS}
    names = [short(each) for each in ([stated] if isinstance(stated, str) else stated)]
    if unknown := [name for name in names if name not in known]:
        raise _unsupported(located, f"the pooling {unknown[0]}")
    if not config.get("pooling_mode"):
        names.sort(key=[*known].index)
    return tuple(known[name] for name in names) or ("mean",)


def _dense(located: Located, folder: str) -> Step:
    config = _required(located, f"{folder}/config.json")
    if (name := config.get("activation_function", "Tanh").rpartition(".")[2]) not in ACTIVATIONS:
        raise _unsupported(located, f"the activation {name}")
    weights = Weights(located, "linear.", folder)
    kernel, bias = weights["weight"], weights["bias"] if config.get("bias", True) else 0
    return lambda vector: ACTIVATIONS[name](kernel @ vector + bias)


def _prefix(located: Located) -> str:
    config = located.config("config_sentence_transformers.json")
    if default := config.get("default_prompt_name"):
        return config.get("prompts", {}).get(default, "")
    # E5's publisher asks for this in words alone, also where texts are compared with each other.
    names = (Path(located.record["name"]).name, located.config("config.json").get("_name_or_path"))
    is_e5 = any(re.search(r"(?i)\be5[-_](small|base|large)", name or "") for name in names)
    return "query: " if is_e5 or config.get("prompts", {}).get("query") == "query: " else ""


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
        padding = mask.astype(np.int32)
        given = {"token_ids": tokens, "padding_mask": padding, "segment_ids": 0 * tokens}
        outputs = self._backbone(
            {name: given[name] for name in self._backbone.input}, training=False
        )
        states = np.asarray(outputs["sequence_output"] if isinstance(outputs, dict) else outputs)
        return [each[: len(row)] for each, row in zip(states, rows, strict=True)]
