"""Frames as a fixed camera gives them: one background, with a subject somewhere in it, or none."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from sklearn.datasets import load_sample_image

# The subject's share of the frame's width lies between these.
USUAL = (0.35, 0.6)


def frame_of(
    subject: Path | None, seed: int, shares: tuple[float, float] = USUAL, zoom: int = 1
) -> tuple[Image.Image, list[float]]:
    """With the subject's box, as MegaDetector gives one. `zoom` times 640 is the frame's width."""
    frame, box = Image.fromarray(load_sample_image("china.jpg")), []
    frame = frame.resize((zoom * frame.width, zoom * frame.height))
    random = np.random.default_rng(seed)
    if subject:
        picture = Image.open(subject).convert("RGB")
        scale = random.uniform(*shares) * frame.width / max(picture.size)
        picture = picture.resize((int(scale * picture.width), int(scale * picture.height)))
        ImageDraw.Draw(mask := Image.new("L", picture.size)).ellipse((0, 0, *mask.size), 255)
        left, top = random.integers(np.subtract(frame.size, picture.size) + 1).tolist()
        frame.paste(picture, (left, top), mask.filter(ImageFilter.GaussianBlur(6)))
        box = np.divide([left, top, *picture.size], frame.size * 2).round(4).tolist()
    return ImageEnhance.Brightness(frame).enhance(random.uniform(0.7, 1.2)), box


def write_frames(subjects: Sequence[Path | None], folder: Path) -> list[Path]:
    """A frame for each subject, the same every time. None gives an empty one."""
    paths = [folder / f"{number}.jpg" for number in range(len(subjects))]
    for number, (subject, path) in enumerate(zip(subjects, paths, strict=True)):
        frame_of(subject, number)[0].save(path, quality=90)
    return paths
