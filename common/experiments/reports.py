"""What a sweep writes: a table, the best point and figures, or the claims' verdicts."""

import hashlib
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import filelock

from common import presets
from common.command_line import flag_names, spell
from common.data import catalog
from common.data.dataset import total_rows
from common.errors import UserError, note, one_line
from common.evaluation.results import metric_names, metrics_of
from common.experiments import claims, paper_layout, reports, tables
from common.experiments.claims import verdict_rows
from common.experiments.grid import DATA_AXES, Point, SweepSettings
from common.experiments.paper_layout import comparisons, printed_in, read_quotes
from common.experiments.runs import SEEDS, SPLIT_FLAGS, Run, untested
from common.experiments.significance import Scores
from common.files import read_json, write_csv, write_json, write_text
from common.reporting import published
from common.reporting.tables import Interval, Row
from common.run import execution
from common.run.folder import RunFolder
from common.settings import DataSettings, RuntimeSettings

# From a format and a label to a table's text.
Render = Callable[[str, str], str]

NO_DATA, FAILED = "no data", "failed"
OWNERS = ".reports.json"
CLAIM_COLUMNS = ("paper", "claim", "dataset", "difference", "low", "high", "verdict")
HOW_TO_READ = (
    "Differences are in points, with a 95% interval over seeds and test classes. A claim held if "
    "every comparison in it is above zero, and did not if any is below. H is uncalibrated, as in "
    "the papers."
)


def own_name(sweep: SweepSettings, points: list[Point], output_dir: Path, markdown: str) -> str:
    """The name of this sweep's report. A different sweep's report keeps its own."""
    identity = [sorted(p.folder_name for p in points), sweep.metrics, sweep.rank_by, sweep.report]
    identity += filter(
        None, ["published" * sweep.published, str(sweep.quote or ""), *sweep.name, sweep.claims]
    )
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    output_dir.mkdir(parents=True, exist_ok=True)
    path = output_dir / OWNERS
    stem = sweep.experiment or ("datasets" if sweep.report == "datasets" else "sweep")
    with filelock.FileLock(output_dir / f"{OWNERS}.lock"):
        owners = read_json(path) if path.exists() else {}

        def is_ours(name: str) -> bool:
            if name in owners:
                return owners[name] == digest
            file = output_dir / f"{name}.md"
            return not file.exists() or file.read_bytes() == markdown.encode()

        name = next(
            filter(is_ours, itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2))))
        )
        write_json(path, owners | {name: digest})
    return name


def write_table(
    sweep: SweepSettings, points: list[Point], output_dir: Path, render: Render, *notes: str
) -> tuple[Path, str]:
    """As Markdown, and as LaTeX with its references. Returns the former's path and text."""
    text = "\n\n".join([render("markdown", ""), *notes])
    path = output_dir / f"{own_name(sweep, points, output_dir, text + chr(10))}.md"
    write_text(path, text + "\n")
    write_text(path.with_suffix(".tex"), render("latex", path.stem) + "\n")
    if references := render("bibtex", ""):
        write_text(path.with_suffix(".bib"), references + "\n")
    note(f"Wrote {path} and {path.stem}.tex" + f", which cites {path.stem}.bib" * bool(references))
    return path, text


def _renderer(sweep: SweepSettings, runs: dict[Point, Run], validation: bool) -> Render:
    metrics, everything = metric_names(sweep.metrics), list(runs.values())
    if not sweep.has_paper_layout:
        extras = tables.Extras(folders=sweep.folders)
        rows = tables.gather(everything, metrics, sweep.experiment, validation, extras)
        return partial(tables.render, rows)
    names = paper_layout.display_names(sweep.name, {point.settings.method for point in runs})

    def label(point: Point) -> str:
        flags = (f for f in point.varied if not flag_names([f]) & {"method", *SEEDS, *DATA_AXES})
        return " ".join([names[point.settings.method], *flags, point.step]).strip()

    quoted = printed_in(sweep.experiment) if sweep.published else []
    quoted += read_quotes(path) if (path := sweep.quote) else []
    labelled = [(label(point), each) for point, each in runs.items()]
    table = paper_layout.arrange(labelled, metrics, quoted, (), sweep.experiment, validation)
    return table.render


def runs_of(points: list[Point], gaps: dict[str, str], output_dir: Path) -> dict[Point, Run]:
    return {
        point: Run(point.settings, gap=gaps[point.folder_name])
        if point.folder_name in gaps
        else Run.of(RunFolder(output_dir / point.folder_name))
        for point in points
    }


def ceiling_warning(runs: Mapping[Point, Run]) -> list[str]:
    """One line, or none."""
    finished = [run.results for run in runs.values() if not run.gap]
    capped = sum(bool(each.get("validation", {}).get("reached_ceiling")) for each in finished)
    line = (
        f"Warning: {capped} of {len(finished)} runs stopped at the ceiling on epochs, and may "
        "be undertrained: raise --epochs."
    )
    return [line] if capped else []


def sweep_report(
    sweep: SweepSettings, points: list[Point], gaps: dict[str, str], output_dir: Path
) -> str:
    """Write the table and any figures into `output_dir`, and return the text to print."""
    runs = runs_of(points, gaps, output_dir)
    validation, notes = untested(list(runs.values())), []
    render = _renderer(sweep, runs, validation)
    if validation:
        notes.append("These are validation scores: no test rows of unseen classes were read.")
    official = any(each.results.get("data", {}).get("official") for each in runs.values())
    if official and not sweep.published and (footnote := published.footnote(sweep.experiment)):
        notes.append(footnote)
    finished = {point: run for point, run in runs.items() if not run.gap}
    notes += ceiling_warning(runs)
    if not sweep.experiment:
        notes.append(best_point(finished, sweep.rank_by))
    path, text = write_table(sweep, points, output_dir, render, *notes)
    for figure in _draw(sweep, finished, path) if finished else ():
        note(f"Figure: {figure}")
    return text


