"""Running a sweep's jobs on a Ray cluster, whose nodes need no shared disk."""

import logging
import socket
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from common.errors import UserError, one_line
from common.experiments.processes import Child, Job, Report, thread_environment
from common.files import atomic
from common.training.run_folder import LOCK

CONNECT_SECONDS = 10


def run_job(job: Job, threads: int) -> tuple[list[Report], dict[str, bytes]]:
    """On a node: the reports, and the log and finished runs' files by relative path."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        reports = list(Child(job, root, thread_environment(threads)).reports())
        paths = [
            path for name, failure in reports if not failure for path in (root / name).iterdir()
        ]
        return reports, {
            path.relative_to(root).as_posix(): path.read_bytes()
            for path in (job.log(root), *paths)
            if path.name != LOCK
        }


def _connect(address: str) -> Any:
    try:
        import ray
    except ImportError:
        raise UserError("--ray_address needs Ray: install this package's ray extra") from None
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.port:
            # ray.init would go on retrying a dead address for many minutes.
            socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot reach Ray at {address}: {one_line(error)}") from error
    return ray


def run_on_ray(
    jobs: list[Job], output_dir: Path, workers: int, address: str
) -> Generator[Report, None, None]:
    """Report points as their files arrive. Disconnecting ends the tasks that are left."""
    ray = _connect(address)
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1] or [1]
        threads = max(min(sum(cores) // workers, min(cores)), 1)
        gpus = sum(node.get("GPU", 0) for node in nodes)
        # A fraction of a GPU cannot be split over two, so round to a whole number per GPU.
        gpu_share = (100 // -(-workers // gpus)) / 100 if gpus else 0
        task = ray.remote(num_cpus=threads, num_gpus=gpu_share)(run_job)
        waiting, running = jobs[::-1], dict[Any, Job]()
        while waiting or running:
            while waiting and len(running) < workers:
                job = waiting.pop()
                running[task.remote(job, threads)] = job
            (done,), _ = ray.wait(list(running))
            job = running.pop(done)
            try:
                reports, files = ray.get(done)
            except ray.exceptions.RayError as error:
                reports, files = [(name, one_line(error)[-300:]) for name in job.points], {}
            # results.json marks a run as finished, and run.json makes its folder a run.
            order = {"run.json": -1, "results.json": 1}
            for name in sorted(files, key=lambda name: order.get(Path(name).name, 0)):
                (output_dir / name).parent.mkdir(parents=True, exist_ok=True)
                with atomic(output_dir / name) as partial:
                    partial.write_bytes(files[name])
            yield from reports
    finally:
        ray.shutdown()
