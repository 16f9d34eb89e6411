"""The layout of Xian et al.'s xlsa17 archive."""

from collections import Counter
from pathlib import Path, PurePosixPath

import numpy as np

from common.data.class_names import normalise
from common.data.dataset import Dataset, Examples, Source, checked_dataset, require_finite
from common.data.matfile import MatFile
from common.data.photographs import Encoders, embedded_parts, photographs_at
from common.data.rows import Rows
from common.errors import UserError, note

PARTS = ("trainval_loc", "test_seen_loc", "test_unseen_loc")


def read_xlsa17(
    folder: Path,
    image_embedding: str,
    class_embedding: str,
    test: bool = True,
    photographs: tuple[Path, Encoders | None] | None = None,
) -> Dataset:
    """`photographs` are embedded in place of the stored features."""
    splits = MatFile(folder / f"{class_embedding}_splits.mat")
    images = MatFile(folder / f"{image_embedding}.mat")

    names = splits.strings("allclasses_names") if "allclasses_names" in splits else []
    if not names and splits.has_objects:
        note(
            f"warning: {splits.path} has no readable allclasses_names, so classes are numbered; "
            "MATLAB's string type cannot be read, but cellstr(names) can"
        )
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"{splits.where('allclasses_names')} has class {name!r} twice")
    semantics = splits.matrix("att", "class", len(names) or None, stored_as_columns=True)
    if (
        not names
        and len(semantics) != images.indices("labels").max(initial=0) + 1 == semantics.shape[1]
    ):
        semantics = np.ascontiguousarray(semantics.T)
    labels = images.indices("labels", len(semantics))

    rows = _part_rows(splits, len(labels))
    origin = Source("xlsa17", withheld_seen_test=not test and bool(len(rows[1])))
    rows[1:] = [each if test else each[:0] for each in rows[1:]]
    if photographs:
        paths = _matched_files(images, photographs[0], len(labels), np.concatenate(rows))
        parts, origin = embedded_parts(photographs[0], paths, labels, rows, photographs[1], origin)
    else:
        features = images.unchecked_matrix("features", "image", len(labels), True)
        parts = [
            Examples(np.asarray(Rows(features, each)), labels[each], ids=each) for each in rows
        ]
        if not all(np.isfinite(part.features).all() for part in parts):
            used = np.sort(np.concatenate(rows))
            require_finite(features[used], images.where("features"), "image", used)
    return checked_dataset(
        str(splits.path),
        (parts[0], parts[1], parts[2]),
        semantics,
        names or [str(number + 1) for number in range(len(semantics))],
        origin=origin,
        official_validation=_validation_classes(splits, labels, rows[0]),
    )


def _part_rows(splits: MatFile, images: int) -> list[np.ndarray]:
    """The rows of each of PARTS, which must not overlap. The seen test is optional."""
    trainval, seen, unseen = PARTS
    rows = {seen: splits.locations(seen, images) if seen in splits else np.empty(0, np.int64)}
    if trainval not in splits and "train_loc" in splits and "val_loc" in splits:
        # In the 2018 release these two hold the seen test images as well.
        both = np.union1d(*(splits.locations(name, images) for name in ("train_loc", "val_loc")))
        rows[trainval] = np.setdiff1d(both, rows[seen])
    else:
        rows[trainval] = splits.locations(trainval, images)
    rows[unseen] = splits.locations(unseen, images)
    repeated = np.flatnonzero(np.bincount(np.concatenate(list(rows.values()))) > 1)
    if len(repeated):
        places = [part for part in PARTS for _ in np.flatnonzero(rows[part] == repeated[0])]
        raise UserError(
            f"{splits.path}: image {repeated[0] + 1} is in {places[0]} and again in {places[1]}"
        )
    return [rows[part] for part in PARTS]


def _validation_classes(
    splits: MatFile, labels: np.ndarray, train: np.ndarray
) -> np.ndarray | None:
    """Those of val_loc's training rows. None unless val_loc sets whole classes aside."""
    try:
        held_out = np.isin(train, splits.locations("val_loc", len(labels)))
    except UserError:
        return None  # only --validation=official needs it, and says so
    classes, others = (np.unique(labels[train[rows]]) for rows in (held_out, ~held_out))
    return (
        classes
        if min(len(classes), len(others)) > 1 and not np.isin(classes, others).any()
        else None
    )


def _matched_files(images: MatFile, folder: Path, count: int, needed: np.ndarray) -> list[Path]:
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
