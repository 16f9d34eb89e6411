"""zsl predict."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from common.apps.changes import Changes
from common.apps.sorted_folders import require_apart, sort_into, write_sidecars
from common.classifier.api import load_model
from common.classifier.classes import from_names, with_descriptions, with_new_classes
from common.classifier.open_set import USUAL_LOSS, OpenSetScore, open_set_score
from common.classifier.pooling import AT_ONCE, by_event, by_group, closest, is_subject
from common.classifier.prediction import Best, best_of, explain, read_whole, scores_of, streamed
from common.classifier.questions import questions
from common.command_line import command, listed
from common.data.class_names import ClassIndex
from common.embedding.embedder import Embedder
from common.errors import UserError, note
from common.evaluation.metrics import probabilities
from common.files import require_new, write_csv, write_rows, write_text
from common.inputs.arrays import as_named
from common.inputs.class_lists import given_groups, given_names, read_descriptions
from common.inputs.class_vectors import read_attributes
from common.inputs.feature_files import Features
from common.inputs.frames import CloserSettings, events_of, times_of
from common.inputs.own import names_as_descriptions
from common.inputs.photographs import photographs_at
from common.model.record import Model
from common.run.folder import files_of_run, locked
from common.settings import DEVICES, NAMES_ENCODER, NAMES_HELP, PROMPT, PROMPT_HELP, setting

MAIN_FLAGS = (
    "run_dir", "features", "images", "output", "only", "top_k", "classes", "prompt",
    "reject", "sort_into", "ask", "tiles",
)  # fmt: skip

NAMES_SHOWN = 200


@dataclass(frozen=True)
class PredictSettings(CloserSettings):
    """Prediction"""

    run_dir: Path | None = setting(None, "a saved model; without one, photographs go by --classes")
    features: Path | None = setting(
        None, "raw features, .npy, .csv or .mat, one row for each example"
    )
    output: Path | None = setting(
        None, "the CSV to write: row (from 0) or file, class, score, probability, known"
    )
    among: str = setting("all", "the candidate classes", ("all", "unseen"))
    only: str = setting("", "choose among these classes only, such as heron,egret")
    top_k: int = setting(1, "classes to list for each row, best first", at_least=1)
    attributes: Path | None = setting(
        None, "a file like attributes.csv, with classes to add as unseen"
    )
    overwrite: bool = setting(False, "replace --output and --report if they exist")
    images: tuple[Path, ...] = setting((), "a photograph or a folder of them; may be repeated")
    skip_unreadable: bool = setting(False, "go on without photographs that cannot be read")
    descriptions: Path | None = setting(
        None, "a file like descriptions.csv, with classes to add as unseen"
    )
    classes: str = setting("", "classes to add by name: dodo,kiwi or a file of one on each line")
    prompt: str = setting(PROMPT, f"without --run_dir: {PROMPT_HELP}")
    names_encoder: str = setting(NAMES_ENCODER, f"without --run_dir: {NAMES_HELP}")
    reject: float = setting(
        0.0, f"leave the class empty for what is of none, at the loss of this share of the others; "
        f"--reject alone is {USUAL_LOSS}", at_least=0, below=1, alone=USUAL_LOSS,
    )  # fmt: skip
    min_probability: float = setting(0.0, "leave the class empty below this", at_least=0, at_most=1)
    ask: int = setting(0, "print this many pictures or rows to label next", at_least=0)
    sort_into: Path | None = setting(
        None, "copy the photographs into a folder for each class, within this"
    )
    link: bool = setting(False, "--sort_into makes symbolic links in place of copies")
    xmp: bool = setting(False, "write each class into a new XMP sidecar, beside any sorted copy")
    times: bool = setting(False, "add each photograph's folder and EXIF time")
    event_gap: float = setting(
        0.0, "a folder's frames within this many seconds form an event, with one answer", at_least=0
    )
    explain: bool = setting(False, "name the attributes that favour a class over the runner-up")
    report: Path | None = setting(
        None, "an HTML page to write, of the photographs by predicted class"
    )
    device: str = setting("auto", "for encoders and added classes; scoring needs no GPU", DEVICES)


def _check(settings: PredictSettings) -> None:
    if not (settings.run_dir or (settings.images and (settings.classes or settings.descriptions))):
        raise UserError("--run_dir is required, or else --images with --classes or --descriptions")
    if not (settings.output or settings.ask or settings.sort_into or settings.xmp):
        raise UserError("--output is required")
    for flag in ("sort_into", "report", "xmp", "times", "event_gap", "tiles", "boxes"):
        if getattr(settings, flag) and not settings.images:
            raise UserError(f"--{flag} is for photographs, so it needs --images")
    if settings.link and not settings.sort_into:
        raise UserError("--link goes with --sort_into")
    if settings.run_dir and (settings.prompt, settings.names_encoder) != (PROMPT, NAMES_ENCODER):
        raise UserError("a saved model keeps its own --prompt and --names_encoder")
    if bool(settings.features) == bool(settings.images):
        raise UserError("give either --features or --images")

    report, output = settings.report, settings.output
    if report and output and report.resolve() == output.resolve():
        raise UserError("--report and --output must be two files")


def _require_inputs_safe(settings: PredictSettings, photographs: list[Path]) -> None:
    if settings.sort_into:
        require_apart(settings.sort_into, photographs)
    classes = Path(settings.classes).expanduser()
    given = (settings.features, settings.attributes, settings.descriptions, settings.boxes, classes)
    inputs = [each for each in given if each and os.path.isfile(each)]
    inputs += files_of_run(settings.run_dir) if settings.run_dir else []
    for output in filter(None, (settings.output, settings.report)):
        require_new(output, settings.overwrite, inputs + photographs)


def _of_names(settings: PredictSettings, embedder: Embedder) -> Model:
    if settings.attributes:
        raise UserError("--attributes needs a --run_dir that was trained on such attributes")
    names = given_names(settings.classes)
    words = settings.descriptions
    described = with_descriptions(names, read_descriptions(words, names) if words else {})
    # A name without a description must say something.
    as_named([name for name, texts in described.items() if not texts], "--classes")
    _announce("Classes", [*described])
    return from_names(described, embedder, settings.prompt, settings.names_encoder, "")


def _open(folder: Path, settings: PredictSettings, embedder: Embedder) -> Model:
    """With the classes that the flags add."""
    model, names = load_model(folder), given_names(settings.classes)
    attributes = read_attributes(settings.attributes, names) if settings.attributes else None
    described = read_descriptions(settings.descriptions) if settings.descriptions else None
    # With word vectors, the names pick the classes out of that file.
    if names and (model.provenance.text_encoder or not attributes):
        known = ClassIndex(model.names, "the model")
        new = [name for name in names if known.find(name) is None]
        described = (names_as_descriptions(new, "--classes") | (described or {})) or None
    source = str(settings.descriptions or settings.attributes or "--classes")
    grown = with_new_classes(model, attributes, described, embedder, source)
    if names or attributes or described:
        _announce("Added classes", grown.names[len(model.names) :])
    return grown


def _announce(title: str, names: Sequence[str]) -> None:
    """A list that was read otherwise than it was meant shows at once."""
    more = "; ..." * (len(names) > NAMES_SHOWN)
    note(f"{title} ({len(names):,}): {'; '.join(names[:NAMES_SHOWN]) or 'none is new'}{more}")


def _explanations(
    model: Model, among: str, rows: np.ndarray, best: Best, shown: int
) -> dict[str, np.ndarray]:
    """Each listed class is set against the next best."""
    names = np.array(model.head(among).classes, object)
    positions = np.array([*map(model.names.index, names)])
    own = best.columns[:, :shown].ravel()
    rival = best.columns[:, np.minimum(np.arange(1, shown + 1), len(names) - 1)].ravel()
    reasons = explain(model, np.repeat(rows, shown, axis=0), positions[own], positions[rival])
    return {"runner_up": np.where(rival == own, "", names[rival]), "because": np.array(reasons)}


def _photographs(
    model: Model, paths: list[Path], settings: PredictSettings, embedder: Embedder
) -> Iterator[Features]:
    """A few whole events at a time. Without --event_gap, each frame is one."""
    times = times_of(paths) if settings.times or settings.event_gap else None
    events = [*events_of(paths, times or {}, settings.event_gap)] if settings.event_gap else []
    numbers = [n for n, event in enumerate(events, 1) for _ in event] or range(len(paths))
    paths = [path for event in events for path in event] or paths
    grouped = itertools.groupby(closest(model, paths, embedder), lambda e: numbers[e.position])
    while found := [e for _, event in itertools.islice(grouped, AT_ONCE) for e in event]:
        files, about = [paths[each.position] for each in found], dict[str, list]()
        if settings.tiles or settings.boxes:
            about["box"] = [" ".join(f"{max(n, 0):.4g}" for n in each.box or ()) for each in found]
        if times is not None:
            about["folder"] = [str(each.parent) for each in files]
            about["time"] = [times[each].isoformat(" ") if each in times else "" for each in files]
        if events:
            about["event"] = [numbers[each.position] for each in found]
        rows = np.array([each.row for each in found])
        yield Features(rows, id_heading="file", ids=[*map(str, files)], other_text=about)


class _Table:
    """The output's lines: `top_k` for each row."""

    def __init__(self, model: Model, settings: PredictSettings) -> None:
        self.model, self.settings, head = model, settings, model.head(settings.among)
        self.names, self.groups = np.array(head.classes, object), given_groups(settings.classes)
        self.shown, self.done, self.rejected = min(settings.top_k, len(self.names)), 0, 0
        is_needed = settings.min_probability or settings.event_gap or self.groups
        self.temperature = model.temperature(settings.among) if is_needed else head.temperature
        self.open_set = (OpenSetScore if settings.reject else open_set_score)(model, settings.among)

    def lines(self, blocks: Iterable[Features]) -> Iterator[Sequence]:
        settings = self.settings
        for block in blocks:
            parts, first = scores_of(self.model, block.values, settings.among), self.done
            # An event's frames must stay together.
            for scores in [np.concatenate([*parts])] if settings.images else parts:
                own = slice(self.done - first, self.done - first + len(scores))
                columns = self._columns(block, own, scores)
                yield from [list(columns)] * (not self.done)
                self.done += len(scores)
                each = (e.repeat(self.shown) if e.ndim == 1 else e.flat for e in columns.values())
                yield from zip(*each, strict=True)

    def _columns(self, block: Features, own: slice, scores: np.ndarray) -> dict[str, np.ndarray]:
        """Each has a cell for each row, or `top_k` of them."""
        settings, shown, rows = self.settings, self.shown, block.values[own]
        (best,) = best_of([scores], shown + settings.explain, self.temperature, self.done)
        ids = {block.id_heading: np.array(block.ids[own], object)} if block.ids else {}
        found = {"class": self.names[best.columns[:, :shown]], "score": best.scores[:, :shown]}
        about = {n: np.array(e, object) for n, e in block.other_text.items() if settings.images}
        # For features the first three columns never change.
        numbers = {"row": self.done + np.arange(len(scores))}
        columns = ids | found if settings.images else numbers | found | ids
        is_none = about["box"] == "" if "box" in about else np.zeros(len(scores), bool)
        if best.probabilities is not None:
            columns["probability"] = best.probabilities[:, :shown]
        if self.open_set:
            columns["known"] = self.open_set(rows).astype(np.float32)
            is_none |= columns["known"] < settings.reject
        columns["class"][is_none], self.rejected = "", self.rejected + int(is_none.sum())
        if settings.explain:
            reasons = _explanations(self.model, settings.among, rows, best, shown)
            columns |= {name: each.reshape(-1, shown) for name, each in reasons.items()}
        if self.temperature and (self.groups or settings.event_gap):
            shares = probabilities(scores, self.temperature)
            about |= self._sums(shares, is_none, about.get("event"), columns.get("known"))
        if settings.min_probability:
            is_unsure = (columns["probability"] < settings.min_probability) & ~is_none[:, None]
            columns["class"][is_unsure], columns["unsure"] = "", np.where(is_unsure, "yes", "")
        return columns | about

    def _sums(self, shares: np.ndarray, is_none: np.ndarray, events: Any, known: Any) -> dict:
        found = dict[str, np.ndarray]()

        def add(heading: str, names: np.ndarray, share: np.ndarray, is_blank: np.ndarray) -> None:
            names[is_blank | (share < self.settings.min_probability)] = ""
            found.update({heading: names, f"{heading.removesuffix('_class')}_probability": share})

        if self.groups:
            add("group", *by_group(shares, self.names, self.groups), is_none)
        if events is not None:
            has_subject = ~is_none & [*map(is_subject, self.names[shares.argmax(axis=1)])]
            known = np.ones(len(shares)) if known is None else known
            pooled = by_event(shares, events, has_subject, known)
            is_blank = ~np.isin(events, events[~is_none])
            add("event_class", self.names[pooled.argmax(axis=1)], pooled.max(axis=1), is_blank)
        return found


