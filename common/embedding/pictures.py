"""Pictures as programs give them (paths, PIL images, bytes, files, arrays), and opening them."""

import contextlib
import importlib.util
import io
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageStat, UnidentifiedImageError

from common.errors import UserError
from common.settings import RECIPE

CHANNELS = (1, 3, 4)
MAX_PIXELS, MAX_SIDE = 80_000_000, 65_535
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF")
# A key of `Image.info`, for a picture that was read though its file ends early.
CUT_SHORT = "cut short"
# The share of its rows that such a picture may lack.
MOST_MISSING = 0.1
JPEG_END = b"\xff\xd9"
ORIENTATION_TAG, SUBFILE_TAG, DNG_TAG = 0x0112, 0x00FE, 0xC612
RAW_ENDINGS = (".nef", ".nrw", ".dng", ".cr2", ".cr3", ".arw", ".orf", ".pef", ".raf", ".rw2")
RAW = "a camera's raw file, which must be exported as a JPEG or a TIFF"
# Cameras put 12 bits into files of 16 without saying so. A viewer shows those as almost black.
WHITE_OF_12_BITS = 4095
# A drawing that is this light, on average and in every channel, would vanish on white.
LIGHT = 200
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


@dataclass(frozen=True, eq=False)
class InMemory:
    """Bytes are those of a file. `name` is for messages."""

    content: bytes | np.ndarray | Image.Image
    name: str

    def __str__(self) -> str:
        return self.name


Picture = Path | InMemory
# Left, top, width and height, as shares of the upright picture's sides.
Box = tuple[float, ...]
WHOLE: Box = (0, 0, 1, 1)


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


class Unreadable(Exception):
    """Its text says why, in a few words."""


class TooLarge(Unreadable):
    def __init__(self, limit: str = f"{MAX_PIXELS // 10**6} million pixels") -> None:
        super().__init__(f"over the limit of {limit}")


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
    """Upright and in RGB. A large JPEG is decoded smaller, but never under `least_side`."""
    content = given.content if isinstance(given, InMemory) else given
    with _with_reasons(str(given)):
        if isinstance(content, Path | bytes):
            with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
                return _decoded(file, least_side, recipe)
        picture = Image.fromarray(content) if isinstance(content, np.ndarray) else content
        _require_whole(picture)
        # An image that was only opened is read now, which two threads must not do at once.
        with _LOADING:
            picture.load()
        return _upright(_in_rgb(picture, recipe), _turn_of(picture))


def pixels_to_decode(name: str, content: bytes, least_side: int) -> int:
    """What opening a file would cost, from its header. A pixel beyond plain RGB counts twice."""
    with _with_reasons(name), Image.open(io.BytesIO(content), formats=_formats()) as picture:
        _require_whole(picture)
        # A progressive JPEG is held whole, however small it is decoded.
        if not picture.info.get("progressive"):
            picture.draft(None, (least_side, least_side))
        is_deep = _is_deep_colour(picture) or picture.mode.startswith(("I", "F"))
        return picture.width * picture.height * (1 + (is_deep or picture.has_transparency_data))


@contextlib.contextmanager
def _with_reasons(name: str) -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise TooLarge from None
    except UnidentifiedImageError:
        if name.lower().endswith((".heic", ".heif")) and "HEIF" not in _formats():
            raise Unreadable('HEIC needs pip install ".[encoders]"') from None
        is_raw = name.lower().endswith(RAW_ENDINGS)
        raise Unreadable(RAW if is_raw else "not a known kind of image") from None
    # Pillow's decoders report damage by many unrelated types.
    except Exception as error:
        raise Unreadable(getattr(error, "strerror", None) or "damaged or cut short") from error


def _is_deep_colour(picture: Image.Image) -> bool:
    """Of 16 bits in each colour, Pillow keeps the upper 8."""
    is_deep = ";16" in str(getattr(picture, "tile", "")) and picture.format in ("PNG", "TIFF")
    return is_deep and picture.mode.startswith("RGB")


def _decoded(
    file: BinaryIO, least_side: int | None, recipe: int, again: bool = False
) -> Image.Image:
    with Image.open(file, formats=_formats()) as picture:
        _require_whole(picture)
        if least_side:
            picture.draft(None, (least_side, least_side))
        is_deep = _is_deep_colour(picture)
        # Pillow turns a TIFF itself, as it loads it.
        stored_turn = _turn_of(picture) if picture.format == "TIFF" else None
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
        turn = _turn_of(picture)
        shown: Image.Image = picture
        if is_deep and recipe > 2 and np.max(picture.getextrema()[:3]) <= WHITE_OF_12_BITS >> 8:
            shown, turn = _of_12_bits(file, picture), turn or stored_turn
        rgb = _upright(_in_rgb(shown, recipe), turn)
    return _stretched(257 * np.asarray(rgb, np.float32)) if is_deep and recipe == 2 else rgb


