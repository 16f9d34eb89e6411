"""SigLIP's and DINOv2's image encoders in ONNX, from their publishers' weights, also in 8 bits.

A few channels of a transformer's rows are far larger than the others, which 8 bits would round to
nothing. So between the blocks the rows are turned, to spread each channel over all. The turn is
folded into the weights, and costs no time. The idea is QuaRot's (Ashkboos et al., 2024).
"""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import onnx
import onnxruntime
from scipy import fft

from common import device
from common.embedding.hub import Located, Weights, tower_config
from common.embedding.onnx_graph import Graph
from common.embedding.preprocessing import preprocessing_of

# GELU gives nothing below -0.17, so a row's largest value bounds its size.
LEAST_SCALE = 0.2
ON_CPU = ["CPUExecutionProvider"]


def turned(rows: np.ndarray) -> np.ndarray:
    """A rotation that leaves (1, 1, ...) in place, and so commutes with layer normalisation."""
    waves, width = fft.rfft(rows), rows.shape[-1]
    chirp = np.exp(1j * np.pi * np.arange(waves.shape[-1]) ** 2 / width)
    return fft.irfft(waves * chirp.astype(waves.dtype), width)


class _Tower:
    BLOCKS: str
    GELU: str
    # The normalisation and the layers that read it; then the layer that writes, and any gain.
    ATTENTION: tuple[tuple[str, ...], ...]
    PERCEPTRON: tuple[tuple[str, ...], ...]

    def __init__(
        self, stored: Weights, config: dict[str, Any], size: tuple[int, int], weight_bits: int
    ) -> None:
        self.graph = Graph("input", np.float32, ("tiles", *size, 3))
        self.stored, self.config, self.size, self.weight_bits = stored, config, size, weight_bits
        self.width, self.heads = config["hidden_size"], config["num_attention_heads"]

    def dense(self, rows: str, kernel: np.ndarray, bias: np.ndarray, bits: int = 0) -> str:
        """`bits` are those of the weights, and 0 is float32."""
        graph, top = self.graph, None
        if not bits:
            return graph("Add", graph("MatMul", rows, kernel.T), bias)
        if kernel.shape[1] > len(kernel):
            # In a perceptron a few tokens are a thousand times larger, so each gets its own scale.
            top = graph("Max", graph("ReduceMax", rows, [-1]), LEAST_SCALE)
            rows = graph("Div", rows, top)
        steps = np.abs(kernel).max(axis=1).clip(1e-30) / (2 ** (bits - 1) - 1)
        rounded, step, zero = graph("DynamicQuantizeLinear", rows, outputs=3)
        sums = graph("MatMulInteger", rounded, np.rint(kernel.T / steps).astype(np.int8), zero)
        sums = graph("Cast", sums, to=onnx.TensorProto.FLOAT)
        product = graph("Mul", sums, graph("Mul", step, steps))
        return graph("Add", graph("Mul", product, top) if top else product, bias)

    def layer(self, rows: str, name: str) -> str:
        return self.dense(rows, *self.stored.pair(name))

    def normalised(self, rows: str, name: str = "") -> str:
        pair = self.stored.pair(name) if name else [np.ones(self.width)]
        epsilon = float(self.config["layer_norm_eps"])
        return self.graph("LayerNormalization", rows, *pair, epsilon=epsilon)

    def attended(self, queries: str, keys: str, values: str) -> str:
        graph, size = self.graph, self.width // self.heads

        def by_head(rows: str, order: tuple[int, ...] = (0, 2, 1, 3)) -> str:
            return graph("Transpose", graph("Reshape", rows, (0, 0, self.heads, size)), perm=order)

        products = graph("MatMul", by_head(queries), by_head(keys, (0, 2, 3, 1)))
        shares = graph("Softmax", graph("Mul", products, size**-0.5))
        mixed = graph("Transpose", graph("MatMul", shares, by_head(values)), perm=(0, 2, 1, 3))
        return graph("Reshape", mixed, (0, 0, self.width))

    def block(self, rows: str, number: int) -> str:
        """From turned rows to turned rows. The first block loses too much by 8 bits."""
        bits = self.weight_bits * bool(number)

        def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
            return self.stored.pair(f"{self.BLOCKS}.{number}.{name}")

        def read(norm: str, *layers: str) -> list[str]:
            (scale, shift), plain = pair(norm), self.normalised(rows)
            folded = ((turned(w * scale), bias + w @ shift) for w, bias in map(pair, layers))
            return [self.dense(plain, *each, bits) for each in folded]

        def added(inner: str, layer: str, gain: str = "") -> str:
            kernel, bias = pair(layer)
            gains = self.stored[f"{self.BLOCKS}.{number}.{gain}"] if gain else np.float32(1)
            change = self.dense(inner, turned(kernel.T * gains).T, turned(bias * gains), bits)
            return self.graph("Add", rows, change)

        rows = added(self.attended(*read(*self.ATTENTION[0])), *self.ATTENTION[1])
        hidden = self.graph("Gelu", *read(*self.PERCEPTRON[0]), approximate=self.GELU)
        return added(hidden, *self.PERCEPTRON[1])

    def as_rows(self, planes: str) -> str:
        return self.graph("Transpose", self.graph("Reshape", planes, (0, 0, -1)), perm=(0, 2, 1))

    def patches(self, name: str) -> str:
        graph, (kernel, bias) = self.graph, self.stored.pair(name)
        planes = graph("Transpose", graph.source, perm=(0, 3, 1, 2))
        return self.as_rows(graph("Conv", planes, kernel, bias, strides=kernel.shape[2:]))

    def tokens(self) -> str:
        raise NotImplementedError

    def pooled(self, rows: str) -> str:
        raise NotImplementedError

    def model(self) -> onnx.ModelProto:
        turn, blocks = turned(np.eye(self.width)), range(self.config["num_hidden_layers"])
        rows = reduce(self.block, blocks, self.graph("MatMul", self.tokens(), turn))
        rows = self.graph("MatMul", rows, turn.T)
        return self.graph.model({"vectors": (self.pooled(rows), ("tiles", self.width))})


