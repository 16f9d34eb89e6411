"""A user's features: .npy, .mat or delimited text, whole or a block at a time."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from common.data.class_names import is_number
from common.data.dataset import require_finite, require_matrix
from common.data.rows import BLOCK_ROWS, blocks, view
from common.errors import UserError, note, one_line
from common.files import Watched
from common.inputs.delimited import CLASS_HEADINGS, INDEX_HEADINGS, DelimitedFile, Record, counts_up

ID_HEADINGS = (
    "id", "ids", "uid", "key", "row", "file", "filename", "file_name", "path", "filepath",
    "file_path", "image", "image_id", "image_name", "image_path", "sample", "sample_id",
)  # fmt: skip
LABEL_HEADINGS = (*CLASS_HEADINGS, "class_id", "target")


def _key(heading: str) -> str:
    """Stricter than `heading_key`: here `Target (%)` is a feature, and not the labels."""
    return heading.lower().replace(" ", "_").replace("-", "_")


@dataclass(frozen=True)
class Features:
    """`other_text` has any further columns of text, by heading."""

    values: np.ndarray
    headings: tuple[str, ...] = ()
    id_heading: str = ""
    ids: list[str] | None = None
    labels: list[str] | None = None
    other_text: dict[str, list[str]] = field(default_factory=dict)


def read_features(path: Path) -> np.ndarray:
    """One row for each example, every value checked."""
    values = open_features(path).values
    require_finite(values, str(path))
    return view(values)


def open_features(path: Path, width: int | None = None) -> Features:
    """A .npy file is mapped, and none of its values is read or checked yet."""
    if (matrix := _open_matrix(path, width)) is not None:
        return Features(matrix)
    first, *rest = parts = list(_TextFeatures(path).blocks())

    def joined(columns: list[list[str] | None]) -> list[str] | None:
        return [cell for column in columns for cell in column or ()] or None

    for part in rest:
        for heading, cells in part.other_text.items():
            first.other_text[heading] += cells
    return Features(
        np.concatenate([part.values for part in parts]),
        first.headings,
        first.id_heading,
        joined([part.ids for part in parts]),
        joined([part.labels for part in parts]),
        first.other_text,
    )


def feature_blocks(path: Path, width: int) -> Iterator[Features]:
    """Checked rows, in constant memory unless the file is a MAT file.

    `width` is the model's. With it a vector is one example, and a MAT matrix may be transposed.
    """
    if (matrix := _open_matrix(path, width)) is None:
        yield from _TextFeatures(path, width).blocks()
        return
    watched = Watched(path, is_held_open=False)
    for block in blocks(len(matrix)):
        with watched:
            # Mapped anew each time, so that the pages already read do not pile up in the process.
            whole = _map_npy(path) if isinstance(matrix, np.memmap) and block.start else matrix
            rows = np.array(whole[block])
        require_finite(rows, str(path), numbers=range(block.start, block.stop))
        yield Features(rows.astype(np.float32, copy=False))


def _open_matrix(path: Path, width: int | None) -> np.ndarray | None:
    """None for a text file."""
    if not path.is_file():
        raise UserError(f"{path} is missing")
    if path.suffix.lower() == ".mat":
        return _read_mat(path, width)
    if path.suffix.lower() != ".npy":
        return None
    values = _map_npy(path)
    if values.ndim == 1 and width:
        values = np.array(values[None] if width > 1 else values[:, None])
    require_matrix(values, str(path))
    return values


def _map_npy(path: Path) -> np.ndarray:
    try:
        values = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is not a readable array of numbers: {one_line(error)}") from None
    if not isinstance(values, np.ndarray):
        raise UserError(f"{path} is an archive of arrays: save the one matrix with numpy.save")
    return values


def _read_mat(path: Path, width: int | None) -> np.ndarray:
    """The variable `features`, or else the only matrix that has the model's width."""
    from common.data.matfile import MatFile

    file = MatFile(path)
    names = [name for name, shape in file.shapes().items() if width in (None, *shape)]
    if "features" in file:
        names = ["features"]
    if len(names) != 1:
        several = f"has several matrices ({', '.join(names)})"
        problem = several if names else f"has no matrix of {width} features"
        raise UserError(f"{path} {problem}: name the right one `features`")
    shape = file.shapes()[names[0]]
    if shape[0] == shape[1] > 1 and "labels" not in file:
        raise UserError(
            f"{file.where(names[0])} is square, so its rows or its columns could be the examples: "
            "save it as .npy or .csv, with a row for each"
        )
    as_columns = shape[0] == width and (shape[1] != width or "labels" in file)
    return file.matrix(names[0], "example", None, stored_as_columns=as_columns)


