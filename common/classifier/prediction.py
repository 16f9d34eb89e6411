"""Rows in a model's columns, their scores, their best classes, and the attributes that say why."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from common.classifier.teaching import taking
from common.data.class_names import normalise
from common.data.dataset import require_finite
from common.data.rows import Rows, view
from common.embedding.embedder import IN_PYTHON, Embedder
from common.embedding.pictures import Picture, as_pictures
from common.errors import UserError
from common.evaluation.metrics import probabilities
from common.inputs.arrays import as_features, sorting
from common.inputs.feature_files import Features, feature_blocks, open_features
from common.model.record import Model

PATH_POINTS, NAMED = 4, 3


def matching_columns(
    given: tuple[str, ...], trained: tuple[str, ...], source: str
) -> np.ndarray | None:
    """Where each trained heading is among the given ones. None if there is nothing to reorder."""
    ours, theirs = ([*map(normalise, names)] for names in (trained, given))
    if ours == theirs or not (ours and theirs):
        return None
    places: dict[str, list[int]] = {}
    for column, name in enumerate(theirs):
        places.setdefault(name, []).append(column)
    ambiguous = len(set(ours)) < len(ours)
    missing = [n for n, key in zip(trained, ours, strict=True) if len(places.get(key, ())) != 1]
    if missing:
        more = f" (and {len(missing) - 5:,} more)" if len(missing) > 5 else ""
        listed = ", ".join(map(repr, missing[:5]))
        raise UserError(f"{source} needs one column headed {listed}{more}, as in training")
    if ambiguous:
        raise UserError(f"{source} must have its columns in the order of training: headings repeat")
    return np.array([places[key][0] for key in ours])


def in_model_order(given: Features, model: Model, source: str) -> Features:
    rows, headings = given.values, model.provenance.feature_names
    if (columns := matching_columns(given.headings, headings, source)) is not None:
        rows = view(rows, function=lambda block: block[:, columns])
    if (count := rows.shape[1]) not in model.widths:
        raise UserError(
            f"{source} has {count} features in a row, but the model takes {model.widths[0]}"
        )
    return replace(given, values=rows)


def streamed(path: Path, model: Model) -> Iterator[Features]:
    return (
        in_model_order(each, model, str(path)) for each in feature_blocks(path, model.widths[0])
    )


def read_whole(path: Path, model: Model) -> np.ndarray:
    given = open_features(path, model.widths[0])
    require_finite(given.values, str(path))
    return view(in_model_order(given, model, str(path)).values)


def pictures_in(model: Model, X: Any) -> list[Picture] | None:
    """An encoder's features are never bytes, so such a table is one grey picture."""
    is_grey = isinstance(X, np.ndarray) and (X.ndim, X.dtype) == (2, np.uint8)
    return as_pictures([X] if is_grey and model.provenance.image_encoders else X)


def features_of(
    model: Model, X: Any, embedder: Embedder = IN_PYTHON, taker: str = "Classifier"
) -> np.ndarray:
    """Checked rows, from pictures or a table, in the columns that the model was trained on."""
    if isinstance(X, Rows):
        return cast(np.ndarray, X)
    if pictures := pictures_in(model, X):
        return embedder.images(pictures, *model.provenance.image_encoders).vectors
    given = as_features(X)
    count, by_heading = given.values.shape[1], given.headings and model.provenance.feature_names
    if count not in model.widths and not by_heading:
        # In scikit-learn's words, which its checks look for.
        raise UserError(
            f"X has {count} features, but {taker} is expecting {model.width} features as input"
        )
    return in_model_order(given, model, "X").values


def scores_of(model: Model, features: np.ndarray, among: str) -> Iterator[np.ndarray]:
    """As `Model.scores`, for rows of either of its `widths`."""
    alone = taking(model, features.shape[1])
    return (model.scale_of(alone, among) * each for each in alone.scores(features, among))


def columns_by_label(model: Model, among: str) -> list[int]:
    """The head's columns, in the order in which scikit-learn sorts their labels."""
    return sorting([model.labels.get(name, name) for name in model.head(among).classes])


class Best(NamedTuple):
    """A row for each row of a block, best class first."""

    columns: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray | None


def finite(blocks: Iterable[np.ndarray], done: int = 0) -> Iterator[np.ndarray]:
    """Refuses a row that overflows, whose best class would merely be the first."""
    for scores in blocks:
        if len(bad := np.flatnonzero(~np.isfinite(scores.max(axis=1)))):
            raise UserError(
                f"row {done + bad[0]} (from 0) has no finite score: its features are far outside "
                "those of training, or the training diverged"
            )
        done += len(scores)
        yield scores


def best_of(
    blocks: Iterable[np.ndarray], count: int, temperature: float | None = None, first_row: int = 0
) -> Iterator[Best]:
    for scores in finite(blocks, first_row):
        if count == 1:
            columns = scores.argmax(axis=1)[:, None]
        else:
            columns = np.argsort(-scores, axis=1, kind="stable")[:, :count].copy()
        shares = probabilities(scores, temperature) if temperature else None
        shares = None if shares is None else np.take_along_axis(shares, columns, axis=1)
        yield Best(columns, np.take_along_axis(scores, columns, axis=1), shares)


def attribute_names(model: Model) -> list[str]:
    model.require_generator("--explain")
    if not (count := model.semantics.shape[1] - model.provenance.text_columns):
        raise UserError("--explain names attributes, and this model's classes have only words")
    return list(model.provenance.attribute_names) or [f"attribute {n}" for n in range(1, count + 1)]


def contributions(
    model: Model, features: np.ndarray, best: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Each attribute's share of the gain in nearness, as the runner-up turns into the best class.

    These are integrated gradients through the generator with its noise at zero, so an attribute
    that the features do not show gets no credit, however much the two classes differ in it.
    """
    import tensorflow as tf

    generator = model.require_generator("--explain").model()
    rows = model.transform(features)
    start, change = model.semantics[second], model.semantics[best] - model.semantics[second]
    start, change = np.nan_to_num(start), np.nan_to_num(change)
    total = np.zeros_like(change)
    for share in (np.arange(PATH_POINTS, dtype=np.float32) + 0.5) / PATH_POINTS:
        point = tf.constant(start + share * change)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(point)
            noise = tf.zeros((len(rows), generator.inputs[-1].shape[1]))
            made = generator([point, noise] if len(generator.inputs) > 1 else point)
            by_distance = model.provenance.scoring.means_are_features
            nearness = -tf.square(rows - made) if by_distance else rows * made
        # A power's slope at zero is infinite, but only where the two classes agree.
        total += np.nan_to_num(tape.gradient(nearness, point), posinf=0, neginf=0) * change
    return total / PATH_POINTS


def explain(model: Model, features: np.ndarray, best: np.ndarray, second: np.ndarray) -> list[str]:
    """For each row, such as "more stripes; less water". Classes are positions among all."""
    names = attribute_names(model)
    shares = contributions(model, features, best, second)[:, : len(names)]
    more = model.semantics[best] > model.semantics[second]
    return [
        "; ".join(
            f"{'more' if is_more[column] else 'less'} {names[column]}"
            for column in np.argsort(-row, kind="stable")[:NAMED]
            if row[column] > 0.1 * row.max() > 0
        )
        for row, is_more in zip(shares, more, strict=True)
    ]
