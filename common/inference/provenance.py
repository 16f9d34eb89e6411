"""How a classifier was made, and so what its new input must look like."""

import dataclasses
from dataclasses import dataclass, field

import numpy as np

from common.data.class_names import normalise
from common.data.dataset import EncoderRecord
from common.embedding.embedder import Embedder
from common.errors import UserError
from common.settings import ScoringSettings

# In place of a method's name, where none was trained.
NO_METHOD = "names and examples"


@dataclass(frozen=True)
class Provenance:
    """A folder of format 1 has only the first three."""

    seed: int = 0
    scoring: ScoringSettings = field(default_factory=ScoringSettings)
    attribute_names: tuple[str, ...] = ()
    method: str = ""
    feature_names: tuple[str, ...] = ()
    image_encoder: EncoderRecord | None = None
    text_encoder: EncoderRecord | None = None
    text_columns: int = 0
    names_encoder: EncoderRecord | None = None
    prompt: str = ""
    # What becomes `image_encoder` when a classifier of names is first taught.
    second_encoder: str = ""

    @property
    def image_encoders(self) -> list[EncoderRecord]:
        """In the order of their columns. A model of features has none."""
        return [each for each in (self.image_encoder, self.names_encoder) if each]

    def embedder(self, given: Embedder, for_images: bool = False) -> Embedder:
        """`given`, with the very encoders that the model was trained with."""
        if for_images and not self.image_encoders:
            raise UserError("this model was trained on features, so it cannot be given photographs")
        return dataclasses.replace(
            given,
            image_encoder=self.image_encoder,
            names_encoder=self.names_encoder,
            text_encoder=self.text_encoder or given.text_encoder,
        )


def matching_columns(
    given: tuple[str, ...], trained: tuple[str, ...], source: str
) -> np.ndarray | None:
    """Where each trained heading is among the given ones. None if there is nothing to reorder."""
    ours, theirs = ([*map(normalise, names)] for names in (trained, given))
    if ours == theirs or not (ours and theirs):
        return None
    places: dict[str, list[int]] = {}
    for column, name in enumerate(theirs):
        places.setdefault(name, []).append(column)
    ambiguous = len(set(ours)) < len(ours)
    missing = [n for n, key in zip(trained, ours, strict=True) if len(places.get(key, ())) != 1]
    if missing:
        more = f" (and {len(missing) - 5:,} more)" if len(missing) > 5 else ""
        listed = ", ".join(map(repr, missing[:5]))
        raise UserError(f"{source} needs one column headed {listed}{more}, as in training")
    if ambiguous:
        raise UserError(f"{source} must have its columns in the order of training: headings repeat")
    return np.array([places[key][0] for key in ours])
