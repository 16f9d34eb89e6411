"""The encoders as scikit-learn transformers. They need the `encoders` extra."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from common.embedding.embedder import Embedder
from common.errors import UserError
from common.settings import IMAGE_ENCODER, TEXT_ENCODER


class _Pretrained(TransformerMixin, BaseEstimator):
    def fit(self, X: object = None, y: object = None) -> Self:
        """There is nothing to learn."""
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.input_tags.string, tags.input_tags.two_d_array = False, True, False
        return tags

    @staticmethod
    def _items(X: Iterable) -> list[str]:
        items = np.ravel(np.array(X if hasattr(X, "shape") else list(X), object)).tolist()
        if (
            isinstance(X, str)
            or not items
            or not all(isinstance(e, str | os.PathLike) for e in items)
        ):
            raise UserError("X must be a list of at least one path or text")
        return list(map(os.fspath, items))


class ImageEncoder(_Pretrained):
    """From the paths of photographs to features. `encoder` is as for --image_encoder."""

    def __init__(self, encoder: str = IMAGE_ENCODER) -> None:
        self.encoder = encoder

    def transform(self, X: Iterable[str | os.PathLike]) -> np.ndarray:
        return (
            Embedder(image_encoder=str(self.encoder)).images([*map(Path, self._items(X))]).vectors
        )


class TextEncoder(_Pretrained):
    """From texts of any length to unit vectors. `encoder` is as for --text_encoder."""

    def __init__(self, encoder: str = TEXT_ENCODER) -> None:
        self.encoder = encoder

    def transform(self, X: Iterable[str]) -> np.ndarray:
        return Embedder(text_encoder=str(self.encoder)).texts([[text] for text in self._items(X)])[
            0
        ]
