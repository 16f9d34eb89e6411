"""Self-contained pages: why a run errs, what a model was taught, and photographs by their class."""

import base64
import io
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from common.classifier.checking import (
    LeftOut,
    accuracy_text,
    commonest_confusions,
    guesses_of,
    of_examples,
)
from common.data.class_names import readable
from common.embedding.pictures import thumbnail
from common.evaluation.results import (
    Prediction,
    Results,
    read_history,
    read_predictions,
    read_samples,
)
from common.formats import CLASSES
from common.model.record import Model
from common.model.storage import Manifest
from common.reporting import figures
from common.reporting.figures import COLUMN_INCHES, Target, drawing
from common.reporting.summary import about, reads, templates
from common.reporting.tables import Row, Table, cell_text
from common.settings import RunSettings

ROWS, TILES, DIFFERENCES, TILES_PER_CLASS = 15, 18, 3, 200
EXAMPLES = 6


@dataclass(frozen=True)
class _Vectors:
    """The classes' attributes, each in units of its spread. Text has no columns to name."""

    rows: dict[str, np.ndarray]
    attribute_names: Sequence[str]

    @classmethod
    def of(cls, folder: Path) -> "_Vectors | None":
        if not (folder / CLASSES).exists():
            return None
        saved = Manifest.read(folder)
        described = {name: row for name, row in saved.semantics.items() if row}
        values = np.array(list(described.values()), np.float32)
        count = values.shape[1] - saved.provenance.text_columns
        if saved.provenance.attribute_names:
            values[:, :count] /= np.ptp(values[:, :count], axis=0) + 1e-30
        names = saved.provenance.attribute_names or [f"attribute {n}" for n in range(1, count + 1)]
        return cls(dict(zip(described, values, strict=True)), names)

    def differences(self, first: str, second: str) -> str:
        gaps = (self.rows[first] - self.rows[second])[: len(self.attribute_names)]
        largest = (n for n in np.argsort(-np.abs(gaps), kind="stable")[:DIFFERENCES] if gaps[n])
        return "; ".join(
            f"{'more' if gaps[n] > 0 else 'less'} {self.attribute_names[n]}" for n in largest
        )

    def nearest(self, name: str, among: Sequence[str]) -> str:
        others = [each for each in among if each != name]
        return min(
            others, key=lambda each: np.square(self.rows[each] - self.rows[name]).sum(), default=""
        )


def surest(predictions: list[Prediction], right: bool, count: int) -> list[Prediction]:
    """Among unseen classes where there are any, and from as many classes as can be."""
    setting = "zsl" if any(each.setting == "zsl" for each in predictions) else "gzsl"
    found = [p for p in predictions if p.setting == setting and (p.truth == p.guess) == right]
    found.sort(key=lambda each: (-(each.probability or 0), -each.score))
    turns: Counter[str] = Counter()

    def turn(each: Prediction) -> int:
        turns[each.truth] += 1
        return (turns[each.truth] - 1) // 2

    return sorted(found, key=turn)[:count]


