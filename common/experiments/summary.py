"""The small table that ends a run."""

from typing import Any

from tabulate import tabulate

from common.errors import UserError
from common.experiments import published
from common.settings import RunSettings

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
}
USUAL_METRICS = "T,u,s,H,calibrated_H,AUSUC"


def metric_names(listed: str) -> list[str]:
    """The value of a --metrics flag as a list."""
    names = [name.strip() for name in (listed or USUAL_METRICS).split(",")]
    if unknown := [name for name in names if name not in METRICS]:
        raise UserError(f"--metrics has no {unknown[0]!r}; there are: {', '.join(METRICS)}")
    return names


def metrics_of(sections: dict[str, Any]) -> dict[str, float]:
    return {name: sections[part][key] for name, (part, key) in METRICS.items() if part in sections}


def summarise(settings: RunSettings, results: dict[str, Any]) -> str:
    tested = "zsl" in results
    label = "test" if tested else "validation estimate"
    scores = metrics_of(results if tested else results.get("validation", {}))
    rows = {label: {name: scores[name] for name in "TusH" if name in scores}}
    if "AUSUC" in scores:
        calibrated = {name: scores[f"calibrated_{name}"] for name in "usH"}
        rows[f"{label}, calibrated"] = calibrated | {"AUSUC": scores["AUSUC"]}
    if "seen_only" in results:
        rows["test, seen classes"] = {"s": results["seen_only"]["top1"]}
    figures = published.figures_for(settings, results["data"]["official"])
    rows["paper"] = {name: figures[name].value for name in "TusH" if name in figures}
    table = [{"": name, **row} for name, row in rows.items() if row]
    if not table:
        return "No scores: the unseen classes have no examples, and validation was off."
    footnotes = map(published.footnote, sorted({figure.table for figure in figures.values()}))
    return "\n".join([tabulate(table, "keys", floatfmt=".1f"), *filter(None, footnotes)])
