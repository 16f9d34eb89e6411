"""--examples: a user's labelled rows or photographs, in the columns that a model takes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from common.data.arrays import Label
from common.data.class_lists import read_names
from common.data.class_names import ClassIndex, require_one_class_each
from common.data.class_vectors import first_row_number
from common.data.dataset import require_finite
from common.data.delimited import is_number
from common.data.label_table import Answer, read_answers
from common.data.own import FEATURE_FILES, Labelled, list_examples
from common.data.rows import view
from common.embedding.embedder import Embedder
from common.errors import UserError
from common.inference import rows_to_classify
from common.inference.classifier import Classifier


class LabelledRows(NamedTuple):
    """A class that the model has goes by the model's own label."""

    features: np.ndarray
    labels: list[Label]


def feature_file(folder: Path) -> Path | None:
    return next((path for name in FEATURE_FILES if (path := folder / name).exists()), None)


def read_examples(
    place: Path, features: Path | None, model: Classifier, embedder: Embedder, is_test: bool
) -> LabelledRows:
    """From a folder, or from a CSV that names photographs or rows of `features`.

    Of a folder that is split, they are the test rows or else the others.
    """
    if not place.exists():
        raise UserError(f"{place} is missing")
    if place.is_dir() and features:
        raise UserError("--features goes with a CSV of --examples, and not with a folder")
    if features:
        answers = read_answers(place, "row")
        whole = rows_to_classify.whole(features, model)
        latest = {answer.row_number(len(whole)): answer.name for answer in answers}
        rows, names = np.asarray(whole[np.array([*latest])]), [*latest.values()]
    elif not place.is_dir():
        files = {_photograph(answer, place): answer.name for answer in read_answers(place, "file")}
        rows, names = _embedded([*files], [*files.values()], model, embedder)
    else:
        return of_listed(list_examples(place), model, embedder, is_test)
    return LabelledRows(rows, _own_labels(names, model))


def of_listed(
    listed: Labelled, model: Classifier, embedder: Embedder, is_test: bool
) -> LabelledRows:
    numbers = np.arange(len(listed.names))
    numbers = numbers if listed.is_test is None else np.flatnonzero(listed.is_test == is_test)
    if listed.features:
        rows, names = _from_features(listed, model)
        rows, names = view(rows, numbers), [names[n] for n in numbers]
    else:
        paths = [listed.photographs[n] for n in numbers.tolist()]
        rows, names = _embedded(paths, [listed.names[n] for n in numbers], model, embedder)
    return LabelledRows(rows, _own_labels(names, model))


def _photograph(answer: Answer, table: Path) -> Path:
    """`predict` writes a path as it was given, and a table made by hand lies with the files."""
    for path in (Path(answer.key).expanduser(), table.parent / answer.key):
        if path.is_file():
            return path.resolve()
    raise UserError(f"{answer.place}: there is no file {answer.key}, here or beside the table")


def _embedded(
    paths: list[Path], names: list[str], model: Classifier, embedder: Embedder
) -> tuple[np.ndarray, list[str]]:
    found = model.provenance.embedder(embedder, for_images=True).images(paths)
    return found.vectors, [names[row] for row in found.kept]


def _from_features(listed: Labelled, model: Classifier) -> tuple[np.ndarray, list[str]]:
    assert listed.features and listed.file
    source, names = str(listed.file), listed.names
    require_finite(listed.features.values, source)
    given = rows_to_classify.in_model_order(listed.features, model, source)
    if len(given.values) != len(names):
        raise UserError(
            f"{listed.place} has {len(names)} labels, "
            f"but {listed.file.name} has {len(given.values)} rows"
        )
    if blank := [number for number, name in enumerate(names, 1) if not name]:
        raise UserError(f"{listed.place}: example {blank[0]} has a blank label")
    index = ClassIndex(model.names, "the model")
    is_known = any(index.find(name) is not None for name in set(names))
    return given.values, names if is_known else unnumbered(listed)


def unnumbered(listed: Labelled) -> list[str]:
    """Labels that are all numbers stand for the lines of a classes.txt, if there is one."""
    names, listing = listed.names, listed.place.with_name("classes.txt")
    if not (listed.features and all(map(is_number, set(names))) and listing.exists()):
        return names
    classes = read_names(listing)
    first = first_row_number(set(names), len(classes), str(listing), "use the classes' names")
    return [classes[int(float(name.replace(",", "."))) - first] for name in names]


def _own_labels(names: list[str], model: Classifier) -> list[Label]:
    """A new class's label takes the type that all the others have, where it can."""
    index, labels = ClassIndex(model.names, "the model"), dict[str, Label]()
    kinds = {type(model.labels.get(name, name)) for name in model.names}
    require_one_class_each({name for name in set(names) if index.find(name) is None}, model.names)
    for name in set(names):
        if (position := index.find(name)) is not None:
            labels[name] = model.labels.get(model.names[position], model.names[position])
        elif kinds == {int} and name.removeprefix("-").isdecimal():
            labels[name] = int(name)
        elif kinds == {float} and name.removeprefix("-").replace(".", "", 1).isdecimal():
            labels[name] = float(name)
        else:
            labels[name] = name.encode() if kinds == {bytes} else name
    return [labels[name] for name in names]
