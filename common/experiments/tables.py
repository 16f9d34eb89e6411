"""Gathering runs into a table: one row for each configuration, averaged over its seeds."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from common import presets, registry
from common.command_line import spell
from common.errors import note
from common.evaluation.results import METRICS, Setting, metrics_of
from common.experiments.references import citation_of
from common.experiments.runs import (
    NOT_COLUMNS,
    Run,
    applicable_values,
    by_configuration,
    configuration_of,
    data_flags,
    dataset_name,
    dataset_names,
    with_splits_pooled,
)
from common.experiments.significance import against_best, class_accuracies, class_interval
from common.reporting import published
from common.reporting.summary import was_at_chance
from common.reporting.tables import Cell, Difference, Row, Spread, Table, cell_text, title_of

# Rows compete for the best only where these agree.
DATA_COLUMNS = (
    "dataset", "split", "image_embedding", "class_embedding", "unseen_seed", "images",
    "image_encoder", "data",
)  # fmt: skip


@dataclass(frozen=True)
class Extras:
    """Columns that a table has on request."""

    folders: bool = False
    interval: bool = False
    compare: bool = False


def _flag_columns(runs: Sequence[Run]) -> list[str]:
    """Every departure from a preset, the choices of preset that vary, and whatever else differs
    within a method and those built on it, or between a plug-in and any other method.
    """
    values = list(map(applicable_values, runs))
    names = [
        name
        for name in dict.fromkeys(n for each in values for n in each)
        if name not in NOT_COLUMNS
    ]
    choosers = {name for run in runs for name in presets.choosers(run.settings.method)}
    shown = {name for run in runs for name in run.settings.given}
    shown |= {name for run in runs if run.pool for name in run.pool.values}
    shown |= {name for name in choosers if len({each[name] for each in values if name in each}) > 1}
    shown |= {"preset" for each in values if each["preset"] != "paper"}
    alike = defaultdict(list)
    for run, own in zip(runs, values, strict=True):
        base = registry.lineage(run.settings.method)[0]
        label = [own.get(name) for name in presets.fields_of(base) if name in shown]
        alike[base, dataset_name(run), *label].append(own)
    shown |= {n for its in alike.values() for n in names if len({own.get(n) for own in its}) > 1}
    if any(base not in registry.METHODS for base, *_ in alike):
        shown |= {*unshown_differences(runs, shown)}
    return [name for name in names if name in shown]


def unshown_differences(runs: Sequence[Run], shown: Collection[str]) -> list[str]:
    """The settings in which two methods' presets differ, on the same data."""
    found = defaultdict(set)
    for run in runs:
        for name, value in applicable_values(run).items():
            found[name, run.settings.data, run.settings.protocol.preset].add(value)
    differing = dict.fromkeys(name for (name, *_), values in found.items() if len(values) > 1)
    return [name for name in differing if name not in (*NOT_COLUMNS, *shown)]


def gather(
    runs: Sequence[Run],
    metrics: Sequence[str],
    paper_table: str = "",
    validation: bool = False,
    extras: Extras = Extras(),
) -> list[Row]:
    """Every row has the same keys, and None where a cell does not apply."""
    groups = by_configuration(runs := with_splits_pooled(runs))
    flags, names = _flag_columns([group[0] for group in groups]), dataset_names(runs)
    versions = defaultdict(set)
    for first in (group[0] for group in groups if not group[0].gap):
        for kind, version in zip(("data", "code"), first.versions, strict=True):
            alike = configuration_of(first) if kind == "code" else data_flags(first)
            versions[kind, names[first.settings.data.dataset], alike].add(version)
    mixed = {kind for (kind, *_), found in versions.items() if len(found) > 1}

    by_data = defaultdict(list)
    for group in groups if extras.compare else ():
        by_data[group[0].versions[0]].append([run.results for run in group])

    rows = []
    for group in groups:
        first, values = group[0], applicable_values(group[0])
        row: Row = {"method": first.settings.method, "dataset": names[first.settings.data.dataset]}
        row |= {name: _flag_cell(values[name]) if name in values else None for name in flags}
        pairs = zip(("data", "code"), first.versions, strict=True)
        row |= {kind: version[:8] if kind in mixed else None for kind, version in pairs}
        row |= score_cells(group, metrics, paper_table, validation)
        results = [run.results for run in group]
        if extras.interval:
            row["T 95% interval"] = class_interval(*class_accuracies(results))
        if extras.compare:
            rivals = by_data[first.versions[0]]
            row |= against_best(results, rivals, "T") | against_best(results, rivals, "H")
        row["warning"] = warning_of(group)
        if extras.folders:
            row["folders"] = " ".join(str(run.folder.path) for run in group if run.folder)
        rows.append(row)
    if others := unshown_differences(runs, flags):
        note(f"The methods' own presets also differ in {', '.join(others)}: see each summary.md")
    used = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    return [{name: row[name] for name in used} for row in rows]


def _flag_cell(value: Setting) -> Cell:
    return value if type(value) in (int, float) else spell(value)


def warning_of(runs: Sequence[Run]) -> str | None:
    counts = {
        "epoch ceiling": sum(
            bool(r.results.get("validation", {}).get("reached_ceiling")) for r in runs
        ),
        "at chance": sum(was_at_chance(run.results) for run in runs),
    }
    texts = [name + f" in {n} of {len(runs)}" * (n < len(runs)) for name, n in counts.items() if n]
    splits, pool = len({run.split for run in runs}), runs[0].pool
    if pool and not runs[0].gap and splits < pool.size:
        texts.append(f"only {splits} of {pool.size} splits")
    return "; ".join(texts) or None


def score_cells(runs: list[Run], metrics: Sequence[str], paper_table: str, validation: bool) -> Row:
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


def in_words(warning: str) -> str:
    return warning.replace("epoch ceiling", "stopped at the ceiling on epochs")


def render(
    rows: Sequence[Row], format: str, label: str = "results", decimals: int = 1, caption: str = ""
) -> str:
    """For LaTeX, what every row shares goes into the caption, and a warning becomes a note."""
    if format not in ("latex", "bibtex"):
        return Table.of(rows, decimals).render(format)
    titled = [
        r | {"method": registry.describe(str(r["method"])).title} if "method" in r else r
        for r in rows
    ]
    table = Table.of(titled, decimals)
    labels = [n for _, n in table.columns if n.split()[0] not in (*METRICS, "warning")]
    constant = [name for name in labels if len({row.get(name) for row in rows}) == 1]
    constant = constant[len(constant) == len(labels) :]
    kept = [column for column in table.columns if column[1] not in (*constant, "warning")]
    for line, row in zip(table.lines, rows, strict=True):
        line.contest = tuple(map(row.get, DATA_COLUMNS))
        line.citation = citation_of(str(line.cells.get(("", "method"))))
        line.notes = {kept[0]: in_words(str(row["warning"]))} if row.get("warning") else {}
    caption = caption or "Per-class top-1 accuracy (%)." * any(n in METRICS for _, n in kept)
    if shared := [f"{title_of(n).lower()} {cell_text(titled[0][n], decimals)}" for n in constant]:
        caption += f" In every row: {', '.join(shared)}."
    return replace(table, columns=kept, caption=caption).render(format, label)
