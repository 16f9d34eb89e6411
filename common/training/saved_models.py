"""Saving and loading `.keras` files."""

import zipfile
from pathlib import Path

import keras

from common.errors import UserError, one_line
from common.files import atomic


def save_model(model: keras.Model, path: Path) -> None:
    with atomic(path) as partial:
        model.save(partial)


def load_model(path: Path) -> keras.Model:
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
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
