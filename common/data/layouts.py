"""The ways in which people file labelled photographs: class folders, splits, or a labels.csv."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from common.data.class_names import normalise, tidy
from common.data.label_table import read_answers
from common.data.photographs import is_clutter, photographs_at
from common.errors import UserError, note_once

TABLE = "labels.csv"
SPLITS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval"), "test"),
}


class Filed(NamedTuple):
    """Photographs within `root`. `is_test` is None unless the user has split them."""

    root: Path
    paths: list[Path]
    names: list[str]
    is_test: list[bool] | None = None


def filed_photographs(folder: Path) -> Filed:
    """They lie in `folder`, or in its folder named images."""
    root = folder / "images" if (folder / "images").is_dir() else folder
    files = [path.relative_to(root) for path in photographs_at([root])]
    tops = Counter(file.parts[0] for file in files if len(file.parts) > 1)
    has_classes = sum(normalise(top) not in SPLITS for top in tops) > 1
    if table := next((each / TABLE for each in (folder, root) if (each / TABLE).is_file()), None):
        if not has_classes or 2 * tops.total() < len(files):
            return _from_table(table, root, files)
        note_once(f"The folders in {root} give the classes, so {table} is not read")
    split_tops = {file.parts[0] for file in files if len(file.parts) > 2} & {
        top for top in tops if normalise(top) in SPLITS
    }
    # A train may be one class among others.
    is_split = len(split_tops) > 1 or all(normalise(top) in SPLITS for top in tops)
    return _from_folders(root, files, split_tops if is_split else set())


def _from_folders(root: Path, files: list[Path], split_tops: set[str]) -> Filed:
    depth = int(bool(split_tops))
    is_filed = {
        file: len(file.parts) > depth + 1 and (not depth or file.parts[0] in split_tops)
        for file in files
    }
    if not (kept := [file for file in files if is_filed[file]]):
        raise UserError(f"{root} needs a folder of photographs for each class, or a {TABLE}")
    _warn_of_left_out([root / file for file in files if not is_filed[file]], "in no class's folder")
    names = [tidy(file.parts[depth]) for file in kept]
    folders = (each for top in split_tops or [""] for each in (root / top).iterdir())
    with_files = {Path(*file.parts[: depth + 1]) for file in kept}
    empty = [
        each.relative_to(root).as_posix()
        for each in folders
        if each.is_dir() and not is_clutter(each) and each.relative_to(root) not in with_files
    ]
    if empty:
        note_once(
            f"warning: folders in {root} that have no photographs: {', '.join(sorted(empty))}"
        )
    splits = [SPLITS[normalise(file.parts[0])] for file in kept] if depth else []
    return Filed(root, [root / file for file in kept], names, _test_rows(root, splits))


def _from_table(table: Path, root: Path, files: list[Path]) -> Filed:
    """A line names a file by its path, by its name, or by its name without the ending."""
    known: dict[str, set[Path]] = {}
    for file in files:
        wholes = (file, (root / file).relative_to(table.parent), (root / file).absolute())
        for key in (*wholes, file.with_suffix(""), file.name, file.stem):
            known.setdefault(normalise(Path(key).as_posix()), set()).add(file)
    exact, labelled = {file.as_posix(): {file} for file in files}, dict[Path, tuple[str, str]]()
    for answer in read_answers(table, "file"):
        key = Path(answer.key.replace("\\", "/")).as_posix()
        if not (found := exact.get(key) or known.get(normalise(key))):
            raise UserError(f"{answer.place}: there is no photograph {answer.key} in {root}")
        file, *others = sorted(found)
        if others:
            raise UserError(f"{answer.place}: {answer.key} could be {file} or {others[0]}")
        if answer.split and normalise(answer.split) not in SPLITS:
            raise UserError(f"{answer.place}: the split {answer.split!r} is not train, val or test")
        split = SPLITS.get(normalise(answer.split or file.parts[0]), "train")
        if normalise(name := labelled.setdefault(file, (answer.name, split))[0]) != normalise(
            answer.name
        ):
            raise UserError(f"{answer.place}: {answer.key} is {name!r} too, but can have one class")
    _warn_of_left_out([root / file for file in files if file not in labelled], f"not in {TABLE}")
    kept = [file for file in files if file in labelled]
    names, splits = zip(*map(labelled.__getitem__, kept), strict=True)
    return Filed(root, [root / file for file in kept], [*names], _test_rows(root, splits))


def _warn_of_left_out(paths: Sequence[Path], reason: str) -> None:
    if paths:
        note_once(f"warning: {len(paths):,} files are {reason}, and are left out: {paths[0]}")


def _test_rows(root: Path, splits: Sequence[str]) -> list[bool] | None:
    """Validation holds out whole classes of the training rows, so it has no use for val's."""
    if len(present := set(splits)) < 2:
        return None
    test = "test" if "test" in present else "val"
    trained = " and ".join(sorted(present - {test}))
    note_once(f"The splits of {root}: {trained} to learn from, and {test} to score on")
    return [split == test for split in splits]
