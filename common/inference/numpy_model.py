"""Running a saved model.keras in NumPy. Importing TensorFlow takes longer than most predictions.

It knows the stock layers that this package's own methods save. Any other goes through Keras.
"""

import io
import json
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from common.data.rows import score_blocks_of


def _log_softmax(config: Any, rows: np.ndarray) -> np.ndarray:
    shifted = rows - rows.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _segment_max(config: Any, rows: np.ndarray, segments: np.ndarray) -> np.ndarray:
    return np.array([rows[segments == each].max(axis=0) for each in range(config["num_segments"])])


def _plain(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda config, *arrays: function(*arrays)


# By class name. Each takes the layer's config, its inputs, and then its weights.
OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "Abs": _plain(np.abs),
    "Absolute": _plain(np.abs),
    "Add": _plain(np.add),
    "Dense": _plain(lambda rows, kernel, bias: rows @ kernel + bias),
    "Divide": _plain(np.divide),
    "Identity": _plain(np.asarray),
    "LogSoftmax": _log_softmax,
    "Multiply": _plain(np.multiply),
    "Rescaling": lambda c, rows: rows * np.float32(c["scale"]) + np.float32(c["offset"]),
    "SegmentMax": _segment_max,
    "Sign": _plain(np.sign),
    "Sqrt": _plain(np.sqrt),
    "Square": _plain(np.square),
    "Subtract": _plain(np.subtract),
    "Sum": lambda c, rows: rows.sum(tuple(np.ravel(c["axis"])), keepdims=c["keepdims"]),
    "Take": lambda c, rows, columns: rows.take(columns, c["axis"]),
    "Transpose": lambda c, rows: rows.transpose(c["axes"]),
}


class Unsupported(Exception):
    """The model is left to Keras, which also has the better word for a damaged file."""


class _Graph:
    def __init__(self, config: dict[str, Any], stored: h5py.Group) -> None:
        self.layers = {layer["name"]: layer for layer in config["layers"]}
        # The one output of a nested model. Keras writes it with or without an outer list.
        self.output = str(np.ravel(config["output_layers"])[0])
        self.parts: dict[str, Any] = {}
        seen: Counter[str] = Counter()
        for name, layer in self.layers.items():
            kind, options = layer["class_name"], layer["config"]
            calls = layer["inbound_nodes"]
            known = kind in (*OPERATIONS, "InputLayer", "Functional", "StringLookup", "Argmax")
            # keras.layers has an Add, a Multiply and a Subtract too, which take one list.
            plain = all(not isinstance(each, list) for call in calls for each in call["args"])
            linear = options.get("activation", "linear") == "linear" and options.get(
                "use_bias", True
            )
            ours = layer["module"].startswith("keras.") and options.get("axis", 1) in (1, -1, [1])
            if not (known and plain and linear and ours) or len(calls) > 1:
                raise Unsupported(kind)
            if kind in ("Dense", "Functional"):
                # Keras stores weights under the class's name and a count, not the layer's name.
                group = stored["layers"][kind.lower() + (f"_{seen[kind]}" if seen[kind] else "")]
                seen[kind] += 1
                nested = kind == "Functional"
                self.parts[name] = (
                    _Graph(options, group) if nested else [group[f"vars/{n}"][:] for n in "01"]
                )

    def value(self, name: str, rows: np.ndarray, known: dict[str, np.ndarray]) -> np.ndarray:
        layer = self.layers[name]
        if layer["class_name"] == "InputLayer":
            return rows
        if name not in known:
            inputs = [
                self._argument(each, rows, known) for each in layer["inbound_nodes"][0]["args"]
            ]
            if isinstance(part := self.parts.get(name, ()), _Graph):
                known[name] = part.value(part.output, inputs[0], {})
            else:
                known[name] = OPERATIONS[layer["class_name"]](layer["config"], *inputs, *part)
        return known[name]

    def _argument(self, given: Any, rows: np.ndarray, known: dict[str, np.ndarray]) -> Any:
        if isinstance(given, dict) and given["class_name"] == "__keras_tensor__":
            return self.value(given["config"]["keras_history"][0], rows, known)
        return given


def _constant(found: dict[str, Any]) -> Any:
    if found.get("class_name") == "__numpy__":
        return np.array(found["config"]["value"], found["config"]["dtype"])
    return found


class NumpyModel:
    """Has what `predict` needs of an `Export`."""

    def __init__(self, path: Path) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                config = json.loads(archive.read("config.json"), object_hook=_constant)["config"]
                with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as stored:
                    self._graph = _Graph(config, stored)
            layers = [layer["config"] for layer in self._graph.layers.values()]
            self.width: int = layers[0]["batch_shape"][1]
            self._widest = max(layer.get("units", 1) for layer in layers)
            self._names = {
                among: list(map(str, self._graph.layers[f"{among}_class"]["config"]["vocabulary"]))
                for among in ("all", "unseen")
            }
        except (zipfile.BadZipFile, KeyError, ValueError, TypeError, OSError) as error:
            raise Unsupported(str(error)) from error

    def classes(self, among: str) -> list[str]:
        return self._names[among]

    def scores(self, features: np.ndarray, among: str) -> Iterator[np.ndarray]:
        for block in score_blocks_of(len(features), self._widest):
            with np.errstate(all="ignore"):
                scores = self._graph.value(among, features[block], {})
            yield scores
