"""Files with one class name a line: labels.txt, unseen.txt and classes.txt."""

import os
import re
from pathlib import Path

import numpy as np

from common.command_line import listed
from common.data.class_names import ClassIndex, distinct, normalise, tidy
from common.data.delimited import DELIMITERS, column_of, counts_up, split_line, text_rows
from common.errors import UserError
from common.files import read_lines, read_text

NAME_HEADINGS = ("class", "classes", "class_name", "label", "labels", "name", "unseen")
CLASS_HEADINGS = (*NAME_HEADINGS, "species", "category")
# Headings that a photograph could show.
THINGS_TOO = ("label", "labels", "name")
ENDINGS = (".txt", ".csv", ".tsv")


def _filled_lines(path: Path) -> list[tuple[int, str]]:
    lines = enumerate(read_lines(path), 1)
    return [(number, line) for number, line in lines if line.strip(DELIMITERS)]


def _is_heading(line: str) -> bool:
    return normalise(line.strip(DELIMITERS + '" ')) in NAME_HEADINGS


def read_names(path: Path, expected: int | None = None) -> list[str]:
    """The names, where there is no table of classes to look them up in.

    A heading, quotes and the lines' numbering are dropped. With `expected`, so are surplus
    lines at the top that no other line repeats.
    """
    lines = [line.rstrip(DELIMITERS + " ") for _, line in _filled_lines(path)]
    surplus = 0 if expected is None else len(lines) - expected
    if 0 < surplus <= 3 and not set(lines[:surplus]).intersection(lines[surplus:]):
        lines = lines[surplus:]
    elif lines and _is_heading(lines[0]) and len(lines) != expected and lines[0] not in lines[1:]:
        lines = lines[1:]
    numbered = [re.fullmatch(r"(\d+)\s*[,;\s]\s*(.+)", line) for line in lines]
    if all(numbered) and counts_up([match[1] for match in numbered if match]):
        lines = [match[2] for match in numbered if match]
    quoted = (line.startswith('"') and line.endswith('"') for line in lines)
    return [
        tidy(line[1:-1].replace('""', '"') if is_quoted else line)
        for line, is_quoted in zip(lines, quoted, strict=True)
    ]


def given_names(text: str) -> list[str]:
    """The value of --classes: names with commas between them, or a file with one on each line."""
    path = Path(text).expanduser()
    if not (path.suffix.lower() in ENDINGS or (os.path.isfile(path) and "," not in text)):
        return [*map(tidy, listed(text))]
    lines = [line for _, line in _filled_lines(path)]
    if path.suffix.lower() in ENDINGS[1:]:
        names = (
            column if (column := _column_of_names(path, lines)) is not None else read_names(path)
        )
    elif lines and normalise(lines[0]) in THINGS_TOO:
        raise UserError(
            f"{path}: the first line could be a heading or the class {lines[0]!r}; "
            "delete it, or move it down"
        )
    else:
        names = read_names(path)
    if not names:
        raise UserError(f"{path} names no class")
    return names


def _column_of_names(path: Path, lines: list[str]) -> list[str] | None:
    """That headed `class`, or else the first. None for a table of one column."""
    bare = [re.sub(r'"[^"]*"', "_", line).strip(DELIMITERS + " ") for line in lines]
    delimiter = next((d for d in DELIMITERS if 2 * sum(d in e for e in bare) > len(bare)), ",")
    rows = [row.cells for row in text_rows(path, read_text(path), delimiter, skipinitialspace=True)]
    for top, cells in enumerate(rows[:10]):
        if len(cells) > 1 and (column := column_of(cells, CLASS_HEADINGS)) is not None:
            # Further down, it may be a class of that name.
            if all(len(above) < 2 for above in rows[:top]):
                return distinct(_cells_of(path, rows[top + 1 :], column))
            break
    if not (split := [line for line in bare if delimiter in line]):
        return None
    if delimiter == "," and all(", " in line for line in split):
        if len(split) < len(lines):
            return None
        raise UserError(
            f"{path}: {lines[0]!r} could be one name or two columns; put quotes around each name, "
            "or start with a header such as class,group"
        )
    if delimiter not in bare[0]:
        raise UserError(
            f"{path}: {lines[0]!r} could be a title or a class; head the columns, as in class,group"
        )
    margin = min(next(n for n, cell in enumerate(cells) if cell.strip()) for cells in rows)
    return distinct(
        _cells_of(path, rows, margin + counts_up([cells[margin].strip() for cells in rows]))
    )


def _cells_of(path: Path, rows: list[list[str]], column: int) -> list[str]:
    if blank := [cells for cells in rows if not "".join(cells[column : column + 1]).strip()]:
        raise UserError(f"{path}: the row {','.join(blank[0])!r} has no class")
    return [cells[column] for cells in rows]


def read_class_list(
    path: Path, index: ClassIndex, expected: int | None = None, table: str = "attributes.csv"
) -> np.ndarray:
    """One class name a line. With `expected`, surplus lines that name no class may head it."""
    lines = _filled_lines(path)
    found = {line: _find_class(line, index) for line in {line for _, line in lines}}
    surplus = 0 if expected is None else len(lines) - expected
    if surplus > 0 and all(found[line] is None for _, line in lines[:surplus]):
        lines = lines[surplus:]
    elif lines and found[lines[0][1]] is None:
        lines = lines[_is_heading(lines[0][1]) :]
    for number, line in lines:
        if found[line] is None:
            raise UserError(f"{path}, line {number}: {line!r} has no row in {table}")
    return np.array([found[line] for _, line in lines], np.int64)


def _find_class(line: str, index: ClassIndex) -> int | None:
    """The line as it stands, or as a table's row: quoted, padded or after a row number."""
    if (position := index.find(line)) is not None:
        return position
    for cells in (split_line(line, delimiter) for delimiter in DELIMITERS + " "):
        alone = len(cells) == 1 or (len(cells) == 2 and cells[0].isdigit())
        if alone and (position := index.find(cells[-1])) is not None:
            return position
    return None
