"""Gathering runs into a table: one row for each configuration, averaged over its seeds."""

import io
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from common import presets
from common.command_line import spell
from common.data import catalog
from common.errors import UserError, note
from common.experiments import published
from common.experiments.summary import metrics_of
from common.files import write_rows
from common.settings import RunSettings
from common.training.run_folder import RunFolder

Row = dict[str, Any]
NOT_COLUMNS = ("dataset", "seed", "export", *presets.INCIDENTAL)
# These choose presets. What a preset sets needs no column of its own.
PRESET_CHOOSERS = ("dataset", "split", "preset", "prototypes_only")
XLSA17_FILES = ("image_embedding", "class_embedding")


@dataclass(frozen=True)
class Run:
    """A finished run, or a marked gap."""

    settings: RunSettings
    results: dict[str, Any] = field(default_factory=dict)
    gap: str = ""


class Spread(NamedTuple):
    """The mean over seeds, and the sample standard deviation if there are several."""

    mean: float
    deviation: float | None


class Difference(float):
    """Shown with its sign."""


def find_runs(root: Path) -> list[Run]:
    folders = [RunFolder(path.parent) for path in sorted(root.rglob("run.json"))]
    runs = [Run(each.settings(), each.results()) for each in folders if each.finished]
    if not runs:
        raise UserError(f"there is no finished run in {root}")
    if unfinished := len(folders) - len(runs):
        note(f"Unfinished runs left out: {unfinished}")

    def order(run: Run) -> tuple:
        flags = [(value is not None, value) for value in run.settings.values().values()]
        data = run.settings.data
        return data.dataset, data.split, data.image_embedding, run.settings.method, flags

    return sorted(runs, key=order)


@cache
def _preset_values(method: str, flags: tuple[str, ...]) -> dict[str, Any]:
    return presets.resolve(method, flags).values()


def _applicable_values(run: Run) -> dict[str, Any]:
    """The text benchmarks and DIGITS read no xlsa17 files, so "res101" would mislabel them."""
    data = run.settings.data
    unread = XLSA17_FILES if data.split != "PS" or data.dataset == "DIGITS" else ()
    return {name: value for name, value in run.settings.values().items() if name not in unread}


def _varying_flags(runs: Sequence[Run]) -> list[str]:
    seen_values: dict[str, set[Any]] = defaultdict(set)
    set_by_hand = set(PRESET_CHOOSERS)
    for run in runs:
        values = _applicable_values(run)
        choosers = presets.as_flags(
            {name: values[name] for name in PRESET_CHOOSERS if name in values}
        )
        implied = _preset_values(run.settings.method, tuple(choosers))
        for name, value in values.items():
            seen_values[name].add(value)
            if value != implied[name]:
                set_by_hand.add(name)
    return [
        name
        for name, values in seen_values.items()
        if len(values) > 1 and name in set_by_hand and name not in NOT_COLUMNS
    ]


def gather(
    runs: Sequence[Run], metrics: Sequence[str], paper_table: str = "", validation: bool = False
) -> list[Row]:
    """Every row has the same keys, and None where a cell does not apply."""
    flags = _varying_flags(runs)
    groups: dict[tuple[str, str], dict[int, Run]] = defaultdict(dict)
    for run in runs:
        configuration = presets.digest(run.settings, NOT_COLUMNS) + _dataset_name(run)
        fingerprint = run.results.get("data", {}).get("fingerprint", "")
        # A copy of a run is not another seed.
        groups[configuration, fingerprint][run.settings.protocol.seed] = run
    with_data = [configuration for configuration, fingerprint in groups if fingerprint]

    rows = []
    for (_, fingerprint), by_seed in groups.items():
        first = next(iter(by_seed.values()))
        values = _applicable_values(first)
        row: Row = {"method": first.settings.method, "dataset": _dataset_name(first)}
        row |= {name: _flag_cell(values[name]) if name in values else None for name in flags}
        row["data"] = fingerprint[:8] if len(set(with_data)) < len(with_data) else None
        rows.append(row | _score_cells(list(by_seed.values()), metrics, paper_table, validation))
    used = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    return [{name: row[name] for name in used} for row in rows]


def _dataset_name(run: Run) -> str:
    return catalog.display_name(run.settings.data)


def _flag_cell(value: Any) -> Any:
    return value if type(value) in (int, float) else spell(value)


def _score_cells(
    runs: list[Run], metrics: Sequence[str], paper_table: str, validation: bool
) -> Row:
    first = runs[0]
    scores = [
        metrics_of(run.results.get("validation", {}) if validation else run.results) for run in runs
    ]
    official = not first.gap and not validation and first.results["data"]["official"]
    figures = published.figures_for(first.settings, official, paper_table)
    row: Row = {"n": 0 if first.gap else len(runs)}
    for name in metrics:
        row |= dict.fromkeys((name, f"{name} paper", f"{name} difference"))
        if values := [each[name] for each in scores if name in each]:
            mean = statistics.mean(values)
            row[name] = Spread(mean, statistics.stdev(values) if len(values) > 1 else None)
            if name in figures:
                row[f"{name} paper"] = figures[name].value
                row[f"{name} difference"] = Difference(mean - figures[name].value)
    row[metrics[0]] = first.gap or row[metrics[0]]
    sources = {figures[name].table for name in metrics if name in figures}
    return row | {"paper table": ", ".join(sorted(sources)) or None}


def _text(cell: Any) -> str:
    if isinstance(cell, Spread):
        return " ± ".join(f"{number:.1f}" for number in cell if number is not None)
    if isinstance(cell, Difference):
        return f"{cell:+.1f}"
    return "" if cell is None else spell(cell)


def render(rows: Sequence[Row], format: str) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    if format == "csv":
        return _render_csv(names, rows)
    cells = [[_text(row.get(name)) for name in names] for row in rows]
    if format == "latex":
        table = tabulate(cells, names, "latex", disable_numparse=True)
        return table.replace("±", r"$\pm$").replace("|", r"\textbar{}")
    # An underscore inside a word is no markup.
    markup = re.compile(r"[\\|*`<\[~$&]|\b_|_\b")
    cells = [[markup.sub(r"\\\g<0>", cell) for cell in row] for row in cells]
    return tabulate(cells, names, "github", disable_numparse=True)


def _render_csv(names: list[str], rows: Sequence[Row]) -> str:
    """The deviation gets its own column, so that both stay numbers."""
    spreads = {name for name in names if any(isinstance(row[name], Spread) for row in rows)}

    def cells(name: str, cell: Any) -> list[Any]:
        if isinstance(cell, Spread):
            return [None if number is None else round(number, 1) for number in cell]
        return [round(cell, 1) if isinstance(cell, Difference) else cell] + [None] * (
            name in spreads
        )

    header = [each for name in names for each in [name, f"{name} std"][: 1 + (name in spreads)]]
    body = [[each for name in names for each in cells(name, row[name])] for row in rows]
    text = io.StringIO()
    write_rows(text, [header, *body])
    return text.getvalue().rstrip("\n")
