"""Folders of photographs from their names and a few labels, beside the two simplest rivals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from common.data.class_lists import read_names
from common.data.dataset import Examples
from common.data.layouts import filed_photographs
from common.evaluation.metrics import mean_class_accuracy
from common.inference.classifier import Classifier

DRAWS, LOSS = 3, 0.05
EVERY_CLASS = slice(None)
# Examples of a class, and which classes have them.
LESSONS = {
    "1 example a class": (1, EVERY_CLASS),
    "4 examples a class": (4, EVERY_CLASS),
    "4 examples of the first, third... class": (4, slice(0, None, 2)),
    "4 examples of the second, fourth... class": (4, slice(1, None, 2)),
}
Row = dict[str, str | float]


@dataclass(frozen=True)
class Folder:
    """The labels of `rows` are class names."""

    path: Path
    model: Classifier
    rows: Examples

    @classmethod
    def read(cls, path: Path) -> "Folder":
        _, files, names, _ = filed_photographs(path)
        model = Classifier.from_names(sorted(set(names))).before_photographs()
        return cls(path, model, Examples(model.features_of(files), np.array(names)))

    def drawn(self, count: int, classes: slice, seed: int) -> tuple[Examples, Examples]:
        """The examples, and the other rows."""
        random, given = np.random.default_rng(seed), np.zeros(len(self.rows.labels), bool)
        for name in self.model.names[classes]:
            given[random.permutation(np.flatnonzero(self.rows.labels == name))[:count]] = True
        return self.rows.take(given), self.rows.take(~given)


def _accuracy(test: Examples, guesses: np.ndarray) -> float:
    return mean_class_accuracy(test.labels, guesses == test.labels)


def _rivals(model: Classifier, examples: Examples, test: Examples) -> list[float]:
    """Ours, the names alone, and the best of three logistic regressions on SigLIP's vectors."""
    assert model.named
    taught, own = model.with_examples(examples.features, examples.labels), -model.named.width
    regressions = (
        LogisticRegression(C=strength, max_iter=1000).fit(
            examples.features[:, own:], examples.labels
        )
        for strength in (1, 10, 100)
    )
    return [
        *(_accuracy(test, each.predict(test.features)) for each in (taught, model)),
        max(_accuracy(test, each.predict(test.features[:, own:])) for each in regressions),
    ]


def accuracies(folder: Folder) -> Iterator[Row]:
    alone = _accuracy(folder.rows, folder.model.predict(folder.rows.features))
    yield {"": folder.path.name, "lesson": "none", "ours": alone, "names alone": alone}
    for title, lesson in LESSONS.items():
        draws = [_rivals(folder.model, *folder.drawn(*lesson, seed)) for seed in range(DRAWS)]
        means = zip(("ours", "names alone", "logistic regression"), np.mean(draws, 0), strict=True)
        yield {"": folder.path.name, "lesson": title, **dict(means)}


def rejections(folder: Folder, others: Sequence[Folder]) -> Iterator[Row]:
    """The AUROC is that of the classes in unseen.txt, for a model of the rest."""
    unseen = read_names(folder.path / "unseen.txt")
    rest = [name for name in folder.model.names if name not in unseen]

    def measured(count: int, seed: int) -> Row:
        examples, test = folder.drawn(count, EVERY_CLASS, seed)
        model = folder.model.with_examples(examples.features, examples.labels)
        examples = examples.take(np.isin(examples.labels, rest))
        fewer = folder.model.with_examples(examples.features, examples.labels).among(rest)
        return {
            "kept": 100 * np.mean(model.known(test.features) >= LOSS),
            **{
                f"{other.path.name} rejected": 100
                * np.mean(model.known(other.rows.features) < LOSS)
                for other in others
            },
            "AUROC": 100 * roc_auc_score(np.isin(test.labels, rest), fewer.known(test.features)),
        }

    for count in (0, 4):
        draws = [measured(count, seed) for seed in range(DRAWS if count else 1)]
        means = {name: float(np.mean([float(each[name]) for each in draws])) for name in draws[0]}
        yield {"": folder.path.name, "examples a class": count, **means}


def tables(paths: Sequence[Path]) -> dict[str, list[Row]]:
    folders = [*map(Folder.read, paths)]
    return {
        "From names and a few labels": [row for each in folders for row in accuracies(each)],
        "None of these": [
            row
            for each in folders
            for row in rejections(each, [other for other in folders if other is not each])
        ],
    }
