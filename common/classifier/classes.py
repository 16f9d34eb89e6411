"""A model's classes: starting from names, adding by attributes or words, renaming and removing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from common import device
from common.classifier.names import Names
from common.classifier.prediction import matching_columns
from common.classifier.teaching import extended, taught
from common.data.catalog import absolute_if_folder
from common.data.class_names import ClassIndex, normalise, readable
from common.data.dataset import Examples, require_distinct
from common.embedding.embedder import Embedder
from common.errors import UserError
from common.features.steps import Chain, Select, best_of_columns, times
from common.inputs.class_vectors import Attributes
from common.inputs.own import with_text
from common.model.heads import heads_from_rows, spread_of, with_caution
from common.model.record import NO_METHOD, Head, Model, Provenance, SupportSet
from common.randomness import Seed
from common.settings import IMAGE_ENCODER, NAMES_ENCODER, PROMPT


def indifferent(names: Sequence[str]) -> dict[str, Head]:
    """Zero-shot heads to which every class is as likely as any other."""
    step = Chain(Select(np.zeros(len(names), np.int64)), times(0))
    return {"all": Head(tuple(names), step, 1.0)}


def blank(names: Sequence[str], width: int, **provenance: Any) -> Model:
    """A model that knows nothing of its classes yet."""
    ClassIndex(names, "the list of classes")
    if len(names) < 2:
        raise UserError(f"a classifier needs 2 classes or more, and there are {len(names)}")
    unseen, semantics = np.ones(len(names), bool), np.empty((len(names), 0), np.float32)
    heads, support = indifferent(names), SupportSet.empty(width)
    model = Model(tuple(names), unseen, semantics, width, Chain(), heads, support)
    return replace(model, provenance=Provenance(method=NO_METHOD, **provenance))


def with_descriptions(
    names: Sequence[str], descriptions: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """Each of `names` with its descriptions, if any, and then the other described classes."""
    index, described = ClassIndex(names, "the list of classes"), {n: list[str]() for n in names}
    for name, texts in descriptions.items():
        described[name if (position := index.find(name)) is None else names[position]] = texts
    return described


def from_names(
    described: Mapping[str, Sequence[str]],
    embedder: Embedder,
    prompt: str = PROMPT,
    encoder: str = NAMES_ENCODER,
    second_encoder: str = IMAGE_ENCODER,
    labelled: Collection[str] = (),
) -> Model:
    """A model that goes by the names. The `labelled` will get examples."""
    blank(list(described), 0)  # it refuses a bad list before anything is downloaded
    names, record = Names.of(described, encoder, prompt, embedder, labelled)
    names.require_distinct(described, labelled)
    second = absolute_if_folder(second_encoder)
    model = blank(
        names.classes, names.width, names_encoder=record, prompt=prompt, second_encoder=second
    )
    return replace(model, semantics=names.vectors, named=names)


def with_second_encoder(model: Model, embedder: Embedder) -> Model:
    """Names need one encoder, but photographs are compared better by two.

    So a classifier of names takes on the second just before it is first taught.
    """
    origin, support = model.provenance, model.support
    is_taught = len(support.digests) or support.unlabelled
    if origin.image_encoder or not origin.second_encoder or is_taught:
        return model
    origin = replace(origin, image_encoder=embedder.locate(origin.second_encoder).record)
    width = embedder.image_width(*origin.image_encoders)
    return replace(model, provenance=origin, width=width, support=SupportSet.empty(width))


def with_new_classes(
    model: Model,
    attributes: Attributes | None,
    described: Mapping[str, Sequence[str]] | None,
    embedder: Embedder,
    source: str,
) -> Model:
    """A class must be given in the way that those of training were."""
    if attributes is None and described is None:
        return model
    if model.named and not model.has_method:
        if attributes or described is None:
            raise UserError(f"{source}: this model's classes need names, and no attributes")
        return with_names(model, described, embedder)
    model.require_generator("adding classes")
    table = _class_vectors(model, attributes, described, embedder, source)
    known, new = dict(zip(map(normalise, model.names), model.semantics, strict=True)), {}
    for name, row in zip(table.class_names, table.values, strict=True):
        if normalise(name) not in known:
            new[name] = row
        elif not np.allclose(known[normalise(name)], row, atol=1e-5):
            raise UserError(f"{source}: the model has class {name!r} with other attributes")
    if not new:
        return model
    names = sorted(new, key=normalise)
    vectors = np.array([new[name] for name in names], np.float32)
    everyone, semantics = (*model.names, *names), np.concatenate([model.semantics, vectors])
    is_unseen = np.append(model.unseen, np.ones(len(names), bool))
    headings = model.provenance.attribute_names
    require_distinct(everyone, semantics, is_unseen, headings, attributes is None, only=names)
    if model.named:
        more = _names_of(model, dict.fromkeys(names, ()), embedder, have_more=True)
        model = replace(model, named=model.named + more)
    with device.working_on(embedder.start()):
        return _grown(model, names, vectors)


def _names_of(
    model: Model,
    described: Mapping[str, Sequence[str]],
    embedder: Embedder,
    have_more: bool = False,
) -> Names:
    assert model.provenance.names_encoder
    encoder, labelled = model.provenance.names_encoder, described if have_more else ()
    return Names.of(described, encoder, model.provenance.prompt, embedder, labelled)[0]


def with_names(
    old: Model, described: Mapping[str, Sequence[str]], embedder: Embedder, have_more: bool = False
) -> Model:
    """For a classifier that goes by names. Those that it has already are passed over.

    A name that the encoder cannot use is refused, unless the classes `have_more` to go by.
    """
    known = ClassIndex(old.names, "the model")
    new = {
        name: [text for text in texts if text != readable(name)]
        for name, texts in described.items()
        if known.find(name) is None
    }
    if not (new and old.named):
        return old
    named = old.named + (more := _names_of(old, new, embedder, have_more))
    named.require_distinct(new, new if have_more else ())
    zero_shot = indifferent([*dict.fromkeys(named.classes)])
    grown = replace(extended(old, more.classes, more.vectors), named=named, zero_shot=zero_shot)
    return taught(grown, grown.support)


def _class_vectors(
    model: Model,
    attributes: Attributes | None,
    described: Mapping[str, Sequence[str]] | None,
    embedder: Embedder,
    source: str,
) -> Attributes:
    """In the model's columns, which are matched by their headings where both sides have them."""
    origin, width = model.provenance, model.semantics.shape[1]
    text_columns = origin.text_columns if origin.text_encoder else 0
    if described is None:
        if attributes and text_columns and attributes.values.shape[1] != width:
            raise UserError(f"{source}: this model's classes need descriptions, or names")
        text_columns = 0
    elif not text_columns:
        raise UserError(f"{source}: this model was trained on attributes, so it cannot read words")
    elif (text_columns < width) != (attributes is not None):
        need = "no attributes" if attributes else "attributes as well as descriptions"
        raise UserError(f"{source}: this model's classes need {need}")
    if attributes:
        if (given := attributes.values.shape[1]) != (wanted := width - text_columns):
            raise UserError(f"{source} has {given} attributes, but the model takes {wanted}")
        columns = matching_columns(
            tuple(attributes.attribute_names), origin.attribute_names, source
        )
        values = attributes.values if columns is None else attributes.values[:, columns]
        attributes = Attributes(attributes.class_names, [], values)
    if described is not None:
        attributes = with_text(attributes, described, embedder, origin.text_encoder or "")[0]
    assert attributes
    return attributes


