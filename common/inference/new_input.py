"""What a trained model is given later: photographs, and the vectors of new classes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from common.data.class_vectors import Attributes
from common.data.own import with_text
from common.embedding.embedder import Embedder
from common.errors import UserError
from common.inference.about import About

if TYPE_CHECKING:
    from common.inference.export import Export


def embedder_of(about: About, given: Embedder, for_images: bool = False) -> Embedder:
    """With the very encoders that the model was trained with."""
    if for_images and not about.image_encoder:
        raise UserError("this model was trained on features, so it cannot be given photographs")
    return dataclasses.replace(
        given,
        image_encoder=about.image_encoder or given.image_encoder,
        text_encoder=about.text_encoder or given.text_encoder,
    )


def with_new_classes(
    export: "Export",
    attributes: Attributes | None,
    described: Mapping[str, Sequence[str]] | None,
    embedder: Embedder,
    source: str,
) -> "Export":
    """A class must be given in the way that those of training were."""
    about = export.about
    text_columns = about.text_columns if about.text_encoder else 0
    takes_attributes = text_columns < export.semantics.shape[1]
    if described is None:
        if attributes is None:
            return export
        if text_columns and attributes.values.shape[1] != export.semantics.shape[1]:
            raise UserError(f"{source}: this model's classes need descriptions, or names")
        return export.with_classes(attributes, source)
    if not text_columns:
        raise UserError(f"{source}: this model was trained on attributes, so it cannot read words")
    if takes_attributes != (attributes is not None):
        need = "attributes as well as descriptions" if takes_attributes else "no attributes"
        raise UserError(f"{source}: this model's classes need {need}")
    if attributes:
        values = export.in_trained_order(attributes, source, text_columns)
        attributes = Attributes(attributes.class_names, [], values)
    return export.with_classes(
        with_text(attributes, described, embedder_of(about, embedder))[0], source
    )
