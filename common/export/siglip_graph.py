"""SigLIP's image tower in ONNX, straight from the publisher's weights.

The Keras port is laid out for XLA, which the converter cannot follow. This one uses the
operators that onnxruntime has fast kernels for.
"""

import numpy as np
import onnx

from common.embedding.hub import Located
from common.embedding.siglip import tower_config
from common.embedding.vision_language import Weights
from common.export.graph import Graph


class _Tower:
    def __init__(self, located: Located, size: tuple[int, int]) -> None:
        self.graph = Graph("input", np.float32, ("tiles", *size, 3))
        self.stored, self.config = (
            Weights(located, "vision_model."),
            tower_config(located, "vision"),
        )
        self.width, self.heads = self.config["hidden_size"], self.config["num_attention_heads"]

    def dense(self, rows: str, kernel: np.ndarray, bias: np.ndarray) -> str:
        return self.graph("Add", self.graph("MatMul", rows, kernel.T), bias)

    def layer(self, rows: str, name: str) -> str:
        return self.dense(rows, *self.stored.pair(name))

    def normalised(self, rows: str, name: str) -> str:
        epsilon = float(self.config["layer_norm_eps"])
        return self.graph("LayerNormalization", rows, *self.stored.pair(name), epsilon=epsilon)

    def attended(self, queries: str, keys: str, values: str) -> str:
        graph, size = self.graph, self.width // self.heads

        def by_head(rows: str, order: tuple[int, ...] = (0, 2, 1, 3)) -> str:
            return graph("Transpose", graph("Reshape", rows, (0, 0, self.heads, size)), perm=order)

        products = graph("MatMul", by_head(queries), by_head(keys, (0, 2, 3, 1)))
        shares = graph("Softmax", graph("Mul", products, size**-0.5))
        mixed = graph("Transpose", graph("MatMul", shares, by_head(values)), perm=(0, 2, 1, 3))
        return graph("Reshape", mixed, (0, 0, self.width))

    def with_perceptron(self, rows: str, normalisation: str, name: str) -> str:
        hidden = self.layer(self.normalised(rows, normalisation), f"{name}.fc1")
        change = self.layer(self.graph("Gelu", hidden, approximate="tanh"), f"{name}.fc2")
        return self.graph("Add", rows, change)

    def tokens(self) -> str:
        graph, (kernel, bias) = self.graph, self.stored.pair("embeddings.patch_embedding")
        planes = graph("Transpose", graph.source, perm=(0, 3, 1, 2))
        patches = graph("Conv", planes, kernel, bias, strides=kernel.shape[2:])
        rows = graph("Transpose", graph("Reshape", patches, (0, self.width, -1)), perm=(0, 2, 1))
        return graph("Add", rows, self.stored["embeddings.position_embedding.weight"])

    def block(self, rows: str, name: str) -> str:
        inner = self.normalised(rows, f"{name}.layer_norm1")
        inner = self.attended(*(self.layer(inner, f"{name}.self_attn.{n}_proj") for n in "qkv"))
        rows = self.graph("Add", rows, self.layer(inner, f"{name}.self_attn.out_proj"))
        return self.with_perceptron(rows, f"{name}.layer_norm2", f"{name}.mlp")

    def pooled(self, rows: str) -> str:
        parts = (
            np.split(self.stored[f"head.attention.in_proj_{n}"], 3) for n in ("weight", "bias")
        )
        (kernel, bias), *others = zip(*parts, strict=True)
        query = self.graph("Identity", self.stored["head.probe"] @ kernel.T + bias)
        rows = self.normalised(rows, "post_layernorm")
        rows = self.attended(query, *(self.dense(rows, *each) for each in others))
        rows = self.layer(rows, "head.attention.out_proj")
        rows = self.graph("Flatten", self.with_perceptron(rows, "head.layernorm", "head.mlp"))
        return self.graph("LpNormalization", rows)


def siglip_model(located: Located, size: tuple[int, int]) -> onnx.ModelProto:
    """From normalised pixels of `size` to `vectors` of unit length."""
    rows = (tower := _Tower(located, size)).tokens()
    for number in range(tower.config["num_hidden_layers"]):
        rows = tower.block(rows, f"encoder.layers.{number}")
    return tower.graph.model({"vectors": (tower.pooled(rows), ("tiles", tower.width))})
