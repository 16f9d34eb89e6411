"""From --vary and --experiment to the points of a sweep."""

import csv
import dataclasses
import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from common import presets
from common.command_line import (
    FLAG_FOLDER,
    build,
    expand_flagfiles,
    flag_names,
    parse_command,
    parse_flags,
)
from common.data import catalog
from common.errors import UserError
from common.methods import METHODS
from common.reporting.summary import METRICS, metric_names
from common.settings import FIGURE_FORMATS, DataSettings, Group, RunSettings, setting

EXPERIMENTS = FLAG_FOLDER / "experiments"
MAX_POINTS = 10_000


@dataclass(frozen=True)
class SweepSettings(Group):
    """Sweep (the flags of each run go after --)"""

    method: str = setting("", f"{', '.join(METHODS)}, or a plug-in")
    vary: tuple[str, ...] = setting((), "NAME=V1,V2: an axis of the grid; may be repeated")
    experiment: str = setting("", ", ".join(sorted(f.stem for f in EXPERIMENTS.glob("*.cfg"))))
    output_dir: str = setting("runs", "gets one run folder for each point")
    workers: int = setting(1, "runs at a time, which share the cores or GPUs", at_least=1)
    dry_run: bool = setting(False, "list the points and stop")
    ray_address: str = setting("", "run the points on this Ray cluster")
    rank_by: str = setting("T", "the validation score that names the best point", tuple(METRICS))
    metrics: str = setting("", "the table's columns, such as T,H; empty is the usual ones")
    report: str = setting(
        "table", "what to produce", ("table", "sample_counts", "embeddings", "datasets")
    )
    keep_best: bool = setting(True, "save the model of the best point")
    retrain: bool = setting(False, "train finished points again, as after a change to the code")
    folders: bool = setting(False, "name each row's run folders")
    figure_format: str = setting("png", "of the sweep's figures", FIGURE_FORMATS)


@dataclass(frozen=True)
class Point:
    """One run, and the flags that set it apart in the grid."""

    settings: RunSettings
    varied: tuple[str, ...]
    axes: tuple[str, ...] = ()
    # Empty is the name that its settings give.
    folder: str = ""

    @cached_property
    def folder_name(self) -> str:
        return self.folder or presets.folder_name(self.settings)

    def exporting(self, export: bool = True) -> "Point":
        """In the same folder."""
        runtime = dataclasses.replace(self.settings.runtime, export=export)
        settings = dataclasses.replace(self.settings, runtime=runtime)
        return Point(settings, self.varied, self.axes, self.folder_name)

    @property
    def label(self) -> str:
        return " ".join(self.varied) or self.folder_name


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The sweep's flags, and those of each run."""
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:cut], arguments[cut + 1 :]


def _axes(texts: tuple[str, ...]) -> dict[str, list[str]]:
    axes = {}
    for text in texts:
        name, _, listed = text.partition("=")
        name = name.lstrip("-")
        values = [each.strip() for each in next(csv.reader([listed]), [])]
        if not values or not all(values):
            raise UserError(f"--vary={text} must look like --vary=NAME=V1,V2")
        if name in axes:
            raise UserError(f"--vary names {name} twice")
        if name in presets.INCIDENTAL:
            raise UserError(f"--{name} changes no result, so it cannot be varied")
        axes[name] = values
    return axes


def plan(usage: str, arguments: list[str]) -> tuple[SweepSettings, list[Point]]:
    """Check every point's flags. The user's axes and run flags override an experiment's."""
    own, run_flags = _split(arguments)
    if "--" not in arguments and not {"-h", "--help"}.intersection(arguments):
        own, run_flags = _split(expand_flagfiles(arguments))
    sweep = parse_command(usage, SweepSettings, own)
    axes, run_flags = _axes(sweep.vary), expand_flagfiles(run_flags)
    if sweep.experiment:
        path = EXPERIMENTS / f"{sweep.experiment}.cfg"
        if path not in EXPERIMENTS.iterdir():
            known = SweepSettings.__dataclass_fields__["experiment"].metadata["help"]
            raise UserError(f"there is no experiment {sweep.experiment!r}; there are: {known}")
        its_own, its_run_flags = _split(expand_flagfiles([f"--flagfile={path}"]))
        packaged_axes = _axes(parse_command(usage, SweepSettings, its_own).vary)
        sweep = parse_command(usage, SweepSettings, its_own + own)
        axes = _still_varied(sweep.method, packaged_axes, run_flags, axes) | axes
        run_flags = its_run_flags + run_flags
    if not sweep.method:
        raise UserError("give --method or --experiment")
    metric_names(sweep.metrics)

    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise UserError(f"--vary makes {count:,} points; a sweep takes at most {MAX_POINTS:,}")
    points: dict[str, Point] = {}
    for values in itertools.product(*axes.values()):
        varied = tuple(f"--{name}={value}" for name, value in zip(axes, values, strict=True))
        settings = presets.resolve(sweep.method, ["--noexport", *run_flags, *varied])
        point = _in_existing_folder(Point(settings, varied, tuple(axes)), Path(sweep.output_dir))
        points.setdefault(point.folder_name, point)
    if sweep.report == "datasets" and "dataset" in axes:
        return sweep, [each for point in points.values() for each in _with_text_splits(point)]
    return sweep, list(points.values())


def _in_existing_folder(point: Point, output_dir: Path) -> Point:
    """--export changes a folder's name but not its run, so the other name serves if it exists."""
    twin = presets.folder_name(point.exporting(not point.settings.runtime.export).settings)
    own, other = ((output_dir.expanduser() / name).exists() for name in (point.folder_name, twin))
    return dataclasses.replace(point, folder=twin) if other and not own else point


def _still_varied(
    method: str, axes: dict[str, list[str]], run_flags: list[str], user_axes: dict[str, list[str]]
) -> dict[str, list[str]]:
    """An experiment's axes, less those that the user's flags fix."""
    given = flag_names(run_flags) | set(user_axes)
    data = build(DataSettings, parse_flags(presets.groups_of(method), run_flags))
    datasets = user_axes.get("dataset", [data.dataset]) if "dataset" in given else []
    if "image_embedding" in given or any(d.upper() not in catalog.TEXT_FOLDERS for d in datasets):
        given.add("split")  # only the text benchmarks have SCS and SCE
    return {name: values for name, values in axes.items() if name not in given}


def _with_text_splits(point: Point) -> list[Point]:
    """The papers use CUB and NAB with SCS and SCE, which a grid cannot pair with the PS sets."""
    data = point.settings.data
    if data.dataset not in catalog.TEXT_FOLDERS:
        return [point]
    return [
        Point(
            dataclasses.replace(point.settings, data=dataclasses.replace(data, split=split)),
            (*point.varied, f"--split={split}"),
        )
        for split in ("SCS", "SCE")
    ]
