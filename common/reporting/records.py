"""What a run reports. These are dicts at run time, and results.json is their JSON."""

from typing import NamedTuple, NotRequired, TypedDict

from common.data.dataset import Counts, EncoderRecord
from common.evaluation.sections import (
    Adapted,
    BestTestEpoch,
    Calibration,
    Details,
    Intervals,
    Realism,
    Sections,
)

Setting = str | int | float | bool | None
# A row of history.csv: the stage, the epoch, and each loss's mean.
HistoryRow = dict[str, str | float]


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
