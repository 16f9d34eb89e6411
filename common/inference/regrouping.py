"""Renaming, merging and removing a classifier's classes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from common.data.dataset import Examples
from common.errors import UserError
from common.features.steps import Chain, best_of_columns
from common.inference.heads import Head

if TYPE_CHECKING:
    from common.inference.classifier import Classifier


def _groups(names: Sequence[str], becomes: Mapping[str, str]) -> dict[str, list[int]]:
    """The positions among `names` that each new class comes from."""
    groups: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        if name in becomes:
            groups.setdefault(becomes[name], []).append(position)
    return groups


def _head(head: Head, becomes: Mapping[str, str]) -> Head | None:
    if not (groups := _groups(head.classes, becomes)):
        return None
    step = Chain(head.step, best_of_columns([*groups.values()]))
    return dataclasses.replace(head, classes=tuple(groups), step=step)


def regrouped(model: "Classifier", becomes: Mapping[str, str]) -> "Classifier":
    """A class that `becomes` lacks is removed, and a merged one scores as the best of its parts."""
    if all(becomes.get(name) == name for name in model.names):
        return model
    groups, positions = _groups(model.names, becomes), np.full(len(model.names), -1)
    for position, parts in enumerate(groups.values()):
        positions[parts] = position
    unseen = {name: bool(model.unseen[parts].all()) for name, parts in groups.items()}
    of_unseen = {old: new for old, new in becomes.items() if unseen.get(new)}
    heads = {
        group: found
        for group, head in model.zero_shot.items()
        if (found := _head(head, becomes if group == "all" else of_unseen))
    }
    if "all" not in heads:
        raise UserError("keep at least one of the classes that the model began with")

    def relabelled(examples: Examples) -> Examples:
        kept = positions[examples.labels] >= 0
        return Examples(examples.features[kept], positions[examples.labels[kept]])

    sketches = model.lessons.sketches
    lessons = dataclasses.replace(
        model.lessons,
        sketches=sketches and dataclasses.replace(sketches, points=relabelled(sketches.points)),
        training=relabelled(model.lessons.training),
        examples=relabelled(model.lessons.examples),
        belief=model.lessons.belief if len(groups) == len(model.names) else None,
        piles={group: rows for group, rows in model.lessons.piles.items() if group in heads},
    )
    if named := model.named:
        kept = [row for row, name in enumerate(named.classes) if name in becomes]
        classes = tuple(becomes[named.classes[row]] for row in kept)
        named = dataclasses.replace(named, classes=classes, vectors=named.vectors[kept])
    described = [max(parts, key=model.is_described.__getitem__) for parts in groups.values()]
    return dataclasses.replace(
        model,
        names=tuple(groups),
        unseen=np.array([*unseen.values()]),
        semantics=model.semantics[described],
        zero_shot=heads,
        named=named,
        labels={name: label for name, label in model.labels.items() if name in groups},
        only=(),
    ).having(lessons)
