"""Running the points of a sweep that are not finished yet."""

import contextlib
import dataclasses
import shutil
from collections import defaultdict
from collections.abc import Generator
from pathlib import Path

from common import presets, run
from common.data import catalog
from common.errors import UserError, note, one_line
from common.experiments import tables
from common.experiments.grid import Point, SweepSettings
from common.experiments.processes import Job, Report, run_locally
from common.experiments.ray_cluster import run_on_ray
from common.experiments.reports import FAILED, NO_DATA, best_points
from common.methods import source
from common.progress import progress_bar
from common.run.execution import outdated_warning, wants_models
from common.run.folder import RunFolder, locked
from common.settings import DataSettings


def prepare_jobs(
    points: list[Point], output_dir: Path, retrain: bool = False
) -> tuple[list[Job], dict[str, str]]:
    """Fetch and check each dataset once. Returns the jobs, and gaps by folder name."""
    by_data: dict[DataSettings, list[Point]] = defaultdict(list)
    for point in points:
        settings = RunFolder(output_dir / point.folder_name).continuing(point.settings)
        by_data[settings.data].append(dataclasses.replace(point, settings=settings))
    jobs: dict[str, Job] = {}
    gaps: dict[str, str] = {}
    outdated = []
    for data, its_points in by_data.items():
        folders = {point: RunFolder(output_dir / point.folder_name) for point in its_points}
        try:
            dataset = run.read(data, its_points[0].settings.runtime)
        except (UserError, OSError) as error:
            if missing := [point for point in its_points if not folders[point].finished]:
                note(f"{NO_DATA} for {catalog.display_name(data)} {data.split}: {one_line(error)}")
                gaps |= {point.folder_name: NO_DATA for point in missing}
            continue
        for point, folder in folders.items():
            settings = point.settings
            if point.variant and not len(dataset.test_unseen.labels):
                raise UserError(f"{catalog.label(data)} has no unseen test rows to test claims on")
            folder.require_same(settings, dataset.fingerprint)
            if retrain or not folder.finished or wants_models(settings, folder):
                run.check(settings, dataset)
                # A generator is shared only by runs of the same data and the same code.
                ending = f"{dataset.fingerprint[:8]}-{source.fingerprint(settings.method)[:8]}"
                name, search = (
                    f"{presets.digest(settings, ignored)}-{ending}"
                    for ignored in (presets.AFTER_TRAINING, presets.AFTER_SEARCH)
                )
                job = jobs.setdefault(
                    name, Job(name, f"search-{search}", settings.method, {}, retrain)
                )
                job.points[point.folder_name] = presets.as_flags(settings.values())
            elif folder.outdated(settings):
                outdated.append(settings)
        del dataset
    if outdated:
        note(f"warning: for {len(outdated)} finished runs, {outdated_warning(outdated[0])}")
    return list(jobs.values()), gaps


def _start(
    sweep: SweepSettings, jobs: list[Job], output_dir: Path
) -> Generator[Report, None, None]:
    if sweep.ray_address:
        return run_on_ray(jobs, output_dir, sweep.workers, sweep.ray_address)
    return run_locally(jobs, output_dir, sweep.workers)


def run_points(sweep: SweepSettings, points: list[Point], output_dir: Path) -> dict[str, str]:
    """Returns what went wrong with each point that has no result, by folder name."""
    by_name = {point.folder_name: point for point in points}
    points = list(by_name.values())  # two claims may need one run
    jobs, gaps = prepare_jobs(points, output_dir, sweep.retrain)
    job_of = {name: job for job in jobs for name in job.points}
    done = [name for name in by_name if name not in job_of and name not in gaps]
    runs = {by_name[name]: tables.Run.of(RunFolder(output_dir / name)) for name in done}
    keeps_best, spent = sweep.keep_best and not sweep.experiment, list[Job]()

    def leaders() -> list[Point]:
        in_order = {point: runs[point] for point in points if point in runs and keeps_best}
        return [best.points[0] for best in best_points(in_order, sweep.rank_by).values()]

    def discard_generators(but_for: list[Point]) -> None:
        # An experiment keeps its generators for the next table that shares its runs.
        for job in [] if sweep.experiment else list(spent):
            if not any(point.folder_name in job.points for point in but_for):
                shutil.rmtree(job.checkpoints(output_dir).stages, ignore_errors=True)
                spent.remove(job)

    if jobs:
        with (
            locked(output_dir),
            contextlib.closing(_start(sweep, jobs, output_dir)) as reports,
            progress_bar("sweep", len(points) - len(gaps), "run", len(done)) as bar,
        ):
            for name, failure in reports:
                if failure:
                    note(f"{FAILED}: {by_name[name].label}: {failure}")
                    gaps[name] = FAILED
                else:
                    runs[by_name[name]] = tables.Run.of(RunFolder(output_dir / name))
                bar.update()
                if all(by_name[each] in runs for each in job_of[name].points):
                    spent.append(job_of[name])
                    discard_generators(but_for=leaders())
    _save_models(sweep, leaders(), output_dir)
    discard_generators(but_for=[])
    return gaps


def _save_models(sweep: SweepSettings, points: list[Point], output_dir: Path) -> None:
    """From the generators that were kept, or else by training again."""
    folders = {point: RunFolder(output_dir / point.folder_name) for point in points}
    # Under changed code, training again would replace the very scores that made a point best.
    lacking = [
        p.exporting() for p, f in folders.items() if not (f.has_models() or f.outdated(p.settings))
    ]
    if jobs := prepare_jobs(lacking, output_dir)[0]:
        with locked(output_dir), contextlib.closing(_start(sweep, jobs, output_dir)) as reports:
            for name, failure in reports:
                if failure:
                    note(f"warning: the model of {name} was not saved: {failure}")
            for job in jobs:
                shutil.rmtree(job.checkpoints(output_dir).stages, ignore_errors=True)
    for folder in (each for each in folders.values() if each.has_models()):
        note(f"The best point's model is in {folder.path}")
