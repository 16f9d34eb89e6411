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
from common.settings import IMAGE_ENCODER, RECIPE, TEXT_ENCODER


class _Pretrained(TransformerMixin, BaseEstimator):
    def fit(self, X: object = None, y: object = None) -> Self:
        """There is nothing to learn."""
        return self

    def _width(self) -> int:
        raise NotImplementedError

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Such as imageencoder0, imageencoder1 and so on."""
        stem = type(self).__name__.lower()
        return np.array([f"{stem}{column}" for column in range(self._width())], object)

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
    """From the paths of photographs to features, as --image_encoder and --encoder_recipe say."""

    def __init__(self, encoder: str = IMAGE_ENCODER, recipe: int = RECIPE) -> None:
        self.encoder, self.recipe = encoder, recipe

    def _embedder(self) -> Embedder:
        return Embedder(image_encoder=str(self.encoder), recipe=self.recipe)

    def _width(self) -> int:
        return self._embedder().image_width()

    def transform(self, X: Iterable[str | os.PathLike]) -> np.ndarray:
        return self._embedder().images([*map(Path, self._items(X))]).vectors


class TextEncoder(_Pretrained):
    """From texts of any length to unit vectors, as --text_encoder and --encoder_recipe say."""

    def __init__(self, encoder: str = TEXT_ENCODER, recipe: int = RECIPE) -> None:
        self.encoder, self.recipe = encoder, recipe

    def _vectors(self, texts: list[str]) -> np.ndarray:
        embedder = Embedder(text_encoder=str(self.encoder), recipe=self.recipe)
        return embedder.texts([[text] for text in texts])[0]

    def _width(self) -> int:
        return self._vectors(["a"]).shape[1]

    def transform(self, X: Iterable[str]) -> np.ndarray:
        return self._vectors(self._items(X))
