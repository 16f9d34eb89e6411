"""Time a real command from start to exit, and find its peak of private memory. Linux only.

python -m benchmarks.whole_run [--beside=OTHER_CHECKOUT] -- baae_tf.main --dataset=AWA2
python -m benchmarks.whole_run --method=baae [--rows=N --classes=N] [-- RUN_FLAGS]
It runs in an empty folder, so give paths in full.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from tabulate import tabulate

from benchmarks import simulated
from common.command_line import parse_command, run_command
from common.errors import UserError
from common.files import write_csv
from common.settings import Group, setting

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class BenchmarkSettings(Group):
    """Benchmark"""

    beside: str = setting("", "a checkout of another commit, to run in turn with this one")
    rounds: int = setting(1, "runs of each; the median is shown", at_least=1)
    method: str = setting("baae", "what runs if no module follows --", ("baae", "afrnet"))
    rows: int = setting(0, "simulate this many rows; 0 leaves the data to the flags", at_least=0)
    classes: int = setting(50, "simulated classes, a tenth of them unseen", at_least=10)


def simulate(folder: Path, rows: int, classes: int) -> None:
    unseen, unseen_rows = classes // 10, rows // 10
    shape = simulated.Shape(str(folder), rows - unseen_rows, classes - unseen, unseen_rows, unseen)
    simulated.simulate(folder, shape)
    # Version 0.1 reads class vectors from this file alone.
    semantics = np.load(folder / "attributes.npy")
    (folder / "attributes.npy").unlink()
    header = ["class", *(f"a{number}" for number in range(shape.attributes))]
    table = [[f"c{number}", *vector.tolist()] for number, vector in enumerate(semantics)]
    write_csv(folder / "attributes.csv", [header, *table])


def private_bytes(process: psutil.Process) -> int:
    """With its children's. Pages of mapped files do not count: the system can drop them."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            total += (memory := each.memory_info()).rss - memory.shared
    return total


def measure(checkout: Path, command: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", *command],
            cwd=scratch,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            stdout=subprocess.DEVNULL,
        )
        while process.poll() is None:
            peak = max(peak, private_bytes(process))
            time.sleep(0.05)
        found = {"seconds": time.perf_counter() - start, "private GB": peak / 1e9}
        if process.returncode:
            raise UserError(f"the command failed in {checkout}")
        stored = [json.loads(path.read_bytes()) for path in Path(scratch).rglob("results.json")]
    if len(stored) != 1:
        return found
    stages, updates = stored[0]["stage_seconds"], stored[0]["training"]["updates"]
    if updates:
        found["ms an update"] = 1000 * stages["updates"] / updates
    return found | stored[0].get("zsl", {}) | {f"seconds: {n}": s for n, s in stages.items()}


def median_of(name: str, runs: Sequence[dict[str, float]]) -> float | None:
    """None for a figure that these runs do not report."""
    figures = [run[name] for run in runs if name in run]
    return statistics.median(figures) if figures else None


def main(arguments: list[str]) -> None:
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    settings = parse_command(__doc__, BenchmarkSettings, arguments[:cut])
    command = arguments[cut + 1 :]
    if not command or command[0].startswith("-"):
        command = [f"{settings.method}_tf.main", *command]
    checkouts = [ROOT, *[Path(settings.beside).resolve()] * bool(settings.beside)]
    with tempfile.TemporaryDirectory() as data:
        if settings.rows:
            simulate(Path(data), settings.rows, settings.classes)
            command.append(f"--dataset={data}")
        rounds = [[measure(each, command) for each in checkouts] for _ in range(settings.rounds)]
    sides = list(zip(*rounds, strict=True))
    rows = [
        [name, *(median_of(name, side) for side in sides)]
        for name in dict.fromkeys(name for run in rounds[0] for name in run)
    ]
    print(tabulate(rows, ["", "this", "beside"][: 1 + len(sides)], "github", floatfmt=".2f"))


if __name__ == "__main__":
    run_command(main)
