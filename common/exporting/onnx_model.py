"""The whole model: resizing, the image encoders, and what the classifier was taught."""

import json
from typing import Any

import keras
import numpy as np
import onnx

import common
from common.embedding import hub
from common.embedding.image_model import pooled_backbone, preprocessing_of
from common.exporting.graph import Graph, Shape, converted
from common.exporting.quantizing import quantized
from common.exporting.resizing import normalised_tiles
from common.exporting.towers import tower_of
from common.inference.classifier import Classifier
from common.inference.familiarity import Familiarity


def _vectors(graph: Graph, located: hub.Located, quantize: bool) -> str:
    steps = preprocessing_of(located)
    if (encoder := tower_of(located, steps.size)) is None:
        network = pooled_backbone(located, steps.size)
        encoder = converted(
            lambda tiles: {"vectors": network(tiles)},
            (None, *steps.size, 3),
            located.record["name"],
        )
    tiles = normalised_tiles(graph, graph.source, steps)
    if quantize:
        # The scale of a product's 8 bits would otherwise depend on the other pictures in a batch.
        vectors = graph.row_by_row(quantized(encoder), tiles)
    else:
        vectors = graph.through(encoder, tiles)["vectors"]
    batch, width = graph("Shape", graph.source, end=1), graph("Shape", vectors, start=1)
    by_picture = graph("Reshape", vectors, graph("Concat", batch, [-1], width, axis=0))
    if steps.recipe < 3:
        return graph("ReduceMean", by_picture, [1], keepdims=0)
    # As in `Preprocessing.pooled`.
    directions = graph("LpNormalization", by_picture)
    cosines = graph("MatMul", directions, graph("Transpose", directions, perm=(0, 2, 1)))
    alike = graph("Max", graph("ReduceSum", graph("Relu", cosines), [2]), 1.0)
    return graph("ReduceSum", graph("Div", by_picture, alike), [1], keepdims=0)


def _head(model: Classifier, among: str, familiarity: Familiarity | None) -> onnx.ModelProto:
    features, head = keras.Input((model.width,)), model.head(among)
    scores = head.scores(features, model.transform.layers(features))
    outputs = {"scores": (scores := keras.ops.take(scores, model.columns_by_label(among), axis=1))}
    if head.temperature:
        outputs["probabilities"] = keras.ops.softmax(scores / head.temperature)
    if familiarity:
        outputs["known"] = familiarity.step.layers(features)[:, 0]
    return converted(keras.Model(features, outputs), (None, model.width), "this classifier")


def _metadata(model: Classifier, among: str) -> dict[str, str]:
    names, origin = model.head(among).classes, model.provenance
    stated: dict[str, Any] = {
        "classes": [names[column] for column in model.columns_by_label(among)],
        "feature_names": origin.feature_names,
        "encoders": origin.image_encoders,
    }
    return {key: json.dumps(value, ensure_ascii=False) for key, value in stated.items() if value}


def as_onnx(
    model: Classifier, among: str, familiarity: Familiarity | None, quantize: bool
) -> onnx.ModelProto:
    """docs/handing-over.md lists its input, its outputs and its metadata."""
    if encoders := model.provenance.image_encoders:
        graph = Graph("pixels", np.uint8, ("batch", "height", "width", 3))
        parts = [_vectors(graph, hub.locate(each), quantize) for each in encoders]
        features = graph("Concat", *parts, axis=1)
    else:
        features = (graph := Graph("features", np.float32, ("batch", model.width))).source
    found, count = (
        graph.through(_head(model, among, familiarity), features),
        len(model.head(among).classes),
    )
    shapes = {"probabilities": [count], "known": [], "scores": [count]}
    outputs: dict[str, tuple[str, Shape]] = {
        name: (found[name], ["batch", *shape]) for name, shape in shapes.items() if name in found
    }
    whole = graph.model(
        outputs | ({"features": (features, ["batch", model.width])} if encoders else {})
    )
    whole.producer_name, whole.producer_version = "zsl-tf", common.__version__
    onnx.helper.set_model_props(whole, _metadata(model, among))
    return whole
