"""Figures of several runs, from what their folders hold."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from common import device, presets, registry
from common.classifier.api import load_model
from common.data import catalog
from common.errors import UserError
from common.evaluation.results import Report, metrics_of
from common.experiments.runs import NOT_COLUMNS, Run, by_configuration, untested
from common.randomness import Seed
from common.reporting.figures import SEEN_AXIS, UNSEEN_AXIS, Target, drawing
from common.reporting.tables import title_of

EMBEDDED_CLASSES, EMBEDDED_SAMPLES = 10, 100


def labels(runs: Sequence[Run], without: Collection[str] = ()) -> list[str]:
    """Each run's method and data, and the settings that were asked to differ among the runs."""
    values, data = [run.settings.values() for run in runs], {run.settings.data for run in runs}
    asked = dict.fromkeys(
        n for run in runs for n in (*presets.choosers(run.settings.method), *run.settings.given)
    )
    columns = (name for name in asked if name not in (*NOT_COLUMNS, "split", *without))
    differing = [name for name in columns if len({v[name] for v in values if name in v}) > 1]
    return [
        f"{registry.describe(run.settings.method).title}, {catalog.label(run.settings.data, data)} "
        f"{presets.as_shown({name: own[name] for name in differing if name in own})}".strip()
        for run, own in zip(runs, values, strict=True)
    ]


def draw_against(path: Path, runs: Sequence[Run], name: str, metric: str) -> None:
    """A metric against one numeric setting, with its spread over seeds."""
    validation = untested(runs)
    curves: dict[str, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run, label in zip(runs, labels(runs, without=[name]), strict=True):
        value = run.settings.values().get(name)
        value = run.results["choices"].get(name) if value is None else value
        scores = metrics_of(run.results.get("validation", {}) if validation else run.results)
        if isinstance(value, int | float) and metric in scores:
            curves[label][value].append(scores[metric])
    if not curves:
        raise UserError(f"no run has both a number for --{name} and the score {metric}")
    up = f"{'validation ' * validation}{title_of(metric)} (%)"
    draw_spreads(path, curves, name.replace("_", " "), up)


def draw_curves(path: Path, runs: Sequence[Run]) -> None:
    """The seen-unseen curve of each configuration's first seed."""
    firsts = [group[0] for group in by_configuration(runs) if "curve" in group[0].results]
    if not firsts:
        raise UserError("no run has a seen-unseen curve: that takes seen and unseen test rows")
    names = labels(firsts)
    names = [f"{name} ({n + 1})" if names.count(name) > 1 else name for n, name in enumerate(names)]
    _draw_curves(path, {name: run.results for name, run in zip(names, firsts, strict=True)})


def draw_embeddings(path: Path, runs: Sequence[Run]) -> None:
    device.import_tensorflow()
    from sklearn.manifold import TSNE

    from common.evaluation.synthesis import synthesize

    panels = {}
    for run, label in zip(runs, labels(runs), strict=True):
        assert run.folder
        model = load_model(run.folder.path)
        names, classes = np.array(model.names), np.flatnonzero(model.unseen)[:EMBEDDED_CLASSES]
        generator = model.require_generator("a plot of synthesized features").model()
        samples = synthesize(generator, model.semantics, classes, EMBEDDED_SAMPLES, Seed(0))
        points = TSNE(random_state=0).fit_transform(samples.features)
        panels[label.replace(" --", "\n--", 1)] = (points, names[samples.labels].tolist())
    _draw_embeddings(path, panels)


def _draw_curves(path: Target, reports: Mapping[str, Report]) -> None:
    """Several runs' seen-unseen curves, each with a dot where validation calibrated it."""
    labels = [textwrap.fill(label, 55) for label in reports]
    lines = sum(len(label.splitlines()) for label in labels)
    with drawing(path, 2.7 + 0.14 * lines) as figure:
        axes, drawn = figure.add_subplot(xlabel=UNSEEN_AXIS, ylabel=SEEN_AXIS), []
        for number, report in enumerate(reports.values()):
            curve, dashes = report["curve"], ("-", "--", ":")[number // 10 % 3]
            drawn += axes.plot(
                curve["unseen"], curve["seen"], dashes, color=f"C{number}", linewidth=1
            )
            if scores := report.get("gzsl_calibrated"):
                axes.plot(scores["unseen"], scores["seen"], "o", markersize=3, color=f"C{number}")
        axes.set(xlim=(0, None), ylim=(0, None))
        figure.legend(drawn, labels, loc="outside lower center")


def draw_spreads(
    path: Target, curves: Mapping[str, Mapping[float, Sequence[float]]], across: str, up: str
) -> None:
    """For each curve and value of a setting, the mean over seeds and its standard deviation."""
    places = sorted({place for curve in curves.values() for place in curve})
    labels = [textwrap.fill(label, 55) for label in curves]
    with drawing(path, 2.4 + 0.14 * sum(len(each.splitlines()) for each in labels)) as figure:
        axes, drawn = figure.add_subplot(xlabel=across, ylabel=up), list[Any]()
        for curve in curves.values():
            own = sorted(curve)
            means = [np.mean(curve[place]) for place in own]
            spreads = [
                np.std(curve[place], ddof=1) if len(curve[place]) > 1 else np.nan for place in own
            ]
            drawn.append(
                axes.errorbar(
                    own, means, np.array(spreads), fmt="o-", markersize=3, linewidth=1, capsize=2
                )
            )
        if places[0] > 0 and places[-1] >= 10 * places[0]:
            axes.set_xscale("log")
        if len(places) <= 10:
            axes.set_xticks(places, [f"{place:g}" for place in places])
        axes.minorticks_off()
        figure.legend(drawn, labels, loc="outside lower center")


def _draw_embeddings(path: Target, panels: Mapping[str, tuple[np.ndarray, Sequence[str]]]) -> None:
    """AFRNet's Figure 2: a panel for each title, of 2-D points and their class names."""
    rows = math.ceil(len(panels) / 2)
    with drawing(path, 0.3 + 1.75 * rows) as figure:
        for position, (title, (points, names)) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, 2, position, xticks=[], yticks=[], title=title)
            colours = np.unique(names, return_inverse=True)[1]
            across, up = points.T
            axes.scatter(across, up, s=3, c=colours, cmap="tab10", vmin=0, vmax=10, linewidths=0)
        figure.supxlabel("t-SNE of synthesized features; a colour for each unseen class", size=7)
