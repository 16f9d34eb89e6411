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
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not a readable model: {one_line(error)}") from error
