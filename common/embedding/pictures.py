"""Opening a photograph as a viewer would show it."""

import contextlib
import importlib.util
import io
import threading
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from common.data.given_pictures import InMemory, Picture
from common.settings import RECIPE

MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF")
# A key of `Image.info`, for a picture that was read though its file ends early.
CUT_SHORT = "cut short"
# The share of its rows that such a picture may lack.
MOST_MISSING = 0.1
JPEG_END = b"\xff\xd9"
ORIENTATION_TAG = 0x0112
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_LOADING = threading.Lock()


class Unreadable(Exception):
    """Its text says why, in a few words."""


class TooLarge(Unreadable):
    def __init__(self) -> None:
        super().__init__(f"over the limit of {MAX_PIXELS // 10**6} million pixels")


@cache
def _formats() -> tuple[str, ...]:
    if not importlib.util.find_spec("pillow_heif"):
        return FORMATS
    import pillow_heif

    pillow_heif.register_heif_opener()
    return (*FORMATS, "HEIF")


def open_picture(
    given: Picture, least_side: int | None = None, recipe: int = RECIPE
) -> Image.Image:
    """Upright, in RGB, on white. A large JPEG is decoded smaller, but never under `least_side`."""
    content = given.content if isinstance(given, InMemory) else given
    try:
        if isinstance(content, Path | bytes):
            with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
                return _decoded(file, least_side, recipe)
        picture = Image.fromarray(content) if isinstance(content, np.ndarray) else content
        _require_size(picture)
        # An image that was only opened is read now, which two threads must not do at once.
        with _LOADING:
            picture.load()
        return _in_rgb(_upright(picture), recipe)
    except Unreadable:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise TooLarge from None
    except UnidentifiedImageError:
        if str(given).lower().endswith((".heic", ".heif")) and "HEIF" not in _formats():
            raise Unreadable('HEIC needs pip install ".[encoders]"') from None
        raise Unreadable("not a known kind of image") from None
    # Pillow's decoders report damage by many unrelated types.
    except Exception as error:
        raise Unreadable(getattr(error, "strerror", None) or "damaged or cut short") from error


def _decoded(
    file: BinaryIO, least_side: int | None, recipe: int, again: bool = False
) -> Image.Image:
    with Image.open(file, formats=_formats()) as picture:
        _require_size(picture)
        if least_side:
            picture.draft(None, (least_side, least_side))
        # Of 16 bits in each colour, Pillow keeps the upper 8.
        halved = picture.mode.startswith("RGB") and ";16B" in str(picture.tile).replace(
            "16L", "16B"
        )
        try:
            picture.load()
        except OSError:
            if again or picture.format not in ("JPEG", "MPO"):
                raise
            file.seek(0)
            whole = _decoded(io.BytesIO(file.read() + JPEG_END), least_side, recipe, again=True)
            whole.info[CUT_SHORT] = True
            return whole
        if again and _missing_share(picture) > MOST_MISSING:
            raise Unreadable("cut short")
        shown = _in_rgb(_upright(picture), recipe)
    return _stretched(257 * np.asarray(shown, np.float32)) if halved and recipe > 1 else shown


def _require_size(picture: Image.Image) -> None:
    if picture.width * picture.height > MAX_PIXELS:
        raise TooLarge
    if not picture.width * picture.height:
        raise Unreadable("empty")


def _missing_share(picture: Image.Image) -> float:
    """The decoder fills the rows that a JPEG lacks with middle grey."""
    values = np.asarray(picture, np.int16).reshape(picture.height, -1)
    is_filler = np.abs(values[::-1] - 128).max(axis=1) <= 1
    return float(np.logical_and.accumulate(is_filler).mean())


def _upright(picture: Image.Image) -> Image.Image:
    """Pillow's own function writes every EXIF tag back, and fails on any that is mistyped."""
    turn = None
    with contextlib.suppress(Exception):
        turn = TURNS.get(int(picture.getexif().get(ORIENTATION_TAG, 1)))
    return picture if turn is None else picture.transpose(turn)


def _in_bytes(values: np.ndarray, white: float) -> Image.Image:
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _stretched(values: np.ndarray) -> Image.Image:
    """No file says how many of its bits the camera filled, so it is the fewest that hold them."""
    values = values - min(values.min(), 0)
    whites = (2.0**bits - 1 for bits in range(8, 34, 2))
    return _in_bytes(values, next((w for w in whites if values.max() <= w), values.max()))


def _in_rgb(picture: Image.Image, recipe: int) -> Image.Image:
    # Pillow's own conversion would clip these to white.
    if picture.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(picture, np.float32), posinf=0, neginf=0)
        is_float, top = picture.mode == "F", float(values.max())
        if recipe == 1:
            picture = _in_bytes(
                values, 65535 if top > 255 or not is_float else 255 if top > 1 else 1
            )
        else:
            # Fractions of white may overshoot it.
            is_fraction = is_float and top < 16
            picture = _in_bytes(values, max(top, 1)) if is_fraction else _stretched(values)
    if picture.has_transparency_data:
        picture = Image.alpha_composite(
            Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")
        )
    return picture.convert("RGB")


def thumbnail(path: Path, side: int = 160) -> bytes | None:
    """A small JPEG, if the photograph is still there."""
    try:
        picture = open_picture(path, side)
    except Unreadable:
        return None
    picture.thumbnail((side, side))
    picture.save(stored := io.BytesIO(), "JPEG", quality=80, comment=b"")
    return stored.getvalue()
