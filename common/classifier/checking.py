"""A user's labelled rows in a model's columns, and how the model does on them."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from common.classifier.pooling import closest
from common.classifier.prediction import in_model_order, read_whole, scores_of
from common.classifier.taught_heads import originals_among
from common.classifier.teaching import has_learned, taught
from common.data.class_names import ClassIndex, Label, is_number, name_of, require_one_class_each
from common.data.dataset import Examples, require_finite
from common.data.rows import view
from common.embedding.embedder import Embedder
from common.errors import UserError
from common.evaluation.metrics import interval_of_share, mean_class_accuracy
from common.inputs.class_lists import read_names
from common.inputs.class_vectors import first_row_number
from common.inputs.labelled import FEATURE_FILES, Answer, Labelled, list_examples, read_answers
from common.model.record import Model

CONFUSIONS = 15
# For up to so many rows, so many folds. Each fold costs as much as teaching does.
FOLDS = ((100, 100), (1500, 10), (math.inf, 5))


def feature_file(folder: Path) -> Path | None:
    return next((path for name in FEATURE_FILES if (path := folder / name).exists()), None)


def read_examples(
    place: Path, features: Path | None, model: Model, embedder: Embedder, is_test: bool
) -> tuple[np.ndarray, list[Label]]:
    """From a folder, or from a CSV that names photographs or rows of `features`.

    Of a folder that is split, they are the test rows or else the others. A class that the
    model has goes by the model's own label.
    """
    if not place.exists():
        raise UserError(f"{place} is missing")
    if place.is_dir() and features:
        raise UserError("--features goes with a CSV of --examples, and not with a folder")
    if features:
        answers = read_answers(place, "row")
        whole = read_whole(features, model)
        latest = {answer.row_number(len(whole)): answer.name for answer in answers}
        rows, names = np.asarray(whole[np.array([*latest])]), [*latest.values()]
    elif not place.is_dir():
        files = {_photograph(answer, place): answer.name for answer in read_answers(place, "file")}
        rows, names = _embedded([*files], [*files.values()], model, embedder)
    else:
        return of_listed(list_examples(place), model, embedder, is_test)
    return rows, _own_labels(names, model)


def of_listed(
    listed: Labelled, model: Model, embedder: Embedder, is_test: bool
) -> tuple[np.ndarray, list[Label]]:
    numbers = np.arange(len(listed.names))
    numbers = numbers if listed.is_test is None else np.flatnonzero(listed.is_test == is_test)
    if listed.features:
        rows, names = _from_features(listed, model)
        rows, names = view(rows, numbers), [names[n] for n in numbers]
    else:
        paths = [listed.photographs[n] for n in numbers.tolist()]
        rows, names = _embedded(paths, [listed.names[n] for n in numbers], model, embedder)
    return rows, _own_labels(names, model)


def _photograph(answer: Answer, table: Path) -> Path:
    """`predict` writes a path as it was given, and a table made by hand lies with the files."""
    for path in (Path(answer.key).expanduser(), table.parent / answer.key):
        if path.is_file():
            return path.resolve()
    raise UserError(f"{answer.place}: there is no file {answer.key}, here or beside the table")


def _embedded(
    paths: list[Path], names: list[str], model: Model, embedder: Embedder
) -> tuple[np.ndarray, list[str]]:
    found = [*closest(model, paths, embedder)]
    return np.array([each.row for each in found]), [names[each.position] for each in found]


def _from_features(listed: Labelled, model: Model) -> tuple[np.ndarray, list[str]]:
    assert listed.features and listed.file
    source, names = str(listed.file), listed.names
    require_finite(listed.features.values, source)
    given = in_model_order(listed.features, model, source)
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


def _own_labels(names: list[str], model: Model) -> list[Label]:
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


def accuracy_text(right: np.ndarray) -> str:
    low, high = interval_of_share(int(right.sum()), len(right))
    return f"{100 * right.mean():.1f} ({low:.1f} to {high:.1f})"


def _table(header: list[str], rows: list[list[object]]) -> str:
    return tabulate(rows, header, disable_numparse=True)


def _comparison(right: np.ndarray, other_right: np.ndarray) -> str:
    """McNemar's exact test: only the rows on which the two differ tell them apart."""
    from scipy.stats import binomtest

    gained, lost = int((right & ~other_right).sum()), int((~right & other_right).sum())
    chance = binomtest(gained, gained + lost).pvalue if gained + lost else 1
    verdict = "The difference could be chance"
    if chance < 0.05:
        verdict = f"--run_dir is {'better' if gained > lost else 'worse'}"
    return (
        f"Only --run_dir is right on {gained:,} rows, and only --against on {lost:,}. "
        f"{verdict} (p = {chance:.2g})."
    )


def commonest_confusions(truth: np.ndarray, guesses: np.ndarray) -> list[dict[str, Any]]:
    wrong = Counter(zip(truth[guesses != truth], guesses[guesses != truth], strict=True))
    return [{"class": a, "taken for": b, "times": n} for (a, b), n in wrong.most_common(CONFUSIONS)]


