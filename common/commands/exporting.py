"""zsl export, synthesize and embed, which write files for other programs."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from common import device
from common.classifier.api import load_model
from common.classifier.open_set import open_set_score
from common.classifier.prediction import read_whole
from common.command_line import command, listed
from common.device import FLOAT, require_memory
from common.embedding.embedder import Embedder
from common.errors import UserError, note, require_extra
from common.files import atomic, file_digest, require_new, write_csv, write_json, write_text
from common.inputs.labelled import (
    FEATURES,
    FILES,
    LABELS,
    RECORD,
    TABLE,
    Labelled,
    digest_of,
    filed_photographs,
    wrote_labels,
)
from common.inputs.photographs import photographs_at
from common.randomness import Seed
from common.run.folder import files_of_run
from common.settings import (
    DEVICES,
    ENCODER_HELP,
    IMAGE_ENCODER,
    RECIPE,
    RECIPE_HELP,
    Group,
    RuntimeSettings,
    setting,
)

MAT_BYTES = 2**31


@dataclass(frozen=True)
class ExportSettings(Group):
    """Exporting"""

    run_dir: Path = setting(None, "a saved model", required=True)
    output: Path = setting(None, "the ONNX file to write", required=True)
    quantize: bool = setting(False, "smaller and faster: the encoders multiply in 8 bits")
    images: tuple[Path, ...] = setting((), "your own photographs to check the file on")
    among: str = setting("all", "the candidate classes", ("all", "unseen"))
    only: str = setting("", "choose among these classes only, such as heron,egret")
    overwrite: bool = setting(False, "replace --output if it exists")


@command(ExportSettings)
def export(settings: ExportSettings) -> None:
    """Write a model as one file that needs only onnxruntime: zsl export

    zsl export --run_dir=DIR --output=model.onnx [--quantize] [--images=FOLDER]
    """
    require_extra("export", "zsl export", "onnx", "onnxruntime", "tf2onnx")
    folder, output = settings.run_dir, settings.output
    model, among = load_model(folder), settings.among
    model = model.among(listed(settings.only)) if settings.only else model
    if (settings.quantize or settings.images) and not model.provenance.image_encoders:
        raise UserError("--quantize and --images are for models of photographs, not of features")
    photographs = photographs_at(settings.images)
    require_new(output, settings.overwrite, [*files_of_run(folder), *photographs])
    if not model.head(among).temperature:
        note("warning: the file has only `scores`, because this model has no calibration")
    if not (open_set := open_set_score(model, among)):
        note("warning: the file has no `known`, because this model has under 3 labelled rows")
    with device.working_on((embedder := Embedder.of_command(vars(settings))).start()):
        from common.apps.onnx_model import as_onnx, checked, rows_held

        output.parent.mkdir(parents=True, exist_ok=True)
        with atomic(output) as draft:
            draft.write_bytes(
                as_onnx(model, among, open_set, settings.quantize).SerializeToString()
            )
            verdict = checked(draft, model, among, settings.quantize, photographs, embedder)
    print(f"Wrote {output}, {output.stat().st_size / 1e6:,.1f} MB. {verdict}")
    print(rows_held(model, among))


@dataclass(frozen=True)
class SynthesisSettings(Group):
    """Synthesis"""

    run_dir: Path = setting(None, "a finished run, or a folder saved from Python", required=True)
    output: Path = setting(
        None, ".npz or .mat with `features` and `labels`, or .csv", required=True
    )
    classes: str = setting("", "names, or all; empty is the unseen classes")
    samples_per_class: int = setting(100, "rows for each class", at_least=1)
    features: Path | None = setting(None, "map these raw rows into the generator's space instead")
    seed: int = setting(0, "seeds the noise", at_least=0)
    overwrite: bool = setting(False, "replace --output if it exists")
    device: str = setting("auto", "where to run the generator", DEVICES)


def _write(path: Path, features: np.ndarray, labels: np.ndarray | None) -> None:
    arrays = {"features": features} | ({} if labels is None else {"labels": labels})
    if path.suffix.lower() == ".csv":
        header = [*["class"] * (labels is not None), *(f"f{n}" for n in range(features.shape[1]))]
        names = [[]] * len(features) if labels is None else [[str(each)] for each in labels]
        rows = ([*name, *row] for name, row in zip(names, features, strict=True))
        write_csv(path, itertools.chain([header], rows))
        return
    with atomic(path) as partial, partial.open("wb") as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, allow_pickle=False, **arrays)
            return
        import scipy.io

        # Text becomes a cell array, and not a matrix of letters padded with spaces.
        cells = {} if labels is None else {"labels": labels.astype(object)}
        scipy.io.savemat(file, arrays | cells, oned_as="column")


@command(SynthesisSettings)
def export_rows(settings: SynthesisSettings) -> None:
    """Export synthesized features: zsl synthesize

    zsl synthesize --run_dir=DIR --output=fake.npz [--classes=a,b] [--samples_per_class=100]
    zsl synthesize --run_dir=DIR --output=real.npz --features=X.npy   real rows in the same space
    """
    folder, output, real = settings.run_dir, settings.output, settings.features
    if output.suffix.lower() not in (".npz", ".mat", ".csv"):
        raise UserError("--output must end in .npz, .mat or .csv")
    if settings.features and settings.classes:
        raise UserError("--features maps real rows, so it takes no --classes")
    require_new(output, settings.overwrite, [*filter(None, [real]), *files_of_run(folder)])
    model, labels = load_model(folder), None
    width = model.transform.output_width(model.width)

    def require_room(rows: int, width: int) -> None:
        require_memory(2 * FLOAT * rows * width, f"{rows:,} rows of {width:,} features")
        if output.suffix.lower() == ".mat" and FLOAT * rows * width >= MAT_BYTES:
            raise UserError("a MAT file holds at most 2 GB in a variable: write .npz")

    if real:
        require_room(len(rows := read_whole(real, model)), width)
        features = np.asarray(model.transform(rows))
    else:
        network, names = model.require_generator("synthesizing"), model.names
        if settings.classes in ("", "all"):
            classes = np.flatnonzero((model.unseen | bool(settings.classes)) & model.is_described)
        else:
            classes = model.described(listed(settings.classes), "--classes")
        with device.working_on(device.start(RuntimeSettings(device=settings.device))):
            from common.evaluation.synthesis import has_noise, synthesize

            generator = network.model()
            require_room(len(classes) * settings.samples_per_class, width)
            if not has_noise(generator):
                note("warning: this method gives one point for each class, so its rows repeat")
            count, seed = settings.samples_per_class, Seed(settings.seed)
            made = synthesize(generator, model.semantics, classes, count, seed)
            features, labels = made.features, np.array(names)[made.labels]
    output.parent.mkdir(parents=True, exist_ok=True)
    _write(output, features, labels)
    note(f"Wrote {len(features):,} rows of {width:,} features to {output}")


@dataclass(frozen=True)
class EmbedSettings(Group):
    """Embedding"""

    images: Path = setting(
        None, "a folder of photographs, or of a folder for each class", required=True
    )
    output_dir: Path = setting(None, "where to write", required=True)
    image_encoder: str = setting(IMAGE_ENCODER, ENCODER_HELP)
    encoder_recipe: int = setting(RECIPE, RECIPE_HELP, at_least=1, at_most=RECIPE)
    skip_unreadable: bool = setting(False, "go on without photographs that cannot be read")
    overwrite: bool = setting(False, "replace those files if they exist")
    device: str = setting("auto", "where to run the encoder", DEVICES)


def _filed(images: Path, paths: list[Path]) -> Labelled | None:
    """The photographs' classes, if each has one."""
    has_table = any((folder / TABLE).is_file() for folder in (images, images.parent))
    if not images.is_dir() or not (has_table or any(path.parent != images for path in paths)):
        return None
    is_datasets = images.name == "images" and (images.parent / TABLE).is_file()
    try:
        filed = filed_photographs(images.parent if is_datasets else images)
    except UserError as error:
        note(f"warning: no {LABELS} is written: {error}")
        return None
    if len(filed.photographs) < len(paths):
        note(f"warning: no {LABELS} is written, because some photographs have no class")
        return None
    return filed


