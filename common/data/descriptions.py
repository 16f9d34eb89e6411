"""descriptions.csv: a class and some words about it on each row."""

import csv
import io
import re
from pathlib import Path

from common.data.class_lists import NAME_HEADINGS
from common.data.class_names import normalise, tidy
from common.data.delimited import DELIMITERS, INDEX_HEADINGS, Row, counts_up
from common.errors import UserError
from common.files import open_text

TEXT_HEADINGS = (
    "description",
    "descriptions",
    "text",
    "article",
    "sentence",
    "caption",
    "definition",
)


def _rows(path: Path, text: str, delimiter: str) -> list[Row]:
    """Strict, because a quote left open would swallow the classes below it."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    rows, limit = [], csv.field_size_limit(len(text) + 1)
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            rows += [Row(reader.line_num, cells)] * bool(cells)
    except csv.Error as error:
        raise UserError(
            f"{path}, line {reader.line_num}: a quote is out of place ({error})"
        ) from None
    finally:
        csv.field_size_limit(limit)
    return rows


def _column(cells: list[str], headings: tuple[str, ...]) -> int | None:
    return next((n for n, cell in enumerate(cells) if normalise(cell).strip('"') in headings), None)


def _delimiter(text: str) -> str:
    """That of the header, or else the one that comes first on most lines."""
    lines = [line for line in text.splitlines() if line.strip(DELIMITERS + " ")]
    for line in lines[:10]:
        for delimiter in DELIMITERS:
            if delimiter in line and _column(line.split(delimiter), TEXT_HEADINGS) is not None:
                return delimiter
    if sum("\t" in line for line in lines) > len(lines) / 2:
        return "\t"
    firsts = [
        next((each for each in re.sub(r'^"[^"]*"', "", line) if each in ";,"), "") for line in lines
    ]
    return max(",;", key=firsts.count)


def read_descriptions(path: Path) -> dict[str, list[str]]:
    """Each class's descriptions, under the first spelling of its name."""
    if not path.is_file():
        raise UserError(f"{path} is missing")
    with open_text(path) as file:
        text = file.read()
    delimiter = _delimiter(text)
    rows = _rows(path, re.sub(f'(?m)^([^"\\n]*?{delimiter}) +"', r'\1"', text), delimiter)
    while rows and not any(row.cells[0].strip() for row in rows):
        rows = [Row(row.line, row.cells[1:]) for row in rows]

    name_column, text_column, width = 0, 1, 2
    headers = (
        n
        for n, row in enumerate(rows[:10])
        if len(row.cells) > 1
        and (
            _column(row.cells, TEXT_HEADINGS) is not None
            or _column(row.cells[:1], NAME_HEADINGS) is not None
        )
    )
    if (position := next(headers, None)) is not None:
        header, rows = rows[position].cells, rows[position + 1 :]
        width, named = len(header), _column(header, NAME_HEADINGS)
        headed = _column(header, TEXT_HEADINGS)
        text_column = width - 1 if headed is None else headed
        others = [n for n in range(width) if n != text_column]
        if len(others) > 1 and normalise(header[0]) in (*INDEX_HEADINGS, "id"):
            others = others[1:]
        name_column = others[0] if named is None else named
    elif (
        len(rows) > 2
        and min(len(r.cells) for r in rows) > 2
        and counts_up([r.cells[0].strip() for r in rows])
    ):
        name_column, text_column, width = 1, 2, 3

    found: dict[str, tuple[str, list[str]]] = {}
    for line, cells in rows:
        if len(cells) > width and text_column != width - 1:
            raise UserError(
                f"{path}, line {line} has {len(cells)} cells, not {width}: "
                "put quotes around its text"
            )
        cells = [*cells, *[""] * (width - len(cells))]
        # Typed without quotes, a last column's own commas have split it.
        words = (
            delimiter.join(cells[text_column:]) if text_column == width - 1 else cells[text_column]
        )
        if not (name := tidy(cells[name_column])) or not words.strip():
            raise UserError(f"{path}, line {line} has no {'description' if name else 'class name'}")
        found.setdefault(normalise(name), (name, []))[1].append(tidy(words))
    if not found:
        raise UserError(f"{path} needs a class and its description on each row")
    return dict(found.values())
