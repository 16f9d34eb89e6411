"""Files of words about classes: lists of names, such as unseen.txt, and descriptions.csv."""

import os
import re
import statistics
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from common.command_line import listed
from common.data.class_names import ClassIndex, distinct, normalise, tidy
from common.errors import UserError
from common.files import read_lines, read_text
from common.inputs.delimited import (
    CLASS_HEADINGS,
    DELIMITERS,
    INDEX_HEADINGS,
    Record,
    column_of,
    counts_up,
    find_delimiter,
    heading_key,
    split_line,
    text_rows,
)

NAME_HEADINGS = (*CLASS_HEADINGS, "name", "unseen")
TEXT_TABLE_HEADINGS = (*NAME_HEADINGS, "species", "category")
# Headings that a photograph could show.
THINGS_TOO = ("label", "labels", "name")
ENDINGS = (".txt", ".csv", ".tsv")
DESCRIPTION = (
    "description", "descriptions", "desc", "beschreibung", "descripción", "descripcion",
    "descrizione", "descrição", "beschrijving", "omschrijving", "opis", "описание", "描述", "説明",
)  # fmt: skip
TEXT_HEADINGS = (
    *DESCRIPTION, "text", "article", "sentence", "caption", "definition", "about", "summary",
    "prompt",
)  # fmt: skip
NOT_TEXTS = ("source", "url", "link", "id", "author", "licence", "license")
# A cell of so few words may be a heading, or part of a name.
FEW_WORDS = 2
# Around a list that was pasted from a chat.
FENCE = "```"


def _filled_lines(path: Path) -> list[tuple[int, str]]:
    lines = enumerate(read_lines(path), 1)
    return [
        (number, line) for number, line in lines if line.strip(DELIMITERS) and line[:3] != FENCE
    ]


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
        table = _names_and_groups(path, lines)
        names = read_names(path) if table is None else distinct(name for name, _ in table)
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


def given_groups(text: str) -> dict[str, str]:
    """From a table for --classes: the group of each class that has one, by its normalised name."""
    path, groups, spellings = Path(text).expanduser(), dict[str, str](), dict[str, str]()
    is_table = path.suffix.lower() in ENDINGS[1:]
    table = _names_and_groups(path, [line for _, line in _filled_lines(path)]) if is_table else None
    for name, group in table or ():
        group = spellings.setdefault(normalise(group), tidy(group))
        if group and groups.setdefault(normalise(name), group) != group:
            raise UserError(f"{path}: {tidy(name)!r} is in two groups")
    return groups


def _names_and_groups(path: Path, lines: list[str]) -> list[tuple[str, str]] | None:
    """The columns headed `class` and `group`, or else the first two. None for one column."""
    bare = [re.sub(r'"[^"]*"', "_", line).strip(DELIMITERS + " ") for line in lines]
    delimiter = find_delimiter(lines) or ","
    # A few names may have a semicolon of their own.
    delimiter = delimiter if 2 * sum(delimiter in line for line in bare) > len(bare) else ","
    rows = [row.cells for row in text_rows(path, read_text(path), delimiter, skipinitialspace=True)]
    rows = [cells for cells in rows if cells[0][:3] != FENCE]
    for top, cells in enumerate(rows[:10]):
        if len(cells) > 1 and (column := column_of(cells, TEXT_TABLE_HEADINGS)) is not None:
            # Further down, it may be a class of that name.
            if all(len(above) < 2 for above in rows[:top]):
                group = column_of(cells, ("group", "groups"))
                is_pair = len([*filter(str.strip, cells)]) == 2 and not _text_columns(cells)
                group = column + 1 if group is None and is_pair else group
                return _cells_of(path, rows[top + 1 :], column, group)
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
    first = margin + counts_up([cells[margin].strip() for cells in rows])
    return _cells_of(path, rows, first, first + 1)


def _cells_of(path: Path, rows: list[list[str]], column: int, group: int | None) -> list[tuple]:
    if blank := [cells for cells in rows if not "".join(cells[column : column + 1]).strip()]:
        raise UserError(f"{path}: the row {','.join(blank[0])!r} has no class")
    return [(cells[column], "" if group is None else "".join(cells[group:][:1])) for cells in rows]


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


class _Columns(NamedTuple):
    name: int = 0
    text: int = 1
    width: int = 2


def _starts_with_a_name(cells: list[str], delimiter: str) -> bool:
    return delimiter == "\t" or not re.search("[;,]", cells[0])


def _is_plain_header(cells: list[str]) -> bool:
    """Whether it heads descriptions after its first column, or both classes and texts."""
    if column_of(cells[1:], DESCRIPTION) is not None:
        return True
    texts = (cells[column].casefold().split() for column in _text_columns(cells))
    has_text = any(len(words) == 1 or set(words) & set(DESCRIPTION) for words in texts)
    return has_text and column_of(cells, TEXT_TABLE_HEADINGS) is not None