def _lines(items: Iterable[str]) -> str:
    return "".join(f"{each}\n" for each in items)


@command(EmbedSettings)
def embed(settings: EmbedSettings) -> None:
    """Turn photographs into features: zsl embed

    zsl embed --images=DIR --output_dir=OUT

    It writes features.npy, files.txt, encoder.json and, for labelled photographs, labels.txt.
    """
    images, output = settings.images, settings.output_dir
    keeps_labels = (output / LABELS).exists() and not wrote_labels(output)
    ours = [FEATURES, FILES, RECORD, *[LABELS] * (not keeps_labels)]
    for name in ours:
        require_new(output / name, settings.overwrite)
    paths = photographs_at([images])
    files = [p.relative_to(images if images.is_dir() else images.parent).as_posix() for p in paths]
    if broken := [file for file in files if len(file.splitlines()) > 1]:
        raise UserError(f"{broken[0]!r} has a line break in its name: rename it")
    filed = _filed(images, paths)
    embedder = Embedder.of_command(vars(settings))
    vectors, kept, _, encoder = embedder.images(paths, settings.image_encoder)

    record: dict[str, Any] = {**encoder, "labels": None}
    if images.is_dir() and images.resolve().is_relative_to(output.resolve()):
        record["photographs"] = {
            "folder": images.resolve().relative_to(output.resolve()).as_posix(),
            "digest": digest_of(images, paths),
            "is_split": bool(filed and filed.is_test is not None),
        }
    output.mkdir(parents=True, exist_ok=True)
    for name in ours:
        (output / name).unlink(missing_ok=True)
    write_text(output / FILES, _lines(files[row] for row in kept))
    if keeps_labels:
        note(
            f"warning: {output / LABELS} is yours, and is kept: it must be in the order of {FILES}"
        )
    elif filed:
        write_text(output / LABELS, _lines(filed.names[row] for row in kept))
        record["labels"] = file_digest(output / LABELS)
    write_json(output / RECORD, record)
    with atomic(output / FEATURES) as partial_file:
        np.save(partial_file, vectors)
    note(f"Wrote {len(vectors):,} rows of {vectors.shape[1]:,} features to {output}")
