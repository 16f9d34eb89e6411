"""From a picture to an encoder's pixels, at its publisher's size and normalisation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from common.embedding.hub import Located, load_from
from common.errors import UserError

USUAL_SIDE, MOST_TILES, BATCH = 224, 7, 8
RESAMPLING = {"nearest": Image.Resampling.NEAREST, "bilinear": Image.Resampling.BILINEAR}


@dataclass(frozen=True)
class Preprocessing:
    """Resize the whole picture to `size`, then map each channel's 0 to 255 by scale and offset.

    A picture that is twice as long as it is wide, or more, becomes a row of tiles of that size.
    The first recipe crops the middle instead, as most publishers do.
    """

    size: tuple[int, int]
    # The shorter side before the crop, or else the whole (height, width) before it.
    resized: int | tuple[int, int]
    resample: int
    scale: Any
    offset: Any
    # How half of an odd margin becomes whole pixels. One pixel moves a ResNet's vector by 2%.
    halving: Callable[[float], int] = math.floor
    recipe: int = 1
    most_tiles: int = 1

    def pixels(self, picture: Image.Image) -> np.ndarray:
        """A stack of tiles, whose vectors are to be `pooled`."""
        height, width = self.size
        if self.recipe == 1:
            from common.migrations.recipes import middle_of

            return middle_of(picture, self)[None]
        # An odd number, so that the middle of the picture is never cut in two.
        across, down = (
            min(2 * (long // (2 * short)) + 1, self.most_tiles)
            for long, short in (picture.size, picture.size[::-1])
        )
        whole = np.asarray(picture.resize((across * width, down * height), self.resample))
        tiles = whole.reshape(down, height, across, width, 3).swapaxes(1, 2)
        return tiles.reshape(-1, height, width, 3)

    def pooled(self, vectors: np.ndarray) -> np.ndarray:
        """Tiles that are alike share one weight, so a subject is not diluted by its background."""
        if self.recipe < 3 or len(vectors) == 1:
            return vectors.mean(axis=0)
        directions = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30)
        return (1 / (directions @ directions.T).clip(0).sum(axis=1).clip(1)) @ vectors


def _normalising(mean: Any, deviation: Any, rescale: float = 1 / 255) -> tuple[Any, Any]:
    return rescale / np.array(deviation), -np.array(mean) / deviation


def _sides(size: Any) -> tuple[int, int]:
    return (size["height"], size["width"]) if isinstance(size, dict) else (size, size)


def _publishers(located: Located) -> Preprocessing:
    """KerasHub's own converters resize otherwise than timm and transformers do."""
    if timm := located.config("config.json").get("pretrained_cfg"):
        size = tuple(timm["input_size"][1:])
        resample = RESAMPLING.get(timm["interpolation"], Image.Resampling.BICUBIC)
        shorter = int(min(size) / timm.get("crop_pct", 1))
        return Preprocessing(
            size, shorter, resample, *_normalising(timm["mean"], timm["std"]), round
        )
    if stated := located.config("preprocessor_config.json"):
        size, crops = stated.get("size", USUAL_SIDE), stated.get("do_center_crop")
        if isinstance(size, dict) and "shortest_edge" in size:
            resized = size = size["shortest_edge"]
        else:
            resized = _sides(size)
        normalises = stated.get("do_normalize", True)
        moments = (stated["image_mean"], stated["image_std"]) if normalises else (0, 1)
        return Preprocessing(
            _sides(stated["crop_size"] if crops else size),
            resized,
            stated.get("resample", Image.Resampling.BILINEAR),
            *_normalising(moments[0], moments[1], stated.get("rescale_factor", 1 / 255)),
        )
    converter = load_from(located, "layers.ImageConverter")
    if converter is None:
        raise UserError(f"{located.record['name']} does not say how to prepare an image for it")
    size = tuple(converter.image_size or (USUAL_SIDE, USUAL_SIDE))
    return Preprocessing(
        size,
        max(size) if converter.crop_to_aspect_ratio else size,
        RESAMPLING.get(converter.interpolation, Image.Resampling.BICUBIC),
        1.0 if converter.scale is None else converter.scale,
        0.0 if converter.offset is None else converter.offset,
    )


def preprocessing_of(located: Located) -> Preprocessing:
    # SigLIP learned from pictures of every shape, each squashed whole.
    tiles = 1 if located.is_siglip else MOST_TILES
    return replace(_publishers(located), recipe=located.recipe, most_tiles=tiles)
