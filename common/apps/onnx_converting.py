"""ONNX from what TensorFlow computes, and quantizing such a graph."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from onnx import helper
from onnxruntime.quantization import quantize_dynamic

from common.embedding.onnx_graph import Shape
from common.embedding.towers import LEAST_SCALE
from common.errors import UserError

# The converter's newest. What it writes means the same under the file's own.
CONVERTER_OPSET = 18


def converted(
    function: Callable[[Any], dict[str, Any]], shape: Shape, what: str
) -> onnx.ModelProto:
    """`function` maps a float32 tensor of `shape` to named ones. `what` is for messages."""
    import tensorflow as tf
    import tf2onnx

    # It logs as an error each operation that it leaves as it is.
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    signature = [tf.TensorSpec(shape, tf.float32, name="input")]
    traced = tf.function(function, autograph=False)
    model = tf2onnx.convert.from_function(traced, signature, CONVERTER_OPSET)[0]
    replace_nodes(model, _without_erfc)
    if unknown := {node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type)}:
        raise UserError(f"{what} cannot be exported: ONNX has no {', '.join(sorted(unknown))}")
    return model


def replace_nodes(
    model: onnx.ModelProto, in_place_of: Callable[[onnx.NodeProto], list[onnx.NodeProto]]
) -> None:
    nodes = [each for node in model.graph.node for each in in_place_of(node)]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)


def _without_erfc(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """TensorFlow's GELU uses it, and ONNX lacks it."""
    if node.op_type != "Erfc":
        return [node]
    one, erf = f"{node.name}/one", f"{node.name}/erf"
    return [
        helper.make_node("Constant", [], [one], value_float=1.0),
        helper.make_node("Erf", node.input, [erf]),
        helper.make_node("Sub", [one, erf], node.output),
    ]


def _at_unit_scale(product: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The same product, with each row divided by its largest value before, and multiplied after."""
    (rows, kernel), (result,) = product.input, product.output
    axes, least, top, scale, unit, small = (
        f"{result}/{name}" for name in ("axes", "least", "top", "scale", "unit", "small")
    )
    return [
        helper.make_node("Constant", [], [axes], value_ints=[-1]),
        helper.make_node("Constant", [], [least], value_float=LEAST_SCALE),
        helper.make_node("ReduceMax", [rows, axes], [top]),
        helper.make_node("Max", [top, least], [scale]),
        helper.make_node("Div", [rows, scale], [unit]),
        helper.make_node("MatMul", [unit, kernel], [small], product.name),
        helper.make_node("Mul", [small, scale], [result]),
    ]


def quantized(encoder: onnx.ModelProto) -> onnx.ModelProto:
    """onnxruntime gives all of a product's rows one scale.

    Within a transformer's perceptron a few tokens are a thousand times larger than the others,
    which would round to nothing. So those products, which narrow, get a scale for each token.
    """
    matrices = (each for each in encoder.graph.initializer if len(each.dims) == 2)
    narrowing = {each.name for each in matrices if each.dims[0] > each.dims[1]}

    def rescaled(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        narrows = node.op_type == "MatMul" and node.input[1] in narrowing
        return _at_unit_scale(node) if narrows else [node]

    replace_nodes(encoder, rescaled)
    level = logging.root.manager.disable
    # It advises a pass of its own, which these graphs do not need.
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            # With all 8 bits in the weights, sums would overflow on processors that lack VNNI.
            path = Path(scratch, "encoder.onnx")
            quantize_dynamic(encoder, path, ["MatMul"], per_channel=True, reduce_range=True)
            return onnx.load(path)
    finally:
        logging.disable(level)
