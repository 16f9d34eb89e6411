"""What a few labels do: python -m benchmarks.small_data

--photographs=DIR (may be repeated) starts from a folder's names alone.
--scene=DIR adds that folder's photographs pasted into one scene, as from a fixed camera.
--birds=DIR --foreign=DIR --data_dir=DIR starts from small runs. Each cell is then a tuned Gaussian
run with 10 unseen classes, as a mean over five draws.
"""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from benchmarks import few_labels, some_taught
from benchmarks.small_problems import LESSONS, Collection, Problem
from common.command_line import parse_command, run_command
from common.data.dataset import Examples
from common.embedding.embedder import IN_PYTHON
from common.errors import UserError
from common.inputs.photographs import photographs_at
from common.run import execution
from common.settings import IMAGE_ENCODER, DataSettings, Group, RuntimeSettings, setting

SEEN, ROWS, UNSEEN, DRAWS = (2, 4, 10, 37), (1, 6, 20), 10, 5


@dataclass(frozen=True)
class Options(Group):
    """Small data"""

    photographs: tuple[str, ...] = setting((), "a dataset folder, with images/ and unseen.txt")
    scene: str = setting("", "such a folder, whose subjects are pasted into one background")
    birds: str = setting("", "a dataset folder of 48 or more classes of 24 photographs each")
    foreign: str = setting("", "photographs of other things")
    data_dir: str = setting("", "where CUB is; its foreign rows are its own with columns shuffled")
    image_embedding: str = setting("res101", "CUB's features")


def _whole(data: DataSettings) -> tuple[Examples, np.ndarray]:
    """Every row, and the class vectors. Classes are drawn afresh, whatever the split says."""
    dataset = execution.read(data, RuntimeSettings())
    parts = (dataset.train, dataset.test_seen, dataset.test_unseen)
    features = np.concatenate([np.asarray(part.features) for part in parts])
    return Examples(features, np.concatenate([p.labels for p in parts])), dataset.train.semantics


def _collections(options: Options) -> Iterator[tuple[str, Collection]]:
    foreign = IN_PYTHON.images(photographs_at([Path(options.foreign)]), IMAGE_ENCODER).vectors
    yield "birds", Collection(*_whole(DataSettings(dataset=options.birds)), foreign)
    rows, attributes = _whole(
        DataSettings("CUB", data_dir=options.data_dir, image_embedding=options.image_embedding)
    )
    columns = np.random.default_rng(0).permutation(rows.features.shape[1])
    yield "CUB", Collection(rows, attributes, rows.features[::10, columns])


def cell(
    source: Collection, seen: int, rows: int, draws: int = DRAWS
) -> dict[str, dict[str, float]]:
    """By lesson, then by measure."""
    found: dict[str, list[dict[str, float]]] = {title: [] for title in LESSONS}
    for seed in range(draws):
        model = (problem := Problem.draw(source, seen, UNSEEN, rows, seed)).fitted()
        for title, measure in LESSONS.items():
            found[title].append(measure(problem, model))
    return {
        title: {name: float(np.mean([draw[name] for draw in each])) for name in each[0]}
        for title, each in found.items()
    }


def _after_small_runs(options: Options) -> dict[str, list[dict[str, object]]]:
    tables: dict[str, list[dict[str, object]]] = {title: [] for title in LESSONS}
    for name, source in _collections(options):
        for seen, rows in ((seen, rows) for seen in SEEN for rows in ROWS):
            with contextlib.redirect_stderr(io.StringIO()):
                measured = cell(source, seen, rows)
            for title, row in measured.items():
                tables[title] += [{"": name, "seen": seen, "rows": rows, **row}] * bool(row)
    return tables


def main(arguments: list[str]) -> None:
    options = parse_command(__doc__, Options, arguments)
    tables: dict[str, Any] = {}
    if options.photographs:
        folders = [few_labels.Folder.read(Path(each)) for each in options.photographs]
        tables |= few_labels.tables(folders)
        if options.scene:
            folders.append(few_labels.Folder.in_one_scene(Path(options.scene)))
        tables |= some_taught.tables(folders)
    if options.birds or not options.photographs:
        if not (options.birds and options.foreign and options.data_dir):
            raise UserError("give --photographs, or --birds with --foreign and --data_dir")
        tables |= _after_small_runs(options)
    for title, table in tables.items():
        print(f"{title}\n\n{tabulate(table, 'keys', 'github', floatfmt='.1f')}\n")


if __name__ == "__main__":
    run_command(main)
