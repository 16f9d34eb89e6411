"""The style, size and saving that all figures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

from common.files import atomic

COLUMN_INCHES = 3.5
# For class names in scripts that matplotlib's own font lacks.
WIDER_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "WenQuanYi Zen Hei")

# A file, whose ending gives the format, or a stream, which gets a PNG.
Target = Path | BinaryIO


@cache
def _fonts() -> list[str]:
    installed = font_manager.get_font_names()
    return ["DejaVu Sans", *(name for name in WIDER_FONTS if name in installed)]


@contextmanager
def drawing(target: Target, height: float, width: float = COLUMN_INCHES) -> Iterator[Figure]:
    """Sized for one column of a paper."""
    style = {
        "font.size": 7,
        "font.family": _fonts(),
        # Class names are users' text, so a $ in one must not start a formula.
        "text.parse_math": False,
        "axes.titlesize": 7,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        # Publishers refuse the Type 3 fonts that are the default.
        "pdf.fonttype": 42,
    }
    # A letter that every font lacks is drawn as a box, which is no reason for a warning.
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        yield (figure := Figure((width, height), dpi=200, layout="constrained"))
        if isinstance(target, Path):
            with atomic(target) as partial:
                figure.savefig(partial)
        else:
            figure.savefig(target, format="png")
