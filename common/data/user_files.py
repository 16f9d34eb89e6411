"""Readers for a user's features, attributes and lists of class names."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from common.data.class_names import ClassIndex, normalise, tidy
from common.data.dataset import finite_matrix
from common.data.delimited import DELIMITERS, Row, Table, is_number, split_line
from common.errors import UserError, note, one_line
from common.files import read_lines
from common.limits import require_memory

INDEX_HEADINGS = ("", "unnamed: 0", "index")
NAME_HEADINGS = ("class", "classes", "class_name", "label", "labels", "name", "unseen")
TOTAL_NAMES = ("total", "totals", "grand total", "sum")


def read_features(path: Path) -> np.ndarray:
    """One row for each example, from `.npy` or from delimited text."""
    if not path.is_file():
        raise UserError(f"{path} is missing")
    return _read_npy(path) if path.suffix.lower() == ".npy" else _read_feature_table(path)


def _read_npy(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            major, _ = np.lib.format.read_magic(file)
            read_header = getattr(np.lib.format, f"read_array_header_{min(major, 2)}_0")
            shape, _, dtype = read_header(file)
        require_memory(math.prod(shape) * (dtype.itemsize + 4), f"{path}, of shape {shape},")
        values = np.load(path, allow_pickle=False)
    except UserError:
        raise
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is not a readable array of numbers: {one_line(error)}") from None
    return finite_matrix(values, str(path))


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2, ... or 1, 2, 3, ..."""
    return any(
        all(cell == str(number) for number, cell in enumerate(cells, first)) for first in (0, 1)
    )


def _read_feature_table(path: Path) -> np.ndarray:
    table, header = Table(path), None
    rows = table.rows()
    for first in rows:
        named = first.cells[first.cells[0].lower() in INDEX_HEADINGS :]
        # pandas numbers the columns when they have no names.
        if any(map(is_number, named)) and not (len(named) > 2 and _counts_up(named)):
            break
        header = first
    else:
        raise UserError(f"{path} has no rows of numbers")
    if header is not None and len(header.cells) == 1:
        header = None  # a title
    width = len((header or first).cells)
    start = int(header is not None and header.cells[0].lower() in INDEX_HEADINGS)
    values = np.stack(
        [table.numbers(row, range(start, width), width) for row in itertools.chain([first], rows)]
    )
    table.require_unambiguous()
    if (
        not start
        and width > 1
        and len(values) > 2
        and _counts_up([f"{v:.10g}" for v in values[:, 0]])
    ):
        note(f"warning: {path}: the first column numbers the rows, and is not read as a feature")
        values = values[:, 1:]
    return np.ascontiguousarray(values)


@dataclass(frozen=True)
class Attributes:
    class_names: list[str]
    attribute_names: list[str]
    values: np.ndarray


def read_attributes(path: Path) -> Attributes:
    """A header, then a class name and its numbers on each row."""
    table = Table(path)
    rows = list(table.rows())
    start = _header_position(path, rows)
    header, body = rows[start], rows[start + 1 :]
    headings = [cell.lower() for cell in header.cells]
    named = [column for column, heading in enumerate(headings) if heading in NAME_HEADINGS]
    name_column = named[0] if named else int(_has_index_column(path, header, body))
    first = int(name_column > 0 and headings[0] in INDEX_HEADINGS)
    columns = [column for column in range(first, len(headings)) if column != name_column]
    if not columns:
        raise UserError(f"{path} has class names but no attributes")
    values = np.stack([table.numbers(row, columns, len(headings)) for row in body])
    table.require_unambiguous()
    names = [tidy(row.cells[name_column]) for row in body]
    if not all(names):
        raise UserError(f"{path}, line {body[names.index('')].line} has no class name")
    if normalise(names[-1]) in TOTAL_NAMES:
        raise UserError(f"{path}, line {body[-1].line} looks like a row of totals: delete it")
    ClassIndex(names, str(path))
    return Attributes(names, [header.cells[column] for column in columns], values)


def _header_position(path: Path, rows: list[Row]) -> int:
    """Titles are the narrower rows, without numbers, above the header."""
    for position, (row, below) in enumerate(itertools.pairwise(rows)):
        cells = row.cells
        has_numbers = any(map(is_number, below.cells[1:]))
        if len(cells) < 2 or (len(cells) < len(below.cells) and not has_numbers):
            continue
        numbered = cells[1 + (not is_number(cells[1])) :]
        headed = cells[0].lower() in INDEX_HEADINGS + NAME_HEADINGS
        if numbered and all(map(is_number, numbered)) and not (headed or _counts_up(numbered)):
            raise UserError(
                f"{path}, line {row.line} holds numbers: the first row must be a header"
            )
        return position
    raise UserError(f"{path} needs a header, then a class name and its numbers on each row")


def _has_index_column(path: Path, header: Row, body: list[Row]) -> bool:
    """Whether pandas's row numbers stand before the class names."""
    if header.cells[0].lower() not in INDEX_HEADINGS or min(len(row.cells) for row in body) < 3:
        return False
    first, second = ([row.cells[column] for row in body] for column in (0, 1))
    if not all(cell.isdigit() for cell in first):
        return False
    if not all(map(is_number, second)):
        return True
    if all(cell.isdigit() for cell in second) and len(set(second)) == len(second):
        raise UserError(
            f"{path}: either of the first two columns could hold the class names; "
            "head the right one `class`"
        )
    return False


def read_class_list(path: Path, index: ClassIndex, expected: int | None = None) -> np.ndarray:
    """One class name a line. With `expected`, surplus lines that name no class may head it."""
    lines = [
        (number, line) for number, line in enumerate(read_lines(path), 1) if line.strip(DELIMITERS)
    ]
    found = {line: _find_class(line, index) for line in {line for _, line in lines}}
    surplus = 0 if expected is None else len(lines) - expected
    if surplus > 0 and all(found[line] is None for _, line in lines[:surplus]):
        lines = lines[surplus:]
    elif lines and found[lines[0][1]] is None:
        lines = lines[normalise(lines[0][1].strip(DELIMITERS + '"')) in NAME_HEADINGS :]
    for number, line in lines:
        if found[line] is None:
            raise UserError(f"{path}, line {number}: {line!r} has no row in attributes.csv")
    return np.array([found[line] for _, line in lines], np.int64)


def _find_class(line: str, index: ClassIndex) -> int | None:
    """The line as it stands, or as a table's row: quoted, padded or after a row number."""
    if (position := index.find(line)) is not None:
        return position
    for cells in (split_line(line, delimiter) for delimiter in DELIMITERS):
        alone = len(cells) == 1 or (len(cells) == 2 and cells[0].isdigit())
        if alone and (position := index.find(cells[-1])) is not None:
            return position
    return None
