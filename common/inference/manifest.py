"""classes.json, which says what a saved model is, and which files belong to it."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from common.data.arrays import Label
from common.errors import UserError
from common.files import atomic, file_digest, write_json
from common.formats import FORMAT_VERSION, read_versioned
from common.inference.provenance import Provenance
from common.settings import ScoringSettings

ARRAYS, PREDICTOR, GENERATOR = "classifier.npz", "model.keras", "generator.keras"
CLASSES, ESTIMATOR, OLD_BELIEF = "classes.json", "estimator.json", "adaptation.npz"
MODEL_FILES = (ARRAYS, PREDICTOR, GENERATOR, OLD_BELIEF, CLASSES)
WAITING, SAVING = ".waiting-", ".saving.lock"


@dataclass(frozen=True)
class Manifest:
    """`semantics` is None for a class that came with examples and no description."""

    provenance: Provenance
    semantics: dict[str, list[float] | None]
    labels: dict[str, Label]
    files: dict[str, Path] = field(default_factory=dict)
    # What formats 1 and 2 kept here, and format 3 keeps with the arrays.
    legacy: dict[str, Any] = field(default_factory=dict)
    format: int = FORMAT_VERSION

    def write(self, folder: Path, writers: Mapping[str, Callable[[Path], object]]) -> None:
        """Save the files that `writers` make. A kill leaves the earlier model, or this one.

        The new files wait under other names until classes.json, in one rename, names them.
        """
        digests = {}
        for name, write in writers.items():
            with atomic(draft := folder / (WAITING + name)) as partial:
                write(partial)
            digests[name] = file_digest(draft)
            draft.replace(_waiting(folder, name, digests[name]))
        about = dataclasses.asdict(self.provenance)
        whole = {key: about.pop(key) for key in ("seed", "scoring", "attribute_names")} | {
            "format_version": FORMAT_VERSION,
            "semantics": self.semantics,
            "about": about,
            "labels": {
                n: x.decode() if isinstance(x, bytes) else x for n, x in self.labels.items()
            },
            "bytes_labels": [n for n, label in self.labels.items() if isinstance(label, bytes)],
            "files": digests,
        }
        write_json(folder / CLASSES, whole, compact=True)
        for name, digest in digests.items():
            _waiting(folder, name, digest).replace(folder / name)
        for name in (*MODEL_FILES, ESTIMATOR):
            # What a killed save left, and what only the earlier model had.
            left = [folder / (WAITING + name), *folder.glob(f"{WAITING}{'[0-9a-f]' * 16}-{name}")]
            for path in left + [folder / name] * (name not in (*digests, CLASSES)):
                path.unlink(missing_ok=True)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Checks that the folder's files are the ones that were saved with it."""
        if not (path := folder / CLASSES).exists():
            advice = ": give the command that trained it --export" * (folder / "run.json").exists()
            raise UserError(f"{folder} holds no saved model{advice}")
        stored = read_versioned(path, "seed", "scoring", "attribute_names", "semantics")
        try:
            about = dict(stored.get("about", {}))
            legacy = {key: about.pop(key) for key in ("adapted_to", "temperatures") if key in about}
            about["feature_names"] = tuple(about.get("feature_names", ()))
            provenance = Provenance(
                stored["seed"],
                ScoringSettings(**stored["scoring"]),
                tuple(stored["attribute_names"]),
                **about,
            )
            semantics = dict(stored["semantics"])
            digests = dict(stored.get("files", {PREDICTOR: "", GENERATOR: ""}))
        except (TypeError, AttributeError, ValueError) as error:
            raise UserError(f"{path} is damaged: {error}") from None
        if "labels" not in stored and (folder / ESTIMATOR).exists():
            digests[ESTIMATOR], stored = "", read_versioned(folder / ESTIMATOR, "labels")
        files = {
            name: _located(folder, name, digests[name])
            for name in (*MODEL_FILES, ESTIMATOR)
            if name in digests
        }
        labels = stored.get("labels", {})
        labels |= {name: labels[name].encode() for name in stored.get("bytes_labels", ())}
        return cls(provenance, semantics, labels, files, legacy, stored["format_version"])


def _waiting(folder: Path, name: str, digest: str) -> Path:
    return folder / f"{WAITING}{digest[:16]}-{name}"


def _located(folder: Path, name: str, digest: str) -> Path:
    path = waiting if (waiting := _waiting(folder, name, digest)).is_file() else folder / name
    if not path.is_file():
        raise UserError(f"{path} is missing")
    if digest and digest != file_digest(path):
        raise UserError(f"{path} is not the file that was saved with {CLASSES}")
    return path


def require_replaceable(folder: Path, method: str) -> None:
    """A save replaces nothing but an earlier save of the same method."""
    if (folder / "run.json").exists():
        raise UserError(f"{folder} holds a run: save to another folder")
    earlier = None
    if (folder / ESTIMATOR).exists():
        earlier = read_versioned(folder / ESTIMATOR, "method")["method"]
    if (folder / CLASSES).exists():
        try:
            about = read_versioned(folder / CLASSES, "semantics").get("about", {})
        except UserError as error:
            raise UserError(f"{folder} already has a {CLASSES}: {error}") from None
        earlier = earlier or about.get("method", "")
    if earlier and earlier != method:
        raise UserError(f"{folder} holds a model of {earlier}: save to another folder")
    if earlier is None and (foreign := [n for n in MODEL_FILES if (folder / n).exists()]):
        raise UserError(f"{folder} already has a {foreign[0]}: save to another folder")
