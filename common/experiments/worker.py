"""A sweep's child process: runs points that share one trained generator.

It reads its job from the first line of stdin and reports each point on a line of stdout.
It watches its parent, so it cannot outlive it.
"""

import contextlib
import gc
import json
import os
import sys
import threading
import time
import traceback
from pathlib import Path

import psutil

from common import presets, run
from common.errors import UserError, one_line
from common.experiments.processes import Job, log_of
from common.run.folder import RunFolder


def _exit_with(parent: int) -> None:
    """Polls, because on Windows a thread blocked on stdin stalls the loading of libraries."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)


def _log_to(path: Path) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    with path.open("a") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)


def main() -> None:
    fields, root, parent = json.loads(sys.stdin.readline())
    job, output_dir = Job(**fields), Path(root)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    # Whatever libraries print goes to the log, and the real stdout carries only reports.
    reports = os.fdopen(os.dup(1), "w")
    dataset = None
    for name, flags in job.points.items():
        failure = None
        _log_to(log_of(name, output_dir))
        try:
            settings = presets.resolve(job.method, flags)
            dataset = dataset or run.load(settings)
            folder, shared = RunFolder(output_dir / name), job.checkpoints(output_dir)
            run.execute(settings, dataset, folder, checkpoints=shared, retrain=job.retrain)
        except (UserError, OSError) as error:
            failure = one_line(error)
        # One point's bug must not stop the others. The traceback goes to the log.
        except Exception as error:
            traceback.print_exc()
            failure = f"{type(error).__name__}: {one_line(error)[:300]}"
        print(json.dumps([name, failure]), file=reports, flush=True)
        # Keras models are reference cycles, and a nearest-neighbour one holds every training row.
        gc.collect()


if __name__ == "__main__":
    main()
