"""An encoder whose products are in 8 bits."""

import logging
import tempfile
from pathlib import Path

import onnx
from onnx import helper
from onnxruntime.quantization import quantize_dynamic

from common.exporting.graph import replace_nodes

# GELU gives nothing below -0.17, so a row's largest value bounds its size.
LEAST_SCALE = 0.2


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
    narrowing = {
        k.name for k in encoder.graph.initializer if len(k.dims) == 2 and k.dims[0] > k.dims[1]
    }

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
            options = {
                "op_types_to_quantize": ["MatMul"],
                "per_channel": True,
                "reduce_range": True,
            }
            quantize_dynamic(encoder, path := Path(scratch, "encoder.onnx"), **options)
            return onnx.load(path)
    finally:
        logging.disable(level)
