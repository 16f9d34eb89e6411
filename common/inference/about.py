"""classes.json: all that a saved model says of itself. Reading it needs no TensorFlow."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from common.data.class_names import normalise
from common.data.dataset import EncoderRecord
from common.errors import UserError
from common.files import file_digest, write_json
from common.formats import FORMAT_VERSION, read_versioned
from common.settings import ScoringSettings

PREDICTOR, GENERATOR, BELIEF = "model.keras", "generator.keras", "adaptation.npz"
CLASSES = "classes.json"
MODEL_FILES = (PREDICTOR, GENERATOR, BELIEF, CLASSES)


@dataclass(frozen=True)
class About:
    """A folder of format 1 has the defaults."""

    method: str = ""
    feature_names: tuple[str, ...] = ()
    image_encoder: EncoderRecord | None = None
    text_encoder: EncoderRecord | None = None
    text_columns: int = 0
    # What it last adapted to: "examples", "unlabelled" or, before any of that, "nothing".
    adapted_to: str = "nothing"
    # By `adapted_to`, then by output.
    temperatures: dict[str, dict[str, float]] = field(default_factory=dict)

    def temperature(self, among: str) -> float:
        if among not in (known := self.temperatures.get(self.adapted_to, {})):
            raise UserError(
                "this model has no calibrated probabilities, because it was trained without "
                "validation or saved in format 1: train it again"
            )
        return known[among]

    def in_trained_order(self, headings: tuple[str, ...], source: str) -> np.ndarray | None:
        """Where each of the model's features is among `headings`, if both sides have names."""
        if not (headings and self.feature_names):
            return None
        return matching_columns(headings, self.feature_names, source)


def matching_columns(
    given: tuple[str, ...], trained: tuple[str, ...], source: str
) -> np.ndarray | None:
    """None if they are in the same order already."""
    ours, theirs = ([*map(normalise, names)] for names in (trained, given))
    if ours == theirs:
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


@dataclass(frozen=True)
class Stored:
    """`files` has the digest of each file that was saved with it."""

    seed: int
    scoring: ScoringSettings
    attribute_names: tuple[str, ...]
    semantics: dict[str, list[float] | None]
    about: About
    files: dict[str, str]

    def write(self, folder: Path) -> None:
        described = {"scoring": vars(self.scoring), "about": asdict(self.about)}
        whole = {"format_version": FORMAT_VERSION} | vars(self) | described
        write_json(folder / CLASSES, whole, compact=True)

    @classmethod
    def read(cls, folder: Path) -> "Stored":
        """Checks that the folder's models are the ones that were saved with it."""
        if not (path := folder / CLASSES).exists():
            raise UserError(
                f"{folder} holds no saved model: give the command that trained it --export"
            )
        stored = read_versioned(path, "seed", "scoring", "attribute_names", "semantics")
        try:
            about = stored.get("about", {})
            found = cls(
                stored["seed"],
                ScoringSettings(**stored["scoring"]),
                tuple(stored["attribute_names"]),
                dict(stored["semantics"]),
                About(**about | {"feature_names": tuple(about.get("feature_names", ()))}),
                stored.get("files", {PREDICTOR: "", GENERATOR: ""}),
            )
        except (TypeError, AttributeError) as error:
            raise UserError(f"{path} is damaged: {error}") from None
        for name in set(found.files).intersection(MODEL_FILES):
            if not (folder / name).is_file():
                raise UserError(f"{folder / name} is missing")
            if found.files[name] not in ("", file_digest(folder / name)):
                raise UserError(f"{folder / name} is not the file that was saved with {CLASSES}")
        return found

    def require_classes(self, names: list[str], folder: Path) -> None:
        if set(names) != self.semantics.keys():
            raise UserError(f"{folder}: {PREDICTOR} and {CLASSES} come from different runs")

    def semantics_of(self, names: list[str], folder: Path) -> np.ndarray:
        """A class that came with examples and no description has a row of NaN."""
        self.require_classes(names, folder)
        width = len(next(filter(None, self.semantics.values())))
        return np.array([self.semantics[name] or [np.nan] * width for name in names], np.float32)