def _page(name: str, **values: Any) -> str:
    def drawn(draw: Callable[..., None], *arguments: object) -> bytes:
        draw(content := io.BytesIO(), *arguments)
        return content.getvalue()

    environment = templates("common.apps", "templates", autoescape=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.globals |= {"Table": Table, "cell_text": cell_text, "thumbnail": thumbnail}
    return environment.get_template(name).render(values, drawn=drawn, figures=figures)


def _sureness(score: float, probability: float | None) -> str:
    return f"score {score:.3g}" if probability is None else f"{probability:.1%}"


def _confusions(wrong: Counter[tuple[str, str]], vectors: _Vectors | None) -> list[Row]:
    """`wrong` counts each class and what it was taken for."""
    pairs = {max(pair, pair[::-1], key=lambda each: (wrong[each], each)) for pair in wrong}
    rows: list[Row] = []
    for pair in sorted(pairs, key=lambda pair: (-wrong[pair] - wrong[pair[::-1]], pair))[:ROWS]:
        counts = {"times": wrong[pair], "the reverse": wrong[pair[::-1]]}
        rows.append({"class": pair[0], "taken for": pair[1], **counts})
        if vectors and vectors.attribute_names:
            rows[-1]["the first has"] = vectors.differences(*pair)
    return rows


def _worst_classes(
    per_class: dict[str, dict[str, float]], wrong: dict[str, Counter], vectors: _Vectors | None
) -> list[Row]:
    setting = "zsl" if "zsl" in per_class else "gzsl"
    accuracies, rows = per_class.get(setting, {}), list[Row]()
    for name in sorted(accuracies, key=accuracies.__getitem__)[:ROWS]:
        rows.append({"class": name, "accuracy": accuracies[name]})
        if wrong[setting]:
            guesses = (guess for (truth, guess), _ in wrong[setting].most_common() if truth == name)
            rows[-1]["most often taken for"] = next(guesses, "")
        if vectors:
            seen = [
                n for n in per_class.get("gzsl", vectors.rows) if n not in per_class.get("zsl", ())
            ]
            rows[-1]["nearest seen class, by description"] = vectors.nearest(name, seen)
    return rows


def run_page(folder: Path, settings: RunSettings, results: Results) -> str:
    predictions, vectors, data = read_predictions(folder), _Vectors.of(folder), settings.data
    wrong = {
        setting: Counter(p[2:4] for p in predictions if p.setting == setting and p.truth != p.guess)
        for setting in ("zsl", "gzsl")
    }
    photographs = Path(data.images) if data.images else Path(data.dataset) / "images"
    return _page(
        "run.html",
        **about(settings, results),
        predictions=predictions,
        confusions={
            "unseen": _confusions(wrong["zsl"], vectors),
            "all": _confusions(wrong["gzsl"], vectors),
        },
        worst=_worst_classes(results["per_class"], wrong, vectors),
        wrong=[
            {"row": p.row, "class": p.truth, "taken for": p.guess, "how sure": _sureness(*p[4:])}
            for p in surest(predictions, False, TILES)
        ],
        photographs=photographs if "images" in reads(data, results) else None,
        samples=read_samples(folder),
        history=read_history(folder),
        has_model=bool(vectors),
    )


def model_page(model: Model) -> str:
    """For a model that has no run: what it was taught, and what that did."""
    model, support, values = replace(model, only=()), model.support, dict[str, Any]()
    counts = np.bincount(support.examples.labels, minlength=len(model.names))
    if counts.any():
        examples, truth, after, _ = found = LeftOut.of(model)
        before = guesses_of(replace(model, taught={}), examples.features)
        values["findings"] = () if model.has_method else of_examples(model, found)
        values["confusions"] = commonest_confusions(truth, after)
        values["accuracies"] = [
            {"": title, "accuracy (95% interval)": accuracy_text(guesses == truth)}
            for title, guesses in (
                ("before teaching", before),
                ("taught the other examples", after),
            )
        ]
    sources = np.where(model.unseen, "its description", "training rows")
    sources = np.where(model.is_described & model.semantics.any(), sources, "examples alone")
    rows = zip(model.names, sources.tolist(), counts.tolist(), strict=True)
    values["classes"] = [{"class": n, "known from": source, "examples": c} for n, source, c in rows]
    values["unlabelled"] = sum(map(len, support.unlabelled.values()))
    return _page(
        "model.html", title=f"A model of {len(model.names):,} classes", model=model, **values
    )


def photograph_page(found: Sequence[tuple[Path, str, float, float | None]]) -> str:
    """Each is a file, its class (empty if too unsure), its score and any probability."""
    groups = defaultdict(list)
    for path, name, score, probability in sorted(found, key=lambda e: (-(e[3] or 0), -e[2])):
        groups[name].append((path, _sureness(score, probability)))
    in_order = sorted(groups.items(), key=lambda group: (not group[0], -len(group[1])))
    title = f"{len(found):,} photographs by predicted class"
    return _page("photographs.html", title=title, groups=in_order, most=TILES_PER_CLASS)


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
                truth = f"really {readable(each.truth)}"
                lines = [readable(each.guess) + sure, *[truth] * (not right)]
                axes.set_xlabel("\n".join(textwrap.fill(line, 22) for line in lines), size=6)