def _header_row(path: Path, rows: list[Record], known: Collection[str]) -> int | None:
    """A title may stand above it. A class may be named `label` or `article`, as a column is."""
    index = ClassIndex(distinct(known), str(path))
    for top, (line, cells) in enumerate(rows[:10]):
        is_repeated = any(normalise(row.cells[0]) == normalise(cells[0]) for row in rows[top + 1 :])
        if len(cells) < 2:
            continue
        if index.find(cells[0]) is not None or is_repeated:
            return None
        is_first = all(len(row.cells) < 2 for row in rows[:top])
        if _is_plain_header(cells):
            return top
        if not is_first:
            continue
        # Headings in any language are short, where descriptions are not.
        own, *others = (len(" ".join(row.cells[1:]).split()) for row in rows[top:])
        is_short = own < len(cells) and bool(others) and statistics.median(others) > FEW_WORDS
        has_heading = column_of(cells, (*TEXT_TABLE_HEADINGS, *TEXT_HEADINGS)) is not None
        if (has_heading and is_short) or (own < len(cells) and normalise(cells[0]) == "class"):
            return top
        if (is_short and own == 1) or (has_heading and own <= 2 * FEW_WORDS):
            raise UserError(
                f"{path}, line {line} could be a header or the class {tidy(cells[0])!r}: "
                "start the file with the header class,description"
            )
    return None


def _text_columns(header: list[str]) -> list[int]:
    """Those with a heading such as `description`, or else such as `description_en`."""
    if (exact := column_of(header, TEXT_HEADINGS)) is not None:
        return [exact]
    words = (heading_key(cell).split("_") for cell in header)
    return [n for n, its in enumerate(words) if len(its) < 4 and set(its) & set(TEXT_HEADINGS)]


def _headed_columns(path: Path, header: list[str]) -> _Columns:
    texts, named = _text_columns(header), column_of(header, TEXT_TABLE_HEADINGS)
    others = [n for n in range(len(header)) if n not in texts]
    if len(others) > 2 - len(texts) and normalise(header[0]) in (*INDEX_HEADINGS, "id"):
        others = others[1:]
    name = next(iter(others), 0) if named is None else named
    texts = texts or [n for n in others if n != name and heading_key(header[n]) not in NOT_TEXTS]
    if not texts:
        raise UserError(f"{path} has no column headed `description`")
    if len(texts) > 1:
        raise UserError(
            f"{path}: the text could be that of {' or '.join(repr(header[n]) for n in texts)}; "
            "head one column `description`"
        )
    return _Columns(name, texts[0], len(header))


def _require_whole_names(path: Path, rows: list[Record], columns: _Columns) -> None:
    """Without quotes, `Crow, Fish,small` could be a crow that is described as fish."""
    doubtful = dict[str, str]()
    for line, cells in rows:
        if len(cells) <= columns.width:
            continue
        name, second, third = cells[columns.name], *cells[columns.text : columns.text + 2]
        spaced = second[:1] == " ", third[:1] == " "
        if len(second.split()) > FEW_WORDS or spaced == (False, True) or third[:1].isdigit():
            continue
        if spaced == (True, False) or doubtful.setdefault(normalise(name), second) != second:
            raise UserError(
                f"{path}, line {line}: the class could be {tidy(name)!r} or "
                f"{tidy(f'{name},{second}')!r}; put quotes around a name or a text that has a comma"
            )


def read_descriptions(path: Path, known: Collection[str] = ()) -> dict[str, list[str]]:
    """Each class's descriptions, under the first spelling of its name.

    The `known` classes settle whether a first row is a header.
    """
    text = read_text(path)
    # A description has commas and semicolons of its own, so it is the first of them that counts.
    delimiter = find_delimiter(text.splitlines(), _starts_with_a_name, _is_plain_header) or ","
    rows = text_rows(path, re.sub(f'(?m)^([^"\\n]*?{delimiter}) +"', r'\1"', text), delimiter)
    while rows and not any(row.cells[0].strip() for row in rows):
        rows = [Record(row.line, row.cells[1:]) for row in rows]

    columns = _Columns()
    if (top := _header_row(path, rows, known)) is not None:
        columns, rows = _headed_columns(path, rows[top].cells), rows[top + 1 :]
    elif len(rows) > 2 and counts_up([r.cells[0].strip() * (len(r.cells) > 2) for r in rows]):
        columns = _Columns(1, 2, 3)
    is_last = columns.text == columns.width - 1
    if is_last and delimiter == ",":
        _require_whole_names(path, rows, columns)

    found: dict[str, tuple[str, list[str]]] = {}
    for line, cells in rows:
        if len(cells) > columns.width and not is_last:
            raise UserError(
                f"{path}, line {line} has {len(cells)} cells, not {columns.width}: "
                "put quotes around its text"
            )
        cells = [*cells, *[""] * (columns.width - len(cells))]
        # Typed without quotes, a last column's own commas have split it.
        words = delimiter.join(cells[columns.text :]) if is_last else cells[columns.text]
        if not (name := tidy(cells[columns.name])) or not words.strip():
            raise UserError(f"{path}, line {line} has no {'description' if name else 'class name'}")
        found.setdefault(normalise(name), (name, []))[1].append(tidy(words))
    if not found:
        raise UserError(f"{path} needs a class and its description on each row")
    return dict(found.values())
