"""A GAN's constructor arguments as a Keras config, so that no subclass has to write one."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import keras

from common.errors import UserError
from common.randomness import Seed
from common.settings import Group


@dataclass(frozen=True)
class Arguments:
    positional: tuple[Any, ...]
    keywords: dict[str, Any]


def named(method: Callable, *positional: Any, **keywords: Any) -> dict[str, Any]:
    """The arguments of a call to `method` by their names, without `self`."""
    bound = inspect.signature(method).bind(*positional, **keywords).arguments
    return {name: value for name, value in bound.items() if name != "self"}


def _encode(value: Any) -> dict[str, Any]:
    if isinstance(value, Seed):
        return {"seed": [value.root, *value.path]}
    if isinstance(value, Group):
        return {"group": [type(value).__module__, type(value).__qualname__], "values": vars(value)}
    return {"keras": keras.saving.serialize_keras_object(value)}


def _decode(config: dict[str, Any]) -> Any:
    if "seed" in config:
        return Seed(config["seed"][0], tuple(config["seed"][1:]))
    if "keras" in config:
        value = keras.saving.deserialize_keras_object(config["keras"])
        # Keras 3.16 would build it only after the GAN, whose constructor needs its weights.
        if (
            isinstance(value, keras.Model)
            and not value.built
            and config["keras"].get("build_config")
        ):
            value.build_from_config(config["keras"]["build_config"])
        return value
    module, name = config["group"]
    # A file never causes an import: the model's own module has brought its settings in.
    group = reduce(
        lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module)
    )
    if not (isinstance(group, type) and issubclass(group, Group)):
        raise UserError(f"import {module}, which defines this model's {name}, before loading it")
    return group(**config["values"])


def to_config(arguments: Arguments) -> dict[str, Any]:
    return {
        "positional": list(map(_encode, arguments.positional)),
        "keywords": {name: _encode(value) for name, value in arguments.keywords.items()},
    }


def from_config(config: dict[str, Any]) -> Arguments:
    keywords = {name: _decode(value) for name, value in config["keywords"].items()}
    return Arguments(tuple(map(_decode, config["positional"])), keywords)
