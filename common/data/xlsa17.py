"""The layout of Xian et al.'s xlsa17 archive."""

from collections import Counter
from pathlib import Path

import numpy as np

from common.data.dataset import Dataset, Examples, checked_dataset
from common.data.matfile import MatFile
from common.errors import UserError

# train_loc and val_loc are never read: one release fills them with test images.
PARTS = ("trainval_loc", "test_seen_loc", "test_unseen_loc")


def read_xlsa17(folder: Path, image_embedding: str, class_embedding: str) -> Dataset:
    splits = MatFile(folder / f"{class_embedding}_splits.mat")
    images = MatFile(folder / f"{image_embedding}.mat")

    names = splits.strings("allclasses_names") if "allclasses_names" in splits else []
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
    everything = Examples(images.matrix("features", "image", len(labels), True), labels)
    train, test_seen, test_unseen = map(everything.take, rows)
    names = names or [str(number + 1) for number in range(len(semantics))]
    return checked_dataset(str(splits.path), (train, test_seen, test_unseen), semantics, names)


def _part_rows(splits: MatFile, images: int) -> list[np.ndarray]:
    """The rows of each of PARTS, which must not overlap. The seen test is optional."""
    rows = {
        part: splits.indices(part, images)
        if part in splits or part != "test_seen_loc"
        else np.empty(0, np.int64)
        for part in PARTS
    }
    repeated = np.flatnonzero(np.bincount(np.concatenate(list(rows.values()))) > 1)
    if len(repeated):
        places = [part for part in PARTS for _ in np.flatnonzero(rows[part] == repeated[0])]
        raise UserError(
            f"{splits.path}: image {repeated[0] + 1} is in {places[0]} and again in {places[1]}"
        )
    return list(rows.values())
