"""Finding photographs in folders, and near-copies among them, such as the frames of one burst.

An estimate that learns from one frame and is scored on the next says nothing of new pictures.
"""

import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np

from common.data.dataset import Examples
from common.data.rows import score_blocks_of
from common.errors import UserError, note, note_once
from common.randomness import Seed

# Beside photographs, and plainly not one. Any other file is either read or named.
NOT_PHOTOGRAPHS = {
    ".txt", ".md", ".rtf", ".doc", ".docx", ".odt", ".pdf", ".csv", ".tsv", ".xls", ".xlsx",
    ".json", ".xml", ".xmp", ".yaml", ".yml", ".html", ".htm", ".ini", ".db", ".log", ".aae",
    ".npy", ".npz", ".mat", ".py", ".ipynb", ".zip", ".url", ".lnk", ".vec", ".cfg", ".thm",
    ".pp3", ".dop",
}  # fmt: skip
VIDEOS = {
    ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".wmv",
    ".asf", ".3gp", ".flv", ".lrv", ".tlv",
}  # fmt: skip
NOTE_NAMES = {"readme", "license", "licence", "notes", "copying", "icon\r"}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"}
JOURNAL, PLACED = "review.sqlite", ".sorted.json"
OWN_FILES = ("flags.cfg", "classifier.npz", JOURNAL, PLACED)
# A distance is 1 - cosine. Near-copies are within these shares of the usual distance between
# classes or within one, and never further than this. Chosen on pictures shifted by up to 2%.
BETWEEN, WITHIN, FURTHEST = 0.1, 0.2, 0.07
# One picture, embedded in another batch or on another processor.
ROUNDING = 1e-4
SAMPLE_ROWS, SKETCH_WIDTH = 1000, 32


def is_clutter(folder: Path) -> bool:
    """A hidden folder, a system's, or one that a command wrote, whose figures are no examples."""
    is_ours = any(os.path.exists(folder / name) for name in OWN_FILES)
    return folder.name[0] == "." or folder.name in SYSTEM_FOLDERS or is_ours


def _without_videos(paths: list[Path]) -> list[Path]:
    if videos := [path for path in paths if path.suffix.lower() in VIDEOS]:
        note_once(f"Videos are passed over ({len(videos):,}), such as {videos[0]}")
    return [path for path in paths if path.suffix.lower() not in VIDEOS]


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
        paths = (Path(parent, n) for n in files if n[0] != "." and n.lower() not in NOTE_NAMES)
        found += [path for path in paths if path.suffix.lower() not in NOT_PHOTOGRAPHS]
    for path in found:
        if any("\ud800" <= each <= "\udfff" for each in str(path)):
            raise UserError(f"the name of {str(path)!a} is not UTF-8: rename the file")
    found.sort(key=lambda path: [unicodedata.normalize("NFC", p) for p in path.parts])
    return _without_videos(found)


def photographs_at(places: Iterable[Path]) -> list[Path]:
    """Files as they are named, and the photographs in folders."""
    found = {}
    for place in places:
        if not place.exists():
            raise UserError(f"{place} is missing")
        found[place] = photographs_in(place) if place.is_dir() else [place]
    empty = ", ".join(str(place) for place, paths in found.items() if not paths)
    photographs = _without_videos([path for paths in found.values() for path in paths])
    if found and not photographs:
        raise UserError(f"{empty or next(iter(found))} holds no photographs")
    if empty:
        note_once(f"warning: {empty} holds no photographs")
    return photographs


def shared_start(folders: Iterable[tuple[str, ...]]) -> list[str]:
    """The parts with which all begin. Those on two drives have none."""
    return [e[0] for e in takewhile(lambda e: len({*e}) == 1, zip(*folders, strict=False))]


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + np.float32(1e-30))


def directions(features: np.ndarray, last_columns: int = 0) -> np.ndarray:
    """Unit vectors. If the `last_columns` are a second encoder's, the two count alike."""
    parts = np.split(np.asarray(features), [features.shape[1] - last_columns], axis=1)
    return _unit(np.hstack([*map(_unit, parts)]))


def reach_of(points: np.ndarray, labels: np.ndarray) -> float:
    """The distance up to which two of such `directions` are near-copies."""
    rows = Seed(0).numpy().permutation(len(labels))[:SAMPLE_ROWS]
    first, second = np.triu_indices(len(rows), 1)
    distances = (1 - points[rows] @ points[rows].T)[first, second]
    if (is_within := labels[rows][first] == labels[rows][second]).all():
        return FURTHEST
    within = np.median(distances[is_within]) if is_within.any() else 0
    usual = max(BETWEEN * np.median(distances[~is_within]), WITHIN * within)
    return float(np.clip(usual, ROUNDING, FURTHEST))


def nearest_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    found = np.full(len(points), np.inf)
    for block in score_blocks_of(len(points), len(others)) if len(others) else ():
        found[block] = 1 - (points[block] @ others.T).max(axis=1)
    return found


def originals(points: np.ndarray, labels: np.ndarray, reach: float | None = None) -> np.ndarray:
    """For each row, the number of the first row of its group of near-copies within its class.

    A row joins the group of the nearest earlier row in reach.
    """
    first, reach = np.arange(len(labels)), reach_of(points, labels) if reach is None else reach
    for rows in Examples(labels, labels).rows_by_class():
        for block in score_blocks_of(len(rows), len(rows)):
            cosines = np.where(rows < rows[block, None], points[rows[block]] @ points[rows].T, -1)
            for row, its in zip(rows[block], cosines, strict=True):
                if 1 - its.max() < reach:
                    first[row] = first[rows[its.argmax()]]
    return first


def are_copies(rows: Examples, known: Examples, reach: float) -> np.ndarray:
    """Which rows are known pictures, or near-copies of one in their class. All are `directions`.

    A near-copy in another class, such as a frame that an animal has entered, is a fair test.
    """
    found = nearest_distances(rows.features, known.features) < ROUNDING
    for label in np.intersect1d(rows.labels, known.labels):
        own, others = rows.labels == label, known.features[known.labels == label]
        found[own] |= nearest_distances(rows.features[own], others) < reach
    return found


def without_copies(test: Examples, known: Examples, reach: float) -> Examples:
    is_copy = are_copies(test.through(directions), known, reach)
    if is_copy.any():
        first = "" if test.ids is None else f", such as {test.ids[is_copy][0]}"
        note(f"{is_copy.sum():,} test photographs are left out as copies of training ones{first}")
    return test.take(~is_copy)


@dataclass(frozen=True)
class Sketches:
    """A few numbers for each photograph: enough to know it again, and too few to get it back."""

    projection: np.ndarray
    points: Examples
    reach: float

    @classmethod
    def of(cls, examples: Examples) -> "Sketches":
        whole = directions(examples.features)
        projection = Seed(0).numpy().standard_normal((whole.shape[1], SKETCH_WIDTH), np.float32)
        # A sketch's distances are rough, so some that are out of reach would pass for nearer.
        reach = 0.7 * reach_of(whole, examples.labels)
        return cls(projection, Examples(_unit(whole @ projection), examples.labels), reach)

    def include(self, rows: Examples) -> np.ndarray:
        """Which rows are copies of these photographs."""
        points = _unit(np.asarray(rows.features)[:, : len(self.projection)] @ self.projection)
        return are_copies(Examples(points, rows.labels), self.points, self.reach)
