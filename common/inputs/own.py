"""A user's own data, from a folder or from arrays."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from common.data.class_names import (
    ClassIndex,
    distinct,
    is_number,
    normalise,
    readable,
    require_one_class_each,
    says_nothing,
)
from common.data.dataset import (
    Dataset,
    EncoderRecord,
    Examples,
    Source,
    checked_dataset,
    no_unseen_class,
    require_finite,
)
from common.data.splits import held_out_rows
from common.embedding.embedder import Embedder
from common.errors import NoZeroShotProblem, UserError, note
from common.inputs.class_lists import read_class_list, read_descriptions, read_names
from common.inputs.class_vectors import Attributes, first_row_number, read_attributes
from common.inputs.labelled import Labelled, list_examples, was_embedded
from common.inputs.photographs import (
    directions,
    originals,
    photographs_at,
    reach_of,
    without_copies,
)
from common.randomness import Seed
from common.settings import RECIPE, DataSettings

if TYPE_CHECKING:
    from common.data.matfile import MatFile

VECTOR_FILES = (
    "attributes.npy", "attributes.t[xs][tv]", "predicate-matrix-continuous.txt", "*.vec",
    "glove*.txt",
)  # fmt: skip


def sorted_by_name(attributes: Attributes) -> Attributes:
    """So that the order of the rows changes nothing."""
    names = attributes.class_names
    order = sorted(range(len(names)), key=lambda row: normalise(names[row]))
    return Attributes(
        [names[row] for row in order], attributes.attribute_names, attributes.values[order]
    )


def _part_masks(
    labels: np.ndarray, unseen: np.ndarray, seen_share: float, split: np.ndarray | None
) -> list[np.ndarray]:
    """Training, seen test and unseen test, the same under every seed.

    `split` marks the user's own test rows. A class that has no others is unseen.
    """
    is_unseen = np.isin(labels, unseen)
    if split is None:
        is_test = ~is_unseen & held_out_rows(labels, seen_share, Seed(0).child("seen test"))
    else:
        is_unseen |= ~np.isin(labels, labels[~split])
        is_test = ~is_unseen & split & bool(seen_share)
    return [~is_unseen & ~is_test, is_test, is_unseen]


def own_dataset(
    source: str, parts: Sequence[Examples], table: Attributes, origin: Source, are_photographs: bool
) -> Dataset:
    """From (train, seen test, unseen test). Photographs' copies are kept out of every test."""
    train, *tests = parts
    first = None
    if are_photographs:
        points = train.through(directions)
        reach = reach_of(points.features, points.labels)
        tests = [without_copies(each, points, reach) for each in tests]
        first = originals(points.features, points.labels, reach)
    classes = table.values, table.class_names, table.attribute_names
    return checked_dataset(source, (train, tests[0], tests[1]), *classes, origin, originals=first)


def with_text(
    attributes: Attributes | None,
    described: Mapping[str, Sequence[str]],
    embedder: Embedder,
    encoder: str | EncoderRecord,
) -> tuple[Attributes, Source]:
    """The descriptions' vectors, after any attributes of the same classes."""
    names, texts = list(described), list(described.values())
    if attributes:
        index = ClassIndex(names, "the descriptions")
        rows = [index.find(name) for name in attributes.class_names]
        lacking = [
            name for name, row in zip(attributes.class_names, rows, strict=True) if row is None
        ]
        lacking += [name for row, name in enumerate(names) if row not in rows]
        if lacking:
            raise UserError(f"class {lacking[0]!r} needs both attributes and a description")
        names, texts = attributes.class_names, [texts[row] for row in rows if row is not None]
    vectors, record = embedder.texts(texts, encoder)
    values = np.hstack([attributes.values, vectors]) if attributes else vectors
    table = Attributes(names, attributes.attribute_names if attributes else [], values)
    return table, Source(text_encoder=record, text_columns=vectors.shape[1])