class _TextFeatures:
    """Tells the columns apart by their headings and by the first block of rows."""

    def __init__(self, path: Path, width: int | None = None) -> None:
        self._table = DelimitedFile(path)
        self._rows, header = self._table.rows(), None
        for first in self._rows:
            if not _is_header(first.cells):
                break
            header = first
        else:
            raise UserError(f"{path} has no rows of numbers")
        if header is not None and len(header.cells) == 1 < len(first.cells):
            header = None  # a title
        self._sample = [first, *itertools.islice(self._rows, BLOCK_ROWS - 1)]
        self._width = len((header or first).cells)
        self._headings = header.cells if header else [""] * self._width
        self._sort_columns(bool(header), width)

    def _cells(self, rows: Sequence[Record], column: int) -> list[str]:
        return [row.cells[column] if column < len(row.cells) else "" for row in rows]

    def _sort_columns(self, headed: bool, width: int | None) -> None:
        keys, path = list(map(_key, self._headings)), self._table.path
        columns = list(range(self._width))
        text = [
            column
            for column in columns
            if any(cells := self._cells(self._sample[:50], column))
            and not any(map(is_number, cells))
            and not set(map(str.lower, cells))
            <= {"", "n/a", "na", "#n/a", "null", "none", "true", "false"}
        ]
        self._label = next((column for column in columns if keys[column] in LABEL_HEADINGS), None)
        ids = [column for column in columns if keys[column] in ID_HEADINGS]
        if headed and self._headings[0].lower() in INDEX_HEADINGS and 0 not in text:
            columns.remove(0)
        text = [column for column in text if column != self._label and column not in ids]
        distinct = [c for c in text if len(set(self._cells(self._sample, c))) == len(self._sample)]
        self._id = next(iter(ids + distinct), None)
        self._text = [column for column in text if column != self._id]
        self._numbers = [c for c in columns if c not in (self._label, *ids, *text)]
        if not self._numbers:
            raise UserError(f"{path} has no column of numbers")
        numbered = [
            f"{float(cell):.10g}"
            if cell.replace(".", "", 1).isdigit() or ("e+" in cell and is_number(cell))
            else cell
            for cell in self._cells(self._sample, 0)
        ]
        countable = self._numbers[0] == 0 and len(self._numbers) not in (1, width)
        if countable and len(numbered) > 2 and counts_up(numbered):
            note(
                f"warning: {path}: the first column numbers the rows, and is not read as a feature"
            )
            del self._numbers[0]

    def blocks(self) -> Iterator[Features]:
        names = tuple(self._headings[column] for column in self._numbers)
        headings = names if all(names) and not counts_up(names) else ()
        id_heading = "" if self._id is None else self._headings[self._id] or "id"
        # It will stand beside the predictions' own columns.
        id_heading = "id" if _key(id_heading) in ("score", "probability", "because") else id_heading
        rows = self._sample
        while rows:
            values = np.stack(
                [self._table.numbers(row, self._numbers, self._width) for row in rows]
            )
            ids, labels = (
                None if c is None else self._cells(rows, c) for c in (self._id, self._label)
            )
            text = {
                self._headings[c] or f"column {c + 1}": self._cells(rows, c) for c in self._text
            }
            yield Features(values, headings, id_heading, ids, labels, text)
            rows = list(itertools.islice(self._rows, BLOCK_ROWS))
        self._table.require_unambiguous()


def _is_header(cells: list[str]) -> bool:
    """Text alone, or the numbers that pandas gives to columns that have no names."""
    known = (*INDEX_HEADINGS, *ID_HEADINGS, *LABEL_HEADINGS)
    named = [cell for cell in cells if cell.lower() not in known and _key(cell) not in known]
    return not any(map(is_number, named)) or (len(named) > 2 and counts_up(named))
