"""Any image encoder in Keras, in float32, with its publisher's pooling."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf

from common import device
from common.data.rows import blocks
from common.embedding.hub import Located, load_from
from common.embedding.preprocessing import BATCH, preprocessing_of
from common.embedding.siglip import ImageTower
from common.errors import UserError

# These begin their sequence with a class token. Any other output is averaged.
CLASS_TOKENS = ("DINOV2", "DINOV3", "ViT", "DeiT")


def _deepest(outputs: list[Any], located: Located) -> int:
    """Of the maps that a pyramid's stages give, it is the smallest."""
    if len(outputs) == 1:
        return 0
    if any(len(each.shape) != 4 for each in outputs):
        raise UserError(
            f"the encoder {located.record['name']} has {len(outputs)} outputs, and does not say "
            "which describes the picture: choose another"
        )
    return min(range(len(outputs)), key=lambda n: (outputs[n].shape[1], -outputs[n].shape[3], -n))


def pooled_backbone(located: Located, size: tuple[int, int]) -> Callable[[tf.Tensor], tf.Tensor]:
    backbone = load_from(located, "models.Backbone", image_shape=(*size, 3), dtype="float32")
    if len(backbone.inputs) != 1 or len(backbone.inputs[0].shape) != 4:
        raise UserError(f"{located.record['name']} is not an encoder of images alone")
    name = next(iter(backbone.input)) if isinstance(backbone.input, dict) else None
    has_class_token = type(backbone).__name__.startswith(CLASS_TOKENS)
    chosen = 0
    if located.recipe > 1:
        has_class_token &= getattr(backbone, "use_class_token", True)
        chosen = _deepest(tf.nest.flatten(backbone.output), located)

    def pooled(images: tf.Tensor) -> tf.Tensor:
        outputs = tf.nest.flatten(backbone({name: images} if name else images, training=False))[
            chosen
        ]
        if has_class_token and outputs.shape.rank == 3:
            return outputs[:, 0]
        return tf.reduce_mean(outputs, axis=list(range(1, outputs.shape.rank - 1)))

    return pooled


@lru_cache(maxsize=2)
class ImageModel:
    """The last two stay in memory, for programs that classify a few photographs at a time."""

    def __init__(self, located: Located, place: str) -> None:
        self.preprocessing = steps = preprocessing_of(located)
        self._place = place
        # SigLIP's tower chooses for itself what XLA compiles.
        self._uses_xla = not located.is_siglip
        network = (ImageTower if located.is_siglip else pooled_backbone)(located, steps.size)
        scale, offset = np.float32(steps.scale), np.float32(steps.offset)
        self._encode = tf.function(
            lambda pixels: network(tf.cast(pixels, tf.float32) * scale + offset),
            jit_compile=self._uses_xla,
            autograph=False,
        )

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        with device.working_on(self._place, tf32=False):
            return np.concatenate([self._of_batch(tiles[b]) for b in blocks(len(tiles), BATCH)])

    def _of_batch(self, tiles: np.ndarray) -> np.ndarray:
        """XLA compiles for each size, so it gets whole batches or single tiles."""
        if not self._uses_xla:
            return self._encode(tiles).numpy()
        if 2 * len(tiles) <= BATCH:
            return np.concatenate([self._encode(tile[None]) for tile in tiles])
        return self._encode(np.resize(tiles, (BATCH, *tiles.shape[1:]))).numpy()[: len(tiles)]
