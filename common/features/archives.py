"""Records of arrays in one `.npz` file, with JSON for how they nest. Nothing is pickled.

The records' class and field names are part of the stored format.
"""

import dataclasses
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from common.errors import UserError, one_line
from common.features import steps
from common.features.network import Network

STEPS: tuple[type, ...] = (
    steps.Affine, steps.Rescale, steps.SignedPower, steps.Select, steps.UnitLength, steps.Rbf,
    steps.Nearest, steps.Quadratic, steps.LogSoftmax, steps.Exp, steps.Sum, steps.Maximum,
)  # fmt: skip


def storable(chain: steps.Chain, width: int, name: str) -> steps.Chain:
    """A plug-in's own kind of step is kept as its Keras layers, which need none of its code."""
    if all(type(step) in (*STEPS, Network) for step in chain.steps):
        return chain
    return steps.Chain(Network(chain.model(width, name)))


def write_archive(path: Path, value: Any) -> None:
    # By identity, so that what two records share is stored once.
    arrays: dict[int, np.ndarray] = {}

    def plain(part: Any) -> Any:
        if isinstance(part, np.ndarray | Network):
            if id(part) not in arrays:
                arrays[id(part)] = (
                    np.frombuffer(part.archive(), np.uint8) if isinstance(part, Network) else part
                )
            return {"network" if isinstance(part, Network) else "array": [*arrays].index(id(part))}
        if isinstance(part, steps.Chain):
            return {"chain": plain(part.steps)}
        if dataclasses.is_dataclass(part):
            fields = {f.name: plain(getattr(part, f.name)) for f in dataclasses.fields(part)}
            return {type(part).__name__: fields}
        if isinstance(part, dict):
            return {"dict": {key: plain(each) for key, each in part.items()}}
        if isinstance(part, tuple):
            return [*map(plain, part)]
        return part.item() if isinstance(part, np.generic) else part

    layout = np.frombuffer(json.dumps(plain(value)).encode(), np.uint8)
    with path.open("wb") as file:
        np.savez(file, *arrays.values(), layout=layout)


def read_archive(path: Path, kinds: Iterable[type] = ()) -> Any:
    """`kinds` are the records that it may hold besides steps."""
    known = {kind.__name__: kind for kind in (*STEPS, *kinds)}
    networks: dict[int, Network] = {}

    def built(part: Any) -> Any:
        if not isinstance(part, dict):
            return tuple(map(built, part)) if isinstance(part, list) else part
        ((kind, content),) = part.items()
        if kind == "array":
            return arrays[f"arr_{content}"]
        if kind == "network":
            return networks.setdefault(content, Network(arrays[f"arr_{content}"].tobytes(), path))
        if kind == "chain":
            return steps.Chain(*built(content))
        fields = {name: built(each) for name, each in content.items()}
        return fields if kind == "dict" else known[kind](**fields)

    try:
        with np.load(path) as stored:
            arrays = dict(stored)
        return built(json.loads(arrays["layout"].tobytes()))
    except (zipfile.BadZipFile, ValueError, EOFError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: {one_line(error)}") from error