def _grown(old: Model, names: list[str], vectors: np.ndarray) -> Model:
    """The zero-shot heads are fitted again, on synthesized rows alone."""
    from common.evaluation.synthesis import prototypes_of, stand_ins

    generator, seed = old.require_generator("adding classes").model(), Seed(old.provenance.seed)
    grown = extended(
        old, names, vectors, prototypes_of(generator, vectors, seed.child("prototypes"))
    )
    semantics, is_unseen = grown.semantics[grown.is_described], grown.unseen[grown.is_described]
    scoring = old.provenance.scoring
    count = min(scoring.samples_per_class or 1, scoring.most_for_each(len(semantics)))
    # An offset that was chosen against real seen rows does not fit synthesized ones.
    offset = scoring.seen_offset if scoring.seen_features == "synthesized" else None
    scoring = replace(
        scoring, seen_features="synthesized", samples_per_class=count, seen_offset=offset
    )
    seen, unseen = np.flatnonzero(~is_unseen), np.flatnonzero(is_unseen)
    rows = stand_ins(generator, semantics, seen, unseen, count, seed.child("synthesis"), scoring)
    described = tuple(np.array(grown.names, object)[grown.is_described])
    heads = heads_from_rows(rows, unseen, described, scoring, seed.child("classifier"))
    provenance = replace(old.provenance, scoring=scoring)
    grown = replace(grown, zero_shot=heads, provenance=provenance)
    # The new heads' scores may be on another scale.
    scale = spread_of(heads["all"], rows.features) / spread_of(old.zero_shot["all"], rows.features)
    grown = grown.at_temperatures(
        {g: head.temperature and scale * head.temperature for g, head in old.zero_shot.items()}
    )
    return taught(with_caution(grown, old.support.training), grown.support)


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
    return replace(head, classes=tuple(groups), step=step)


def regrouped(model: Model, becomes: Mapping[str, str]) -> Model:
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

    sketches = model.support.sketches
    support = replace(
        model.support,
        sketches=sketches and replace(sketches, points=relabelled(sketches.points)),
        training=relabelled(model.support.training),
        examples=relabelled(model.support.examples),
        posterior=model.support.posterior if len(groups) == len(model.names) else None,
        unlabelled={
            group: rows for group, rows in model.support.unlabelled.items() if group in heads
        },
    )
    if named := model.named:
        kept = [row for row, name in enumerate(named.classes) if name in becomes]
        classes = tuple(becomes[named.classes[row]] for row in kept)
        named = replace(named, classes=classes, vectors=named.vectors[kept])
    described = [max(parts, key=model.is_described.__getitem__) for parts in groups.values()]
    changed = replace(
        model,
        names=tuple(groups),
        unseen=np.array([*unseen.values()]),
        semantics=model.semantics[described],
        zero_shot=heads,
        named=named,
        labels={name: label for name, label in model.labels.items() if name in groups},
        only=(),
    )
    return taught(changed, support)
