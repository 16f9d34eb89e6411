"""A small zero-shot problem, and writers for it in each layout."""

import csv
import pickle

import numpy as np
import scipy.io

NAMES = [
    "=cmd()", "12", "Blue jay", "crow", "dove, rock", "eagle",
    "finch", "gull", "Héron", "ibis", "kite", "lark",
]  # fmt: skip
UNSEEN = [0, 4, 8]
WIDTH, ROWS_PER_CLASS = 10, 20

_random = np.random.RandomState(0)
SEMANTICS = _random.rand(len(NAMES), 4).round(4).astype(np.float32)
LABELS = np.tile(np.arange(len(NAMES)), ROWS_PER_CLASS)
_means = 4 * SEMANTICS @ _random.randn(4, WIDTH)
FEATURES = (_means[LABELS] + _random.randn(len(LABELS), WIDTH)).round(4).astype(np.float32)

IS_UNSEEN = np.isin(LABELS, UNSEEN)
IS_TEST_SEEN = ~IS_UNSEEN & (np.arange(len(LABELS)) < 4 * len(NAMES))
IS_TRAIN = ~IS_UNSEEN & ~IS_TEST_SEEN


def write_table(path, rows, delimiter=","):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows(rows)


def attribute_rows(names=NAMES):
    rows = [[name, *map(str, row)] for name, row in zip(names, SEMANTICS, strict=True)]
    return [["class", "beak", "wing", "tail", "song"], *rows]


def write_own(folder, names=NAMES, keep=slice(None)):
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "features.npy", FEATURES[keep])
    write_table(folder / "attributes.csv", attribute_rows(names))
    for file, labels in (("labels.txt", LABELS[keep]), ("unseen.txt", UNSEEN)):
        (folder / file).write_text("".join(f"{names[each]}\n" for each in labels), "utf-8")
    return folder


def locations(mask):
    return (np.flatnonzero(mask)[:, None] + 1).astype(np.uint16)


def write_xlsa17(folder, save=scipy.io.savemat, **changes):
    """A change of None leaves that variable out."""
    folder.mkdir(parents=True, exist_ok=True)
    images = {"features": FEATURES.T.astype(float), "labels": LABELS[:, None] + 1}
    splits = {
        "att": SEMANTICS.T.astype(float),
        "allclasses_names": np.array(NAMES, object)[:, None],
        "trainval_loc": locations(IS_TRAIN),
        "test_seen_loc": locations(IS_TEST_SEEN),
        "test_unseen_loc": locations(IS_UNSEEN),
        # As in the 2018 release, these contain the seen test images.
        "train_loc": locations(~IS_UNSEEN & (LABELS < 7)),
        "val_loc": locations(~IS_UNSEEN & (LABELS >= 7)),
    }
    for name, variables in (("res101.mat", images), ("att_splits.mat", splits)):
        changed = {key: changes.get(key, value) for key, value in variables.items()}
        save(
            str(folder / name), {key: value for key, value in changed.items() if value is not None}
        )
    return folder


def write_cub_text(root, text=SEMANTICS):
    folder = root / "CUB2011"
    folder.mkdir(parents=True)
    scipy.io.savemat(folder / "CUB_Porter_7551D_TFIDF_new.mat", {"PredicateMatrix": text})
    for split, suffix, unseen in (("easy", "", UNSEEN), ("hard", "_hard", [11, 2])):
        ids = {"train": [c for c in range(len(NAMES)) if c not in unseen], "test": unseen}
        variables = {f"{part}_cid": np.array(classes) + 1 for part, classes in ids.items()}
        scipy.io.savemat(folder / f"train_test_split_{split}.mat", variables)
        for part, classes in ids.items():
            rows = np.isin(LABELS, classes)
            local = [np.uint8(classes.index(label)) for label in LABELS[rows]]
            labels = local if part == "test" else np.array(local)
            (folder / f"labels_{part}{suffix}.pkl").write_bytes(pickle.dumps(labels, 2))
            scipy.io.savemat(folder / f"pfc_feat_{part}{suffix}.mat", {"pfc_feat": FEATURES[rows]})
    return folder
