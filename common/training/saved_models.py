"""Saving and loading `.keras` files."""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import keras

from common.errors import UserError, one_line
from common.files import atomic

# Arguments that Keras has gained since 3.13, which refuses them even at these defaults.
NEWER_DEFAULTS = {"oov_method": "floormod", "salt": None, "input_axes": None, "output_axes": None}


def _portable_copy(source: Path, folder: str) -> Path:
    """`source` without NEWER_DEFAULTS: itself if it has none, or else a copy in `folder`."""

    def plain(found: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in found.items() if NEWER_DEFAULTS.get(key, ...) != value}

    with zipfile.ZipFile(source) as archive:
        text = archive.read("config.json")
        if (config := json.loads(text, object_hook=plain)) == json.loads(text):
            return source
        with zipfile.ZipFile(path := Path(folder, "portable.keras"), "w") as copy:
            for name in archive.namelist():
                copy.writestr(
                    name, json.dumps(config) if name == "config.json" else archive.read(name)
                )
    return path


def save_model(model: keras.Model, path: Path) -> None:
    with atomic(path) as partial, tempfile.TemporaryDirectory() as scratch:
        model.save(partial)
        shutil.move(_portable_copy(partial, scratch), partial)


def save_checkpoint(model: keras.Model, path: Path) -> None:
    """For `load_model` alone, which needs no portable file."""
    with atomic(path) as partial:
        model.save(partial)


def load_model(path: Path) -> keras.Model:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            portable = _portable_copy(path, scratch)
            return keras.saving.load_model(portable, compile=False, safe_mode=True)
    except (ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not a readable model: {one_line(error)}") from error


def require_stock_layers(model: keras.Model) -> None:
    """A saved model must open without the code that made it."""
    for layer in (model, *getattr(model, "operations", model.layers)):
        kind = type(layer)
        if not kind.__module__.startswith("keras.") or kind is keras.layers.Lambda:
            raise UserError(
                f"{layer.name} is a {kind.__name__}, but a model that is saved must be a "
                "Sequential or functional one of stock Keras layers and keras.ops"
            )
        if layer is not model and isinstance(layer, keras.Model):
            require_stock_layers(layer)
