"""The tables in a run folder, read back. A folder of format 1 has the history alone."""

from collections import Counter
from pathlib import Path

from common.errors import UserError
from common.files import read_csv
from common.reporting.records import HistoryRow, Prediction, SamplePoint

HISTORY, PREDICTIONS, SAMPLES = "history.csv", "predictions.csv", "samples.csv"


def prediction_header(photographs: bool) -> tuple[str, ...]:
    return (
        "setting",
        "file" if photographs else "row",
        "true_class",
        "class",
        "score",
        "probability",
    )


def _table(path: Path) -> list[list[str]]:
    rows = list(read_csv(path)) if path.exists() else []
    if any(len(row) != len(rows[0]) for row in rows):
        raise UserError(f"{path} is damaged: its rows differ in length")
    return rows


def read_history(folder: Path) -> list[HistoryRow]:
    header, *rows = _table(folder / HISTORY) or [[]]
    return [
        {
            name: cell if name == "stage" else float(cell)
            for name, cell in zip(header, row, strict=True)
            if cell
        }
        for row in rows
    ]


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


def surest(predictions: list[Prediction], right: bool, count: int) -> list[Prediction]:
    """Among unseen classes where there are any, and from as many classes as can be."""
    setting = "zsl" if any(each.setting == "zsl" for each in predictions) else "gzsl"
    found = [
        each
        for each in predictions
        if each.setting == setting and (each.truth == each.guess) == right
    ]
    found.sort(key=lambda each: (-(each.probability or 0), -each.score))
    turns: Counter[str] = Counter()

    def turn(each: Prediction) -> int:
        turns[each.truth] += 1
        return (turns[each.truth] - 1) // 2

    return sorted(found, key=turn)[:count]