def names_as_descriptions(
    names: Collection[str], source: str, recipe: int = RECIPE
) -> dict[str, list[str]]:
    names = distinct(names)
    if bare := [name for name in names if says_nothing(name)]:
        raise NoZeroShotProblem(
            f"{source}: the name {bare[0]!r} describes nothing; "
            "give attributes.csv or descriptions.csv",
            "the classes have no attributes or descriptions, and their names describe nothing",
        )
    return {name: [readable(name, part_capitals=recipe > 1)] for name in names}


def _vector_file(folder: Path) -> Path | None:
    if (folder / "attributes.csv").exists():
        return folder / "attributes.csv"
    found = [path for pattern in VECTOR_FILES for path in sorted(folder.glob(pattern))]
    if len(found) > 1:
        raise UserError(f"{folder} has both {found[0].name} and {found[1].name}: keep one of them")
    return next(iter(found), None)


def _labels(
    listed: Labelled, index: ClassIndex, table: str, in_file_order: list[str]
) -> np.ndarray:
    found = {name: index.find(name) for name in set(listed.names)}
    are_numbers = set(found.values()) == {None} and all(map(is_number, found))
    if are_numbers and listed.place.with_name("classes.txt").exists():
        first = first_row_number(found, len(in_file_order), "classes.txt")
        found = {name: index.find(in_file_order[int(float(name)) - first]) for name in found}
    elif listed.place.name == "labels.txt" and listed.features:
        return read_class_list(listed.place, index, len(listed.features.values), table)
    if lacking := sorted(name for name, position in found.items() if position is None):
        raise UserError(f"{listed.place}: {lacking[0]!r} has no row in {table}")
    return np.array([found[name] for name in listed.names], np.int64)


def read_own_folder(folder: Path, data: DataSettings, embedder: Embedder) -> Dataset:
    """Every file is checked before anything is embedded."""
    listed, unseen_file = list_examples(folder), folder / "unseen.txt"
    held_out = read_names(unseen_file) if unseen_file.exists() else []
    wanted = list(dict.fromkeys([*listed.names, *held_out]))
    require_one_class_each(wanted, wanted)
    vectors, words = _vector_file(folder), folder / "descriptions.csv"
    table = read_attributes(vectors, wanted) if vectors else None
    described = read_descriptions(words, wanted) if words.exists() else None
    if table is None and described is None:
        known = ClassIndex(distinct(listed.names), str(folder))
        new = [name for name in wanted if known.find(name) is None]
        described = names_as_descriptions([*listed.names, *new], str(folder), embedder.recipe)
    in_file_order = table.class_names if table else list(described or ())
    table_name = (vectors or words).name
    index = ClassIndex(names := sorted(in_file_order, key=normalise), str(folder / table_name))

    labels = _labels(listed, index, table_name, in_file_order)
    if listed.features and listed.file and len(labels) != len(listed.features.values):
        raise UserError(
            f"{listed.place} has {len(labels)} labels, "
            f"but {listed.file.name} has {len(listed.features.values)} rows"
        )
    unseen = np.empty(0, np.int64)
    if unseen_file.exists():
        # Labels that number the rows of classes.txt are used in both files.
        as_labels = dict(zip(listed.names, labels, strict=False))
        by_number = [as_labels.get(name) for name in held_out if index.find(name) is None]
        if by_number and None not in by_number and len(by_number) == len(held_out):
            unseen = np.array(by_number)
        else:
            unseen = read_class_list(unseen_file, index, table=table_name)
    # A misspelt class would otherwise become an unseen one without a word.
    if len(absent := np.setdiff1d(np.arange(len(names)), labels)):
        shown = ", ".join(names[label] for label in absent[:5])
        note(f"Classes without examples, to be predicted only ({len(absent)}): {shown}")
    masks = _part_masks(labels, unseen, data.seen_test_share, listed.is_test)
    withheld = not data.test and bool(masks[1].any())
    masks[1:] = [mask & data.test for mask in masks[1:]]
    if len(np.unique(labels[masks[0]])) == len(names):
        raise no_unseen_class(str(folder))

    origin = Source()
    if described is not None:
        table, origin = with_text(table, described, embedder, data.text_encoder)
    assert table
    table = sorted_by_name(table)
    origin = replace(origin, layout="own", withheld_seen_test=withheld)
    if listed.features:
        ids = np.array(listed.features.ids) if listed.features.ids else np.arange(len(labels))
        everything = Examples(listed.features.values, labels, ids=ids)
        used = np.flatnonzero(np.any(masks, axis=0))
        require_finite(everything.take(used).features, str(listed.file), numbers=used)
        parts = [*map(everything.take, masks)]
        origin = replace(origin, feature_names=listed.features.headings)
    else:
        rows = [np.flatnonzero(mask) for mask in masks]
        parts, origin = embedded_parts(
            embedder, data.image_encoder, listed.place, listed.photographs, labels, rows, origin
        )
    are_photographs = not listed.features or was_embedded(folder)
    return own_dataset(str(folder), parts, table, origin, are_photographs)


