"""Run a grid of settings, or one of the papers' experiments.

python -m common.sweep --method=baae --vary=NAME=V1,V2 [--vary=...] [-- RUN_FLAGS]
python -m common.sweep --experiment=baae_table2 [-- RUN_FLAGS]
"""

from pathlib import Path

from common.command_line import run_command
from common.experiments import grid, reports, sweeps
from common.files import write_text
from common.training.run_folder import RunFolder


def main(arguments: list[str]) -> int:
    sweep, points = grid.plan(__doc__, arguments)
    output_dir = Path(sweep.output_dir).expanduser()
    if sweep.dry_run:
        for point in points:
            finished = RunFolder(output_dir / point.folder_name).finished
            print(output_dir / point.folder_name, *point.varied, *["(finished)"] * finished)
        return 0
    if sweep.report == "datasets":
        table, complete = reports.count_datasets(points)
        output_dir.mkdir(parents=True, exist_ok=True)
        write_text(output_dir / "datasets.md", table + "\n")
        print(table)
        return int(not complete)
    gaps = sweeps.run_points(sweep, points, output_dir)
    print(reports.report(sweep, points, gaps, output_dir))
    return int(bool(gaps))


if __name__ == "__main__":
    run_command(main)
