"""What a run reports: the records of results.json, and the rows of its CSV files.

The records are dicts at run time. Accuracies are in percent.
"""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

from common.data.dataset import Counts, EncoderRecord
from common.errors import UserError
from common.files import read_csv
from common.formats import HISTORY, PREDICTIONS, SAMPLES

Setting = str | int | float | bool | None
# A row of history.csv: the stage, the epoch, and each loss's mean.
HistoryRow = dict[str, str | float]
# A metric's short name, and its section and key in results.json.
METRICS = {
    "T": ("zsl", "top1"),
    "u": ("gzsl", "unseen"),
    "s": ("gzsl", "seen"),
    "H": ("gzsl", "harmonic"),
    "calibrated_u": ("gzsl_calibrated", "unseen"),
    "calibrated_s": ("gzsl_calibrated", "seen"),
    "calibrated_H": ("gzsl_calibrated", "harmonic"),
    "AUSUC": ("gzsl_calibrated", "ausuc"),
    "top5": ("zsl", "top5"),
    "calibration_error": ("calibration", "error"),
    **{
        f"{section}_{name}": (section, key)
        for section in ("few_shot", "transductive")
        for name, key in {"T": "top1", "u": "unseen", "s": "seen", "H": "harmonic"}.items()
    },
    "optimistic_T": ("best_test_epoch", "top1"),
    "optimistic_H": ("best_test_epoch", "harmonic"),
}
# Chosen on the test rows, so never ranked.
OPTIMISTIC = ("optimistic_T", "optimistic_H")
USUAL_METRICS = "T,u,s,H,calibrated_H,AUSUC"
ADAPTED_METRICS = "few_shot_T,few_shot_H,transductive_T,transductive_H"


class Accuracy(TypedDict):
    top1: float
    top5: NotRequired[float]


class Generalized(TypedDict):
    unseen: float
    seen: float
    harmonic: float
    ausuc: NotRequired[float]


class Sections(TypedDict, total=False):
    """A section that the data cannot give is absent."""

    zsl: Accuracy
    gzsl: Generalized
    gzsl_calibrated: Generalized
    seen_only: Accuracy


class Adapted(TypedDict, total=False):
    """Scores after adapting to examples or to unlabelled rows. Never those of `Sections`."""

    top1: float
    unseen: float
    seen: float
    harmonic: float
    shots: int
    draws: int
    top1_deviation: float


class BestTestEpoch(TypedDict, total=False):
    """Chosen on the test rows. The epochs are those of the best `top1`."""

    optimistic: bool
    top1: float
    epoch: int
    classifier_epoch: int
    unseen: float
    seen: float
    harmonic: float


class Reliability(TypedDict):
    """For each bin of the top probability: its rows, their mean probability and accuracy."""

    rows: list[int]
    probability: list[float]
    accuracy: list[float]


class Calibration(TypedDict, total=False):
    """Expected calibration errors in points: among the unseen classes, and among all."""

    error: float
    generalized_error: float
    reliability: dict[str, Reliability]


class Realism(TypedDict):
    """Squared MMD from the validation classes' real rows."""

    mmd: float
    gaussian_mmd: float


class Curve(TypedDict):
    unseen: list[float]
    seen: list[float]


class Details(TypedDict, total=False):
    """`per_class` has accuracies by class name, under "zsl" and "gzsl"."""

    per_class: dict[str, dict[str, float]]
    curve: Curve


class Intervals(TypedDict):
    """95% bounds for "top1" and "unseen", over so many held-out classes."""

    classes: int
    bounds: dict[str, list[float]]


def mean_sections(folds: Sequence[Sections]) -> Sections:
    """Of the sections that every fold has."""
    parts: Any = folds
    means: Any = {
        section: {name: statistics.mean(part[section][name] for part in parts) for name in scores}
        for section, scores in parts[0].items()
        if all(section in part for part in parts)
    }
    return means


