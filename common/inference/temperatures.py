"""Temperatures where validation could not find them, or had too little to go on."""

from typing import TYPE_CHECKING

import numpy as np

from common.data.dataset import Examples
from common.data.splits import sampled
from common.inference.heads import Head
from common.inference.lessons import TRAINING_ROWS, at_most
from common.inference.likeness import onto_sphere
from common.randomness import Seed

if TYPE_CHECKING:
    from common.inference.classifier import Classifier

# A run is small below either. Validation then holds out a few easy classes, and is too sure.
MANY_CLASSES, MANY_ROWS_EACH = 20, 5
# Chosen on the training classes of CUB and of bird photographs, cut down to small runs.
CAUTION = 0.13
# With this many training rows, validation counts as much as the rule of thumb.
TRUSTED_ROWS = 500
# Caution fades out between these shares of the class means that the class vectors explain.
WELL_DESCRIBED = (0.2, 0.5)
SAMPLE_ROWS = 1000


def is_small(seen_classes: int, rows: float) -> bool:
    return seen_classes < MANY_CLASSES or rows < MANY_ROWS_EACH * seen_classes


def spread_of(head: Head, rows: np.ndarray) -> float:
    """How far apart a transformed row's scores typically lie."""
    return float(head.step(at_most(rows, SAMPLE_ROWS)).std(axis=1, dtype=np.float64).mean()) or 1.0


def cautious(model: "Classifier", features: np.ndarray) -> float:
    """A rule of thumb: the more of the classes are unseen, the less a lead in score means."""
    head, seen = model.zero_shot["all"], max((~model.unseen).sum(), 1)
    spread = spread_of(head, model.transform(at_most(features, SAMPLE_ROWS)))
    return CAUTION * spread * float(np.sqrt(len(head.classes) / seen))


def _explained(train: Examples, semantics: np.ndarray) -> float:
    """The share of the class means' variance that ridge predicts, each from the other classes."""
    from sklearn.linear_model import RidgeCV

    means = train.through(onto_sphere(train.features)).class_means()
    vectors = semantics[np.unique(train.labels)] / (np.nanstd(semantics, axis=0) + 1e-9)
    if (count := len(means)) < 3 or not (means.var(axis=0).any() and vectors.var(axis=0).any()):
        return 0
    ridge = RidgeCV(np.geomspace(1e-3, 10, 5) * vectors.var(axis=0).sum()).fit(vectors, means)
    return float(1 + ridge.best_score_ / (means.var(axis=0).mean() * (count / (count - 1)) ** 2))


def with_caution(model: "Classifier", train: Examples) -> "Classifier":
    """A small run's temperatures are raised toward the cautious one. `train` has raw rows."""
    rows = len(train.labels)
    if not rows or not is_small(int((~model.unseen).sum()), rows):
        return model
    train = sampled(train, TRAINING_ROWS, Seed(0)).through(np.asarray)
    doubt = float(np.interp(_explained(train, model.semantics), WELL_DESCRIBED, (1, 0)))
    least, trust = doubt * cautious(model, train.features), rows / (rows + TRUSTED_ROWS)
    found = {group: head.temperature for group, head in model.zero_shot.items()}
    return model.at_temperatures(
        {group: t and max(t, t**trust * least ** (1 - trust)) for group, t in found.items()}
    )
