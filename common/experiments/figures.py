"""Pictures, sized for one column of a paper."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from common.files import atomic

COLUMN_INCHES = 3.5
NAMED_CLASSES = 50


def _style() -> AbstractContextManager[None]:
    # Class names are users' text, so a $ in one must not start a formula.
    return matplotlib.rc_context(
        {
            "font.size": 7,
            "text.parse_math": False,
            "axes.spines.top": False,
            "axes.spines.right": False,
        }
    )


def _figure(height: float) -> Figure:
    return Figure((COLUMN_INCHES, height), dpi=200, layout="constrained")


def _save(figure: Figure, path: Path) -> None:
    # A letter that the font lacks is drawn as a box, which is no reason for a warning.
    with atomic(path) as partial, warnings.catch_warnings(action="ignore"):
        figure.savefig(partial)


def draw_run(folder: Path, report: dict[str, Any], history: list[dict[str, Any]]) -> None:
    if history:
        draw_losses(folder / "losses.png", history)
    if per_class := report["per_class"]:
        unseen = "zsl" in per_class
        label = f"accuracy on {'unseen' if unseen else 'seen'} classes (%)"
        draw_per_class(folder / "per_class.png", per_class["zsl" if unseen else "gzsl"], label)
    if "curve" in report:
        draw_seen_unseen(folder / "seen_unseen.png", report)


def draw_losses(path: Path, history: list[dict[str, Any]]) -> None:
    names = [name for name in history[0] if name not in ("stage", "epoch")]
    stages = list(dict.fromkeys(row["stage"] for row in history))
    rows = math.ceil(len(names) / 2)
    with _style():
        figure = _figure(0.5 + rows)
        for position, name in enumerate(names, 1):
            axes = figure.add_subplot(rows, 2, position)
            for stage in stages:
                points = [
                    (row["epoch"], row[name])
                    for row in history
                    if row["stage"] == stage and name in row
                ]
                final = stage == "final"
                axes.plot(
                    *np.reshape(points, (-1, 2)).T,
                    ".-",
                    color="C0" if final else "C1",
                    label="final" if final else "validation",
                    markersize=2,
                    linewidth=1,
                )
            axes.set_title(
                "validation probe (%)" if name == "probe" else name.replace("_", " "), size=7
            )
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        lines = {line.get_label(): line for line in figure.axes[0].lines}
        figure.legend(handles=[*lines.values()], loc="outside upper center", ncols=2, frameon=False)
        figure.supxlabel("epoch", size=7)
        _save(figure, path)


def draw_per_class(path: Path, accuracies: Mapping[str, float], label: str) -> None:
    names = sorted(accuracies, key=accuracies.__getitem__)
    values, named = [accuracies[name] for name in names], len(names) <= NAMED_CLASSES
    with _style():
        figure = _figure(0.8 + 0.11 * len(names) if named else 2.5)
        axes = figure.add_subplot(xlabel=label, xlim=(0, 100), ylim=(-0.6, len(names) - 0.4))
        if named:
            axes.barh(range(len(names)), values)
            short = [name if len(name) <= 28 else name[:27] + "…" for name in names]
            axes.set_yticks(range(len(names)), short, size=6)
        else:
            axes.stairs(values, orientation="horizontal", fill=True)
            axes.set_ylabel("classes, from worst to best")
        axes.axvline(float(np.mean(values)), color="black", linewidth=0.8, linestyle="--")
        axes.set_title(f"mean {np.mean(values):.1f} (dashed)", size=7)
        _save(figure, path)


def draw_seen_unseen(path: Path, report: dict[str, Any]) -> None:
    with _style():
        figure = _figure(2.8)
        axes = figure.add_subplot(xlabel="unseen accuracy u (%)", ylabel="seen accuracy s (%)")
        axes.plot(report["curve"]["unseen"], report["curve"]["seen"], linewidth=1)
        for section, label in (("gzsl", "uncalibrated"), ("gzsl_calibrated", "calibrated")):
            if scores := report.get(section):
                label += f", H {scores['harmonic']:.1f}"
                axes.plot(scores["unseen"], scores["seen"], "o", markersize=4, label=label)
        if "gzsl_calibrated" in report:
            axes.set_title(f"area under the curve {report['gzsl_calibrated']['ausuc']:.1f}", size=7)
        axes.set(xlim=(0, None), ylim=(0, None))
        axes.legend(frameon=False, loc="lower left")
        _save(figure, path)


def draw_sample_counts(path: Path, curves: Mapping[str, Mapping[int, float]]) -> None:
    """BAAE's Figure 4: T against the sample count, one curve for each dataset."""
    with _style():
        figure = _figure(2.5)
        axes = figure.add_subplot(xlabel="synthesized samples for each class", ylabel="T (%)")
        for name, curve in curves.items():
            axes.plot(
                *np.transpose(sorted(curve.items())), "o-", markersize=3, linewidth=1, label=name
            )
        counts = sorted({count for curve in curves.values() for count in curve})
        axes.set_xscale("log")
        axes.set_xticks(counts, map(str, counts))
        axes.minorticks_off()
        axes.legend(frameon=False)
        _save(figure, path)


def draw_embeddings(path: Path, panels: Mapping[str, tuple[np.ndarray, Sequence[str]]]) -> None:
    """AFRNet's Figure 2: a panel for each title, of 2-D points and their class names."""
    rows = math.ceil(len(panels) / 2)
    with _style():
        figure = _figure(0.3 + 1.75 * rows)
        for position, (title, (points, names)) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, 2, position, xticks=[], yticks=[])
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
            axes.set_title(title, size=7)
        figure.supxlabel("t-SNE of synthesized features; a colour for each unseen class", size=7)
        _save(figure, path)