class SamplePoint(NamedTuple):
    """A row of samples.csv. `kind` is "real" or "synthesized"."""

    kind: str
    name: str
    x: float
    y: float


class Prediction(NamedTuple):
    """A row of predictions.csv."""

    setting: str
    row: str
    truth: str
    guess: str
    score: float
    probability: float | None


class Training(TypedDict, total=False):
    updates: int
    seconds: float
    variance_ratio: float | None
    unmatched_variance_ratio: float | None
    # Each network's widths, from its input to its output.
    networks: dict[str, list[int]]
    noise_size: int
    at_chance: bool


class Ranked(TypedDict):
    """One method, or the average of several, with its validation T and calibrated H."""

    methods: list[str]
    top1: float
    harmonic: NotRequired[float]


class Validation(Sections, total=False):
    best_epochs: list[int]
    reached_ceiling: bool
    # Synthesized rows for each class, by the figure that they were chosen for.
    sample_counts: dict[str, int]
    at_chance: bool
    classes: list[list[str]]
    intervals: Intervals
    realism: Realism
    ranking: list[Ranked]
    left_out: list[str]
    # The final settings of the methods that `auto` chose.
    members: dict[str, dict[str, Setting]]


class Report(Sections, Details, total=False):
    """What the pipeline finds."""

    few_shot: Adapted
    transductive: Adapted
    best_test_epoch: BestTestEpoch
    calibration: Calibration
    training: Training
    validation: Validation
    choices: dict[str, Setting]
    stage_seconds: dict[str, float]


class DataRecord(Counts):
    fingerprint: str
    classes_fingerprint: NotRequired[str]
    official: bool
    # The layout, then "images" and "text" if they were embedded.
    reads: NotRequired[list[str]]
    encoders: NotRequired[dict[str, EncoderRecord]]


class Results(Report, total=False):
    """A report, and the circumstances of its run."""

    format_version: int
    method: str
    dataset: str
    seed: int
    data: DataRecord
    device: str
    threads: int
    versions: dict[str, str]
    # The digest of classes.json, which has those of the models.
    model: str


def prediction_header(photographs: bool) -> tuple[str, ...]:
    first = "file" if photographs else "row"
    return "setting", first, "true_class", "class", "score", "probability"


def _table(path: Path) -> list[list[str]]:
    rows = list(read_csv(path)) if path.exists() else []
    if any(len(row) != len(rows[0]) for row in rows):
        raise UserError(f"{path} is damaged: its rows differ in length")
    return rows


def read_history(folder: Path) -> list[HistoryRow]:
    header, *rows = _table(folder / HISTORY) or [[]]
    cells = (zip(header, row, strict=True) for row in rows)
    return [{n: cell if n == "stage" else float(cell) for n, cell in e if cell} for e in cells]


def read_predictions(folder: Path) -> list[Prediction]:
    return [
        Prediction(setting, row, truth, guess, float(score), float(top) if top else None)
        for setting, row, truth, guess, score, top in _table(folder / PREDICTIONS)[1:]
    ]


def read_samples(folder: Path) -> list[SamplePoint]:
    return [
        SamplePoint(kind, name, float(x), float(y))
        for kind, name, x, y in _table(folder / SAMPLES)[1:]
    ]


def metric_names(listed: str) -> list[str]:
    """The value of a --metrics flag as a list. A table leaves out those that no run has."""
    listed = listed or ",".join((USUAL_METRICS, ADAPTED_METRICS, *OPTIMISTIC))
    names = [name.strip() for name in listed.split(",")]
    if unknown := [name for name in names if name not in METRICS]:
        raise UserError(f"--metrics has no {unknown[0]!r}; there are: {', '.join(METRICS)}")
    return names


def metrics_of(sections: Mapping[str, Any]) -> dict[str, float]:
    found = ((name, sections.get(part, {}).get(key)) for name, (part, key) in METRICS.items())
    return {name: value for name, value in found if value is not None}
