"""zsl adapt and evaluate, which take labelled rows."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from common import device
from common.classifier.api import Classifier, load_model, save_model
from common.classifier.checking import (
    feature_file,
    learned_rows,
    of_examples,
    read_examples,
    sections,
    to_score,
)
from common.classifier.classes import with_new_classes, with_second_encoder
from common.classifier.pooling import closest
from common.classifier.prediction import read_whole
from common.classifier.teaching import with_examples, with_training, with_unlabelled
from common.command_line import command, listed
from common.data.class_names import ClassIndex, name_of
from common.data.dataset import Examples
from common.embedding.embedder import Embedder
from common.errors import UserError, note
from common.files import partial_prefix
from common.inputs.class_lists import read_descriptions
from common.inputs.class_vectors import read_attributes
from common.inputs.frames import CloserSettings
from common.inputs.photographs import photographs_at
from common.model.record import Model
from common.run import execution
from common.run.folder import RunFolder
from common.settings import DEVICES, DataSettings, FitSettings, RuntimeSettings, setting

EXAMPLES_HELP = "class folders, a folder of features and labels, or a CSV of file or row, and class"


@dataclass(frozen=True)
class AdaptSettings(CloserSettings):
    """Adapting"""

    run_dir: Path = setting(
        None, "a finished run, a saved estimator, or an earlier --output_dir", required=True
    )
    output_dir: Path = setting(None, "a new folder for the adapted model", required=True)
    examples: Path | None = setting(None, EXAMPLES_HELP)
    features: Path | None = setting(None, "the features whose rows a CSV of --examples numbers")
    unlabelled: Path | None = setting(None, "a file of features, or a folder of photographs")
    among: str = setting(
        "all", "unseen says that no unlabelled row is of a seen class", ("all", "unseen")
    )
    attributes: Path | None = setting(None, "a file like attributes.csv, with classes to add first")
    descriptions: Path | None = setting(
        None, "a file like descriptions.csv, with classes to add first"
    )
    skip_unreadable: bool = setting(False, "go on without photographs that cannot be read")
    dataset: str = setting("", "for a folder of format 1 or 2: its training data")
    data_dir: str = setting("", "where that is, if it is a benchmark that has moved")
    device: str = setting("auto", "where to run the encoders and the generator", DEVICES)


def _after_pile(path: Path, among: str, model: Model, embedder: Embedder) -> Model:
    file = feature_file(path) if path.is_dir() else path
    if file and file.suffix.lower() in (".npy", ".csv", ".tsv", ".txt", ".mat"):
        rows = read_whole(file, model)
    else:
        model = with_second_encoder(model, embedder)
        rows = np.array([each.row for each in closest(model, photographs_at([path]), embedder)])
    if (after := with_unlabelled(model, rows, among)) is not model:
        note(f"Learned from {len(rows):,} unlabelled rows")
    return after


def _with_training(model: Model, folder: RunFolder, settings: AdaptSettings) -> Model:
    data, fit = DataSettings(seen_test_share=0), FitSettings()
    if folder.finished:
        data, fit = folder.settings().data, folder.settings().fit
        chosen: dict[str, Any] = folder.results()["choices"]
        fit = replace(fit, **{n: v for n, v in chosen.items() if n in vars(fit)})
    data = replace(data, dataset=settings.dataset, data_dir=settings.data_dir or data.data_dir)
    dataset = execution.read(data, RuntimeSettings(device=settings.device))
    if folder.finished and dataset.fingerprint != folder.identity()["data_fingerprint"]:
        raise UserError(
            f"--dataset={settings.dataset} is not the data that {folder.path} was trained on"
        )
    train = dataset.train
    if (width := train.features.shape[1]) != model.width:
        raise UserError(f"{settings.dataset} has {width} features, but the model {model.width}")
    positions, names = np.zeros(len(dataset.class_names), np.int64), dataset.class_names
    positions[train.seen] = model.described([names[n] for n in train.seen], settings.dataset)
    return with_training(model, Examples(train.features, positions[train.labels]), fit)


def _save_whole(model: Model, output: Path) -> None:
    """Written beside its place and moved there, so that a kill leaves the name free."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=partial_prefix(output.parent), dir=output.parent
    ) as scratch:
        save_model(model, staged := Path(scratch) / "model")
        if output.exists():
            output.rmdir()
        staged.rename(output)


