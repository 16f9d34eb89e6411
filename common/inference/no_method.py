"""Classifiers that no method has trained: from the classes' names, or for examples alone."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from common.data.catalog import absolute_if_folder
from common.data.class_names import ClassIndex
from common.embedding.embedder import Embedder
from common.errors import UserError
from common.features.steps import Chain, Select, times
from common.inference.heads import Head
from common.inference.lessons import Lessons, no_examples
from common.inference.names import Names
from common.inference.provenance import NO_METHOD, Provenance

if TYPE_CHECKING:
    from common.inference.classifier import Classifier


def indifferent(names: Sequence[str]) -> dict[str, Head]:
    """Zero-shot heads to which every class is as likely as any other."""
    step = Chain(Select(np.zeros(len(names), np.int64)), times(0))
    return {"all": Head(tuple(names), step, 1.0)}


def blank(names: Sequence[str], width: int, **provenance: Any) -> dict[str, Any]:
    """The fields of a `Classifier` that knows nothing of its classes yet."""
    ClassIndex(names, "the list of classes")
    if len(names) < 2:
        raise UserError(f"a classifier needs 2 classes or more, and there are {len(names)}")
    return {
        "names": tuple(names),
        "unseen": np.ones(len(names), bool),
        "semantics": np.empty((len(names), 0), np.float32),
        "width": width,
        "transform": Chain(),
        "zero_shot": indifferent(names),
        "lessons": Lessons(no_examples(width), no_examples(width)),
        "provenance": Provenance(method=NO_METHOD, **provenance),
    }


def with_descriptions(
    names: Sequence[str], descriptions: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """Each of `names` with its descriptions, if any, and then the other described classes."""
    index, described = ClassIndex(names, "the list of classes"), {n: list[str]() for n in names}
    for name, texts in descriptions.items():
        described[name if (position := index.find(name)) is None else names[position]] = texts
    return described


def named(
    described: Mapping[str, Sequence[str]],
    encoder: str,
    prompt: str,
    second_encoder: str,
    embedder: Embedder,
    labelled: Collection[str] = (),
) -> dict[str, Any]:
    """The fields of a `Classifier` that goes by the names. The `labelled` will get examples."""
    blank(list(described), 0)  # it refuses a bad list before anything is downloaded
    names, record = Names.of(described, encoder, prompt, embedder, labelled)
    names.require_distinct(described, labelled)
    fields = blank(
        names.classes,
        names.width,
        names_encoder=record,
        prompt=prompt,
        second_encoder=absolute_if_folder(second_encoder),
    )
    return fields | {"semantics": names.vectors, "named": names}


def with_second_encoder(model: "Classifier", embedder: Embedder) -> "Classifier":
    """Names need one encoder, but photographs are compared better by two.

    So a classifier of names takes on the second just before its first lesson.
    """
    origin, lessons = model.provenance, model.lessons
    if origin.image_encoder or not origin.second_encoder or len(lessons.digests) or lessons.piles:
        return model
    origin = dataclasses.replace(
        origin, image_encoder=embedder.locate(origin.second_encoder).record
    )
    nothing = no_examples(width := origin.embedder(embedder).image_width())
    return dataclasses.replace(
        model, provenance=origin, width=width, lessons=Lessons(nothing, nothing)
    )
