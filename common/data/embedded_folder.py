"""What zsl embed leaves beside its features, by which they are matched with their photographs."""

import hashlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from common.data.class_names import tidy
from common.data.layouts import filed_photographs
from common.data.photographs import photographs_in
from common.errors import UserError, note_once
from common.files import file_digest, read_json, read_lines

FEATURES, FILES, LABELS, RECORD = "features.npy", "files.txt", "labels.txt", "encoder.json"


def digest_of(root: Path, paths: Sequence[Path]) -> str:
    """Of the files' names and their content."""
    lines = (f"{p.relative_to(root).as_posix()} {p.is_file() and file_digest(p)}" for p in paths)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _record(folder: Path) -> dict:
    return read_json(folder / RECORD) if (folder / RECORD).is_file() else {}


def was_embedded(folder: Path) -> bool:
    return bool(_record(folder))


def wrote_labels(folder: Path) -> bool:
    """Whether labels.txt is as zsl embed left it."""
    if not (record := _record(folder)) or not (folder / FILES).is_file():
        return False
    if "labels" in record:
        return record["labels"] == file_digest(folder / LABELS)
    tops = [tidy(PurePosixPath(line).parts[0]) for line in read_lines(folder / FILES) if line]
    return tops == read_lines(folder / LABELS)


def test_rows(features: Path) -> list[bool] | None:
    """Those of the photographs that `features` were made from, which must not have changed."""
    folder, record = features.parent, _record(features.parent)
    source = record.get("photographs") if features.name == FEATURES else None
    if not source or not (root := folder / source["folder"]).is_dir():
        if (folder / "images").is_dir():
            note_once(f"{features} is used, so {folder / 'images'} is not read")
        return None
    # They may have been deleted to save room.
    if not (paths := photographs_in(root)):
        return None
    if digest_of(root, paths) != source["digest"]:
        raise UserError(
            f"the photographs in {root} have changed since {FEATURES} was made of them: give "
            "zsl embed --overwrite, or delete that file"
        )
    if not source["is_split"]:
        return None
    filed = filed_photographs(folder if root == folder / "images" else root)
    tested = {
        path for path, is_test in zip(filed.paths, filed.is_test or (), strict=False) if is_test
    }
    return [root / line in tested for line in (folder / FILES).read_text("utf-8").splitlines()]
