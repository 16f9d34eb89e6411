"""What Python programs hand to the estimators, checked and in the pipeline's terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from common.data.class_names import ClassIndex, Label, name_of, says_nothing, tidy
from common.data.dataset import finite_matrix, require_finite
from common.data.rows import read_by, view
from common.errors import UserError, one_line
from common.inputs.class_vectors import Attributes
from common.inputs.feature_files import Features
from common.inputs.own import names_as_descriptions


def as_features(X: Any, least_rows: int = 0) -> Features:
    """Neither a mapped array nor a sparse matrix is copied whole."""
    # Imported here, so that the commands do not wait for them.
    import scipy.sparse
    from sklearn.utils.validation import check_array

    columns = list(getattr(X, "columns", ()))
    headings = tuple(columns) if all(isinstance(each, str) for each in columns) else ()
    try:
        values = check_array(
            X,
            accept_sparse="csr",
            ensure_all_finite=False,
            ensure_min_samples=least_rows,
            input_name="X",
        )
    except ValueError as error:
        raise UserError(f"X: {one_line(error)}") from error
    if scipy.sparse.issparse(values):
        rows = read_by(lambda numbers: values[numbers].toarray(), values.shape[0])
    else:
        rows = values if values.dtype == np.float32 else view(values)
    try:
        require_finite(rows, "X")
    except UserError as error:
        raise UserError(f"{error}; NaN and infinity are not supported") from None
    return Features(rows, headings)


def as_labels(y: ArrayLike, rows: int | None = None) -> tuple[list[Label], np.ndarray]:
    """The distinct labels, and each row's position among them."""
    from sklearn.utils.validation import column_or_1d

    if y is None:
        raise UserError("fit requires y to be passed, but the target y is None")
    try:
        given = column_or_1d(y if hasattr(y, "shape") else np.array(y, object, ndmin=1)).tolist()
    except ValueError as error:
        raise UserError(one_line(error)) from error
    if rows not in (None, len(given)):
        raise UserError(f"X has {rows} rows, but y has {len(given)}")
    if any(label is None or label != label for label in given):
        raise UserError("y has a missing label (None or NaN)")
    if blank := [n for n, x in enumerate(given) if isinstance(x, str | bytes) and not x.strip()]:
        raise UserError(f"y has a blank label in row {blank[0]} (from 0)")
    places = {label: place for place, label in enumerate(dict.fromkeys(given))}
    return list(map(_plain, places)), np.array([places[label] for label in given], np.int64)


def _plain(label: Any) -> Label:
    return label.item() if isinstance(label, np.generic) else label


@dataclass(frozen=True)
class Classes:
    """Numbers or words for each class, and the user's own label for each class name."""

    labels: dict[str, Label]
    table: Attributes | None = None
    described: dict[str, list[str]] | None = None


def as_classes(given: Any) -> Classes:
    """From a dict, a DataFrame, a Series, an array whose row numbers are classes, or names."""
    import scipy.sparse

    columns: list[str] = []
    if scipy.sparse.issparse(given):
        given = given.toarray()
    if isinstance(given, str) or not hasattr(given, "__len__") or not len(given):
        raise UserError("attributes must give each class a vector or a description")
    if hasattr(given, "columns"):
        labels = list(given.index)
        columns = [*map(str, given.columns)]
        rows = list(given.to_numpy())
    elif hasattr(given, "items"):
        labels, rows = map(list, zip(*given.items(), strict=True))
    elif all(isinstance(each, str | bytes) for each in given):
        labels = list(given)
        rows = [
            next(iter(names_as_descriptions([name_of(each)], "attributes").values()))
            for each in given
        ]
    else:
        labels, rows = list(range(len(given))), list(given)
    if not all(names := list(map(name_of, labels))):
        raise UserError("attributes has a class with an empty name")
    ClassIndex(names, "attributes")
    own = dict(zip(names, map(_plain, labels), strict=True))

    rows = [np.ravel(row.toarray() if scipy.sparse.issparse(row) else row) for row in rows]
    if all(len(row) and all(isinstance(each, str) for each in row) for row in rows):
        if blank := [n for n, row in zip(names, rows, strict=True) if not all(map(str.strip, row))]:
            raise UserError(f"attributes: class {blank[0]!r} has an empty description")
        return Classes(
            own, described={n: [*map(tidy, row)] for n, row in zip(names, rows, strict=True)}
        )
    for name, row in zip(names, rows, strict=True):
        if len(row) != len(rows[0]):
            raise UserError(
                f"attributes: class {name!r} has {len(row)} values, "
                f"but {names[0]!r} has {len(rows[0])}"
            )
    try:
        values = np.array(rows, np.float64)
    except (ValueError, TypeError) as error:
        raise UserError(
            f"attributes must be all numbers, or all text: {one_line(error)}"
        ) from error
    return Classes(own, Attributes(names, columns, finite_matrix(values, "attributes")))


def as_named(given: Any, source: str = "classes") -> tuple[dict[str, list[str]], dict[str, Label]]:
    """Each class's descriptions, and its label. A list of names has no descriptions."""
    is_list = not hasattr(given, "items")
    if isinstance(given, str) or (is_list and not all(isinstance(n, str | bytes) for n in given)):
        raise UserError("classes must be a list of names, or a dict from names to descriptions")
    if is_list:
        ClassIndex(names := [*map(name_of, given)], source)
        if bare := [name for name in names if says_nothing(name)]:
            raise UserError(f"{source}: the name {bare[0]!r} describes nothing: give a description")
        return {name: [] for name in names}, dict(zip(names, map(_plain, given), strict=True))
    if not (classes := as_classes(given)).described:
        raise UserError("a class's description must be text")
    return classes.described, classes.labels


def as_array(labels: Sequence[Label]) -> np.ndarray:
    """Numbers stay numbers beside text."""
    kinds = {isinstance(each, str) + 2 * isinstance(each, bytes) for each in labels}
    return np.array(labels, object if len(kinds) > 1 else None)


def sorting(labels: Sequence[Label]) -> list[int]:
    """The order of `numpy.unique`, which scikit-learn's metrics assume. Numbers come first."""
    keys = [(isinstance(each, str | bytes), isinstance(each, bytes), each) for each in labels]
    return sorted(range(len(labels)), key=keys.__getitem__)
