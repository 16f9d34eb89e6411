"""A whole model as one ONNX file, and whether that file answers as the model does."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import onnxruntime

import common
from common.apps.onnx_converting import converted, quantized
from common.apps.onnx_resizing import normalised_tiles
from common.classifier.api import Classifier
from common.classifier.open_set import OpenSetScore
from common.classifier.prediction import columns_by_label, features_of
from common.embedding import hub
from common.embedding.embedder import Embedder
from common.embedding.image_model import pooled_backbone
from common.embedding.onnx_graph import Graph, Shape
from common.embedding.pictures import open_picture
from common.embedding.preprocessing import preprocessing_of
from common.embedding.towers import tower_of
from common.errors import UserError, one_line
from common.features.steps import Nearest, UnitLength
from common.model.record import TRAINING_ROWS, Model, at_most
from common.randomness import Seed

ROWS = 500
# Of a probability, or of `known`.
TOLERANCE = 0.01
# Between the file's vectors and the encoders' own, by which of them multiplies in 8 bits.
LEAST_COSINE = {"neither": 0.995, "encoders": 0.98, "file": 0.85}


def _vectors(graph: Graph, located: hub.Located, quantize: bool) -> str:
    steps = preprocessing_of(located)
    if located.has_tower:
        # With all 8 bits in the weights, sums would overflow on processors that lack VNNI.
        encoder = tower_of(located, steps.size, weight_bits=7 * quantize)
    else:
        network, shape = pooled_backbone(located, steps.size), (None, *steps.size, 3)
        encoder = converted(lambda x: {"vectors": network(x)}, shape, located.record["name"])
        encoder = quantized(encoder) if quantize else encoder
    tiles = normalised_tiles(graph, graph.source, steps)
    if quantize:
        # The scale of a product's 8 bits would otherwise depend on the other pictures in a batch.
        vectors = graph.row_by_row(encoder, tiles)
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


def _head(model: Model, among: str, open_set: OpenSetScore | None) -> onnx.ModelProto:
    features, head = keras.Input((model.width,)), model.head(among)
    scores = head.scores(features, model.transform.layers(features))
    outputs = {"scores": (scores := keras.ops.take(scores, columns_by_label(model, among), axis=1))}
    if head.temperature:
        outputs["probabilities"] = keras.ops.softmax(scores / head.temperature)
    if open_set:
        outputs["known"] = open_set.step.layers(features)[:, 0]
    return converted(keras.Model(features, outputs), (None, model.width), "this classifier")


def _metadata(model: Model, among: str) -> dict[str, str]:
    names, origin = model.head(among).classes, model.provenance
    stated: dict[str, Any] = {
        "classes": [names[column] for column in columns_by_label(model, among)],
        "feature_names": origin.feature_names,
        "encoders": origin.image_encoders,
    }
    return {key: json.dumps(value, ensure_ascii=False) for key, value in stated.items() if value}


def as_onnx(
    model: Model, among: str, open_set: OpenSetScore | None, quantize: bool
) -> onnx.ModelProto:
    """docs/handing-over.md lists its input, its outputs and its metadata."""
    if encoders := model.provenance.image_encoders:
        graph = Graph("pixels", np.uint8, ("batch", "height", "width", 3))
        parts = [_vectors(graph, hub.locate(each), quantize) for each in encoders]
        features = graph("Concat", *parts, axis=1)
    else:
        features = (graph := Graph("features", np.float32, ("batch", model.width))).source
    found = graph.through(_head(model, among, open_set), features)
    count = len(model.head(among).classes)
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


class WrongExport(UserError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"no file is left, because it did not answer as the model does: {reason}")


def _sample_pictures() -> Iterator[np.ndarray]:
    """Two photographs that come with scikit-learn: whole, tiny, long and tall."""
    from sklearn.datasets import load_sample_images

    for whole in load_sample_images().images:
        yield from (whole, whole[::8, ::8], whole[120:320], whole[:, 250:400])


def _sample_rows(model: Model) -> np.ndarray:
    """Labelled rows, and blends of two, on which the classifier is less sure."""
    random = Seed(0).numpy()
    if not len(rows := at_most(model.support.labelled.features, ROWS)):
        return random.random((ROWS, model.width), np.float32)
    return np.concatenate([rows, 0.6 * rows + 0.4 * random.permutation(rows)])


def _run(path: Path, inputs: Iterator[np.ndarray]) -> dict[str, np.ndarray]:
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        found = [session.run(None, {session.get_inputs()[0].name: each}) for each in inputs]
    # Its errors have no common type.
    except Exception as error:
        raise WrongExport(one_line(error)[:200]) from error
    columns = map(np.concatenate, zip(*found, strict=True))
    return dict(zip((each.name for each in session.get_outputs()), columns, strict=True))


def _require_head(found: dict[str, np.ndarray], rows: np.ndarray, model: Model, among: str) -> None:
    gaps, classifier = {}, Classifier(model)
    if "probabilities" in found:
        gaps["probabilities"] = found["probabilities"] - classifier.predict_proba(rows, among)
    else:
        scores = classifier.decision_function(rows, among)
        gaps["scores"] = (found["scores"] - scores) / (np.ptp(scores, axis=1, keepdims=True) + 1e-9)
    if "known" in found:
        gaps["known"] = found["known"] - classifier.known(rows, among)
    for name, gap in gaps.items():
        if not (worst := np.abs(gap).max()) <= TOLERANCE:
            raise WrongExport(f"its `{name}` is off by {worst:.2g}")


def _least_cosine(theirs: np.ndarray, ours: np.ndarray, model: Model) -> float:
    """For each encoder by itself, because one's vectors may be far longer than the other's."""
    unit, cosines = UnitLength(root=False), list[np.ndarray]()
    for part in np.split(np.arange(model.width), [model.width - model.names_width]):
        cosines += [(unit(theirs[:, part]) * unit(ours[:, part])).sum(axis=1)] * bool(len(part))
    return float(np.min(cosines))


def checked(
    path: Path,
    model: Model,
    among: str,
    is_quantized: bool,
    photographs: Sequence[Path],
    embedder: Embedder,
) -> str:
    """Raises `WrongExport`, or says what was compared."""
    if not model.provenance.image_encoders:
        rows = _sample_rows(model)
        _require_head(_run(path, iter([rows])), rows, model, among)
        return f"It answers as the model does on {len(rows):,} rows."
    samples = [] if photographs else [*_sample_pictures()]
    ours = features_of(model, photographs or samples, embedder)
    pixels = samples or (np.asarray(open_picture(each)) for each in photographs)
    found = _run(path, (each[None] for each in pixels))
    precisions = {embedder.for_pictures(each).precision for each in model.provenance.image_encoders}
    rough = "file" if is_quantized else "encoders" if "int8" in precisions else "neither"
    if not (cosine := _least_cosine(found["features"], ours, model)) >= LEAST_COSINE[rough]:
        raise WrongExport(f"its vector of a picture has a cosine of only {cosine:.3f} with theirs")
    _require_head(found, found["features"], model, among)
    best = Classifier(model).decision_function(ours, among).argmax(axis=1)
    agrees = found["scores"].argmax(axis=1) == best
    if not photographs:
        return f"On sample pictures, its vectors' least cosine with the model's is {cosine:.4f}."
    return f"It gives the model's class for {agrees.sum():,} of {len(agrees):,} photographs."


def rows_held(model: Model, among: str) -> str:
    """What a person who is given the file could read from it."""
    support, scoring, trained = model.support, model.provenance.scoring, 0
    steps = model.zero_shot["all"].step.steps
    if among == "all" and scoring.seen_features == "real":
        nearest = [each.owners for each in steps if isinstance(each, Nearest)]
        trained = sum(
            int((~model.unseen[each]).sum()) for each in nearest if scoring.classifier == "nn"
        )
    # The mean of a class of one row is that row.
    if not trained and len(support.training.labels) < TRAINING_ROWS / 2:
        trained = int((np.bincount(support.training.labels) == 1).sum())
    counts = {
        "training rows": trained,
        "examples": len(support.examples.labels),
        "unlabelled rows": sum(map(len, support.unlabelled.values())),
    }
    held = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    return f"It holds {f'the features of {held}' if held else 'none of your rows'}."
