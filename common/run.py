"""One run, from flags to a finished run folder and a table on stdout."""

import importlib
import platform
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import common
from common import command_line, limits, presets
from common.data import catalog
from common.data.dataset import Dataset
from common.data.splits import require_classes_to_validate
from common.errors import note
from common.experiments import published
from common.experiments.summary import summarise
from common.files import write_csv
from common.settings import Group, RunSettings, setting
from common.training import device
from common.training.run_folder import Checkpoints, RunFolder

LIBRARIES = ("tensorflow", "keras", "numpy", "scipy", "scikit-learn")


@dataclass(frozen=True)
class Output(Group):
    """Run folder"""

    output_dir: str = setting("", "empty is runs/<method>-<dataset>-<hash of the settings>")


def parse(method: str, arguments: list[str], usage: str) -> tuple[RunSettings, str]:
    """A run's settings and its --output_dir."""
    groups = [*presets.groups_of(method), Output]
    if command_line.HELP_FLAGS.intersection(arguments):
        others = [each for each in arguments if each not in command_line.HELP_FLAGS]
        command_line.exit_with_help(usage, groups, presets.resolve(method, others, Output).values())
    output_dir = command_line.parse_flags(groups, arguments)["output_dir"]
    return presets.resolve(method, arguments, Output), output_dir


def main(method: str, usage: str, arguments: list[str]) -> None:
    settings, output_dir = parse(method, arguments, usage)
    folder = RunFolder(
        Path(output_dir or Path("runs") / presets.folder_name(settings)).expanduser()
    )
    folder.require_same(settings)
    start = time.perf_counter()
    dataset = load(settings)
    print(summarise(settings, execute(settings, dataset, folder, time.perf_counter() - start)))
    print(f"\nRun folder: {folder.path}")


def load(settings: RunSettings) -> Dataset:
    dataset = catalog.load(settings.data)
    note(
        "{name}: {train_rows:,} training rows of {features:,} features; {seen_classes} seen and "
        "{unseen_classes} unseen classes with {attributes:,} attributes; "
        "{test_seen_rows:,} seen and {test_unseen_rows:,} unseen test rows".format(
            name=catalog.display_name(settings.data), **dataset.counts()
        )
    )
    return dataset


def check(settings: RunSettings, dataset: Dataset) -> None:
    """Everything that can be refused before training."""
    if settings.protocol.validate:
        require_classes_to_validate(dataset.train)
    limits.check_run(settings, dataset.train)


def execute(
    settings: RunSettings,
    dataset: Dataset,
    folder: RunFolder,
    read_seconds: float = 0.0,
    checkpoints: Checkpoints | None = None,
) -> dict[str, Any]:
    """Finish the run in `folder`, from wherever it stopped, and return its results.

    Runs that differ only after training may share `checkpoints`, which is then kept.
    """
    folder.require_same(settings, dataset.fingerprint)
    if folder.finished:
        note("This run is finished: showing its stored result")
        folder.remove_checkpoints()
        return folder.results()
    check(settings, dataset)
    start = time.perf_counter()
    device_name = device.start(settings.runtime)
    from common.experiments.figures import draw_run
    from common.pipeline import Pipeline

    seconds = {"read": read_seconds, "import": time.perf_counter() - start}
    with folder.claim(settings, dataset.fingerprint):
        if folder.finished:
            return folder.results()
        note(f"Device: {device_name}, {device.thread_count()} threads")
        result = Pipeline(settings, checkpoints or folder.checkpoints, device_name).run(dataset)

        start = time.perf_counter()
        if settings.runtime.export:
            result.export.save(folder.path)
        columns = list(
            dict.fromkeys(["stage", "epoch", *(k for row in result.history for k in row)])
        )
        rows = ([row.get(column, "") for column in columns] for row in result.history)
        write_csv(folder.path / "history.csv", [columns, *rows])
        draw_run(folder.path, result.report, result.history)
        result.report["stage_seconds"] |= seconds | {"write": time.perf_counter() - start}
        folder.finish(
            {
                "method": settings.method,
                "dataset": catalog.display_name(settings.data),
                "seed": settings.protocol.seed,
                **result.report,
                "data": {
                    "fingerprint": dataset.fingerprint,
                    "official": published.is_official(settings.data, dataset.counts()),
                    **dataset.counts(),
                },
                "device": device_name,
                "threads": device.thread_count(),
                "versions": _versions(),
            }
        )
    return folder.results()


def _versions() -> dict[str, str]:
    versions = {"zsl-tf": common.__version__, "python": platform.python_version()}
    for library in LIBRARIES:
        versions[library] = importlib.import_module(library.replace("scikit-", "sk")).__version__
    return versions