@command(AdaptSettings)
def adapt(settings: AdaptSettings) -> None:
    """Improve a finished run without training: zsl adapt

    zsl adapt --run_dir=RUN --output_dir=NEW [--examples=FOLDER_OR_CSV] [--unlabelled=PATH]
    """
    if not (settings.examples or settings.unlabelled):
        raise UserError("give --examples, --unlabelled or both")
    if settings.features and not settings.examples:
        raise UserError("--features goes with a CSV of --examples; a pile is --unlabelled")
    folder, output = settings.run_dir, settings.output_dir
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output} exists and is not empty: give another --output_dir")
    if output.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"--output_dir must lie outside {folder}, which is never changed")
    model, embedder = load_model(folder), settings.embedder()

    if settings.dataset:
        model = _with_training(model, RunFolder(folder), settings)
    table, words = settings.attributes, settings.descriptions
    attributes = read_attributes(table) if table else None
    described = read_descriptions(words) if words else None
    known = len(model.names)
    model = with_new_classes(model, attributes, described, embedder, str(words or table))
    if new := model.names[known:]:
        note(f"Added classes ({len(new):,}): {'; '.join(new)}")
    if place := settings.examples:
        if not (settings.features or feature_file(place)):
            model = with_second_encoder(model, embedder)
        rows, labels = read_examples(place, settings.features, model, embedder, is_test=False)
        known, model = len(model.names), with_examples(model, rows, labels)
        # A misspelt class would otherwise become a new one without a word.
        if new := model.names[known:]:
            note(f"New classes, from examples alone ({len(new)}): {', '.join(new[:5])}")
        note(f"Learned from {len(rows):,} examples of {len(set(labels)):,} classes")
        if not model.has_method:
            print(*of_examples(model), sep="\n")
    if place := settings.unlabelled:
        model = _after_pile(place, settings.among, model, embedder)
    # Unless an encoder has run, TensorFlow starts here, and writing needs no GPU.
    device.start(RuntimeSettings(device="cpu"))
    _save_whole(model, output.resolve())
    print(f"Adapted model: {output.resolve()}")


@dataclass(frozen=True)
class EvaluateSettings(CloserSettings):
    """Evaluating"""

    run_dir: Path = setting(
        None, "a finished run, an adapted folder or a saved estimator", required=True
    )
    examples: Path = setting(None, EXAMPLES_HELP, required=True)
    features: Path | None = setting(None, "the features whose rows a CSV of --examples numbers")
    against: Path | None = setting(None, "another model, to compare on the same rows")
    among: str = setting("all", "the candidate classes", ("all", "unseen"))
    only: str = setting("", "choose among these classes only, such as heron,egret")
    skip_unreadable: bool = setting(False, "go on without photographs that cannot be read")
    device: str = setting("auto", "where to run the encoders", DEVICES)


def _answers(
    folder: Path, settings: EvaluateSettings, embedder: Embedder
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: its class, the model's guess, and whether the model was taught it."""
    model = load_model(folder)
    model = model.among(listed(settings.only)) if settings.only else model
    rows, labels = read_examples(
        settings.examples, settings.features, model, embedder, is_test=True
    )
    truth, guesses = (
        np.array([*map(name_of, each)], object)
        for each in (labels, Classifier(model).predict(rows, settings.among).tolist())
    )
    index = ClassIndex(model.head(settings.among).classes, "the model")
    if lacking := sorted(name for name in set(truth) if index.find(name) is None):
        shown = ", ".join(lacking[:5])
        if len(lacking) == len(set(truth)) and not settings.against:
            raise UserError(f"{folder} cannot answer with any of the examples' classes: {shown}")
        note(f"warning: {folder} cannot answer with {shown} ({len(lacking)}), which count as wrong")
    if model.has_method and not len(model.support.digests):
        note(f"warning: {folder} does not record the rows that it learned from: leave them out")
    return truth, guesses, learned_rows(model, rows, truth)


@command(EvaluateSettings)
def evaluate(settings: EvaluateSettings) -> None:
    """Score a model on rows that you have checked: zsl evaluate

    zsl evaluate --run_dir=DIR --examples=FOLDER_OR_CSV [--against=OTHER]
    """
    embedder = settings.embedder()
    truth, guessed, taught = _answers(settings.run_dir, settings, embedder)
    guesses = {"--run_dir": guessed}
    if other := settings.against:
        its_truth, guessed, its_taught = _answers(other, settings, embedder)
        # The two models may spell a class differently.
        guesses["--against"] = np.where(guessed == its_truth, truth, "")
        taught |= its_taught
    kept, caveat = to_score(taught)
    if not kept.any():
        raise UserError(f"all {len(kept):,} examples were taught or trained on: check others")
    found = sections(truth[kept], {title: each[kept] for title, each in guesses.items()})
    print(*filter(None, [caveat]), *found, sep="\n\n")
