"""A few real and synthesized rows of unseen classes, on one plane."""

import numpy as np

from common.data.dataset import Dataset
from common.evaluation.synthesis import has_noise, synthesize
from common.features.semantics import pca
from common.randomness import Seed
from common.reporting.records import SamplePoint
from common.training.checkpoints import Trained

CLASSES, ROWS = 8, 40


def sample_points(trained: Trained, dataset: Dataset) -> list[SamplePoint]:
    """The plane is that of the real classes' means, or of the real rows if there are two."""
    test = dataset.test_unseen
    if trained.generator is None or not len(test.labels):
        return []
    groups = test.rows_by_class()
    kept = np.unique(np.linspace(0, len(groups) - 1, CLASSES).astype(int))
    real = test.take(np.concatenate([groups[each][:ROWS] for each in kept]))
    real = real.through(trained.transform)
    count = ROWS if has_noise(trained.generator) else 1
    made = synthesize(
        trained.generator, dataset.train.semantics, np.unique(real.labels), count, Seed(0)
    )
    plane = pca(real.class_means() if len(kept) > 2 else real.features, 2)
    return [
        SamplePoint(kind, dataset.class_names[label], *[*point.round(4).tolist(), 0.0][:2])
        for kind, rows in (("real", real), ("synthesized", made))
        for label, point in zip(rows.labels, plane(rows.features).astype(float), strict=True)
    ]
