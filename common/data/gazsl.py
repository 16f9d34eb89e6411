"""The layout of Zhu et al.'s GAZSL download: CUB and NAB with TF-IDF semantics."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from common.data.dataset import Dataset, Examples, Source, checked_dataset
from common.data.matfile import MatFile
from common.errors import UserError, one_line


@dataclass(frozen=True)
class Layout:
    text_file: str
    split_file: str
    easy_feature_suffix: str


LAYOUTS = {
    "CUB": Layout("CUB_Porter_7551D_TFIDF_new.mat", "train_test_split_{}.mat", ""),
    "NAB": Layout("NAB_Porter_13217D_TFIDF_new.mat", "train_test_split_NABird_{}.mat", "_easy"),
}


class _LabelUnpickler(pickle.Unpickler):
    """Builds NumPy arrays, scalars and lists. Nothing else is imported, let alone called."""

    def find_class(self, module: str, name: str) -> Any:
        builders = {
            ("numpy", "dtype"): np.dtype,
            ("numpy", "ndarray"): np.ndarray,
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("numpy.core.multiarray", "scalar"): np.uint8(0).__reduce__()[0],
            ("numpy.core.numeric", "_frombuffer"): np.empty(1).__reduce_ex__(5)[0],
            # How Python 3 spells an array's bytes in the old protocols.
            ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
        }
        key = (module.replace("numpy._core", "numpy.core"), name)
        if key not in builders:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is refused")
        return builders[key]


def read_labels(path: Path, classes: int) -> np.ndarray:
    """Labels that are 0-based within their split."""
    with path.open("rb") as file:
        try:
            labels = np.asarray(_LabelUnpickler(file, encoding="latin1").load())
        # The pickle module documents no closed set of errors for damaged input.
        except Exception as error:
            raise UserError(f"{path} is not a file of labels: {one_line(error)}") from error
    if labels.dtype.kind not in "iuf" or labels.squeeze().ndim > 1 or not labels.ndim:
        raise UserError(f"{path} is not a file of labels: it must hold a list of whole numbers")
    labels = labels.ravel()
    if len(bad := np.flatnonzero(~np.isin(labels, np.arange(classes)))):
        raise UserError(
            f"{path}: entry {bad[0] + 1} is {labels[bad[0]]}, but labels go from 0 to {classes - 1}"
        )
    return labels.astype(np.int64)


def read_gazsl(folder: Path, name: str, split: str, test: bool = True) -> Dataset:
    layout, hard = LAYOUTS[name], split == "SCE"
    splits = MatFile(folder / layout.split_file.format("hard" if hard else "easy"))
    seen, unseen = splits.indices("train_cid"), splits.indices("test_cid")
    classes = len(np.union1d(seen, unseen))
    if len(both := np.intersect1d(seen, unseen)):
        raise UserError(f"{splits.path}: class {both[0] + 1} is both seen and unseen")
    semantics = MatFile(folder / layout.text_file).matrix(
        "PredicateMatrix", "class", classes, False
    )

    def read_part(part: str) -> Examples:
        class_ids = splits.indices(f"{part}_cid", classes)
        local = read_labels(folder / f"labels_{part}{'_hard' * hard}.pkl", len(class_ids))
        suffix = "_hard" if hard else layout.easy_feature_suffix
        features = MatFile(folder / f"pfc_feat_{part}{suffix}.mat")
        rows = features.matrix("pfc_feat", "image", len(local), False)
        return Examples(rows, class_ids[local], ids=np.arange(len(rows)))

    train = read_part("train")
    no_rows = train.take(np.empty(0, np.int64))
    unseen_test = read_part("test") if test else no_rows
    if train.features.shape[1] != unseen_test.features.shape[1]:
        raise UserError(
            f"{folder}: pfc_feat is {train.features.shape[1]} wide for training "
            f"but {unseen_test.features.shape[1]} wide for testing"
        )
    names = [str(number + 1) for number in range(classes)]
    return checked_dataset(
        str(splits.path), (train, no_rows, unseen_test), semantics, names, origin=Source("gazsl")
    )
