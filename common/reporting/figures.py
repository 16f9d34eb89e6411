"""A run's figures, and those of several runs."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageOps

from common.data.class_names import readable
from common.embedding.pictures import thumbnail
from common.evaluation.sections import Calibration
from common.reporting.canvas import COLUMN_INCHES, Target, drawing
from common.reporting.records import HistoryRow, Prediction, Report, SamplePoint
from common.reporting.stored import surest

NAMED_CLASSES, EXAMPLES = 250, 6
FIRST_PASS = "first pass, on fewer classes"
UNSEEN_AXIS, SEEN_AXIS = "unseen accuracy u (%)", "seen accuracy s (%)"


def draw_run(folder: Path, report: Report, history: list[HistoryRow], format: str = "png") -> None:
    if history:
        draw_losses(folder / f"losses.{format}", history)
    if per_class := report["per_class"]:
        unseen = "zsl" in per_class
        label = f"accuracy on {'unseen' if unseen else 'seen'} classes (%)"
        accuracies = per_class["zsl" if unseen else "gzsl"]
        draw_per_class(folder / f"per_class.{format}", accuracies, label)
    if "curve" in report:
        draw_seen_unseen(folder / f"seen_unseen.{format}", report)
    if "calibration" in report:
        draw_reliability(folder / f"reliability.{format}", report["calibration"])


def draw_losses(path: Target, history: list[HistoryRow]) -> None:
    """Under `auto`, a stage's name starts with its method's, and each method has its panels."""
    panels: dict[str, dict[str, list[tuple]]] = {}
    for row in history:
        stage = str(row["stage"])
        method = stage.partition("final")[0].partition("validation")[0].replace("-", ": ")
        for name in (name for name in row if name not in ("stage", "epoch")):
            title = "held-out accuracy (%)" if name == "probe" else name.replace("_", " ")
            panels.setdefault(method + title, {}).setdefault(stage, []).append(
                (row["epoch"], row[name])
            )
    columns = 2 if len(panels) <= 12 else 4
    rows, labels = math.ceil(len(panels) / columns), {}
    with drawing(path, 0.7 + rows, COLUMN_INCHES * columns / 2) as figure:
        # Spaced by hand: fitting a dozen panels takes longer than drawing them.
        figure.set_layout_engine("none")
        height = figure.get_figheight()
        figure.subplots_adjust(0.24 / columns, 0.4 / height, 0.98, 1 - 0.55 / height, 0.4, 0.6)
        for position, (title, stages) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, position)
            axes.set_title(title, y=1)
            for stage, points in stages.items():
                final = stage.endswith("final")
                label = f"training loss in the {'final fit' if final else FIRST_PASS}"
                style = {"color": "C0" if final else "C1", "markersize": 2, "linewidth": 1}
                (labels[label],) = axes.plot(*np.transpose(points), ".-", **style)  # type: ignore[arg-type]
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
            axes.yaxis.set_major_locator(MaxNLocator(3))
        figure.legend(list(labels.values()), list(labels), loc="upper center")
        figure.supxlabel("epoch", size=7)


def draw_per_class(path: Target, accuracies: Mapping[str, float], label: str) -> None:
    names = sorted(accuracies, key=accuracies.__getitem__)
    values, named = [accuracies[name] for name in names], len(names) <= NAMED_CLASSES
    wrapped = [textwrap.fill(name, 40) for name in names]
    heights = np.array([0.3 + len(each.splitlines()) for each in wrapped])
    places = np.cumsum(heights) - heights / 2
    with drawing(path, 0.8 + 0.09 * heights.sum() if named else 2.5) as figure:
        axes = figure.add_subplot(xlim=(0, 100))
        figure.supxlabel(label, size=7)
        if named:
            axes.barh(places, values, 1)
            axes.set_yticks(places, wrapped, size=6)
            axes.set_ylim(0, heights.sum())
        else:
            axes.stairs(values, orientation="horizontal", fill=True)
            axes.set(ylabel="classes, from worst to best", ylim=(0, len(names)))
        axes.axvline(float(np.mean(values)), color="black", linewidth=0.8, linestyle="--")
        axes.set_title(f"mean {np.mean(values):.1f} (dashed)")


def draw_seen_unseen(path: Target, report: Report) -> None:
    with drawing(path, 2.8) as figure:
        axes = figure.add_subplot(xlabel=UNSEEN_AXIS, ylabel=SEEN_AXIS)
        axes.plot(report["curve"]["unseen"], report["curve"]["seen"], linewidth=1)
        points = {"uncalibrated": report.get("gzsl"), "calibrated": report.get("gzsl_calibrated")}
        for label, scores in points.items():
            if scores:
                label += f", H {scores['harmonic']:.1f}"
                axes.plot(scores["unseen"], scores["seen"], "o", markersize=4, label=label)
        if "gzsl_calibrated" in report:
            axes.set_title(f"area under the curve {report['gzsl_calibrated']['ausuc']:.1f}")
        axes.set(xlim=(0, None), ylim=(0, None))
        axes.legend(loc="lower left")


def draw_reliability(path: Target, calibration: Calibration) -> None:
    with drawing(path, 2.8) as figure:
        axes = figure.add_subplot(xlabel="probability of the top class (%)", ylabel="accuracy (%)")
        axes.plot([0, 100], [0, 100], color="grey", linewidth=0.8, linestyle="--")
        for among, bins in calibration["reliability"].items():
            error = calibration["error" if among == "unseen" else "generalized_error"]
            label = f"among {among} classes, error {error:.1f}"
            # The accuracy of a bin of two or three rows is noise.
            shown = np.array(bins["rows"]) >= min(5, max(bins["rows"]))
            points = np.array([bins["probability"], bins["accuracy"]])[:, shown]
            axes.plot(*points, "o-", markersize=3, linewidth=1, label=label)
        axes.legend(loc="upper left")


def draw_samples(path: Target, points: Sequence[SamplePoint]) -> None:
    names = list(dict.fromkeys(point.name for point in points))
    with drawing(path, 3.4, 2 * COLUMN_INCHES) as figure:
        axes = figure.add_subplot(xticks=[], yticks=[])
        for colour, name in enumerate(names):
            for kind, marker, alpha in (("real", "o", 0.45), ("synthesized", "x", 1)):
                own = np.reshape([p[2:] for p in points if p[:2] == (kind, name)], (-1, 2))
                axes.scatter(
                    own[:, 0],
                    own[:, 1],
                    s=12,
                    marker=marker,
                    color=f"C{colour}",
                    alpha=alpha,
                    linewidths=0.7 * (kind != "real"),
                )
        keys = [Line2D([], [], color=f"C{n}", marker="s", linestyle="") for n in range(len(names))]
        keys += [Line2D([], [], color="black", marker=marker, linestyle="") for marker in "ox"]
        labels = [*(textwrap.fill(name, 34) for name in names), "real", "synthesized"]
        figure.legend(keys, labels, loc="outside right center")


def draw_examples(path: Target, predictions: list[Prediction], photographs: str) -> None:
    """For unseen classes: the surest right photographs, and the surest wrong ones."""
    with drawing(path, 3.9, 2 * COLUMN_INCHES) as figure:
        for part, right in zip(
            figure.subfigures(2, squeeze=False).flat, (True, False), strict=True
        ):
            found = surest(predictions, right, EXAMPLES)
            part.suptitle(
                f"surest {'right' if right else 'wrong'}{'' if found else ': none'}", size=8
            )
            for column, axes in enumerate(part.subplots(1, EXAMPLES)):
                axes.set(xticks=[], yticks=[], frame_on=False, box_aspect=1)
                if column >= len(found):
                    continue
                each = found[column]
                if content := thumbnail(Path(photographs) / each.row, 256):
                    axes.imshow(
                        ImageOps.pad(Image.open(io.BytesIO(content)), (256, 256), color="white")
                    )
                sure = "" if each.probability is None else f" ({each.probability:.0%})"
                lines = [
                    readable(each.guess) + sure,
                    *[f"really {readable(each.truth)}"] * (not right),
                ]
                axes.set_xlabel("\n".join(textwrap.fill(line, 22) for line in lines), size=6)


def draw_curves(path: Target, reports: Mapping[str, Report]) -> None:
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


def draw_sample_counts(path: Target, curves: Mapping[str, Mapping[int, float]]) -> None:
    """BAAE's Figure 4: T against the sample count, one curve for each dataset."""
    single = {
        name: {float(n): [top1] for n, top1 in curve.items()} for name, curve in curves.items()
    }
    draw_spreads(path, single, "synthesized samples for each class", "T (%)")


def draw_embeddings(path: Target, panels: Mapping[str, tuple[np.ndarray, Sequence[str]]]) -> None:
    """AFRNet's Figure 2: a panel for each title, of 2-D points and their class names."""
    rows = math.ceil(len(panels) / 2)
    with drawing(path, 0.3 + 1.75 * rows) as figure:
        for position, (title, (points, names)) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, 2, position, xticks=[], yticks=[], title=title)
            colours = np.unique(names, return_inverse=True)[1]
            axes.scatter(
                points[:, 0],
                points[:, 1],
                s=3,
                c=colours,
                cmap="tab10",
                vmin=0,
                vmax=10,
                linewidths=0,
            )
        figure.supxlabel("t-SNE of synthesized features; a colour for each unseen class", size=7)
