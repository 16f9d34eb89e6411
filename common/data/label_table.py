"""A CSV of checked answers: `file` or `row`, and `class`, as `zsl predict` writes them."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from common.data.class_names import normalise, tidy
from common.data.delimited import DELIMITERS, split_line
from common.errors import UserError
from common.files import as_written, open_text, read_lines


@dataclass(frozen=True)
class Answer:
    """`key` is a file's path or a row's number, and `place` names the line in messages."""

    key: str
    name: str
    place: str

    def row_number(self, rows: int) -> int:
        if not re.fullmatch(r"\d+([.,]0)?", self.key, re.ASCII):
            raise UserError(f"{self.place}: {self.key!r} is not a row's number")
        if (number := int(re.split("[.,]", self.key)[0])) >= rows:
            raise UserError(f"{self.place}: the features have rows 0 to {rows - 1}, not {number}")
        return number


def _header(path: Path, key: str) -> tuple[int, str]:
    """Its line's number and its delimiter. A title may stand above it."""
    for number, line in enumerate(read_lines(path), 1):
        for delimiter in DELIMITERS:
            if {key, "class"} <= set(map(normalise, split_line(line, delimiter))):
                return number, delimiter
    flag = "without --features" if key == "file" else "with --features"
    raise UserError(f"{path} needs a header with the columns `{key}` and `class` {flag}")


def read_answers(path: Path, key: str) -> list[Answer]:
    """`key` is the heading "file" or "row". Other columns are ignored."""
    if not path.is_file():
        raise UserError(f"{path} is missing")
    first, delimiter = _header(path, key)
    with open_text(path) as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            lines = [(reader.line_num, [as_written(c).strip() for c in row]) for row in reader]
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}") from None
    (_, header), *lines = ((n, cells) for n, cells in lines if n >= first and any(cells))
    headings = [*map(normalise, header)]
    if repeated := [each for each in (key, "class") if headings.count(each) > 1]:
        raise UserError(f"{path} has two columns headed `{repeated[0]}`")
    answers, previous = [], dict[str, str]()
    for number, cells in lines:
        place, row = f"{path}, line {number}", dict(zip(headings, cells, strict=False))
        if any(cells[len(headings) :]):
            raise UserError(f"{place} has more cells than the header: quote a name with a comma")
        if blank := [each for each in (key, "class") if not row.get(each)]:
            raise UserError(f"{place} has a blank {blank[0]}: fill it in, or delete the line")
        # The last line for an example counts, and here that would be its worst class.
        scores = {previous.get("score"), row.get("score")} - {None, ""}
        if previous.get(key) == row[key] and len(scores) == 2:
            raise UserError(f"{place} is a second guess, as from --top_k: keep one line for each")
        answers.append(Answer(row[key], tidy(row["class"]), place))
        previous = row
    if not answers:
        raise UserError(f"{path} has a header and no examples")
    return answers
