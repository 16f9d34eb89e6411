"""Improve a finished run without training: zsl adapt, or python -m common.adapt

zsl adapt --run_dir=RUN --output_dir=NEW [--examples=FOLDER] [--unlabelled=PATH]
"""

import dataclasses
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from common import device, run
from common.command_line import parse_command, require_flags, run_command
from common.data.class_names import ClassIndex
from common.data.class_vectors import read_attributes
from common.data.dataset import Examples, require_finite
from common.data.descriptions import read_descriptions
from common.data.own import FEATURE_FILES, list_examples
from common.data.photographs import class_folders
from common.data.rows import view
from common.embedding.embedder import Embedder
from common.errors import UserError, note
from common.files import PARTIAL_PREFIX
from common.inference import rows_to_classify
from common.inference.about import BELIEF, Stored
from common.inference.new_input import embedder_of, with_new_classes
from common.run.folder import RunFolder
from common.settings import DEVICES, DataSettings, FitSettings, Group, RuntimeSettings, setting

if TYPE_CHECKING:
    from common.inference.export import Export


@dataclass(frozen=True)
class AdaptSettings(Group):
    """Adapting"""

    run_dir: str = setting("", "a finished run, a saved estimator, or an earlier --output_dir")
    output_dir: str = setting("", "a new folder for the adapted model")
    examples: str = setting(
        "", "a folder of features and labels, or of class folders of photographs"
    )
    unlabelled: str = setting("", "a file of features, or a folder of photographs")
    among: str = setting(
        "all", "unseen says that no unlabelled row is of a seen class", ("all", "unseen")
    )
    attributes: str = setting("", "a file like attributes.csv, with classes to add first")
    descriptions: str = setting("", "a file like descriptions.csv, with classes to add first")
    skip_unreadable: bool = setting(False, "go on without photographs that cannot be read")
    dataset: str = setting("", "for a folder of format 1: its training data")
    data_dir: str = setting("", "where that is, if it is a benchmark that has moved")
    device: str = setting("auto", "where to run the encoders and the generator", DEVICES)


def _feature_file(folder: Path) -> Path | None:
    return next((path for name in FEATURE_FILES if (path := folder / name).exists()), None)


def _examples(folder: Path, export: "Export", embedder: Embedder) -> tuple[np.ndarray, list[str]]:
    if not folder.is_dir():
        raise UserError(f"--examples={folder} is not a folder")
    if file := _feature_file(folder):
        listed = list_examples(folder)
        assert listed.features
        require_finite(listed.features.values, str(file))
        rows = rows_to_classify.in_model_order(
            listed.features, export.about, export.width, str(file)
        ).values
        if len(rows) != len(listed.names):
            raise UserError(
                f"{listed.place} has {len(listed.names)} labels, "
                f"but {file.name} has {len(rows)} rows"
            )
        return view(rows), listed.names
    embedder = embedder_of(export.about, embedder, for_images=True)
    paths, names = class_folders(folder / "images" if (folder / "images").is_dir() else folder)
    found = embedder.images(paths)
    return found.vectors, [names[row] for row in found.kept]


def _unlabelled(path: Path, export: "Export", embedder: Embedder) -> np.ndarray:
    file = _feature_file(path) if path.is_dir() else path
    if file and file.suffix.lower() in (".npy", ".csv", ".tsv", ".txt", ".mat"):
        return rows_to_classify.whole(file, export.about, export.width)
    return rows_to_classify.embedded([path], export.about, embedder).values


def _with_statistics(export: "Export", folder: RunFolder, settings: AdaptSettings) -> "Export":
    from common.run.adapting import with_statistics

    data, fit = DataSettings(seen_test_share=0), FitSettings()
    if folder.finished:
        data, fit = folder.settings().data, folder.settings().fit
        chosen: dict[str, Any] = folder.results()["choices"]
        fit = dataclasses.replace(fit, **{n: v for n, v in chosen.items() if n in vars(fit)})
    data = dataclasses.replace(
        data, dataset=settings.dataset, data_dir=settings.data_dir or data.data_dir
    )
    dataset = run.read(data, RuntimeSettings(device=settings.device))
    if folder.finished and dataset.fingerprint != folder.identity()["data_fingerprint"]:
        raise UserError(
            f"--dataset={settings.dataset} is not the data that {folder.path} was trained on"
        )
    export.require_width(dataset.train.features, settings.dataset)
    positions = np.zeros(len(dataset.class_names), np.int64)
    seen = dataset.train.seen
    positions[seen] = export.described(
        [dataset.class_names[each] for each in seen], settings.dataset
    )
    return with_statistics(
        export, Examples(dataset.train.features, positions[dataset.train.labels]), fit
    )


def main(arguments: list[str]) -> None:
    settings = parse_command(__doc__, AdaptSettings, arguments)
    require_flags(settings, "run_dir", "output_dir")
    if not (settings.examples or settings.unlabelled):
        raise UserError("give --examples, --unlabelled or both")
    folder, output = Path(settings.run_dir).expanduser(), Path(settings.output_dir).expanduser()
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output} exists and is not empty: give another --output_dir")
    if output.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"--output_dir must lie outside {folder}, which is never changed")
    has_statistics = BELIEF in Stored.read(folder).files
    attributes = (
        read_attributes(Path(settings.attributes).expanduser()) if settings.attributes else None
    )
    described = (
        read_descriptions(Path(settings.descriptions).expanduser())
        if settings.descriptions
        else None
    )
    start = partial(device.start, RuntimeSettings(device=settings.device))
    embedder = Embedder(skip_unreadable=settings.skip_unreadable, start=start)

    with device.working_on(start()):
        from common.inference.export import Export

        export = Export.load(folder)
        if settings.dataset and not has_statistics:
            export = _with_statistics(export, RunFolder(folder), settings)
        export.require_belief()
        source = settings.descriptions or settings.attributes
        export = with_new_classes(export, attributes, described, embedder, source)
        if settings.examples:
            rows, names = _examples(Path(settings.examples).expanduser(), export, embedder)
            distinct, labels = np.unique(names, return_inverse=True)
            known = ClassIndex(export.classes("all"), "the model")
            # A misspelt class would otherwise become a new one without a word.
            if new := [str(name) for name in distinct if known.find(name) is None]:
                note(f"New classes, from examples alone ({len(new)}): {', '.join(new[:5])}")
            export = export.with_examples(rows, distinct.tolist(), labels)
            note(f"Learned from {len(rows):,} examples of {len(distinct):,} classes")
        if settings.unlabelled:
            rows = _unlabelled(Path(settings.unlabelled).expanduser(), export, embedder)
            export = export.with_unlabelled(rows, settings.among)
            note(f"Learned from {len(rows):,} unlabelled rows")

        # Written beside its place and moved there whole.
        (output := output.resolve()).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=output.parent) as scratch:
            (staged := Path(scratch) / "model").mkdir()
            export.save(staged)
            if output.exists():
                output.rmdir()
            staged.rename(output)
    print(f"Adapted model: {output}")


if __name__ == "__main__":
    run_command(main)
