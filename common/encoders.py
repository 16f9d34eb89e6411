"""The encoders as scikit-learn transformers. They need the `encoders` extra."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from common.data.given_pictures import as_pictures
from common.embedding.embedder import Embedder
from common.errors import UserError
from common.settings import IMAGE_ENCODER, RECIPE, TEXT_ENCODER


def _column(X: Any) -> Any:
    """A pipeline may hand over a table of one column, and a program an iterator."""
    if isinstance(X, Iterator) and not hasattr(X, "read"):
        X = list(X)
    if isinstance(X, list) and X and isinstance(X[0], list | tuple):
        return [cell for row in X for cell in row]
    is_table = getattr(X, "ndim", 0) == 2
    return (np.ravel(X) if np.asarray(X).dtype.kind in "OU" else [X]) if is_table else X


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


class ImageEncoder(_Pretrained):
    """From pictures to features, as --image_encoder and --encoder_recipe say."""

    def __init__(self, encoder: str = IMAGE_ENCODER, recipe: int = RECIPE) -> None:
        self.encoder, self.recipe = encoder, recipe

    def _embedder(self) -> Embedder:
        return Embedder(image_encoder=str(self.encoder), recipe=self.recipe)

    def _width(self) -> int:
        return self._embedder().image_width()

    def transform(self, X: Any) -> np.ndarray:
        if not (pictures := as_pictures(_column(X))):
            raise UserError("X must be at least one picture: a path, a PIL image, bytes or pixels")
        return self._embedder().images(pictures).vectors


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
        texts = [] if isinstance(X, str) else [*_column(X)]
        if not texts or not all(isinstance(each, str | os.PathLike) for each in texts):
            raise UserError("X must be a list of at least one text")
        return self._vectors([*map(os.fspath, texts)])
