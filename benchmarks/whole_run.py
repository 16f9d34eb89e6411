"""Run the real command, and print its wall time by stage and its peak memory.

python -m benchmarks.whole_run --method=baae [--rows=N --classes=N] [-- RUN_FLAGS]
"""

import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tabulate import tabulate

from common.command_line import parse_command, run_command
from common.data.dataset import blocks
from common.files import write_csv, write_text
from common.run.folder import RunFolder
from common.settings import Group, setting

WIDTH, ATTRIBUTES = 2048, 85


@dataclass(frozen=True)
class BenchmarkSettings(Group):
    """Benchmark"""

    method: str = setting("baae", "the command to run", ("baae", "afrnet"))
    rows: int = setting(0, "simulate this many rows; 0 leaves the data to RUN_FLAGS", at_least=0)
    classes: int = setting(50, "simulated classes, a tenth of them unseen", at_least=10)


def simulate(folder: Path, rows: int, classes: int) -> None:
    """An own-data folder whose class means depend on the attributes."""
    random = np.random.default_rng(0)
    semantics, labels = random.random((classes, ATTRIBUTES)), np.arange(rows) % classes
    means = np.tanh((semantics - 0.5) @ random.standard_normal((ATTRIBUTES, WIDTH)))
    features = np.lib.format.open_memmap(folder / "features.npy", "w+", np.float32, (rows, WIDTH))
    for block in blocks(rows):
        noise = random.standard_normal(features[block].shape, np.float32)
        features[block] = np.maximum(means[labels[block]] + 4 * noise, 0)
    features.flush()
    table = ([f"c{label}", *row] for label, row in enumerate(semantics.tolist()))
    write_csv(folder / "attributes.csv", [["class", *map("a{}".format, range(ATTRIBUTES))], *table])
    write_text(folder / "labels.txt", "".join(f"c{label}\n" for label in labels))
    write_text(folder / "unseen.txt", "".join(f"c{label}\n" for label in range(0, classes, 10)))


def main(arguments: list[str]) -> int:
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    settings, flags = (
        parse_command(__doc__, BenchmarkSettings, arguments[:cut]),
        arguments[cut + 1 :],
    )
    with tempfile.TemporaryDirectory() as scratch:
        if settings.rows:
            simulate(Path(scratch), settings.rows, settings.classes)
            flags.append(f"--dataset={scratch}")
        folder, start = Path(scratch) / "run", time.perf_counter()
        command = [sys.executable, "-m", f"{settings.method}_tf.main", f"--output_dir={folder}"]
        if status := subprocess.run([*command, *flags], check=False).returncode:
            return status
        wall, results = time.perf_counter() - start, RunFolder(folder).results()
    stages = results["stage_seconds"]
    stages |= {"other": wall - sum(stages.values()), "total": wall}
    rows = [(name, seconds, f"{seconds / wall:.0%}") for name, seconds in stages.items()]
    print(tabulate(rows, ("stage", "seconds", "share"), "github", floatfmt=".1f"))
    if updates := results["training"]["updates"]:
        print(f"{1000 * results['training']['seconds'] / updates:.1f} ms an update, of {updates}")
    # Linux counts in KiB.
    print(
        f"Peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9:.2f} GB"
    )
    return 0


if __name__ == "__main__":
    run_command(main)
