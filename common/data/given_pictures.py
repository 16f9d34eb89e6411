"""Pictures as a Python program has them: paths, PIL images, bytes, open files or arrays."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from common.errors import UserError

CHANNELS = (1, 3, 4)


@dataclass(frozen=True, eq=False)
class InMemory:
    """Bytes are those of a file. `name` is for messages."""

    content: bytes | np.ndarray | Image.Image
    name: str

    def __str__(self) -> str:
        return self.name


Picture = Path | InMemory


def _is_one(item: Any) -> bool:
    kinds = str | os.PathLike | bytes | bytearray | memoryview | Image.Image | InMemory
    return isinstance(item, kinds) or hasattr(item, "read")


def _picture(item: Any, number: int) -> Picture:
    name = f"picture {number} (from 0)"
    if isinstance(item, str | os.PathLike):
        return Path(item)
    if isinstance(item, InMemory):
        return item
    if isinstance(item, Image.Image):
        return InMemory(item, name)
    if hasattr(item, "read"):
        return InMemory(_content(item, name), name)
    if _is_one(item):
        return InMemory(bytes(item), name)
    pixels = np.asarray(item)
    is_shaped = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in CHANNELS)
    if pixels.dtype != np.uint8 or not is_shaped or not pixels.size:
        raise UserError(
            f"{name} must be uint8 of the shape (height, width, 3), "
            f"not {pixels.dtype} of {pixels.shape}"
        )
    return InMemory(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels, name)


def _content(file: Any, name: str) -> bytes:
    """A file that can seek is read whole, and left where it was."""
    if getattr(file, "closed", False) or getattr(file, "encoding", None):
        raise UserError(f"{name} must be a file that is open in binary mode")
    if not getattr(file, "seekable", bool)():
        return file.read()
    position = file.tell()
    file.seek(0)
    content = file.read()
    file.seek(position)
    return content


def as_pictures(X: Any) -> list[Picture] | None:
    """None if `X` is a table of features, as every other array of two dimensions is."""
    if _is_one(X) or (getattr(X, "ndim", 0) == 3 and X.shape[2] in CHANNELS):
        return [_picture(X, 0)]
    if getattr(X, "ndim", 1) in (0, 2) or not hasattr(X, "__len__") or not len(X):
        return None
    # The rows of a sparse matrix have two dimensions too.
    if all(_is_one(e) or (getattr(e, "ndim", 0) > 1 and not hasattr(e, "nnz")) for e in X):
        return [_picture(item, number) for number, item in enumerate(X)]
    return None
