"""A sweep's child process: runs points that share one trained generator.

It reads its job from the first line of stdin and reports each point on a line of stdout.
It ends when stdin closes, so it cannot outlive its parent.
"""

import json
import os
import sys
import threading
import traceback
from pathlib import Path

from common import presets, run
from common.errors import UserError, one_line
from common.experiments.processes import Job
from common.training.run_folder import RunFolder


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    fields, root = json.loads(sys.stdin.readline())
    job, output_dir = Job(**fields), Path(root)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Whatever libraries print goes to the log, and the real stdout carries only reports.
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    dataset = None
    for name, flags in job.points.items():
        failure = None
        try:
            settings = presets.resolve(job.method, flags)
            dataset = dataset or run.load(settings)
            folder = RunFolder(output_dir / name)
            run.execute(settings, dataset, folder, checkpoints=job.checkpoints(output_dir))
        except (UserError, OSError) as error:
            failure = one_line(error)
        # One point's bug must not stop the others. The traceback goes to the log.
        except Exception as error:
            traceback.print_exc()
            failure = f"{type(error).__name__}: {one_line(error)[:300]}"
        print(json.dumps([name, failure]), file=reports, flush=True)


if __name__ == "__main__":
    main()