def embedded_parts(
    embedder: Embedder,
    name: str,
    folder: Path,
    paths: Sequence[Path],
    labels: np.ndarray,
    rows: Sequence[np.ndarray],
    origin: Source,
) -> tuple[list[Examples], Source]:
    """The photographs of each of `rows`, the first being the training rows. No other is opened."""
    numbers = np.concatenate(rows)
    vectors, kept, _, encoder = embedder.images([paths[n] for n in numbers], name)
    parts = np.repeat(np.arange(len(rows)), list(map(len, rows)))[kept]
    files = np.array([paths[n].relative_to(folder).as_posix() for n in numbers[kept]])
    everything = Examples(vectors, labels[numbers[kept]], ids=files)
    origin = replace(origin, image_folder=str(folder), image_encoder=encoder)
    return [everything.take(parts == part) for part in range(len(rows))], origin


def read_xlsa17_photographs(folder: Path, data: DataSettings, embedder: Embedder) -> Dataset:
    """A benchmark's split, with rows from the photographs of --images."""
    from common.data.benchmarks import read_xlsa17

    def embed(images: "MatFile", labels: np.ndarray, rows: list, origin: Source) -> tuple:
        paths = _matched_files(images, root := Path(data.images), len(labels), np.concatenate(rows))
        return embedded_parts(embedder, data.image_encoder, root, paths, labels, rows, origin)

    return read_xlsa17(folder, data.image_embedding, data.class_embedding, data.test, embed)


def _matched_files(images: "MatFile", folder: Path, count: int, needed: np.ndarray) -> list[Path]:
    """For each of `image_files`, the photograph whose path ends with the same two parts."""

    def ending(path: str) -> str:
        return normalise("/".join(PurePosixPath(path.replace("\\", "/")).parts[-2:]))

    listed = images.strings("image_files")
    if len(listed) != count:
        raise UserError(f"{images.where('image_files')} has {len(listed)} names for {count} labels")
    name, rows = Counter(listed).most_common(1)[0]
    if rows > 1:
        raise UserError(
            f"{images.where('image_files')} has {name} for {rows} rows, which must be parts of one "
            "photograph, as in aPY: --images embeds only whole ones"
        )
    found: dict[str, list[Path]] = {}
    for path in photographs_at([folder]):
        found.setdefault(ending(path.as_posix()), []).append(path)
    matches = [found.get(ending(name), []) for name in listed]
    if missing := [listed[row] for row in needed if not matches[row]]:
        raise UserError(
            f"{folder} lacks {len(missing):,} of the benchmark's photographs, such as {missing[0]}"
        )
    if twice := [matches[row] for row in needed if len(matches[row]) > 1]:
        raise UserError(f"{twice[0][0]} and {twice[0][1]} match the same name in image_files")
    return [next(iter(paths), folder) for paths in matches]
