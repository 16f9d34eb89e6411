"""Figures that were not measured here: every row of the papers' tables, and a user's own."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from common.data.class_names import normalise, tidy
from common.data.delimited import Row, Table, is_number
from common.errors import UserError
from common.files import as_written
from common.reporting import published
from common.reporting.summary import METRICS

TEXT_COLUMNS = ("method", "dataset", "source", "features", "note")
BLANKS = ("", "-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "na")
PAPERS = {"baae": "BAAE", "afrnet": "AFRNet"}


class Quote(NamedTuple):
    """One method's scores on one dataset, which is written as "AWA2" or as "CUB SCS"."""

    method: str
    dataset: str
    source: str
    features: str
    note: str
    scores: dict[str, float]


def _score(cell: str, place: str) -> float:
    number = cell.removesuffix("%").strip().replace("\N{MINUS SIGN}", "-")
    if not is_number(number) or not 0 <= (value := float(number.replace(",", "."))) <= 100:
        raise UserError(f"{place}: {cell!r} is not a score from 0 to 100")
    return value


def _headings(path: Path, header: Row | None) -> list[str]:
    if header is None:
        raise UserError(f"{path} needs a header with `method`, `dataset` and metrics such as `T`")
    known = {normalise(name): name for name in (*TEXT_COLUMNS, *METRICS)}
    headings = [known.get(normalise(cell), "") for cell in header.cells]
    if unknown := [c for c, name in zip(header.cells, headings, strict=True) if c and not name]:
        raise UserError(
            f"{path} has a column {unknown[0]!r}; there are: {', '.join(known.values())}"
        )
    if twice := [name for name in headings if name and headings.count(name) > 1]:
        raise UserError(f"{path} has two columns headed {twice[0]}")
    return headings


def read_quotes(path: Path) -> list[Quote]:
    """A line for each method and dataset. The source is the file's name unless it is given."""
    if not path.is_file():
        raise UserError(f"{path} is missing")
    rows, quotes = Table(path).rows(), dict[tuple[str, ...], Quote]()
    headers = (row for row in rows if {"method", "dataset"} <= {*map(normalise, row.cells)})
    headings = _headings(path, next(headers, None))
    for line, cells in rows:
        place, row = f"{path}, line {line}", dict(zip(headings, cells, strict=False))
        if len(cells) > len(headings):
            raise UserError(f"{place} has more cells than the header: quote a cell with a comma")
        method, dataset, source, features, note = (
            tidy(as_written(row.get(name, ""))) for name in TEXT_COLUMNS
        )
        if not (method and dataset):
            raise UserError(f"{place} needs both a method and a dataset")
        scores = {
            name: _score(cell, place)
            for name, cell in row.items()
            if name in METRICS and cell.lower() not in BLANKS
        }
        if (key := (method, normalise(dataset), source, features)) in quotes:
            raise UserError(f"{place} gives {method} on {dataset} a second time")
        quotes[key] = Quote(method, dataset, source or path.name, features, note, scores)
    if not any(quote.scores for quote in quotes.values()):
        raise UserError(f"{path} has no scores")
    return [*quotes.values()]


@cache
def _rivals() -> list[Quote]:
    return read_quotes(Path(__file__).with_name("rivals.csv"))


def printed_in(table: str) -> list[Quote]:
    """The rows of a table such as "baae_table2", the paper's own method last. Else nothing."""
    paper, _, number = table.partition("_table")
    quotes = [quote for quote in _rivals() if quote.source == table]
    for flags, by_dataset in published.own_rows(table):
        name = " ".join([PAPERS[paper], *flags])
        for dataset, scores in by_dataset.items():
            note = published.misprint(table, dataset)
            quotes.append(Quote(name, dataset.removesuffix(" PS"), table, "", note, scores))
    return [
        quote._replace(
            source=f"{PAPERS[paper]}'s Table {number}",
            features="part features and TF-IDF" if " " in quote.dataset else "ResNet-101 features",
        )
        for quote in quotes
    ]


def comparisons() -> list[Quote]:
    """The rows of every table in which a paper compares with other methods."""
    return [
        quote for table in dict.fromkeys(q.source for q in _rivals()) for quote in printed_in(table)
    ]
