"""A Keras model as the bytes of its `.keras` file, so that Keras starts only when it is run."""

import io
import json
import tempfile
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from common import device
from common.errors import UserError, one_line

if TYPE_CHECKING:
    import keras

# Arguments that Keras has gained since 3.13, which refuses them even at these defaults.
NEWER_DEFAULTS = {"oov_method": "floormod", "salt": None, "input_axes": None, "output_axes": None}


def _portable(archive: bytes) -> bytes:
    """Without NEWER_DEFAULTS."""

    def plain(found: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in found.items() if NEWER_DEFAULTS.get(key, ...) != value}

    with zipfile.ZipFile(io.BytesIO(archive)) as source:
        text = source.read("config.json")
        if (config := json.loads(text, object_hook=plain)) == json.loads(text):
            return archive
        with zipfile.ZipFile(result := io.BytesIO(), "w") as copy:
            for name in source.namelist():
                copy.writestr(
                    name, json.dumps(config) if name == "config.json" else source.read(name)
                )
    return result.getvalue()


class Network:
    """Give the model or its file's bytes. The other is made when it is asked for."""

    def __init__(self, given: "keras.Model | bytes", source: object = "a saved network") -> None:
        self._archive = given if isinstance(given, bytes) else None
        self._model = None if isinstance(given, bytes) else given
        self._source = source

    @classmethod
    def read(cls, path: Path) -> "Network":
        return cls(path.read_bytes(), path)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Network, (self.archive(),)

    def archive(self) -> bytes:
        if self._archive is not None:
            return _portable(self._archive)
        with tempfile.TemporaryDirectory() as scratch:
            self.model().save(path := Path(scratch, "model.keras"))
            return _portable(path.read_bytes())

    def write(self, path: Path) -> None:
        path.write_bytes(self.archive())

    def model(self) -> "keras.Model":
        if self._model is None:
            try:
                with device.working_on(), tempfile.TemporaryDirectory() as scratch:
                    from keras.saving import load_model

                    (path := Path(scratch, "model.keras")).write_bytes(self.archive())
                    self._model = load_model(path, compile=False, safe_mode=True)
            except (ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
                cause = one_line(error)
                raise UserError(f"{self._source} is not a readable model: {cause}") from error
        return self._model

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.model()(rows))

    def layers(self, rows: "keras.KerasTensor") -> "keras.KerasTensor":
        return self.model()(rows)


def require_stock_layers(model: "keras.Model") -> None:
    """A saved model must open without the code that made it."""
    import keras

    for layer in (model, *getattr(model, "operations", model.layers)):
        kind = type(layer)
        if not kind.__module__.startswith("keras.") or kind is keras.layers.Lambda:
            raise UserError(
                f"{layer.name} is a {kind.__name__}, but a model that is saved must be a "
                "Sequential or functional one of stock Keras layers and keras.ops"
            )
        if layer is not model and isinstance(layer, keras.Model):
            require_stock_layers(layer)