def sections(truth: np.ndarray, guesses: Mapping[str, np.ndarray]) -> Iterator[str]:
    """`guesses` are class names, by the model's title. The first model is the one in question."""
    right = {title: each == truth for title, each in guesses.items()}
    yield _table(
        ["", "right", "accuracy (95% interval)", "mean over classes"],
        [
            [title, f"{r.sum():,} of {len(r):,}", accuracy_text(r), f"{mean:.1f}"]
            for title, r in right.items()
            for mean in [mean_class_accuracy(truth, r)]
        ],
    )
    first, *others = right.values()
    yield from (_comparison(first, other) for other in others)
    rows_of = {name: truth == name for name in np.unique(truth)}
    yield _table(
        ["class", "rows", *right],
        [
            [name, rows.sum(), *(accuracy_text(each[rows]) for each in right.values())]
            for name, rows in sorted(rows_of.items(), key=lambda item: first[item[1]].mean())
        ],
    )
    if confusions := commonest_confusions(truth, next(iter(guesses.values()))):
        yield tabulate(confusions, "keys", disable_numparse=True)


def guesses_of(model: Model, features: np.ndarray) -> np.ndarray:
    best = np.concatenate([scores.argmax(axis=1) for scores in scores_of(model, features, "all")])
    return np.array(model.head("all").classes, object)[best]


class LeftOut(NamedTuple):
    """One example of each group of near-copies, as guessed by a model that was not taught it."""

    examples: Examples
    truth: np.ndarray
    guesses: np.ndarray
    folds: int

    @classmethod
    def of(cls, model: Model) -> "LeftOut":
        """The model is taught afresh for each fold, so its constants have not met the fold."""
        examples = model.support.examples
        first, groups = np.unique(originals_among(model, examples), return_inverse=True)
        rows = len(model.support.labelled.labels) + sum(map(len, model.support.unlabelled.values()))
        count = min(next(folds for most, folds in FOLDS if rows <= most), len(first))
        folds = np.argsort(np.argsort(examples.labels[first], kind="stable")) % count
        guesses = np.empty(len(first), object)
        for fold in range(count):
            support = replace(model.support, examples=examples.take(folds[groups] != fold))
            guesses[folds == fold] = guesses_of(
                taught(model, support), examples.features[first[folds == fold]]
            )
        kept = examples.take(first).through(np.asarray)
        return cls(kept, np.array(model.names, object)[kept.labels], guesses, count)

    @property
    def right(self) -> np.ndarray:
        return self.guesses == self.truth

    @property
    def share_right(self) -> float:
        """Of the examples whose class has another."""
        has_other = np.bincount(self.examples.labels)[self.examples.labels] > 1
        return float(self.right[has_other].sum() / max(has_other.sum(), 1))


def _verdict_on_names(model: Model, found: LeftOut) -> Iterator[str]:
    """For names that get at most half of the examples right."""
    counts = np.bincount(found.examples.labels, minlength=len(model.names))
    if not counts.all():
        yield "Unless those were picked as hard ones, give examples of the other classes too."
    elif counts.max() > 1:
        without = LeftOut.of(replace(model, named=None))
        if found.share_right <= without.share_right + 0.01:
            yield "The names did not help."


def of_examples(model: Model, found: LeftOut | None = None) -> Iterator[str]:
    """What its own examples say of a classifier that has no method."""
    model = replace(model, only=())
    if not (count := len(model.support.examples.labels)):
        return
    found = found or LeftOut.of(model)
    kind = "Leave-one-out" if found.folds == len(found.truth) else f"{found.folds}-fold"
    yield f"{kind} accuracy, with its 95% interval: {accuracy_text(found.right)}."
    if len(found.truth) < count:
        yield f"Near-copies count as one, so the {count:,} examples are {len(found.truth):,}."
    if alone := int((np.bincount(found.examples.labels) == 1).sum()):
        basis = "only its name can find it" if model.named else "it cannot be found"
        yield (
            f"That is too low, because {alone:,} of the classes have one example. "
            f"With that left out, {basis}."
        )
    if model.named and (has_name := np.isin(found.truth, model.named.classes)).any():
        untaught = replace(model, taught={})
        by_names = (guesses_of(untaught, found.examples.features) == found.truth)[has_name]
        which = "the same examples" if has_name.all() else "the examples of their own classes"
        yield f"The names alone, on {which}: {accuracy_text(by_names)}."
        if by_names.mean() <= 0.5:
            yield from _verdict_on_names(model, found)


def learned_rows(model: Model, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Two masks: the rows that it learned from, and those with their near-copies."""
    return np.array([has_learned(model, rows), has_learned(model, rows, [*map(name_of, labels)])])


def to_score(learned: np.ndarray) -> tuple[np.ndarray, str]:
    """A mask over the rows that may be scored, and what to say of the others."""
    same, near = learned
    if not near.all():
        kind = "taught or trained on" + ", or near-copies of such" * bool((near & ~same).any())
        return ~near, f"Left out {near.sum():,} of {len(near):,} rows, {kind}." * bool(near.any())
    if same.all():
        return ~same, f"All {len(same):,} rows were taught or trained on."
    return ~same, (
        f"The {(~same).sum():,} rows that are scored are all near-copies of what it learned from, "
        "so this says nothing of other scenes."
    )


def of_held_out(model: Model, rows: np.ndarray, labels: np.ndarray, what: str) -> str:
    kept, caveat = to_score(learned_rows(model, rows, labels))
    score = (
        accuracy_text(guesses_of(model, rows[kept]) == labels[kept]) if kept.any() else "no score"
    )
    return f"On {what}: {score}. {caveat}".strip()
