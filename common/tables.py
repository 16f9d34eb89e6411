"""Gather a folder of runs into a table: python -m common.tables --runs=DIR"""

from dataclasses import dataclass
from pathlib import Path

from common.command_line import parse_command, run_command
from common.experiments import tables
from common.experiments.summary import METRICS, USUAL_METRICS, metric_names
from common.settings import Group, setting


@dataclass(frozen=True)
class TableSettings(Group):
    """Table"""

    runs: str = setting("runs", "a folder with run folders at any depth")
    format: str = setting("markdown", "written to stdout", ("markdown", "csv", "latex"))
    metrics: str = setting(USUAL_METRICS, f"any of {', '.join(METRICS)}")
    scores: str = setting("test", "which scores to show", ("test", "validation"))


def main(arguments: list[str]) -> None:
    settings = parse_command(__doc__, TableSettings, arguments)
    runs = tables.find_runs(Path(settings.runs).expanduser())
    validation = settings.scores == "validation"
    rows = tables.gather(runs, metric_names(settings.metrics), validation=validation)
    print(tables.render(rows, settings.format))


if __name__ == "__main__":
    run_command(main)
