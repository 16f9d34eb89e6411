"""SigLIP's and SigLIP 2's two towers as Keras models, from the publisher's files.

For speed on a CPU, a batch's tokens are the rows of one matrix. Its products are left bare, which
oneDNN does fastest, and XLA fuses whatever lies between two of them.
"""

import string
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from common.embedding.hub import Located, Weights, tower_config
from common.errors import UserError

BLOCK_LAYERS = ("layer_norm1", "self_attn.out_proj", "layer_norm2", "mlp.fc1", "mlp.fc2")
HEAD_LAYERS = ("attention.out_proj", "layernorm", "mlp.fc1", "mlp.fc2")


fused = tf.function(jit_compile=True, autograph=False)


@fused
def _normalised(rows: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor, epsilon: float) -> tf.Tensor:
    mean, variance = tf.nn.moments(rows, [1], keepdims=True)
    return (rows - mean) * tf.math.rsqrt(variance + epsilon) * scale + shift


@fused
def _added(rows: tf.Tensor, change: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    return rows + (change + bias)


@fused
def _activated(rows: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    return tf.nn.gelu(rows + bias, approximate=True)


@fused
def _by_head(rows: tf.Tensor, bias: tf.Tensor, shape: tuple[int, ...]) -> list[tf.Tensor]:
    """Queries, keys and values, or the last two. `shape` is (length, parts, heads, size)."""
    return tf.unstack(tf.transpose(tf.reshape(rows + bias, (-1, *shape)), (2, 0, 3, 1, 4)))


@fused
def _shares(products: tf.Tensor, size: int) -> tf.Tensor:
    return tf.nn.softmax(products * size**-0.5)


def _attended(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    _, heads, _, size = keys.shape
    shares = _shares(tf.matmul(queries, keys, transpose_b=True), size)
    return tf.reshape(tf.transpose(tf.matmul(shares, values), (0, 2, 1, 3)), (-1, heads * size))


class _Tower(keras.Model):
    """The transformer that both towers have. `part` is "vision" or "text"."""

    def __init__(self, located: Located, part: str) -> None:
        super().__init__(name=f"siglip_{part}", dtype="float32")
        config = tower_config(located, part)
        self.stored, self.width = Weights(located, f"{part}_model."), config["hidden_size"]
        self.heads = config["num_attention_heads"], self.width // config["num_attention_heads"]
        self.epsilon = config["layer_norm_eps"]
        self.positions = self.kept(self.stored["embeddings.position_embedding.weight"])
        self.length = self.positions.shape[0]
        self.pairs: dict[str, tuple[keras.Variable, keras.Variable]] = {}
        self.blocks = [f"encoder.layers.{n}" for n in range(config["num_hidden_layers"])]
        for block in self.blocks:
            parts = (self.stored.pair(f"{block}.self_attn.{each}_proj") for each in "qkv")
            self.keep(f"{block}.in_proj", *map(np.concatenate, zip(*parts, strict=True)))
            self.read(*(f"{block}.{name}" for name in BLOCK_LAYERS))
        self.built = True

    def kept(self, values: np.ndarray) -> keras.Variable:
        return keras.Variable(values, dtype="float32", trainable=False)

    def keep(self, name: str, kernel: np.ndarray, bias: np.ndarray) -> None:
        self.pairs[name] = self.kept(kernel), self.kept(bias)

    def read(self, *names: str) -> None:
        for name in names:
            self.keep(name, *self.stored.pair(name))

    def product(self, rows: tf.Tensor, name: str) -> tuple[tf.Tensor, tf.Tensor]:
        """With the bias that is still to be added. A kernel has a row for each output."""
        kernel, bias = map(tf.convert_to_tensor, self.pairs[name])
        return tf.matmul(rows, kernel, transpose_b=True), bias

    def normalised(self, rows: tf.Tensor, name: str) -> tf.Tensor:
        return _normalised(rows, *map(tf.convert_to_tensor, self.pairs[name]), self.epsilon)

    def with_perceptron(self, rows: tf.Tensor, normalisation: str, name: str) -> tf.Tensor:
        hidden = _activated(*self.product(self.normalised(rows, normalisation), f"{name}.fc1"))
        return _added(rows, *self.product(hidden, f"{name}.fc2"))

    def encoded(self, tokens: tf.Tensor) -> tf.Tensor:
        """From (batch, length, width) to a row for each token."""
        rows = tf.reshape(tokens + self.positions, (-1, self.width))
        for block in self.blocks:
            inner = self.product(self.normalised(rows, f"{block}.layer_norm1"), f"{block}.in_proj")
            inner = _attended(*_by_head(*inner, (self.length, 3, *self.heads)))
            rows = _added(rows, *self.product(inner, f"{block}.self_attn.out_proj"))
            rows = self.with_perceptron(rows, f"{block}.layer_norm2", f"{block}.mlp")
        return rows


class ImageTower(_Tower):
    """From normalised pixels of `size` to unit vectors."""

    def __init__(self, located: Located, size: tuple[int, int]) -> None:
        super().__init__(located, "vision")
        kernel, bias = self.stored.pair("embeddings.patch_embedding")
        self.patch = kernel.shape[-1]
        if (size[0] // self.patch) * (size[1] // self.patch) != self.length:
            raise UserError(f"{located.record['name']} does not take the size that it states")
        self.keep("patches", kernel.transpose(0, 2, 3, 1).reshape(len(bias), -1), bias)

        # The pooling head attends to the patches from one learned query.
        kernel, bias = (self.stored[f"head.attention.in_proj_{n}"] for n in ("weight", "bias"))
        query = self.stored["head.probe"] @ kernel[: self.width].T + bias[: self.width]
        self.query = self.kept(query.reshape(1, self.heads[0], 1, -1))
        self.keep("head.in_proj", kernel[self.width :], bias[self.width :])
        self.read("post_layernorm", *(f"head.{name}" for name in HEAD_LAYERS))

    def call(self, pixels: tf.Tensor) -> tf.Tensor:
        side = self.patch
        down, across = (each // side for each in pixels.shape[1:3])
        grid = tf.reshape(pixels[:, : down * side, : across * side], (-1, side, across, side * 3))
        patches = tf.reshape(tf.transpose(grid, (0, 2, 1, 3)), (-1, side * side * 3))
        tokens = tf.reshape(
            tf.add(*self.product(patches, "patches")), (-1, self.length, self.width)
        )
        rows = self.normalised(self.encoded(tokens), "post_layernorm")
        keys, values = _by_head(*self.product(rows, "head.in_proj"), (self.length, 2, *self.heads))
        pooled = _attended(tf.convert_to_tensor(self.query), keys, values)
        pooled = tf.add(*self.product(pooled, "head.attention.out_proj"))
        return tf.math.l2_normalize(self.with_perceptron(pooled, "head.layernorm", "head.mlp"), 1)


class Tokenizer:
    """A text is lower case, has an end token, and is cut or padded to exactly `window`."""

    def __init__(self, located: Located, window: int) -> None:
        from sentencepiece import SentencePieceProcessor

        if not (path := next(Path(located.preset).glob("*.model"), None)):
            raise UserError(f"{located.record['name']} has no tokenizer.model or spiece.model")
        self._pieces, self._window = SentencePieceProcessor(str(path)), window
        stated = located.config("tokenizer_config.json")
        self._padding = self._pieces.piece_to_id(stated.get("pad_token", "<pad>"))
        # The first SigLIP was trained without punctuation.
        unread = string.punctuation * (stated.get("tokenizer_class") == "SiglipTokenizer")
        self._without_unread = str.maketrans("", "", unread)

    def __call__(self, text: str) -> list[int]:
        words = " ".join(text.lower().translate(self._without_unread).split())
        ids = [*self._pieces.encode(words)[: self._window - 1], self._pieces.eos_id()]
        return ids + [self._padding] * (self._window - len(ids))


class TextTower(_Tower):
    """From texts to unit vectors, which are read at the window's last position."""

    def __init__(self, located: Located) -> None:
        super().__init__(located, "text")
        self.read("final_layer_norm", "head")
        self.tokenizer = Tokenizer(located, self.length)

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        last = self.encoded(tokens)[self.length - 1 :: self.length]
        vectors = tf.add(*self.product(self.normalised(last, "final_layer_norm"), "head"))
        return tf.math.l2_normalize(vectors, 1)

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        ids = np.array([*map(self.tokenizer, texts)])
        # The table of tokens is half of SigLIP 2's weights, so only these rows are read.
        return self(self.stored.rows("embeddings.token_embedding.weight", ids)).numpy()