def _draw(sweep: SweepSettings, finished: dict[Point, Run], table: Path) -> list[Path]:
    runs = list(finished.values())
    numeric = [
        name
        for name in dict.fromkeys(name for point in finished for name in point.axes)
        if name not in (*SEEDS, *SPLIT_FLAGS)
        and len({v for run in runs if type(v := run.settings.values().get(name)) in (int, float)})
        > 1
    ]
    if not numeric and sweep.report == "table":
        return []
    from common.experiments import plots

    path = table.with_suffix(f".{sweep.figure_format}")
    if sweep.report == "embeddings":
        plots.draw_embeddings(path, runs)
        return [path]
    against = {path.with_stem(f"{path.stem}-{name}"): name for name in numeric}
    if sweep.report == "sample_counts":
        against = {path: "samples_per_class"}
    metric, drawn = metric_names(sweep.metrics)[0], []
    for figure, name in against.items():
        try:
            plots.draw_against(figure, runs, name, metric)
            drawn.append(figure)
        except UserError as error:
            note(f"No figure: {error}")
    return drawn


class Best(NamedTuple):
    """The points that differ in their seeds alone, and their mean validation score."""

    points: list[Point]
    score: float


def best_points(runs: Mapping[Point, Run], metric: str) -> dict[DataSettings, Best]:
    """By the mean validation score over seeds, for each dataset. Test scores play no part."""
    groups: dict[tuple[DataSettings, str], dict[Point, float]] = defaultdict(dict)
    for point, each in runs.items():
        if (score := metrics_of(each.results.get("validation", {})).get(metric)) is not None:
            groups[point.settings.data, presets.digest(point.settings, SEEDS)][point] = score
    best: dict[DataSettings, Best] = {}
    for (data, _), scores in groups.items():
        rival = Best(list(scores), statistics.mean(scores.values()))
        best[data] = max(best.get(data, rival), rival, key=lambda each: each.score)
    return best


def best_point(runs: dict[Point, Run], metric: str) -> str:
    lines, best = [], best_points(runs, metric)
    for data, (points, score) in best.items():
        values = points[0].settings.values() | {"method": points[0].settings.method}
        flags = presets.as_flags(
            {name: values[name] for name in points[0].axes if name not in SEEDS}
        )
        lines.append(
            f"Best on validation for {catalog.label(data, best)} ({metric} {score:.1f}, "
            f"n={len(points)}): {' '.join(flags) or 'the only point'}"
        )
    return "\n".join(lines) or "No point is named: that takes validation scores."


def dataset_rows(points: list[Point]) -> list[Row]:
    """Both papers' Table 1, from the files."""
    rows: list[Row] = []
    for data in dict.fromkeys(point.settings.data for point in points):
        rows.append({"dataset": catalog.display_name(data), "split": data.split})
        try:
            counts = execution.read(data, RuntimeSettings()).counts()
        except (UserError, OSError) as error:
            note(f"{NO_DATA} for {catalog.label(data)}: {one_line(error)}")
            rows[-1]["images"] = NO_DATA
            continue
        rows[-1]["images"] = total_rows(counts)
        rows[-1] |= {name.replace("_", " "): cast(int, count) for name, count in counts.items()}
        rows[-1]["official"] = spell(published.is_official(data, counts))
    return rows


def csv_rows(rows: list[Row]) -> list[list[object]]:
    def cells(row: Row) -> list[object]:
        numbers = ["", "", ""]
        if isinstance(interval := row["interval"], Interval):
            numbers = [round(each, 2) for each in (row["difference"], *interval)]  # type: ignore
        return [row["paper"], row["claim"], row["dataset"], *numbers, row["verdict"]]

    return [list(CLAIM_COLUMNS), *map(cells, rows)]


def _figures(runs: Mapping[Point, Run]) -> str:
    """Each run's own scores and, on the official files, what the papers print."""
    labelled = [(point.variant.label, run) for point, run in runs.items() if point.variant]
    official = any(run.results.get("data", {}).get("official") for run in runs.values())
    printed = comparisons() if official else []
    table = paper_layout.arrange(labelled, ("T", "u", "s", "H"), extra_quotes=printed)
    return table.render("markdown")


def claims_report(
    sweep: SweepSettings, points: list[Point], gaps: dict[str, str], output_dir: Path
) -> str:
    """Write both files into `output_dir`, and return the text to print."""
    runs = reports.runs_of(points, gaps, output_dir)
    by_dataset: dict[str, dict] = defaultdict(lambda: defaultdict(dict))
    for (point, run), title in zip(
        runs.items(), paper_layout.dataset_titles([*runs.values()]), strict=True
    ):
        by_seed = by_dataset[title][point.variant]
        if not run.gap:
            by_seed[run.settings.protocol.seed] = Scores.of(run.results)
    tested = claims.named(sweep.claims)
    rows = [row for each in by_dataset.items() for row in verdict_rows(tested, *each)]
    table = tables.render(rows, "markdown")
    parts = [table, HOW_TO_READ, _figures(runs), *reports.ceiling_warning(runs)]
    text = "\n\n".join(parts)
    path = output_dir / f"{reports.own_name(sweep, points, output_dir, text + chr(10))}.md"
    write_text(path, text + "\n")
    write_csv(path.with_suffix(".csv"), csv_rows(rows))
    note(f"Wrote {path} and {path.with_suffix('.csv').name}")
    return text