class _Siglip(_Tower):
    BLOCKS, GELU = "encoder.layers", "tanh"
    ATTENTION = ("layer_norm1", *(f"self_attn.{n}_proj" for n in "qkv")), ("self_attn.out_proj",)
    PERCEPTRON = ("layer_norm2", "mlp.fc1"), ("mlp.fc2",)

    def tokens(self) -> str:
        positions = self.stored["embeddings.position_embedding.weight"]
        return self.graph("Add", self.patches("embeddings.patch_embedding"), positions)

    def pooled(self, rows: str) -> str:
        parts = (
            np.split(self.stored[f"head.attention.in_proj_{n}"], 3) for n in ("weight", "bias")
        )
        (kernel, bias), *others = zip(*parts, strict=True)
        query = self.graph("Identity", self.stored["head.probe"] @ kernel.T + bias)
        rows = self.normalised(rows, "post_layernorm")
        rows = self.attended(query, *(self.dense(rows, *each) for each in others))
        rows = self.layer(rows, "head.attention.out_proj")
        hidden = self.layer(self.normalised(rows, "head.layernorm"), "head.mlp.fc1")
        change = self.layer(self.graph("Gelu", hidden, approximate=self.GELU), "head.mlp.fc2")
        return self.graph("LpNormalization", self.graph("Flatten", self.graph("Add", rows, change)))


class _Dinov2(_Tower):
    BLOCKS, GELU = "encoder.layer", "none"
    ATTENTION = (
        ("norm1", *(f"attention.attention.{n}" for n in ("query", "key", "value"))),
        ("attention.output.dense", "layer_scale1.lambda1"),
    )
    PERCEPTRON = ("norm2", "mlp.fc1"), ("mlp.fc2", "layer_scale2.lambda1")

    def tokens(self) -> str:
        graph, stored = self.graph, self.stored
        first, grid = np.split(stored["embeddings.position_embeddings"], [1], axis=1)
        planes = grid[0].T.reshape(1, self.width, round(grid.shape[1] ** 0.5), -1)
        sides = (side // self.config["patch_size"] for side in self.size)
        positions = graph("Resize", planes, "", "", (1, self.width, *sides), mode="cubic")
        rows = graph(
            "Add", self.patches("embeddings.patch_embeddings.projection"), self.as_rows(positions)
        )
        for_each_tile = graph("Concat", graph("Shape", rows, end=1), (1, 1), axis=0)
        class_token = graph("Expand", stored["embeddings.cls_token"] + first, for_each_tile)
        return graph("Concat", class_token, rows, axis=1)

    def pooled(self, rows: str) -> str:
        return self.normalised(self.graph("Gather", rows, 0, axis=1), "layernorm")


def tower_of(located: Located, size: tuple[int, int], weight_bits: int = 0) -> onnx.ModelProto:
    """From normalised pixels of `size` to `vectors`. A batch shares the scales of its 8 bits."""
    if located.is_siglip:
        stored = Weights(located, "vision_model.")
        return _Siglip(stored, tower_config(located, "vision"), size, weight_bits).model()
    return _Dinov2(Weights(located), located.config("config.json"), size, weight_bits).model()


def _overflows() -> bool:
    """Without the VNNI instructions, an x86 processor adds pairs of such products in 16 bits."""
    graph = Graph("rows", np.uint8, (4, 16))
    sums = graph("MatMulInteger", graph.source, np.full((16, 16), 127, np.int8))
    model = graph.model({"sums": (graph("Cast", sums, to=onnx.TensorProto.FLOAT), None)})
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=ON_CPU)
    return session.run(None, {"rows": np.full((4, 16), 255, np.uint8)})[0].max() < 16 * 255 * 127


@lru_cache(maxsize=2)
class QuickModel:
    """Each tile runs alone on one thread, so that no vector depends on the others of its batch."""

    def __init__(self, located: Located) -> None:
        self.preprocessing, options = preprocessing_of(located), onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # This takes slower products that cannot overflow, and gives the same vectors.
        options.add_session_config_entry("session.x64quantprecision", str(int(_overflows())))
        tower = tower_of(located, self.preprocessing.size, weight_bits=8).SerializeToString()
        self._session = onnxruntime.InferenceSession(tower, options, ON_CPU)

    def _vector(self, tile: np.ndarray) -> np.ndarray:
        pixels = tile[None] * np.float32(self.preprocessing.scale) + self.preprocessing.offset
        return self._session.run(None, {"input": pixels.astype(np.float32)})[0][0]

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        with ThreadPoolExecutor(device.thread_count()) as pool:
            return np.array([*pool.map(self._vector, tiles)])
