"""The ways in which people label examples: class folders, splits, a CSV of answers, or features."""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from common.data.class_names import NO_CLASS, ClassIndex, distinct, normalise, tidy
from common.errors import UserError, note_once
from common.files import as_written, file_digest, read_json, read_lines, read_text
from common.inputs.class_lists import read_names
from common.inputs.delimited import (
    CLASS_HEADINGS,
    Record,
    column_of,
    find_delimiter,
    heading_key,
    text_rows,
)
from common.inputs.feature_files import Features, open_features
from common.inputs.photographs import is_clutter, photographs_at, photographs_in

KEY_HEADINGS = {
    "row": ("row",),
    "file": (
        "file", "filename", "file_name", "filepath", "file_path", "path", "image_path", "image",
        "image_name", "image_id", "id",
    ),
}  # fmt: skip
ANSWER_HEADINGS = (*CLASS_HEADINGS, "category", "species", "target")
TABLE = "labels.csv"
SPLITS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval"), "test"),
}
# What zsl embed leaves, by which its features are matched with their photographs.
FEATURES, FILES, LABELS, RECORD = "features.npy", "files.txt", "labels.txt", "encoder.json"
FEATURE_FILES = ("features.npy", "features.csv")


@dataclass(frozen=True)
class Answer:
    """`key` is a file's path or a row's number, and `place` names the line in messages."""

    key: str
    name: str
    place: str
    split: str = ""

    def row_number(self, rows: int) -> int:
        if not re.fullmatch(r"\d+([.,]0)?", self.key, re.ASCII):
            raise UserError(f"{self.place}: {self.key!r} is not a row's number")
        if (number := int(re.split("[.,]", self.key)[0])) >= rows:
            raise UserError(f"{self.place}: the features have rows 0 to {rows - 1}, not {number}")
        return number


def _table(path: Path, key: str) -> tuple[list[str], list[Record], list[int | None]]:
    """The header, the rows below it, and the columns of the key and the class."""

    def columns(cells: list[str]) -> list[int | None]:
        return [column_of(cells, each) for each in (KEY_HEADINGS[key], ANSWER_HEADINGS)]

    lines = (text := read_text(path)).splitlines()
    delimiter = find_delimiter(lines, is_header=lambda cells: None not in columns(cells)) or ","
    rows = text_rows(path, text, delimiter, skipinitialspace=True)
    # A title may stand above the header.
    for top, (_, cells) in enumerate(rows):
        if None not in columns(cells):
            return cells, rows[top + 1 :], columns(cells)
    flag = "without --features" if key == "file" else "with --features"
    advice = f" {flag}" * (path.name != "labels.csv")
    raise UserError(f"{path} needs a header with the columns `{key}` and `class`{advice}")


def read_answers(path: Path, key: str) -> list[Answer]:
    """`key` is "file" or "row". A review's guesses are left out."""
    header, rows, columns = _table(path, key)
    headings = [*map(heading_key, header)]
    own = dict(zip((key, "class"), (headings[each or 0] for each in columns), strict=True))
    if repeated := [each for each in own.values() if headings.count(each) > 1]:
        raise UserError(f"{path} has two columns headed `{repeated[0]}`")
    answers, previous, guesses = [], dict[str, str](), 0
    for number, cells in rows:
        place = f"{path}, line {number}"
        if len(cells) > len(headings):
            raise UserError(f"{place} has more cells than the header: quote a name with a comma")
        row = {h: as_written(cell).strip() for h, cell in zip(headings, cells, strict=False)}
        if row.get("by", "").casefold() == "model":
            guesses += 1
            continue
        # --min_probability leaves a class blank too, and marks those rows as unsure.
        if (row.get("known") or row.get("by")) and not (row.get(own["class"]) or row.get("unsure")):
            row[own["class"]] = NO_CLASS
        if blank := [name for name, heading in own.items() if not row.get(heading)]:
            advice = f", write {NO_CLASS!r}" * (blank[0] == "class")
            raise UserError(
                f"{place} has a blank {blank[0]}: fill it in{advice} or delete the line"
            )
        # The last line for an example counts, and here that would be its worst class.
        scores = {previous.get("score"), row.get("score")} - {None, ""}
        if previous.get(own[key]) == row[own[key]] and len(scores) == 2:
            raise UserError(f"{place} is a second guess, as from --top_k: keep one line for each")
        answers.append(Answer(row[own[key]], tidy(row[own["class"]]), place, row.get("split", "")))
        previous = row
    if not answers:
        found = "only the model's own guesses" if guesses else "a header and no examples"
        raise UserError(f"{path} has {found}")
    if guesses:
        note_once(
            f"Only the {len(answers):,} lines of {path} that have by=person count, "
            f"and not the model's {guesses:,} guesses"
        )
    return answers


@dataclass(frozen=True)
class Labelled:
    """Examples as they are listed: a class's name for each row of features, or each photograph."""

    names: list[str]
    # Where the names were read. Photographs lie within it.
    place: Path
    photographs: Sequence[Path] = ()
    # None unless the user has split them.
    is_test: np.ndarray | None = None
    features: Features | None = None
    file: Path | None = None


def filed_photographs(folder: Path) -> Labelled:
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


def _from_folders(root: Path, files: list[Path], split_tops: set[str]) -> Labelled:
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
    return Labelled(names, root, [root / file for file in kept], _test_rows(root, splits))


def _from_table(table: Path, root: Path, files: list[Path]) -> Labelled:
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
    return Labelled([*names], root, [root / file for file in kept], _test_rows(root, splits))


def _warn_of_left_out(paths: Sequence[Path], reason: str) -> None:
    if paths:
        note_once(f"warning: {len(paths):,} files are {reason}, and are left out: {paths[0]}")


def _test_rows(root: Path, splits: Sequence[str]) -> np.ndarray | None:
    """Validation holds out whole classes of the training rows, so it has no use for val's."""
    if len(present := set(splits)) < 2:
        return None
    test = "test" if "test" in present else "val"
    trained = " and ".join(sorted(present - {test}))
    note_once(f"The splits of {root}: {trained} to learn from, and {test} to score on")
    return np.array(splits) == test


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


def _embedded_test_rows(features: Path) -> np.ndarray | None:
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
        *itertools.compress(filed.photographs, () if filed.is_test is None else filed.is_test)
    }
    lines = (folder / FILES).read_text("utf-8").splitlines()
    return np.array([root / line in tested for line in lines])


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
        return filed_photographs(folder)
    return replace(_listed_features(files[0]), is_test=_embedded_test_rows(files[0]))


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
        return Labelled(list(map(tidy, in_table)), file, features=features, file=file)
    names = read_names(listing, len(features.values))
    if in_table and len(names) == len(in_table):
        index = ClassIndex(distinct(names), str(listing))
        for row, (ours, theirs) in enumerate(zip(names, in_table, strict=True), 1):
            if index.find(ours) != index.find(theirs):
                raise UserError(
                    f"example {row} is {ours!r} in {listing}, but a column of {file.name} says "
                    f"{theirs!r}: keep one list of labels, and no other column of text"
                )
    return Labelled(names, listing, features=features, file=file)
