"""Finding photographs in folders, and what turns them and words into vectors."""

import dataclasses
import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from common.data.dataset import EncoderRecord, Examples, Source
from common.errors import UserError, note_once

# Beside photographs, and plainly not one. Any other file is either read or named.
NOT_PHOTOGRAPHS = {
    ".txt", ".md", ".rtf", ".doc", ".docx", ".odt", ".pdf", ".csv", ".tsv", ".xls", ".xlsx",
    ".json", ".xml", ".xmp", ".yaml", ".yml", ".html", ".htm", ".ini", ".db", ".log", ".aae",
    ".npy", ".npz", ".mat", ".py", ".ipynb", ".zip", ".url", ".lnk", ".vec", ".cfg",
}  # fmt: skip
NOTE_NAMES = {"readme", "license", "licence", "notes", "copying", "icon\r"}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"}
JOURNAL, PLACED = "review.sqlite", ".sorted.json"
OWN_FILES = ("flags.cfg", "classifier.npz", JOURNAL, PLACED)


class Embedded(NamedTuple):
    """`kept` are the positions of the readable files, and the others have a row for each."""

    vectors: np.ndarray
    kept: np.ndarray
    digests: list[str]
    encoder: EncoderRecord


class Encoders(Protocol):
    @property
    def recipe(self) -> int: ...

    def images(self, paths: Sequence[Path]) -> Embedded: ...

    def texts(self, texts: Sequence[Sequence[str]]) -> tuple[np.ndarray, EncoderRecord]:
        """One vector for each group of texts."""


def is_clutter(folder: Path) -> bool:
    """A hidden folder, a system's, or one that a command wrote, whose figures are no examples."""
    is_ours = any(os.path.exists(folder / name) for name in OWN_FILES)
    return folder.name[0] == "." or folder.name in SYSTEM_FOLDERS or is_ours


def photographs_in(folder: Path) -> list[Path]:
    """At any depth, in an order that is the same on every system. Links are followed."""
    found, visited = [], set()

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(parent).resolve()) in map(
            Path.resolve, Path(parent).parents
        ) and real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = [name for name in folders if not is_clutter(Path(parent, name))]
        paths = (
            Path(parent, name)
            for name in files
            if name[0] != "." and name.lower() not in NOTE_NAMES
        )
        found += [path for path in paths if path.suffix.lower() not in NOT_PHOTOGRAPHS]
    for path in found:
        if any("\ud800" <= each <= "\udfff" for each in str(path)):
            raise UserError(f"the name of {str(path)!a} is not UTF-8: rename the file")
    return sorted(found, key=lambda path: [unicodedata.normalize("NFC", p) for p in path.parts])


def photographs_at(places: Iterable[Path]) -> list[Path]:
    """Files as they are named, and the photographs in folders."""
    found = {}
    for place in places:
        if not place.exists():
            raise UserError(f"{place} is missing")
        found[place] = photographs_in(place) if place.is_dir() else [place]
    if empty := ", ".join(str(place) for place, paths in found.items() if not paths):
        if not any(found.values()):
            raise UserError(f"{empty} holds no photographs")
        note_once(f"warning: {empty} holds no photographs")
    return [path for paths in found.values() for path in paths]


def require_encoders(encoders: Encoders | None) -> Encoders:
    if encoders is None:
        raise UserError("photographs and descriptions need encoders: use common.run.load")
    return encoders


def embedded_parts(
    folder: Path,
    paths: Sequence[Path],
    labels: np.ndarray,
    rows: Sequence[np.ndarray],
    encoders: Encoders | None,
    origin: Source,
) -> tuple[list[Examples], Source]:
    """The photographs of each of `rows`, the first being the training rows. No other is opened."""
    numbers = np.concatenate(rows)
    vectors, kept, _, encoder = require_encoders(encoders).images([paths[n] for n in numbers])
    parts = np.repeat(np.arange(len(rows)), list(map(len, rows)))[kept]
    files = np.array([paths[n].relative_to(folder).as_posix() for n in numbers[kept]])
    everything = Examples(vectors, labels[numbers[kept]], ids=files)
    origin = dataclasses.replace(origin, image_folder=str(folder), image_encoder=encoder)
    return [everything.take(parts == part) for part in range(len(rows))], origin
