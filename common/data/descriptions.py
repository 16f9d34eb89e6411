"""descriptions.csv: a class and some words about it on each row."""

import re
import statistics
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from common.data.class_lists import CLASS_HEADINGS
from common.data.class_names import ClassIndex, distinct, normalise, tidy
from common.data.delimited import (
    DELIMITERS,
    INDEX_HEADINGS,
    Row,
    column_of,
    counts_up,
    heading_key,
    text_rows,
)
from common.errors import UserError
from common.files import read_text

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


class _Columns(NamedTuple):
    name: int = 0
    text: int = 1
    width: int = 2


def _delimiter(text: str) -> str:
    """That of the header, or else the one that comes first on most lines."""
    lines = [line for line in text.splitlines() if line.strip(DELIMITERS + " ")]
    for line in lines[:10]:
        for delimiter in DELIMITERS:
            if _is_plain_header(line.split(delimiter)):
                return delimiter
    if sum("\t" in line for line in lines) > len(lines) / 2:
        return "\t"
    firsts = [
        next((each for each in re.sub(r'^"[^"]*"', "", line) if each in ";,"), "") for line in lines
    ]
    return max(",;", key=firsts.count)


def _is_plain_header(cells: list[str]) -> bool:
    """Whether it heads descriptions after its first column, or both classes and texts."""
    if column_of(cells[1:], DESCRIPTION) is not None:
        return True
    texts = (cells[column].casefold().split() for column in _text_columns(cells))
    has_text = any(len(words) == 1 or set(words) & set(DESCRIPTION) for words in texts)
    return has_text and column_of(cells, CLASS_HEADINGS) is not None


def _header_row(path: Path, rows: list[Row], known: Collection[str]) -> int | None:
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
        has_heading = column_of(cells, (*CLASS_HEADINGS, *TEXT_HEADINGS)) is not None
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
    texts, named = _text_columns(header), column_of(header, CLASS_HEADINGS)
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


def _require_whole_names(path: Path, rows: list[Row], columns: _Columns) -> None:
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
    delimiter = _delimiter(text := read_text(path))
    rows = text_rows(path, re.sub(f'(?m)^([^"\\n]*?{delimiter}) +"', r'\1"', text), delimiter)
    while rows and not any(row.cells[0].strip() for row in rows):
        rows = [Row(row.line, row.cells[1:]) for row in rows]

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
