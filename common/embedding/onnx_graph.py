"""Writing an ONNX graph node by node."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 20, 9
Shape = Sequence[int | str | None] | None


class Graph:
    """A value is known by its name. A node takes numbers and arrays too, as constants."""

    def __init__(self, source: str, dtype: type, shape: Shape) -> None:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.source, self._input = source, helper.make_tensor_value_info(source, kind, shape)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def _named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def __call__(self, operation: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """The name of the node's value, or a list of them if it has several."""
        name, named = f"{operation}{len(self._nodes)}", [*map(self._named, inputs)]
        made = [name + "'" * number for number in range(outputs)]
        self._nodes.append(helper.make_node(operation, named, made, name, **attributes))
        return made if outputs > 1 else name

    def through(self, model: onnx.ModelProto, value: str) -> dict[str, str]:
        """Applies another model, which has one input. Returns its outputs by their own names."""
        prefix = f"part{len(self._nodes)}/"
        part = onnx.compose.add_prefix(model, prefix, inplace=True).graph
        self._nodes += [helper.make_node("Identity", [value], [part.input[0].name]), *part.node]
        self._constants += part.initializer
        return {each.name.removeprefix(prefix): each.name for each in part.output}

    def row_by_row(self, model: onnx.ModelProto, value: str) -> str:
        """As `through`, for a model of one output, which is given a batch of one at a time."""
        body, name = Graph("row", np.float32, None), f"rows{len(self._nodes)}/"
        (found,) = body.through(model, body("Unsqueeze", body.source, [0])).values()
        step = body.model({"found": (body("Squeeze", found, [0]), None)})
        step = onnx.compose.add_prefix(step, name, inplace=True)
        return self("Scan", value, body=step.graph, num_scan_inputs=1)

    def model(self, outputs: Mapping[str, tuple[str, Shape]]) -> onnx.ModelProto:
        """`outputs` has the value and the shape for each name."""
        ends = [helper.make_node("Identity", [value], [n]) for n, (value, _) in outputs.items()]
        kinds = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            for name, (_, shape) in outputs.items()
        ]
        graph = helper.make_graph(self._nodes + ends, "zsl", [self._input], kinds, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
