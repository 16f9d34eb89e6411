"""What a sweep produces from its runs: a table, the best point, and the papers' figures."""

import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np

from common.data import catalog
from common.errors import UserError, note, one_line
from common.experiments import published, tables
from common.experiments.grid import Point, SweepSettings
from common.experiments.summary import metric_names, metrics_of
from common.experiments.sweeps import NO_DATA
from common.files import write_text
from common.settings import DataSettings
from common.training import device
from common.training.randomness import Seed
from common.training.run_folder import RunFolder

EMBEDDED_CLASSES, EMBEDDED_SAMPLES = 10, 100


def report(
    sweep: SweepSettings, points: list[Point], gaps: dict[str, str], output_dir: Path
) -> str:
    """Write the table and any figure into `output_dir`, and return the text to print."""
    runs = {
        point: tables.Run(point.settings, gap=gaps[point.folder_name])
        if point.folder_name in gaps
        else tables.Run(point.settings, RunFolder(output_dir / point.folder_name).results())
        for point in points
    }
    name = sweep.experiment or "sweep"
    table = tables.gather(list(runs.values()), metric_names(sweep.metrics), sweep.experiment)
    parts = [tables.render(table, "markdown")]
    if footnote := published.footnote(sweep.experiment) if "paper table" in table[0] else None:
        parts.append(footnote)
    finished = {point: run for point, run in runs.items() if not run.gap}
    if not sweep.experiment:
        parts.append(best_point(finished, sweep.rank_by))
    output_dir.mkdir(parents=True, exist_ok=True)
    write_text(output_dir / f"{name}.md", "\n\n".join(parts) + "\n")
    if finished and sweep.report != "table":
        figure = output_dir / f"{name}.png"
        (_draw_sample_counts if sweep.report == "sample_counts" else _draw_embeddings)(
            figure, finished
        )
        parts.append(f"Figure: {figure}")
    return "\n\n".join(parts)


def _data_label(data: DataSettings) -> str:
    return catalog.display_name(data) + ("" if data.split == "PS" else f" {data.split}")


def best_point(runs: dict[Point, tables.Run], metric: str) -> str:
    """By the mean validation score over seeds, for each dataset. Test scores play no part."""
    scores: dict[DataSettings, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for point, run in runs.items():
        validation = metrics_of(run.results.get("validation", {}))
        if metric in validation:
            flags = [f for f in point.varied if not f.startswith(("--seed=", "--split_seed="))]
            scores[point.settings.data][" ".join(flags)].append(validation[metric])
    lines = []
    for data, by_flags in scores.items():
        flags_text, values = max(by_flags.items(), key=lambda item: statistics.mean(item[1]))
        lines.append(
            f"Best on validation for {_data_label(data)} ({metric} {statistics.mean(values):.1f}, "
            f"n={len(values)}): {flags_text or 'the only point'}"
        )
    return "\n".join(lines) or "No point is named: that takes validation scores."


def _draw_sample_counts(path: Path, runs: dict[Point, tables.Run]) -> None:
    from common.experiments.figures import draw_sample_counts

    scores: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for point, run in runs.items():
        count = (
            point.settings.scoring.samples_per_class or run.results["choices"]["samples_per_class"]
        )
        others = ("--seed=", "--samples_per_class=", "--dataset=", "--split=")
        rest = [flag for flag in point.varied if not flag.startswith(others)]
        if "zsl" in run.results:
            label = " ".join([_data_label(point.settings.data), *rest])
            scores[label][count].append(run.results["zsl"]["top1"])
    curves = {
        label: {count: statistics.mean(values) for count, values in curve.items()}
        for label, curve in scores.items()
    }
    draw_sample_counts(path, curves)


def _draw_embeddings(path: Path, runs: dict[Point, tables.Run]) -> None:
    device.import_tensorflow()
    from sklearn.manifold import TSNE

    from common.evaluation.synthesis import synthesize
    from common.experiments.figures import draw_embeddings
    from common.training.export import Export

    panels = {}
    for point in runs:
        export = Export.load(path.parent / point.folder_name)
        names = np.array(export.classes("all"))
        classes = np.flatnonzero(np.isin(names, export.classes("unseen")))[:EMBEDDED_CLASSES]
        samples = synthesize(export.generator, export.semantics, classes, EMBEDDED_SAMPLES, Seed(0))
        points = TSNE(random_state=0).fit_transform(samples.features)
        flags = [flag for flag in point.varied if not flag.startswith(("--dataset=", "--split="))]
        title = "\n".join([_data_label(point.settings.data), " ".join(flags)])
        panels[title] = (points, names[samples.labels].tolist())
    draw_embeddings(path, panels)


def count_datasets(points: list[Point]) -> tuple[str, bool]:
    """Both papers' Table 1 from the files, and whether it is complete."""
    rows: list[dict[str, object]] = []
    for data in dict.fromkeys(point.settings.data for point in points):
        rows.append({"dataset": catalog.display_name(data), "split": data.split})
        try:
            counts = catalog.load(data).counts()
        except (UserError, OSError) as error:
            note(f"{NO_DATA} for {_data_label(data)}: {one_line(error)}")
            rows[-1]["images"] = NO_DATA
            continue
        rows[-1]["images"] = sum(count for name, count in counts.items() if name.endswith("_rows"))
        rows[-1] |= {name.replace("_", " "): count for name, count in counts.items()}
        rows[-1]["official"] = published.is_official(data, counts)
    return tables.render(rows, "markdown"), all(row["images"] != NO_DATA for row in rows)
