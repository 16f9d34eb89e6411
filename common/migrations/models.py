"""The models of earlier formats. In formats 1 and 2, a model was the graph in model.keras.

The graphs that this package wrote are recognised, and become steps. A plug-in's own layers stay
a Keras model.
"""

import io
import json
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from common.data.splits import is_small
from common.errors import UserError, one_line
from common.features.archives import Network
from common.features.steps import (
    Affine,
    Chain,
    LogSoftmax,
    Nearest,
    Rescale,
    RowMap,
    Select,
    SignedPower,
    UnitLength,
)
from common.files import read_json
from common.formats import CLASSES, OLD_STATISTICS, PREDICTOR
from common.inputs.photographs import Sketches
from common.model.posterior import Choices, Posterior
from common.model.record import GROUPS, Head, SupportSet, stand_ins_for
from common.model.storage import Manifest

# A layer's kind, its options, then its inputs, which are layers again or constants.
Node = tuple[Any, ...]


def _constant(found: dict[str, Any]) -> Any:
    if found.get("class_name") == "__numpy__":
        return np.array(found["config"]["value"], found["config"]["dtype"])
    return found


def _nodes(config: dict[str, Any], weights: Any) -> dict[str, Node]:
    nodes, seen = dict[str, Node](), Counter[str]()
    for layer in config["layers"]:
        kind, options, calls = layer["class_name"], layer["config"], layer["inbound_nodes"]
        # Keras stores weights under the class's name and a count, not the layer's name.
        stored = weights.get(f"layers/{kind.lower()}{f'_{seen[kind]}' if seen[kind] else ''}")
        seen[kind] += 1
        inputs = [
            nodes[each["config"]["keras_history"][0]] if isinstance(each, dict) else each
            for call in calls
            for each in call["args"]
        ]
        if kind == "Dense":
            inputs += [array[:] for array in stored["vars"].values()]
        if kind == "Functional":
            inputs.append(_nodes(options, stored)[str(np.ravel(options["output_layers"])[0])])
        keywords = [each for call in calls for each in call["kwargs"].values() if each is not None]
        is_plain = options.get("axis", 1) in (1, -1, [1]) and not keywords
        nodes[layer["name"]] = (kind if is_plain else "other", options, *inputs)
    return nodes


def _steps(node: Node) -> list[RowMap]:
    """The steps that lead to `node`, from the input or from the transform."""
    match node:
        case ("InputLayer", _) | ("Functional", {"name": "transform"}, _, _):
            return []
        case ("Functional", _, rows, inner):
            return [*_steps(rows), *_steps(inner)]
        case ("Identity", _, rows):
            return _steps(rows)
        case ("Dense", {"activation": "linear"}, rows, kernel, bias):
            return [*_steps(rows), Affine(kernel, bias)]
        case ("Rescaling", {"scale": scale, "offset": offset}, rows):
            return [*_steps(rows), Rescale(*(np.array(x, np.float32) for x in (scale, offset)))]
        case ("Multiply", _, rows, np.ndarray() as scale):
            return [*_steps(rows), Rescale(scale, np.zeros((), np.float32))]
        case ("Add", _, rows, np.ndarray() as offset):
            return [*_steps(rows), Rescale(np.ones((), np.float32), offset)]
        case ("Take", _, rows, np.ndarray() as columns):
            return [*_steps(rows), Select(columns)]
        case ("LogSoftmax", _, rows):
            return [*_steps(rows), LogSoftmax()]
        case (
            "Multiply", _, ("Sign", _, rows), ("Sqrt", _, ("Abs" | "Absolute", _, same))
        ) if same is rows:  # fmt: skip
            return [*_steps(rows), SignedPower(np.array(0.5, np.float32))]
        case (
            "Divide" | "TrueDivide", _, rows,
            ("Sqrt", _, ("Add", _, ("Sum", _, ("Square", _, same)), float(tiny))),
        ) if same is rows and tiny == 1e-30:  # fmt: skip
            return [*_steps(rows), UnitLength(root=False)]
        case ("Subtract", _, nearness, ("Sum", _, ("Square", _, rows))):
            owners = None
            match nearness:
                case ("Transpose", _, ("SegmentMax", _, ("Transpose", _, inner), found)):
                    nearness, owners = inner, found
            match nearness:
                case ("Dense", {"activation": "linear"}, same, kernel, bias) if same is rows:
                    owners = np.arange(len(bias)) if owners is None else owners
                    return [*_steps(rows), Nearest(Affine(kernel, bias), owners)]
    raise LookupError(node[0])


