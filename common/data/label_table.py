"""A CSV of checked answers: `file` or `row`, and `class`, as `zsl predict` writes them."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

from common.data.class_names import NO_CLASS, tidy
from common.data.delimited import DELIMITERS, Row, column_of, heading_key, split_line, text_rows
from common.errors import UserError, note_once
from common.files import as_written, read_text

KEY_HEADINGS = {
    "row": ("row",),
    "file": (
        "file", "filename", "file_name", "filepath", "file_path", "path", "image_path", "image",
        "image_name", "image_id", "id",
    ),
}  # fmt: skip
CLASS_HEADINGS = ("class", "class_name", "label", "labels", "category", "species", "target")


@dataclass(frozen=True)
class Answer:
    """`key` is a file's path or a row's number, and `place` names the line in messages."""

    key: str
    name: str
    place: str
    split: str = ""

    def row_number(self, rows: int) -> int:
        if not re.fullmatch(r"\d+([.,]0)?", self.key, re.ASCII):
            raise UserError(f"{self.place}: {self.key!r} is not a row's number")
        if (number := int(re.split("[.,]", self.key)[0])) >= rows:
            raise UserError(f"{self.place}: the features have rows 0 to {rows - 1}, not {number}")
        return number


def _table(path: Path, key: str) -> tuple[list[str], list[Row], list[int | None]]:
    """The header, the rows below it, and the columns of the key and the class."""
    text, wanted = read_text(path), (KEY_HEADINGS[key], CLASS_HEADINGS)
    # A title may stand above the header.
    for number, line in enumerate(io.StringIO(text), 1):
        for delimiter in DELIMITERS:
            header = split_line(line, delimiter)
            if None not in (columns := [column_of(header, each) for each in wanted]):
                rows = text_rows(path, text, delimiter, skipinitialspace=True)
                return header, [row for row in rows if row.line > number], columns
    flag = "without --features" if key == "file" else "with --features"
    advice = f" {flag}" * (path.name != "labels.csv")
    raise UserError(f"{path} needs a header with the columns `{key}` and `class`{advice}")


def read_answers(path: Path, key: str) -> list[Answer]:
    """`key` is "file" or "row". A review's guesses are left out."""
    header, rows, columns = _table(path, key)
    headings = [*map(heading_key, header)]
    own = dict(zip((key, "class"), (headings[each or 0] for each in columns), strict=True))
    if repeated := [each for each in own.values() if headings.count(each) > 1]:
        raise UserError(f"{path} has two columns headed `{repeated[0]}`")
    answers, previous, guesses = [], dict[str, str](), 0
    for number, cells in rows:
        place = f"{path}, line {number}"
        if len(cells) > len(headings):
            raise UserError(f"{place} has more cells than the header: quote a name with a comma")
        row = {h: as_written(cell).strip() for h, cell in zip(headings, cells, strict=False)}
        if row.get("by", "").casefold() == "model":
            guesses += 1
            continue
        # --min_probability leaves a class blank too, and marks those rows as unsure.
        if (row.get("known") or row.get("by")) and not (row.get(own["class"]) or row.get("unsure")):
            row[own["class"]] = NO_CLASS
        if blank := [name for name, heading in own.items() if not row.get(heading)]:
            advice = f", write {NO_CLASS!r}" * (blank[0] == "class")
            raise UserError(
                f"{place} has a blank {blank[0]}: fill it in{advice} or delete the line"
            )
        # The last line for an example counts, and here that would be its worst class.
        scores = {previous.get("score"), row.get("score")} - {None, ""}
        if previous.get(own[key]) == row[own[key]] and len(scores) == 2:
            raise UserError(f"{place} is a second guess, as from --top_k: keep one line for each")
        answers.append(Answer(row[own[key]], tidy(row[own["class"]]), place, row.get("split", "")))
        previous = row
    if not answers:
        found = "only the model's own guesses" if guesses else "a header and no examples"
        raise UserError(f"{path} has {found}")
    if guesses:
        note_once(
            f"Only the {len(answers):,} lines of {path} that have by=person count, "
            f"and not the model's {guesses:,} guesses"
        )
    return answers
