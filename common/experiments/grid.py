"""From --vary and --experiment to the points of a sweep."""

import csv
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from common import presets
from common.command_line import (
    FLAG_FOLDER,
    build,
    expand_flagfiles,
    flag_names,
    listed,
    parse_command,
    parse_flags,
)
from common.data import catalog
from common.errors import UserError
from common.evaluation.results import METRICS, OPTIMISTIC, metric_names
from common.experiments import claims
from common.experiments.claims import CLAIMS, Variant
from common.experiments.paper_layout import display_names, printed_in, read_quotes, rivals_in
from common.registry import METHODS, RIVALS
from common.settings import FIGURE_FORMATS, DataSettings, Group, RunSettings, setting

EXPERIMENTS = FLAG_FOLDER / "experiments"
MAX_POINTS = 10_000
RANKED = tuple(name for name in METRICS if name not in OPTIMISTIC)
DATA_AXES = tuple(DataSettings.__dataclass_fields__)


@dataclass(frozen=True)
class SweepSettings(Group):
    """Sweep (the flags of each run go after --)"""

    method: str = setting("", f"{', '.join(METHODS)}, or a plug-in")
    vary: tuple[str, ...] = setting(
        (), "NAME=V1,V2: an axis, of a flag or of the method; may be repeated"
    )
    experiment: str = setting("", ", ".join(sorted(f.stem for f in EXPERIMENTS.glob("*.cfg"))))
    output_dir: Path = setting(Path("runs"), "gets one run folder for each point")
    workers: int = setting(1, "runs at a time, which share the cores or GPUs", at_least=1)
    dry_run: bool = setting(False, "list the points and stop")
    ray_address: str = setting("", "run the points on this Ray cluster")
    rank_by: str = setting("T", "the validation score that names the best point", RANKED)
    metrics: str = setting("", "the table's columns, such as T,H; empty is the usual ones")
    report: str = setting(
        "table", "what to produce", ("table", "sample_counts", "embeddings", "datasets", "claims")
    )
    claims: str = setting("", f"which claims to test; empty is all of {', '.join(CLAIMS)}")
    keep_best: bool = setting(True, "save the model of the best point")
    retrain: bool = setting(False, "train finished points again, as after a change to the code")
    folders: bool = setting(False, "name each row's run folders")
    figure_format: str = setting("png", "of the sweep's figures", FIGURE_FORMATS)
    rivals: bool = setting(
        False, f"also run those of the experiment's table, or else {', '.join(RIVALS)}"
    )
    published: bool = setting(False, "add every row that the experiment's table has in the paper")
    quote: Path | None = setting(None, "a CSV of method, dataset and scores, to add as quoted")
    name: tuple[str, ...] = setting((), "METHOD=NAME, to show in the table; may be repeated")
    restore: tuple[str, ...] = setting(
        (),
        "NAME,NAME: one more point, in which these too are as in the paper preset; may be repeated",
    )

    @property
    def has_paper_layout(self) -> bool:
        return bool(self.experiment or self.quote or self.name) and not self.folders


@dataclass(frozen=True)
class Point:
    """One run, and the flags that set it apart in the grid."""

    settings: RunSettings
    varied: tuple[str, ...]
    axes: tuple[str, ...] = ()
    # Empty is the name that its settings give.
    folder: str = ""
    # What a point of --restore changes from the one before it.
    step: str = ""
    # What it stands for in the papers' claims.
    variant: Variant | None = None

    @cached_property
    def folder_name(self) -> str:
        return self.folder or presets.folder_name(self.settings)

    def exporting(self, export: bool = True) -> "Point":
        """In the same folder."""
        runtime = replace(self.settings.runtime, export=export)
        settings = replace(self.settings, runtime=runtime)
        return replace(self, settings=settings, folder=self.folder_name)

    @property
    def label(self) -> str:
        return " ".join((*self.varied, self.step)).strip() or self.folder_name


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
        if name in presets.NOT_COMPARED:
            raise UserError(f"--{name} cannot be varied: give each its own --output_dir")
        axes[name] = values
    return axes


def plan(usage: str, arguments: list[str]) -> tuple[SweepSettings, list[Point]]:
    """Check every point's flags. The user's axes and run flags override an experiment's."""
    own, run_flags = _split(arguments)
    if "--" not in arguments and not {"-h", "--help"}.intersection(arguments):
        own, run_flags = _split(expand_flagfiles(arguments))
    sweep = parse_command(usage, SweepSettings, own)
    user_axes, user_flags = _axes(sweep.vary), expand_flagfiles(run_flags)
    axes, its_flags = user_axes, list[str]()
    if sweep.experiment:
        path = EXPERIMENTS / f"{sweep.experiment}.cfg"
        if path not in EXPERIMENTS.iterdir():
            known = SweepSettings.__dataclass_fields__["experiment"].metadata["help"]
            raise UserError(f"there is no experiment {sweep.experiment!r}; there are: {known}")
        its_own, its_flags = _split(expand_flagfiles([f"--flagfile={path}"]))
        packaged_axes = _axes(parse_command(usage, SweepSettings, its_own).vary)
        sweep = parse_command(usage, SweepSettings, its_own + own)
        axes = _still_varied(packaged_axes, user_flags, user_axes) | user_axes
    if sweep.report == "claims":
        return sweep, _claim_points(sweep, axes, its_flags + user_flags)
    if sweep.claims:
        raise UserError("--claims needs --experiment=claims")
    if not (sweep.method or "method" in axes):
        raise UserError("give --method, --vary=method=A,B or --experiment")

    grids = [({"method": [sweep.method]} | axes, its_flags + user_flags, sweep.restore)]
    wanted = (rivals_in(sweep.experiment) or RIVALS) if sweep.rivals else ()
    if rivals := [name for name in wanted if name not in grids[0][0]["method"]]:
        # An experiment's other axes and flags are about its own method.
        shared = {name: its for name, its in axes.items() if name in (*DATA_AXES, *user_axes)}
        grids.insert(0, (shared | {"method": rivals}, user_flags, ()))
    if (count := sum(math.prod(map(len, each[0].values())) for each in grids)) > MAX_POINTS:
        raise UserError(f"--vary makes {count:,} points; a sweep takes at most {MAX_POINTS:,}")
    everyone = [method for each in grids for method in each[0]["method"]]
    _check_table(sweep, everyone)
    points: dict[str, Point] = {}
    for grid in grids:
        for point in _points(*grid, everyone):
            point = _in_existing_folder(point, sweep.output_dir)
            points.setdefault(point.folder_name, point)
    if (sweep.published or sweep.quote) and not any(p.settings.data.test for p in points.values()):
        raise UserError("quoted rows are test scores, so --notest takes no --published or --quote")
    if sweep.report == "datasets" and "dataset" in axes:
        return sweep, [each for point in points.values() for each in _with_text_splits(point)]
    return sweep, list(points.values())


