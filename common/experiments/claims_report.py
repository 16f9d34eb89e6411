"""claims.md and claims.csv, from the runs of `--experiment=claims`."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from common.errors import note
from common.experiments import claims, paper_layout, paper_rendering, reports, tables
from common.experiments.grid import Point, SweepSettings
from common.experiments.rendering import Interval, Row, render
from common.experiments.verdicts import Scores, verdict_rows
from common.files import write_csv, write_text
from common.reporting import quotes

COLUMNS = ("paper", "claim", "dataset", "difference", "low", "high", "verdict")
METHOD = (
    "Differences are in points, with a 95% interval over seeds and test classes. A claim held if "
    "every comparison in it is above zero, and did not if any is below. H is uncalibrated, as in "
    "the papers."
)


def csv_rows(rows: list[Row]) -> list[list[object]]:
    def cells(row: Row) -> list[object]:
        numbers = ["", "", ""]
        if isinstance(interval := row["interval"], Interval):
            numbers = [round(each, 2) for each in (row["difference"], *interval)]  # type: ignore
        return [row["paper"], row["claim"], row["dataset"], *numbers, row["verdict"]]

    return [list(COLUMNS), *map(cells, rows)]


def _figures(runs: Mapping[Point, tables.Run]) -> str:
    """Each run's own scores and, on the official files, what the papers print."""
    labelled = [(point.variant.label, run) for point, run in runs.items() if point.variant]
    official = any(run.results.get("data", {}).get("official") for run in runs.values())
    printed = quotes.comparisons() if official else []
    table = paper_layout.arrange(labelled, ("T", "u", "s", "H"), extra_quotes=printed)
    return paper_rendering.render(table, "markdown")


def report(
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
    parts = [render(rows, "markdown"), METHOD, _figures(runs), *reports.ceiling_warning(runs)]
    text = "\n\n".join(parts)
    path = output_dir / f"{reports.own_name(sweep, points, output_dir, text + chr(10))}.md"
    write_text(path, text + "\n")
    write_csv(path.with_suffix(".csv"), csv_rows(rows))
    note(f"Wrote {path} and {path.with_suffix('.csv').name}")
    return text
