"""Frames as a fixed camera gives them: one background, with a subject somewhere in it, or none."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from sklearn.datasets import load_sample_image

# The subject's share of the frame's width lies between these.
SMALLEST, LARGEST = 0.35, 0.6


def _frame(subject: Path | None, random: np.random.Generator) -> Image.Image:
    frame = Image.fromarray(load_sample_image("china.jpg"))
    if subject:
        picture = Image.open(subject).convert("RGB")
        scale = random.uniform(SMALLEST, LARGEST) * frame.width / max(picture.size)
        picture = picture.resize((int(scale * picture.width), int(scale * picture.height)))
        ImageDraw.Draw(mask := Image.new("L", picture.size)).ellipse((0, 0, *mask.size), 255)
        left, top = random.integers(np.subtract(frame.size, picture.size) + 1).tolist()
        frame.paste(picture, (left, top), mask.filter(ImageFilter.GaussianBlur(6)))
    return ImageEnhance.Brightness(frame).enhance(random.uniform(0.7, 1.2))


def write_frames(subjects: Sequence[Path | None], folder: Path) -> list[Path]:
    """A frame for each subject, the same every time. None gives an empty one."""
    paths = [folder / f"{number}.jpg" for number in range(len(subjects))]
    for number, (subject, path) in enumerate(zip(subjects, paths, strict=True)):
        _frame(subject, np.random.default_rng(number)).save(path, quality=90)
    return paths