def _write_growing(output: Path, lines: Iterable[Sequence]) -> None:
    """Photographs take hours, so the rows so far can be read, and outlast a kill."""
    growing = output.with_stem(f"{output.stem}.unfinished")
    with growing.open("w", 1, "utf-8", newline="") as file:
        write_rows(file, lines)
    growing.replace(output)


def _file_photographs(lines: list[dict[str, Any]], settings: PredictSettings) -> None:
    """`lines` are the output's first for each photograph."""
    if page := settings.report:
        from common.apps.pages import photograph_page

        found = [(Path(e["file"]), e["class"], e["score"], e.get("probability")) for e in lines]
        page.parent.mkdir(parents=True, exist_ok=True)
        write_text(page, photograph_page(found))
    classified = [(Path(each["file"]), each.get("event_class", each["class"])) for each in lines]
    if folder := settings.sort_into:
        with locked(folder), Changes(folder) as changes:
            piles, link = settings.images, settings.link
            said = sort_into(changes, folder, classified, piles, link, settings.xmp)
        note(" ".join([f"Sorted {len(lines):,} photographs into {folder}.", *said]))
    elif settings.xmp:
        note(" ".join(["Wrote sidecars beside the photographs.", *write_sidecars(classified)]))


@command(PredictSettings, MAIN_FLAGS)
def predict(settings: PredictSettings) -> None:
    """Classify by names alone, or with a saved model: zsl predict

    zsl predict --images=pile --classes="heron,egret,stork" --output=found.csv
    zsl predict --run_dir=DIR --features=X.npy --output=predictions.csv
    zsl predict --run_dir=DIR --images=holiday/ --descriptions=new.csv --output=found.csv
    """
    _check(settings)
    photographs = photographs_at(settings.images)
    _require_inputs_safe(settings, photographs)
    embedder = settings.embedder(photographs)
    if settings.explain or settings.device == "gpu":
        embedder.start()
    folder = settings.run_dir
    model = _open(folder, settings, embedder) if folder else _of_names(settings, embedder)
    model = model.among(listed(settings.only)) if settings.only else model
    table = _Table(model, settings)
    if settings.features:
        blocks: Iterable[Features] = streamed(settings.features, model)
    else:
        blocks = _photographs(model, photographs, settings, embedder)
        blocks = [*blocks] if settings.ask else blocks
    lines, is_filed = table.lines(blocks), settings.report or settings.sort_into or settings.xmp
    lines, again = itertools.tee(lines) if is_filed else (lines, lines)
    if output := settings.output:
        output.parent.mkdir(parents=True, exist_ok=True)
        (_write_growing if settings.images else write_csv)(output, lines)
    if is_filed:
        header, *rest = again
        firsts = [dict(zip(header, each, strict=True)) for each in rest[:: table.shown]]
        _file_photographs(firsts, settings)
    if table.done:
        kind, place = "photographs" if settings.images else "rows", f" into {output}" * bool(output)
        note(f"Classified {table.done:,} {kind} among {len(table.names):,} classes{place}")
    if table.done and table.open_set and settings.reject:
        note(f"Rejected {table.rejected:,} as of no listed class, {table.open_set.basis}")
    if settings.ask:
        files = [file for each in blocks for file in each.ids or ()] if settings.images else []
        given = settings.features
        rows = read_whole(given, model) if given else np.vstack([each.values for each in blocks])
        asked = questions(model, rows, settings.ask, settings.among)
        note(f"Label these {len(asked):,} next, best first:")
        for row in asked:
            print(files[row] if files else row)
