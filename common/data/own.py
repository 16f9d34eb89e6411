"""A user's own data, from a folder or from arrays."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from common.data import embedded_folder
from common.data.class_lists import read_class_list, read_names
from common.data.class_names import (
    ClassIndex,
    distinct,
    normalise,
    readable,
    require_one_class_each,
    says_nothing,
    tidy,
)
from common.data.class_vectors import Attributes, first_row_number, read_attributes
from common.data.copies import directions, originals, without_copies
from common.data.dataset import (
    Dataset,
    Examples,
    Source,
    checked_dataset,
    no_unseen_class,
    require_finite,
)
from common.data.delimited import is_number
from common.data.descriptions import read_descriptions
from common.data.feature_files import Features, open_features
from common.data.layouts import filed_photographs
from common.data.photographs import Encoders, embedded_parts, photographs_in, require_encoders
from common.data.splits import held_out_rows
from common.errors import NoZeroShotProblem, UserError, note
from common.randomness import Seed
from common.settings import RECIPE

FEATURE_FILES = ("features.npy", "features.csv")
VECTOR_FILES = (
    "attributes.npy",
    "attributes.t[xs][tv]",
    "predicate-matrix-continuous.txt",
    "*.vec",
    "glove*.txt",
)


def sorted_by_name(attributes: Attributes) -> Attributes:
    """So that the order of the rows changes nothing."""
    names = attributes.class_names
    order = sorted(range(len(names)), key=lambda row: normalise(names[row]))
    return Attributes(
        [names[row] for row in order], attributes.attribute_names, attributes.values[order]
    )


def _part_masks(
    labels: np.ndarray, unseen: np.ndarray, seen_share: float, split: np.ndarray | None = None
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


def _originals(train: Examples) -> np.ndarray:
    return originals(directions(train.features), train.labels)


def own_dataset(
    source: str,
    examples: Examples,
    attributes: Attributes,
    unseen: np.ndarray,
    seen_share: float,
    origin: Source | None = None,
) -> Dataset:
    """Hold out the `unseen` classes and a share of the others."""
    masks = _part_masks(examples.labels, unseen, seen_share)
    train, test_seen, test_unseen = (examples if m.all() else examples.take(m) for m in masks)
    return checked_dataset(
        source,
        (train, test_seen, test_unseen),
        attributes.values,
        attributes.class_names,
        attributes.attribute_names,
        origin,
        originals=_originals(train) if origin and origin.image_encoder else None,
    )


@dataclass(frozen=True)
class Labelled:
    """A folder's examples as they are listed: features, or photographs not yet embedded."""

    names: list[str]
    # Where the names were read, for messages.
    place: Path
    features: Features | None = None
    file: Path | None = None
    photographs: Sequence[Path] = ()
    # None unless the user has split them.
    is_test: np.ndarray | None = None


def list_examples(folder: Path) -> Labelled:
    files = [path for name in FEATURE_FILES if (path := folder / name).exists()]
    if len(files) > 1:
        raise UserError(f"{folder} has both features.npy and features.csv: it needs one of them")
    if not files:
        if not (folder / "images").is_dir() and not photographs_in(folder):
            raise UserError(
                f"{folder} has neither features.npy nor features.csv, nor any photographs: "
                "it needs one of them"
            )
        root, photographs, names, is_test = filed_photographs(folder)
        listed = Labelled(names, root, photographs=photographs)
    else:
        is_test, listed = embedded_folder.test_rows(files[0]), _listed_features(files[0])
    return dataclasses.replace(listed, is_test=None if is_test is None else np.array(is_test))


def _listed_features(file: Path) -> Labelled:
    features, listing = open_features(file), file.with_name("labels.txt")
    text, in_table = dict(features.other_text), features.labels
    if in_table is None and len(text) == 1:
        in_table = text.popitem()[1]
    if text:
        raise UserError(
            f"{file}: the column {min(text)!r} holds text; besides numbers there may be "
            "one column headed `id` and one headed `class`"
        )
    if in_table and not listing.exists():
        return Labelled(list(map(tidy, in_table)), file, features, file)
    names = read_names(listing, len(features.values))
    if in_table and len(names) == len(in_table):
        index = ClassIndex(distinct(names), str(listing))
        for row, (ours, theirs) in enumerate(zip(names, in_table, strict=True), 1):
            if index.find(ours) != index.find(theirs):
                raise UserError(
                    f"example {row} is {ours!r} in {listing}, but a column of {file.name} says "
                    f"{theirs!r}: keep one list of labels, and no other column of text"
                )
    return Labelled(names, listing, features, file)


