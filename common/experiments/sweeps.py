"""Running the points of a sweep that are not finished yet."""

import contextlib
import shutil
from collections import defaultdict
from pathlib import Path

from tqdm import tqdm

from common import presets, run
from common.data import catalog
from common.errors import UserError, note, one_line
from common.experiments.grid import Point, SweepSettings
from common.experiments.processes import Job, run_locally
from common.experiments.ray_cluster import run_on_ray
from common.settings import DataSettings
from common.training.run_folder import RunFolder, locked

NO_DATA, FAILED = "no data", "failed"


def prepare_jobs(points: list[Point], output_dir: Path) -> tuple[list[Job], dict[str, str]]:
    """Fetch and check each dataset once. Returns the jobs, and gaps by folder name."""
    by_data: dict[DataSettings, list[Point]] = defaultdict(list)
    for point in points:
        by_data[point.settings.data].append(point)
    jobs: dict[str, Job] = {}
    gaps: dict[str, str] = {}
    for data, its_points in by_data.items():
        folders = {point: RunFolder(output_dir / point.folder_name) for point in its_points}
        try:
            dataset = catalog.load(data)
        except (UserError, OSError) as error:
            if missing := [point for point in its_points if not folders[point].finished]:
                note(f"{NO_DATA} for {catalog.display_name(data)} {data.split}: {one_line(error)}")
                gaps |= {point.folder_name: NO_DATA for point in missing}
            continue
        for point, folder in folders.items():
            settings = point.settings
            folder.require_same(settings, dataset.fingerprint)
            if not folder.finished:
                run.check(settings, dataset)
                name, search = (
                    f"{presets.digest(settings, ignored)}-{dataset.fingerprint[:8]}"
                    for ignored in (presets.AFTER_TRAINING, presets.AFTER_SEARCH)
                )
                job = jobs.setdefault(name, Job(name, f"search-{search}", settings.method, {}))
                job.points[point.folder_name] = presets.as_flags(settings.values())
        del dataset
    return list(jobs.values()), gaps


def run_points(sweep: SweepSettings, points: list[Point], output_dir: Path) -> dict[str, str]:
    """Returns what went wrong with each point that has no result, by folder name."""
    jobs, gaps = prepare_jobs(points, output_dir)
    if not jobs:
        return gaps
    labels = {point.folder_name: point.label for point in points}
    job_of = {name: job for job in jobs for name in job.points}
    total = len(points) - len(gaps)
    if sweep.ray_address:
        reports = run_on_ray(jobs, output_dir, sweep.workers, sweep.ray_address)
    else:
        reports = run_locally(jobs, output_dir, sweep.workers)
    with (
        locked(output_dir),
        contextlib.closing(reports),
        tqdm(desc="sweep", total=total, initial=total - len(job_of), unit="run") as bar,
    ):
        for name, failure in reports:
            if failure:
                note(f"{FAILED}: {labels[name]}: {failure}")
                gaps[name] = FAILED
            bar.update()
            job = job_of[name]
            # An experiment keeps its generators for the next table that shares its runs.
            if not sweep.experiment and all(RunFolder(output_dir / n).finished for n in job.points):
                shutil.rmtree(job.checkpoints(output_dir).stages, ignore_errors=True)
    return gaps