def _of_12_bits(file: BinaryIO, opened: Image.Image) -> Image.Image:
    import imagecodecs

    file.seek(0)
    decode = imagecodecs.png_decode if opened.format == "PNG" else imagecodecs.tiff_decode
    values = decode(file.read())
    values[..., :3] >>= 4
    values[..., 3:] >>= 8
    return Image.fromarray(values.astype(np.uint8))


def _require_whole(picture: Image.Image) -> None:
    """A raw file is a TIFF whose first picture is a thumbnail, and Pillow would read only that."""
    tags = getattr(picture, "tag_v2", {})
    if DNG_TAG in tags or tags.get(SUBFILE_TAG, 0) & 1:
        raise Unreadable(RAW)
    if max(picture.size) > MAX_SIDE:
        raise TooLarge(f"{MAX_SIDE:,} pixels on a side")
    if picture.width * picture.height > MAX_PIXELS:
        raise TooLarge
    if not picture.width * picture.height:
        raise Unreadable("empty")


def _missing_share(picture: Image.Image) -> float:
    """The decoder fills the rows that a JPEG lacks with middle grey."""
    values = np.asarray(picture, np.int16).reshape(picture.height, -1)
    is_filler = np.abs(values[::-1] - 128).max(axis=1) <= 1
    return float(np.logical_and.accumulate(is_filler).mean())


def _turn_of(picture: Image.Image) -> Image.Transpose | None:
    """Pillow's own function writes every EXIF tag back, and fails on any that is mistyped."""
    with contextlib.suppress(Exception):
        return TURNS.get(int(picture.getexif().get(ORIENTATION_TAG, 1)))
    return None


def _upright(picture: Image.Image, turn: Image.Transpose | None) -> Image.Image:
    return picture if turn is None else picture.transpose(turn)


def _in_bytes(values: np.ndarray, white: float) -> Image.Image:
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _stretched(values: np.ndarray) -> Image.Image:
    """By the fewest bits that hold the values."""
    values = values - min(values.min(), 0)
    whites = (2.0**bits - 1 for bits in range(8, 34, 2))
    return _in_bytes(values, next((w for w in whites if values.max() <= w), values.max()))


def _in_grey(picture: Image.Image, recipe: int) -> Image.Image:
    """Of more than 8 bits, which Pillow's own conversion would clip to white."""
    values, is_float = np.asarray(picture), picture.mode == "F"
    if recipe > 2 and picture.mode.startswith("I;16"):
        shift = 4 if values.max() <= WHITE_OF_12_BITS else 8
        return Image.fromarray((values >> shift).astype(np.uint8))
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    top = float(values.max())
    if recipe == 1:
        return _in_bytes(values, 65535 if top > 255 or not is_float else 255 if top > 1 else 1)
    # Fractions of white may overshoot it.
    return _in_bytes(values, max(top, 1)) if is_float and top < 16 else _stretched(values)


def _is_light(picture: Image.Image) -> bool:
    *colours, alpha = picture.split()
    opacity = ImageStat.Stat(alpha).mean[0] / 255
    visible = (ImageStat.Stat(ImageChops.multiply(each, alpha)).mean[0] for each in colours)
    return min(visible) > LIGHT * opacity


def _in_rgb(picture: Image.Image, recipe: int) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        picture = _in_grey(picture, recipe)
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        ground = "black" if recipe > 2 and _is_light(picture) else "white"
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, ground), picture)
    return picture.convert("RGB")


def taken_at(path: Path) -> datetime | None:
    """By the camera's clock. A file's own date is only that of its last copy."""
    with contextlib.suppress(Exception), Image.open(path, formats=_formats()) as picture:
        exif = picture.getexif()
        text = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
        return datetime.strptime((text or exif[ExifTags.Base.DateTime])[:19], "%Y:%m:%d %H:%M:%S")
    return None


def cropped(picture: Image.Image, box: Box) -> Image.Image:
    """The square around a box, moved or cut where it would leave the picture."""
    corner, sides = np.reshape(box, (2, 2)) * picture.size
    square = np.minimum(max(*sides, 1), picture.size)
    corner = np.clip(corner + (sides - square) / 2, 0, picture.size - square)
    return picture.crop((*np.floor(corner), *np.ceil(corner + square).clip(max=picture.size)))


def thumbnail(path: Path, side: int = 160) -> bytes | None:
    """A small JPEG, if the photograph is still there."""
    try:
        picture = open_picture(path, side)
    except Unreadable:
        return None
    picture.thumbnail((side, side))
    picture.save(stored := io.BytesIO(), "JPEG", quality=80, comment=b"")
    return stored.getvalue()
