"""The publisher's own tokenizer, from tokenizer.json. Needs no TensorFlow."""

import json
from pathlib import Path
from typing import Any

from common.embedding.hub import Located
from common.errors import UserError, one_line
from common.files import read_json

UNKNOWN_TOKENS = ("[UNK]", "<unk>")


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
