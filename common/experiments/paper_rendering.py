"""A table in the papers' shape as Markdown, CSV or LaTeX."""

import io
import itertools
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tabulate import tabulate

from common.experiments.paper_layout import Block, Column, Line, PaperTable
from common.experiments.rendering import Spread, cell_text, title_of
from common.files import write_rows
from common.reporting.summary import OPTIMISTIC
from common.reporting.text import latex, markdown

# More columns would be scaled down too far to read, and go on in a second part below.
LATEX_COLUMNS = 12
OPTIMISTIC_NOTE = "Optimistic figures are of the best epoch on the test rows, and are not ranked."


@dataclass(frozen=True)
class _Printer:
    table: PaperTable
    decimals: int

    @cached_property
    def marks(self) -> dict[str, str]:
        """A letter for each note."""
        lines = (line for block in self.table.blocks for line in block.lines.values())
        notes = dict.fromkeys(note for line in lines for note in line.notes.values())
        return dict(zip(notes, itertools.cycle(string.ascii_lowercase), strict=False))

    def is_best(self, block: Block, line: Line, column: Column) -> bool:
        cells = (each.cells.get(column) for each in block.lines.values())
        rivals = [round(cell.mean, self.decimals) for cell in cells if isinstance(cell, Spread)]
        if not block.ranked or column[1] in OPTIMISTIC or len(rivals) < 2:
            return False
        best, own = (
            (min if column[1] == "calibration_error" else max)(rivals),
            line.cells.get(column),
        )
        return isinstance(own, Spread) and round(own.mean, self.decimals) == best

    def cells(
        self,
        block: Block,
        line: Line,
        columns: list[Column],
        write: Callable[[str, bool, str], str],
    ) -> Iterator[str]:
        """`write` takes a cell's text, whether it is the best, and its note's letter."""
        for column in columns:
            text = cell_text(line.cells.get(column), self.decimals) or "\N{EN DASH}"
            mark = self.marks.get(line.notes.get(column, ""), "")
            yield write(text, self.is_best(block, line, column), mark)

    def caption(self, given: str) -> str:
        cells = (c for b in self.table.blocks for li in b.lines.values() for c in li.cells.values())
        sentences = [given or self.table.caption]
        if any(isinstance(cell, Spread) and cell.deviation is not None for cell in cells):
            sentences.append("± is the standard deviation over seeds.")
        if any(name in OPTIMISTIC for _, name in self.table.columns):
            sentences.append(OPTIMISTIC_NOTE)
        sentences += [
            f"({mark}) {n[0].upper()}{n[1:].rstrip('.')}." for n, mark in self.marks.items()
        ]
        return " ".join(sentences)

    def markdown(self, caption: str) -> str:
        def write(text: str, is_best: bool, mark: str) -> str:
            return (f"**{text}**" if is_best else text) + f" ({mark})" * bool(mark)

        columns, rows = self.table.columns, []
        for block in self.table.blocks:
            rows += [[f"*{markdown(block.title)}*"]] * (len(self.table.blocks) > 1)
            for label, line in block.lines.items():
                rows.append([markdown(label), *self.cells(block, line, columns, write)])
        header = ["Method", *(markdown(f"{title} {name}") for title, name in columns)]
        rows = [row + [""] * (len(header) - len(row)) for row in rows]
        body = tabulate(rows, header, "github", disable_numparse=True)
        return f"{body}\n\n{markdown(self.caption(caption))}"

    def csv(self, caption: str) -> str:
        """A deviation has its own column, so that all stay numbers."""
        lines = [(b, label, line) for b in self.table.blocks for label, line in b.lines.items()]
        header, rows = ["method", "source"], [[label, block.title] for block, label, _ in lines]
        table: list[list[object]] = [[*row] for row in rows]
        for column in self.table.columns:
            cells = [line.cells.get(column) for _, _, line in lines]
            pairs = [cell if isinstance(cell, Spread) else (cell, None) for cell in cells]
            count = 1 + any(deviation is not None for _, deviation in pairs)
            header += [" ".join(column), " ".join((*column, "std"))][:count]
            for row, pair in zip(table, pairs, strict=True):
                row += [
                    round(x, self.decimals) if isinstance(x, float) else x for x in pair[:count]
                ]
        if self.marks:
            header.append("notes")
            for row, (_, _, line) in zip(table, lines, strict=True):
                row.append(" ".join(dict.fromkeys(f"{c[0]}: {n}" for c, n in line.notes.items())))
        write_rows(text := io.StringIO(), [header, *table])
        return text.getvalue().rstrip("\n")

    def _tabular(self, columns: list[Column]) -> Iterator[str]:
        def write(text: str, is_best: bool, mark: str) -> str:
            mean, _, deviation = text.replace("\N{EN DASH}", "--").partition(" ± ")
            mean = f"${mean}$" if mean[0] in "+-" and mean != "--" else mean
            mean = rf"\textbf{{{mean}}}" if is_best else mean
            spread = rf"{{\scriptsize$\pm${deviation}}}" * bool(deviation)
            return mean + spread + rf"\rlap{{$^{mark}$}}" * bool(mark)

        groups = [(title, len([*its])) for title, its in itertools.groupby(c[0] for c in columns)]
        starts = itertools.accumulate((count for _, count in groups), initial=2)
        yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        yield rf"\begin{{tabular}}{{l{'r' * len(columns)}}}"
        yield r"\toprule"
        heads = (rf"\multicolumn{{{count}}}{{c}}{{{latex(title)}}}" for title, count in groups)
        yield " & ".join(["", *heads]) + r" \\"
        yield "".join(
            rf"\cmidrule(lr){{{start}-{start + count - 1}}}"
            for start, (_, count) in zip(starts, groups, strict=False)
        )
        names = (latex(title_of(name)).replace(" ", r"\\") for _, name in columns)
        yield " & ".join(["Method", *(rf"\shortstack[r]{{{name}}}" for name in names)]) + r" \\"
        for block in self.table.blocks:
            lines = {
                n: li for n, li in block.lines.items() if not li.cells.keys().isdisjoint(columns)
            }
            yield from [r"\midrule"] * bool(lines)
            if lines and len(self.table.blocks) > 1:
                title = rf"\emph{{{latex(block.title)}}}"
                yield rf"\multicolumn{{{len(columns) + 1}}}{{l}}{{{title}}} \\"
            for label, line in lines.items():
                yield " & ".join([latex(label), *self.cells(block, line, columns, write)]) + r" \\"
        yield r"\bottomrule"
        yield r"\end{tabular}}"

    def latex(self, caption: str) -> str:
        parts: list[list[Column]] = []
        for _, group in itertools.groupby(self.table.columns, lambda column: column[0]):
            columns = [*group]
            if not parts or len(parts[-1]) + len(columns) > LATEX_COLUMNS:
                parts.append([])
            parts[-1] += columns
        text = latex(self.caption(caption)).replace("±", r"$\pm$")
        return "\n".join(
            [
                r"% Needs \usepackage{booktabs,graphicx}",
                r"\begin{table}[t]",
                r"\centering\small\setlength{\tabcolsep}{4pt}",
                rf"\caption{{{text}}}",
                "\n\\par\\medskip\n".join("\n".join(self._tabular(part)) for part in parts),
                r"\end{table}",
            ]
        )


def render(table: PaperTable, format: str, decimals: int = 1, caption: str = "") -> str:
    """`format` is "markdown", "csv" or "latex"."""
    return getattr(_Printer(table, decimals), format)(caption)