def _claim_points(
    sweep: SweepSettings, axes: dict[str, list[str]], flags: list[str]
) -> list[Point]:
    """Every run that the claims compare, for each dataset and seed."""
    options = ("method", "restore", "rivals", "published", "quote", "name", "metrics", "folders")
    unwanted = [f"--{name}" for name in options if getattr(sweep, name)]
    unwanted += [f"--vary={name}" for name in axes if name not in (*DATA_AXES, "seed")]
    variants = claims.variants_of(claims.named(sweep.claims))
    # Either would make the two sides of a comparison one and the same run.
    compared = flag_names(flag for each in variants for flag in each.flags) & flag_names(flags)
    if unwanted := unwanted + [f"--{name}" for name in sorted(compared)]:
        raise UserError(
            f"the claims choose their own runs and table, so they take no {unwanted[0]}"
        )
    everyone, points = [each.method for each in variants], []
    for variant in variants:
        grid = {"method": [variant.method]} | axes
        for point in _points(grid, [*flags, *variant.flags], (), everyone):
            point = replace(point, varied=point.varied + variant.flags, variant=variant)
            points.append(_in_existing_folder(point, sweep.output_dir))
    if not all(point.settings.data.test and point.settings.protocol.validate for point in points):
        raise UserError("the claims need validation and test scores: no --notest or --novalidate")
    return points


def _check_table(sweep: SweepSettings, everyone: list[str]) -> None:
    """Whatever the table would refuse is refused before any run."""
    metric_names(sweep.metrics)
    display_names(sweep.name, everyone)
    if path := sweep.quote:
        read_quotes(path)
    if sweep.published and not printed_in(sweep.experiment):
        raise UserError("--published needs an --experiment that is one of the papers' tables")
    if sweep.folders and (sweep.published or sweep.quote or sweep.name):
        raise UserError("--folders lists the runs, so it takes no --published, --quote or --name")


def _points(
    axes: dict[str, list[str]], flags: list[str], steps: Sequence[str], everyone: list[str]
) -> Iterator[Point]:
    """A flag or an axis goes to the methods that have it."""
    for values in itertools.product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        method = chosen.pop("method")
        varied = presets.flags_for(method, presets.as_flags(chosen), everyone)
        names = tuple(name for name in chosen if name in flag_names(varied))
        own = ["--noexport", *presets.flags_for(method, flags, everyone), *varied]
        if len(set(everyone)) > 1:
            names, varied = ("method", *names), [f"--method={method}", *varied]
        point = Point(settings := presets.resolve(method, own), tuple(varied), names)
        yield replace(point, step=f"--preset={settings.protocol.preset}" * bool(steps))

        paper = presets.resolve(method, [*own, "--preset=paper"]).values() if steps else {}
        for step in map(listed, steps):
            if unknown := [name for name in step if name not in paper]:
                raise UserError(f"--restore: {method} has no setting {unknown[0]!r}")
            changes = {n: paper[n] for n in step if paper[n] != settings.values()[n]}
            settings = presets.resolve(method, own := own + presets.as_flags(changes))
            yield replace(point, settings=settings, step=f"+ {presets.as_shown(changes)}")


def _in_existing_folder(point: Point, output_dir: Path) -> Point:
    """--export changes a folder's name but not its run, so the other name serves if it exists."""
    twin = presets.folder_name(point.exporting(not point.settings.runtime.export).settings)
    own, other = ((output_dir / name).exists() for name in (point.folder_name, twin))
    return replace(point, folder=twin) if other and not own else point


def _still_varied(
    axes: dict[str, list[str]], run_flags: list[str], user_axes: dict[str, list[str]]
) -> dict[str, list[str]]:
    """An experiment's axes, less those that the user's flags fix."""
    given = flag_names(run_flags) | set(user_axes)
    data = build(DataSettings, parse_flags([DataSettings], run_flags, known_only=True))
    datasets = user_axes.get("dataset", [data.dataset]) if "dataset" in given else []
    if "image_embedding" in given or any(d.upper() not in catalog.TEXT_FOLDERS for d in datasets):
        given.add("split")  # only the text benchmarks have SCS and SCE
    return {name: values for name, values in axes.items() if name not in given}


def _with_text_splits(point: Point) -> list[Point]:
    """The papers use CUB and NAB with SCS and SCE, which a grid cannot pair with the PS sets."""
    data = point.settings.data
    if data.dataset not in catalog.TEXT_FOLDERS:
        return [point]
    runs = {s: replace(point.settings, data=replace(data, split=s)) for s in ("SCS", "SCE")}
    return [Point(run, (*point.varied, f"--split={split}")) for split, run in runs.items()]
