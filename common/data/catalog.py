"""Which datasets exist, where their files are, and which reader opens them."""

import dataclasses
import os
from pathlib import Path

import platformdirs

from common.data.dataset import Dataset
from common.errors import DataUnavailable, UserError
from common.settings import XLSA17_URL, DataSettings

XLSA17 = ("AWA1", "AWA2", "APY", "SUN", "CUB")
TEXT_FOLDERS = {"CUB": "CUB2011", "NAB": "NABird"}
SPLITS = {
    **dict.fromkeys((*XLSA17, "DIGITS"), ("PS",)),
    "CUB": ("PS", "SCS", "SCE"),
    "NAB": ("SCS", "SCE"),
}
GAZSL_URL = "https://drive.google.com/open?id=1YUcYHgv4HceHOzza8OGzMp092taKAAq1"


def is_folder(data: DataSettings) -> bool:
    return data.dataset not in SPLITS


def display_name(data: DataSettings) -> str:
    return Path(data.dataset).name


def canonical(data: DataSettings) -> DataSettings:
    """Capital benchmark names, absolute paths and a concrete split. No file is touched."""
    if not data.dataset.strip():
        raise UserError("--dataset is empty")
    name = data.dataset.upper() if data.dataset.upper() in SPLITS else _absolute(data.dataset)
    splits = SPLITS.get(name, ("PS",))
    if data.split not in (None, *splits):
        pairings = ", ".join(f"{each} {'/'.join(known)}" for each, known in SPLITS.items())
        raise UserError(f"{data.dataset} has no split {data.split}; there are: {pairings}")
    return dataclasses.replace(
        data,
        dataset=name,
        split=data.split or splits[0],
        data_dir=data.data_dir and _absolute(data.data_dir),
    )


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def locate(data: DataSettings) -> Path | None:
    """The dataset's folder, downloaded if need be. DIGITS has none."""
    if data.dataset == "DIGITS":
        return None
    if is_folder(data):
        if not Path(data.dataset).is_dir():
            raise UserError(
                f"--dataset={display_name(data)} is none of {', '.join(SPLITS)}, "
                f"and there is no folder {data.dataset}"
            )
        return Path(data.dataset)

    root = Path(data.data_dir or platformdirs.user_cache_dir("zsl-tf"))
    if data.split != "PS":
        name = TEXT_FOLDERS[data.dataset]
        if folder := _find(root, name, "train_test_split_*.mat"):
            return folder
        raise DataUnavailable(
            f"{data.dataset} {data.split} must be fetched by hand: download {GAZSL_URL} "
            f"and put its {name} folder at {root / name}"
        )
    if folder := _find(root, data.dataset, "*_splits.mat"):
        return folder
    # The public archive has only these features: do not fetch it in vain.
    if data.image_embedding == "res101" or data.data_url != XLSA17_URL:
        from common.data.download import fetch_xlsa17

        fetch_xlsa17(data.data_url, root, XLSA17)
    if folder := _find(root, data.dataset, "*_splits.mat"):
        return folder
    raise DataUnavailable(
        f"{root} has no {data.dataset} folder: put {data.image_embedding}.mat and "
        f"{data.class_embedding}_splits.mat in {root / 'xlsa17' / 'data' / data.dataset} "
        f"(the ResNet-101 files are in {data.data_url})"
    )


def _find(root: Path, name: str, marker: str) -> Path | None:
    """`root` may be above the archive, its root, its data folder or the dataset's own."""
    for parent in (root / "xlsa17" / "data", root / "data", root):
        for folder in sorted(parent.iterdir()) if parent.is_dir() else ():
            if folder.name.upper() == name.upper() and folder.is_dir():
                return folder
    others = {each.upper() for each in (*XLSA17, *TEXT_FOLDERS.values())} - {name.upper()}
    if any(root.glob(marker)):
        if root.name.upper() in others:
            raise UserError(f"--data_dir={root} is the folder of {root.name}, not of {name}")
        return root
    return None


def load(data: DataSettings) -> Dataset:
    """Read and check a dataset. The readers are imported late, to keep `--help` quick."""
    data = canonical(data)
    folder = locate(data)
    if folder is None:
        from common.data.digits import read_digits

        return read_digits()
    if data.split != "PS":
        from common.data.gazsl import read_gazsl

        return read_gazsl(folder, data.dataset, str(data.split))
    if is_folder(data) and ((folder / "attributes.csv").exists() or not any(folder.glob("*.mat"))):
        from common.data.own import read_own_folder

        return read_own_folder(folder, data.seen_test_share)
    from common.data.xlsa17 import read_xlsa17

    return read_xlsa17(folder, data.image_embedding, data.class_embedding)