def with_text(
    attributes: Attributes | None, described: Mapping[str, Sequence[str]], encoders: Encoders | None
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
    vectors, encoder = require_encoders(encoders).texts(texts)
    values = np.hstack([attributes.values, vectors]) if attributes else vectors
    table = Attributes(names, attributes.attribute_names if attributes else [], values)
    return table, Source(text_encoder=encoder, text_columns=vectors.shape[1])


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
    if (
        set(found.values()) == {None}
        and all(map(is_number, found))
        and listed.place.with_name("classes.txt").exists()
    ):
        first = first_row_number(found, len(in_file_order), "classes.txt")
        found = {name: index.find(in_file_order[int(float(name)) - first]) for name in found}
    elif listed.place.name == "labels.txt" and listed.features:
        return read_class_list(listed.place, index, len(listed.features.values), table)
    if lacking := sorted(name for name, position in found.items() if position is None):
        raise UserError(f"{listed.place}: {lacking[0]!r} has no row in {table}")
    return np.array([found[name] for name in listed.names], np.int64)


def read_own_folder(
    folder: Path, seen_share: float, encoders: Encoders | None = None, test: bool = True
) -> Dataset:
    """Every file is checked before anything is embedded."""
    listed, unseen_file = list_examples(folder), folder / "unseen.txt"
    wanted = list(
        dict.fromkeys([*listed.names, *(read_names(unseen_file) if unseen_file.exists() else ())])
    )
    require_one_class_each(wanted, wanted)
    vectors, words = _vector_file(folder), folder / "descriptions.csv"
    table = read_attributes(vectors, wanted) if vectors else None
    described = read_descriptions(words, wanted) if words.exists() else None
    if table is None and described is None:
        known = ClassIndex(distinct(listed.names), str(folder))
        new = [name for name in wanted if known.find(name) is None]
        recipe = encoders.recipe if encoders else RECIPE
        described = names_as_descriptions([*listed.names, *new], str(folder), recipe)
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
        by_number = [
            as_labels.get(name) for name in read_names(unseen_file) if index.find(name) is None
        ]
        if by_number and None not in by_number and len(by_number) == len(read_names(unseen_file)):
            unseen = np.array(by_number)
        else:
            unseen = read_class_list(unseen_file, index, table=table_name)
    # A misspelt class would otherwise become an unseen one without a word.
    if len(absent := np.setdiff1d(np.arange(len(names)), labels)):
        shown = ", ".join(names[label] for label in absent[:5])
        note(f"Classes without examples, to be predicted only ({len(absent)}): {shown}")
    masks = _part_masks(labels, unseen, seen_share, listed.is_test)
    withheld = not test and bool(masks[1].any())
    masks[1:] = [mask & test for mask in masks[1:]]
    if len(np.unique(labels[masks[0]])) == len(names):
        raise no_unseen_class(str(folder))

    origin = Source()
    if described is not None:
        table, origin = with_text(table, described, encoders)
    assert table
    table = sorted_by_name(table)
    origin = dataclasses.replace(origin, layout="own", withheld_seen_test=withheld)
    if listed.features:
        ids = np.array(listed.features.ids) if listed.features.ids else np.arange(len(labels))
        everything = Examples(listed.features.values, labels, ids=ids)
        used = np.flatnonzero(np.any(masks, axis=0))
        require_finite(everything.take(used).features, str(listed.file), numbers=used)
        train, test_seen, test_unseen = map(everything.take, masks)
        origin = dataclasses.replace(origin, feature_names=listed.features.headings)
    else:
        rows = [np.flatnonzero(mask) for mask in masks]
        (train, test_seen, test_unseen), origin = embedded_parts(
            listed.place, listed.photographs, labels, rows, encoders, origin
        )
    if are_photographs := not listed.features or embedded_folder.was_embedded(folder):
        test_seen, test_unseen = (without_copies(each, train) for each in (test_seen, test_unseen))
    return checked_dataset(
        str(folder),
        (train, test_seen, test_unseen),
        table.values,
        table.class_names,
        table.attribute_names,
        origin,
        originals=_originals(train) if are_photographs else None,
    )
