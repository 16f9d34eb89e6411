"""The metrics' names, and the small table and the warnings that end a run."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from common.errors import UserError
from common.evaluation.intervals import FEWEST_CLASSES
from common.reporting import published
from common.reporting.records import Report, Results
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


def score_rows(settings: RunSettings, results: Results) -> dict[str, dict[str, float]]:
    """By what was scored, then by metric."""
    tested = "zsl" in results
    label = "test" if tested else "validation estimate"
    scores = metrics_of(results if tested else results.get("validation", {}))

    def having(prefix: str) -> dict[str, float]:
        return {name: scores[prefix + name] for name in "TusH" if prefix + name in scores}

    rows = {label: having("")}
    if "AUSUC" in scores:
        rows[f"{label}, calibrated"] = having("calibrated_") | {"AUSUC": scores["AUSUC"]}
    if "seen_only" in results:
        rows["test, seen classes"] = {"s": results["seen_only"]["top1"]}
    rows[f"{settings.scoring.shots}-shot"] = having("few_shot_")
    rows["transductive"] = having("transductive_")
    rows["best test epoch (optimistic)"] = having("optimistic_")
    figures = published.figures_for(settings, results["data"]["official"])
    rows["paper"] = {name: figures[name].value for name in "TusH" if name in figures}
    return {name: row for name, row in rows.items() if row}


def ranking_rows(results: Results) -> list[dict[str, str | float]]:
    rows: list[dict[str, str | float]] = []
    for entry in results.get("validation", {}).get("ranking", ()):
        rows.append({"ranking on validation": " + ".join(entry["methods"]), "T": entry["top1"]})
        if "harmonic" in entry:
            rows[-1]["calibrated H"] = entry["harmonic"]
    return rows


def validation_caveat(results: Report) -> str:
    """How far validation's figures can be trusted. Empty for a run that did not record it."""
    validation = results.get("validation", {})
    if not (intervals := validation.get("intervals")):
        return ""
    scores, shown = metrics_of(validation), []
    for key, name in (("top1", "T"), ("unseen", "calibrated_u" if "AUSUC" in scores else "u")):
        if name in scores:
            low, high = intervals["bounds"][key]
            shown.append(f"{name.replace('_', ' ')} {scores[name]:.1f} ({low:.0f} to {high:.0f})")
    text = (
        f"Validation, with 95% intervals over its {intervals['classes']} held-out classes: "
        f"{', '.join(shown)}."
    )
    if intervals["classes"] < FEWEST_CLASSES:
        text += (
            "\nThey are too few to tell how unseen classes will do, which may be far worse. "
            "Check some rows with zsl evaluate."
        )
    return text


def summarise(settings: RunSettings, results: Results) -> str:
    table = [{"": name, **row} for name, row in score_rows(settings, results).items()]
    if not table:
        return "No scores: no unseen class has test rows, and validation was off."
    figures = published.figures_for(settings, results["data"]["official"])
    footnotes = map(published.footnote, sorted({figure.table for figure in figures.values()}))
    lines = [tabulate(table, "keys", floatfmt=".1f"), *filter(None, footnotes)]
    lines += filter(None, [validation_caveat(results)])
    if ranking := ranking_rows(results):
        lines[:0] = [tabulate(ranking, "keys", floatfmt=".1f"), "The first is the one saved.", ""]
    return "\n".join(lines)


def is_at_chance(results: Report) -> bool:
    return any(results.get(part, {}).get("at_chance") for part in ("validation", "training"))  # type: ignore[attr-defined]


def warnings_of(settings: RunSettings, results: Report) -> list[str]:
    found = []
    if is_at_chance(results):
        on_validation = results.get("validation", {}).get("at_chance")
        judge = "validation" if on_validation else "accuracy on the training classes"
        # A generator that tells its training classes apart has not diverged.
        has_failed = results.get("training", {}).get("at_chance")
        diverged = "training may have diverged (try a lower --learning_rate), or "
        found.append(
            f"{judge} is no better than chance: {diverged if has_failed else ''}"
            "the class vectors may say nothing of the features"
        )
    if results.get("validation", {}).get("reached_ceiling"):
        epochs = settings.values().get("epochs")
        ceiling = f", --epochs={epochs}" if epochs else " on epochs"
        found.append(f"validation was best at the ceiling{ceiling}: more may help")
    return found