def _through_keras(path: Path) -> tuple[Chain, dict[str, Chain]]:
    model = Network.read(path).model()
    import keras

    transform = model.get_layer("transform")
    rows = transform._inbound_nodes[-1].outputs[0]
    networks = {g: keras.Model(rows, model.get_layer(g).output, name=f"{g}_head") for g in GROUPS}
    heads = {group: Chain(Network(network)) for group, network in networks.items()}
    return Chain(Network(transform)), heads


def _read_arrays(manifest: Manifest, folder: Path) -> dict[str, Any]:
    """The fields of a `Model` that later formats keep in classifier.npz."""
    import h5py

    path = manifest.files[PREDICTOR]
    try:
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"), object_hook=_constant)["config"]
            weights = io.BytesIO(archive.read("model.weights.h5"))
        layers = {layer["name"]: layer["config"] for layer in config["layers"]}
        classes = {g: tuple(map(str, layers[f"{g}_class"]["vocabulary"])) for g in GROUPS}
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise UserError(f"{path} is not a readable model: {one_line(error)}") from error

    about = read_json(folder / CLASSES).get("about", {})
    adapted_to, temperatures = about.get("adapted_to", "nothing"), about.get("temperatures", {})
    posterior = None
    if OLD_STATISTICS in manifest.files:
        with np.load(manifest.files[OLD_STATISTICS]) as stored:
            arrays = dict(stored)
        choices = Choices(**{name: float(arrays.pop(name)) for name in vars(Choices())})
        posterior = Posterior(**arrays, choices=choices)
    is_adapted = posterior is not None and adapted_to != "nothing"
    try:
        with h5py.File(weights) as stored:
            nodes = _nodes(config, stored)
        transform = Chain(*_steps(nodes["transform"][-1]))
        steps = {group: Chain(*_steps(nodes[group])) for group in GROUPS if not is_adapted}
    except (LookupError, TypeError, AttributeError):
        transform, steps = _through_keras(path)
    if posterior and is_adapted:
        steps = {group: Chain(posterior.projection, posterior.scorer(group)) for group in GROUPS}
    if posterior and is_small(
        int((~posterior.unseen).sum()), posterior.counts[~posterior.unseen].sum()
    ):
        posterior = None
    width = config["layers"][0]["config"]["batch_shape"][1]
    return {
        "names": classes["all"],
        "unseen": np.isin(classes["all"], classes["unseen"]),
        "width": width,
        "transform": transform,
        "zero_shot": {
            group: Head(classes[group], steps[group], temperatures.get(adapted_to, {}).get(group))
            for group in GROUPS
        },
        "support": replace(SupportSet.empty(width), posterior=posterior, temperatures=temperatures),
    }


def upgraded_fields(fields: dict[str, Any], manifest: Manifest, folder: Path) -> dict[str, Any]:
    """`fields` are those of classifier.npz, if there is one."""
    if not fields:
        return _read_arrays(manifest, folder)
    # Format 3 kept a sample of real rows, which must not pass into what is saved from it.
    if len((real := fields["support"].training).labels):
        sketches = Sketches.of(real) if manifest.provenance.image_encoders else None
        fields["support"] = replace(
            fields["support"], training=stand_ins_for(real), sketches=sketches
        )
    return fields
