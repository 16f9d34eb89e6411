"""A user's own data, from a folder or from arrays."""

from pathlib import Path

import numpy as np

from common.data.class_names import ClassIndex, normalise
from common.data.dataset import Dataset, Examples, checked_dataset
from common.data.splits import held_out_rows
from common.data.user_files import Attributes, read_attributes, read_class_list, read_features
from common.errors import UserError, note
from common.training.randomness import Seed


def sorted_by_name(attributes: Attributes) -> Attributes:
    """So that the order of the rows changes nothing."""
    names = attributes.class_names
    order = sorted(range(len(names)), key=lambda row: normalise(names[row]))
    return Attributes(
        [names[row] for row in order], attributes.attribute_names, attributes.values[order]
    )


def own_dataset(
    source: str, examples: Examples, attributes: Attributes, unseen: np.ndarray, seen_share: float
) -> Dataset:
    """Hold out the `unseen` classes and a share of the others, the same under every seed."""
    is_unseen = np.isin(examples.labels, unseen)
    is_test = ~is_unseen & held_out_rows(examples.labels, seen_share, Seed(0).child("seen test"))
    is_train = ~is_unseen & ~is_test
    train = examples if is_train.all() else examples.take(is_train)
    return checked_dataset(
        source,
        (train, examples.take(is_test), examples.take(is_unseen)),
        attributes.values,
        attributes.class_names,
        attributes.attribute_names,
    )


def read_own_folder(folder: Path, seen_share: float) -> Dataset:
    files = [path for name in ("features.npy", "features.csv") if (path := folder / name).exists()]
    if len(files) != 1:
        problem = "has both features.npy and" if files else "has neither features.npy nor"
        raise UserError(f"{folder} {problem} features.csv: it needs one of them")
    attributes = sorted_by_name(read_attributes(folder / "attributes.csv"))
    index = ClassIndex(attributes.class_names, str(folder / "attributes.csv"))
    features = read_features(files[0])
    labels = read_class_list(folder / "labels.txt", index, len(features))
    if len(labels) != len(features):
        raise UserError(
            f"{folder / 'labels.txt'} has {len(labels)} labels, "
            f"but {files[0].name} has {len(features)} rows"
        )
    unseen_file = folder / "unseen.txt"
    unseen = read_class_list(unseen_file, index) if unseen_file.exists() else np.empty(0, np.int64)
    # A misspelt class would otherwise become an unseen one without a word.
    if len(absent := np.setdiff1d(np.arange(len(attributes.values)), labels)):
        shown = ", ".join(attributes.class_names[label] for label in absent[:5])
        note(f"Classes without examples, to be predicted only ({len(absent)}): {shown}")
    return own_dataset(str(folder), Examples(features, labels), attributes, unseen, seen_share)
