"""Opening a photograph as a viewer would show it."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")


class Unreadable(Exception):
    """Its text says why, in a few words."""


def open_picture(path: Path, least_side: int | None = None) -> Image.Image:
    """Upright, in RGB, on white. A large JPEG is decoded smaller, but never under `least_side`."""
    too_large = Unreadable(f"over the limit of {MAX_PIXELS // 10**6} million pixels")
    try:
        with Image.open(path, formats=FORMATS) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise too_large
            if least_side:
                picture.draft(None, (least_side, least_side))
            return _in_rgb(ImageOps.exif_transpose(picture))
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except UnidentifiedImageError:
        heic = path.suffix.lower() in (".heic", ".heif")
        raise Unreadable(
            "HEIC: export it as JPEG" if heic else "not a known kind of image"
        ) from None
    # Pillow reports damage by all of these.
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise Unreadable(getattr(error, "strerror", None) or "damaged or cut short") from error


def _in_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip these to white.
        values = np.nan_to_num(np.asarray(picture, np.float32))
        white = (
            65535 if picture.mode != "F" or values.max() > 255 else 255 if values.max() > 1 else 1
        )
        picture = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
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
