"""One model of a table, and its Markdown, CSV and LaTeX. Users' text stays text in each."""

import io
import itertools
import re
import string
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from tabulate import tabulate

from common.command_line import spell
from common.evaluation.results import METRICS, OPTIMISTIC
from common.files import write_rows

# More columns would be scaled down too far to read, and go on in a second part below.
LATEX_COLUMNS = 12
OPTIMISTIC_NOTE = "Optimistic figures are of the best epoch on the test rows, and are not ranked."
# An underscore inside a word is no markup.
_MARKUP = re.compile(r"[\\|*`<\[~$&]|\b_|_\b")
_LATEX = {
    **{each: "\\" + each for each in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    # After \\ or a rule, these would be read as that command's option.
    "[": "{[}",
    "*": "{*}",
}


def markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def latex(text: str) -> str:
    return "".join(_LATEX.get(each, each) for each in text).replace("--", "-{}-")


class Spread(NamedTuple):
    """The mean over seeds, and the sample standard deviation if there are several."""

    mean: float
    deviation: float | None


class Interval(NamedTuple):
    low: float
    high: float


class Difference(float):
    """Shown with its sign."""


Cell = str | int | float | Spread | Interval | None
Row = dict[str, Cell]

TITLES = {"top5": "Top-5", "n": "Runs", "image_embedding": "Features"}


def cell_text(cell: Cell, decimals: int) -> str:
    if isinstance(cell, Spread):
        return " ± ".join(f"{number:.{decimals}f}" for number in cell if number is not None)
    if isinstance(cell, Interval):
        return " to ".join(f"{number:.{decimals}f}" for number in cell)
    if isinstance(cell, Difference):
        return f"{cell:+.{decimals}f}"
    return "" if cell is None else spell(cell)


def title_of(name: str) -> str:
    """A column's or a metric's name as a paper would print it."""
    words = TITLES.get(name, name).replace("few_shot", "few-shot").replace("_", " ")
    return words if words.split()[0] in ("u", "s", "p") else words[0].upper() + words[1:]


# A group's title, such as a dataset's, and a name within it. A column of no group has none.
Column = tuple[str, str]


class Citation(NamedTuple):
    key: str
    entry: str


@dataclass
class Line:
    cells: dict[Column, Cell]
    notes: dict[Column, str] = field(default_factory=dict)
    # The title of the part of the table that it is in.
    block: str = ""
    # Lines of one contest compete for the best.
    contest: Hashable = None
    citation: Citation | None = None


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    lines: list[Line]
    caption: str = ""
    decimals: int = 1

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Cell]], decimals: int = 1) -> "Table":
        lines = [Line({("", name): cell for name, cell in row.items()}) for row in rows]
        columns = dict.fromkeys(column for line in lines for column in line.cells)
        return cls([*columns], lines, decimals=decimals)

    def render(self, format: str, label: str = "results") -> str:
        """`label` is what LaTeX refers to it by. BibTeX has the entries that its LaTeX cites."""
        if format == "latex":
            return self._without_empty_groups()._latex(label)
        return {"markdown": self._markdown, "csv": self._csv, "bibtex": self._bibtex}[format]()

    def _without_empty_groups(self) -> "Table":
        """The caption names those that have no number, unless none has one."""
        filled = {column[0] for column in self.columns if self.is_numeric(column)}
        empty = dict.fromkeys(group for group, _ in self.columns if group and group not in filled)
        if not (filled and empty):
            return self
        columns = [column for column in self.columns if column[0] not in empty]
        return replace(
            self, columns=columns, caption=f"{self.caption} No result on {', '.join(empty)}."
        )

    def _bibtex(self) -> str:
        return "\n\n".join(dict.fromkeys(e.citation.entry for e in self.lines if e.citation))

    def _cells(self, column: Column) -> list[Cell]:
        return [line.cells.get(column) for line in self.lines]

    def is_numeric(self, column: Column) -> bool:
        return any(isinstance(cell, int | float | tuple) for cell in self._cells(column))

    def _has_deviation(self, column: Column) -> bool:
        return any(isinstance(c, Spread) and c.deviation is not None for c in self._cells(column))

    @cached_property
    def _is_grouped(self) -> bool:
        return any(group for group, _ in self.columns)

    @cached_property
    def _marks(self) -> dict[str, str]:
        """A letter for each note."""
        notes = dict.fromkeys(note for line in self.lines for note in line.notes.values())
        return dict(zip(notes, itertools.cycle(string.ascii_lowercase), strict=False))

    def _is_best(self, line: Line, column: Column) -> bool:
        own = line.cells.get(column)
        if line.contest is None or column[1] in OPTIMISTIC or not isinstance(own, Spread):
            return False
        cells = (each.cells.get(column) for each in self.lines if each.contest == line.contest)
        rivals = [round(cell.mean, self.decimals) for cell in cells if isinstance(cell, Spread)]
        best = (min if column[1] == "calibration_error" else max)(rivals)
        return len(rivals) > 1 and round(own.mean, self.decimals) == best

    def _shown(self, line: Line, column: Column) -> tuple[str, bool, str]:
        """A cell's text, whether it is the best, and its note's letter."""
        text = cell_text(line.cells.get(column), self.decimals) or "\N{EN DASH}" * bool(column[0])
        return text, self._is_best(line, column), self._marks.get(line.notes.get(column, ""), "")

    def _blocks(self) -> list[tuple[str, list[Line]]]:
        """The only block has no title."""
        blocks = [
            (title, [*its]) for title, its in itertools.groupby(self.lines, lambda e: e.block)
        ]
        return [(title * (len(blocks) > 1), lines) for title, lines in blocks]

    def _whole_caption(self) -> str:
        sentences = [self.caption]
        if any(map(self._has_deviation, self.columns)):
            sentences.append("± is the standard deviation over seeds and splits.")
        if any(name in OPTIMISTIC for _, name in self.columns):
            sentences.append(OPTIMISTIC_NOTE)
        sentences += [f"({m}) {n[0].upper()}{n[1:].rstrip('.')}." for n, m in self._marks.items()]
        return " ".join(sentences).strip()

    def _markdown(self) -> str:
        def cell(text: str, is_best: bool, mark: str) -> str:
            return (f"**{text}**" if is_best else markdown(text)) + f" ({mark})" * bool(mark)

        rows = []
        for title, lines in self._blocks():
            rows += [[f"*{markdown(title)}*", *[""] * (len(self.columns) - 1)]] * bool(title)
            rows += [
                [cell(*self._shown(line, column)) for column in self.columns] for line in lines
            ]
        header = [markdown(" ".join(column).strip()) for column in self.columns]
        body = tabulate(rows, header, "github", disable_numparse=True)
        return f"{body}\n\n{markdown(self._whole_caption())}" if self.caption else body

    def _csv(self) -> str:
        """A deviation and an interval's ends get their own columns, so that all stay numbers."""

        def part(cell: Cell, number: int) -> Cell:
            if not isinstance(cell, tuple | Difference):
                return None if number else cell
            value = (cell if isinstance(cell, tuple) else (cell, None))[number]
            return None if value is None else round(value, self.decimals)

        columns: list[list[Cell]] = []
        for column in self.columns:
            kinds, name = {*map(type, cells := self._cells(column))}, " ".join(column).strip()
            has_spread = self._has_deviation(column) or (Spread in kinds and not self._is_grouped)
            endings = (" low", " high") if Interval in kinds else ("", " std")[: 1 + has_spread]
            columns += [[name + e, *(part(c, n) for c in cells)] for n, e in enumerate(endings)]
        if self._is_grouped:
            columns[:1] = ["method", *columns[0][1:]], ["source", *(e.block for e in self.lines)]
        if self._marks:
            notes = (dict.fromkeys(f"{c[0]}: {n}" for c, n in e.notes.items()) for e in self.lines)
            columns.append(["notes", *map(" ".join, notes)])
        write_rows(text := io.StringIO(), zip(*columns, strict=True))
        return text.getvalue().rstrip("\n")

    def _latex_cell(self, line: Line, column: Column) -> str:
        text, is_best, mark = self._shown(line, column)
        if isinstance(cell := line.cells.get(column), Spread):
            mean, _, deviation = text.partition(" ± ")
            text = rf"\textbf{{{mean}}}" if is_best else mean
            text += rf"{{\scriptsize$\pm${deviation}}}" * bool(deviation)
        else:
            text = f"${text}$" if isinstance(cell, Difference) else latex(text)
        if line.citation and column[1].lower() == "method":
            text += rf"~\cite{{{line.citation.key}}}"
        return text.replace("\N{EN DASH}", "--") + rf"\rlap{{$^{mark}$}}" * bool(mark)

    def _tabular(self, columns: list[Column]) -> Iterator[str]:
        def heading(column: Column) -> str:
            text = latex(title_of(column[1]))
            # On several lines, so that a heading is little wider than its numbers.
            stacked = text.replace(" ", r"\\")
            return rf"\shortstack[r]{{{stacked}}}" if column[1].split()[0] in METRICS else text

        yield rf"\begin{{tabular}}{{{''.join('lr'[self.is_numeric(c)] for c in columns)}}}"
        yield r"\toprule"
        if groups := Counter(group for group, _ in columns if group):
            heads = (rf"\multicolumn{{{n}}}{{c}}{{{latex(title)}}}" for title, n in groups.items())
            yield " & ".join(["", *heads]) + r" \\"
            edges = itertools.pairwise(itertools.accumulate(groups.values(), initial=2))
            yield "".join(rf"\cmidrule(lr){{{start}-{end - 1}}}" for start, end in edges)
        yield " & ".join(map(heading, columns)) + r" \\"
        for title, lines in self._blocks():
            lines = [e for e in lines if not groups or not e.cells.keys().isdisjoint(columns[1:])]
            yield from [r"\midrule"] * bool(lines)
            if lines and title:
                yield rf"\multicolumn{{{len(columns)}}}{{l}}{{\emph{{{latex(title)}}}}} \\"
            for line in lines:
                yield " & ".join(self._latex_cell(line, column) for column in columns) + r" \\"
        yield r"\bottomrule"
        yield r"\end{tabular}"

    def _latex(self, label: str) -> str:
        parts: list[list[Column]] = [[]]
        for _, group in itertools.groupby(self.columns[1:], lambda column: column[0]):
            if len(columns := [*group]) + len(parts[-1]) > LATEX_COLUMNS and parts[-1]:
                parts.append([])
            parts[-1] += columns
        bodies = ["\n".join(self._tabular(self.columns[:1] + part)) for part in parts]
        # LaTeX lets a table run off the page, so one that is too tall or too wide is scaled down.
        most = rf"{0.8 / len(parts):.2f}\textheight"
        tall = rf"\resizebox*{{!}}{{\ifdim\totalheight>{most}{most}\else\totalheight\fi}}{{%"
        wide = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        bodies = [f"{tall}\n{wide}\n{body}}}}}" for body in bodies]
        caption = latex(self._whole_caption()).replace("±", r"$\pm$")
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}[tp]",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{caption}}}",
            rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', label)}}}",
        ]
        return "\n".join([*lines, "\n\\par\\medskip\n".join(bodies), r"\end{table}"])
