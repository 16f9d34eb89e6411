"""zsl train for what is no zero-shot problem: a classifier of names, of examples or of both."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from common import device, presets
from common.data import arrays, catalog
from common.data.class_lists import read_names
from common.data.class_names import ClassIndex, distinct, require_one_class_each
from common.data.class_vectors import read_attributes
from common.data.descriptions import read_descriptions
from common.data.own import Labelled, list_examples, names_as_descriptions
from common.embedding.embedder import Embedder
from common.errors import UserError, note
from common.inference import no_method
from common.inference.classifier import Classifier
from common.inference.labelled_rows import of_listed, unnumbered
from common.inference.manifest import CLASSES, Manifest, require_replaceable
from common.inference.provenance import NO_METHOD
from common.reporting.checked import of_examples, of_held_out
from common.settings import RunSettings


def has_saved(folder: Path) -> bool:
    is_model = (folder / CLASSES).exists() and not (folder / "run.json").exists()
    return is_model and Manifest.read(folder).provenance.method == NO_METHOD


def default_folder(settings: RunSettings, classes: Sequence[str]) -> Path:
    source = catalog.display_name(settings.data) if catalog.is_folder(settings.data) else "names"
    digest = hashlib.sha256("\n".join([presets.digest(settings), *classes]).encode()).hexdigest()
    return Path("runs") / f"{source}-{digest[:10]}"


def _of_names(
    described: dict[str, list[str]],
    settings: RunSettings,
    embedder: Embedder,
    labelled: Sequence[str] = (),
) -> Classifier:
    encoder, prompt = settings.scoring.names_encoder, settings.scoring.prompt
    second = settings.data.image_encoder
    return Classifier(**no_method.named(described, encoder, prompt, second, embedder, labelled))


def _untaught(
    folder: Path, listed: Labelled, more: Sequence[str], settings: RunSettings, embedder: Embedder
) -> Classifier:
    words, table = folder / "descriptions.csv", folder / "attributes.csv"
    labelled = ClassIndex(names := distinct(unnumbered(listed)), str(listed.place))
    descriptions = read_descriptions(words, names) if words.exists() else {}
    more = [*more, *descriptions, *(read_attributes(table).class_names if table.exists() else ())]
    names += (others := distinct(name for name in more if labelled.find(name) is None))
    require_one_class_each(set(listed.names), names)
    if listed.features:
        if others:
            raise UserError(
                f"{folder}: class {others[0]!r} has no examples. To find it among features takes "
                "attributes or descriptions, and 4 classes that have examples or --novalidate"
            )
        width, headings = listed.features.values.shape[1], listed.features.headings
        return Classifier(**no_method.blank(names, width, feature_names=headings))
    described = no_method.with_descriptions(names, descriptions)
    names_as_descriptions([name for name in others if not described[name]], str(folder))
    taught = [name for name in names if name not in others]
    return _of_names(described, settings, embedder, taught).before_photographs(embedder)


def _from_folder(
    folder: Path, classes: Sequence[str], settings: RunSettings, embedder: Embedder
) -> tuple[Classifier, list[str]]:
    """The classes of unseen.txt are not taught. With what to say of it."""
    unseen = read_names(path) if (path := folder / "unseen.txt").exists() else []
    model = _untaught(
        folder, listed := list_examples(folder), [*classes, *unseen], settings, embedder
    )
    rows, labels = of_listed(listed, model, embedder, is_test=False)
    index = ClassIndex(model.names, str(folder))
    untaught = set(map(index.find, unseen))
    held_out = np.array([index.find(str(label)) in untaught for label in labels])
    if held_out.any() and not model.named:
        raise UserError(
            f"{folder}: to score the classes of unseen.txt among features takes attributes or "
            "descriptions, and 4 other classes or --novalidate"
        )
    names, rows = np.array(labels, object), np.asarray(rows)
    model = model.with_examples(rows[~held_out], names[~held_out])
    lines = list(of_examples(model))
    if held_out.any() and settings.data.test:
        untaught_classes = "the classes of unseen.txt, which it was not taught"
        lines.append(of_held_out(model, rows[held_out], names[held_out], untaught_classes))
    if listed.is_test is not None and settings.data.test:
        rows, labels = of_listed(listed, model, embedder, is_test=True)
        lines.append(of_held_out(model, rows, np.array(labels, object), "the test split"))
    return model, lines


def train(settings: RunSettings, classes: Sequence[str], output: Path) -> None:
    """`classes` are more names, beside those of the dataset's folder if there is one."""
    require_replaceable(output, NO_METHOD)
    start = partial(device.start, settings.runtime)
    embedder = Embedder(
        skip_unreadable=settings.data.skip_unreadable,
        start=start,
        recipe=settings.data.encoder_recipe,
    )
    if catalog.is_folder(settings.data):
        model, lines = _from_folder(
            Path(catalog.locate(settings.data) or ""), classes, settings, embedder
        )
    else:
        model = _of_names(arrays.as_named(classes)[0], settings, embedder)
        lines = ["It has had no examples, so its accuracy is not known: see zsl evaluate."]
    start()
    if classes:
        note(f"Classes by name ({len(classes):,}): {'; '.join(classes)}")
    model.save(output)
    examples = len(model.lessons.examples.labels)
    print(
        f"A classifier of {len(model.names):,} classes and {examples:,} examples.", *lines, sep="\n"
    )
    print(f"\nModel: {output}")
