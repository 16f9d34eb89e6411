"""What a publisher's files say must happen around a text encoder, as sentence-transformers does."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from common.embedding.hub import Located
from common.embedding.vision_language import Weights
from common.errors import UserError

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
