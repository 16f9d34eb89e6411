"""Whether a file that was written answers as its classifier does."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from common.embedding.embedder import Embedder
from common.embedding.pictures import open_picture
from common.errors import UserError, one_line
from common.inference.classifier import Classifier
from common.inference.lessons import at_most
from common.randomness import Seed

ROWS = 500
# Of a probability, or of `known`.
TOLERANCE = 0.01
# Between the file's vectors and the encoders' own, by whether the file is quantized.
LEAST_COSINE = {False: 0.995, True: 0.85}


class WrongExport(UserError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"no file is left, because it did not answer as the model does: {reason}")


def _sample_pictures() -> Iterator[np.ndarray]:
    """Two photographs that come with scikit-learn: whole, tiny, long and tall."""
    from sklearn.datasets import load_sample_images

    for whole in load_sample_images().images:
        yield from (whole, whole[::8, ::8], whole[120:320], whole[:, 250:400])


def _sample_rows(model: Classifier) -> np.ndarray:
    """Labelled rows, and blends of two, on which the classifier is less sure."""
    random = Seed(0).numpy()
    if not len(rows := at_most(model.lessons.labelled.features, ROWS)):
        return random.random((ROWS, model.width), np.float32)
    return np.concatenate([rows, 0.6 * rows + 0.4 * random.permutation(rows)])


def _run(path: Path, inputs: Iterator[np.ndarray]) -> dict[str, np.ndarray]:
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        found = [session.run(None, {session.get_inputs()[0].name: each}) for each in inputs]
    # Its errors have no common type.
    except Exception as error:
        raise WrongExport(one_line(error)[:200]) from error
    columns = map(np.concatenate, zip(*found, strict=True))
    return dict(zip((each.name for each in session.get_outputs()), columns, strict=True))


def _require_head(
    found: dict[str, np.ndarray], rows: np.ndarray, model: Classifier, among: str
) -> None:
    gaps = {}
    if "probabilities" in found:
        gaps["probabilities"] = found["probabilities"] - model.predict_proba(rows, among)
    else:
        scores = model.decision_function(rows, among)
        gaps["scores"] = (found["scores"] - scores) / (np.ptp(scores, axis=1, keepdims=True) + 1e-9)
    if "known" in found:
        gaps["known"] = found["known"] - model.known(rows, among)
    for name, gap in gaps.items():
        if not (worst := np.abs(gap).max()) <= TOLERANCE:
            raise WrongExport(f"its `{name}` is off by {worst:.2g}")


def _least_cosine(theirs: np.ndarray, ours: np.ndarray, model: Classifier) -> float:
    """For each encoder by itself, because one's vectors may be far longer than the other's."""
    border = model.width - (model.named.width if model.named else 0)
    parts = [each for each in (slice(border), slice(border, None)) if ours[:, each].size]
    return float(
        np.min(
            [
                (theirs[:, p] * ours[:, p]).sum(axis=1)
                / (np.linalg.norm(theirs[:, p], axis=1) * np.linalg.norm(ours[:, p], axis=1))
                for p in parts
            ]
        )
    )


def checked(
    path: Path,
    model: Classifier,
    among: str,
    is_quantized: bool,
    photographs: Sequence[Path],
    embedder: Embedder,
) -> str:
    """Raises `WrongExport`, or says what was compared."""
    if not model.provenance.image_encoders:
        rows = _sample_rows(model)
        _require_head(_run(path, iter([rows])), rows, model, among)
        return f"It answers as the model does on {len(rows):,} rows."
    samples = [] if photographs else [*_sample_pictures()]
    ours = model.features_of(photographs or samples, embedder)
    pixels = samples or (np.asarray(open_picture(each)) for each in photographs)
    found = _run(path, (each[None] for each in pixels))
    if not (cosine := _least_cosine(found["features"], ours, model)) >= LEAST_COSINE[is_quantized]:
        raise WrongExport(f"its vector of a picture has a cosine of only {cosine:.3f} with theirs")
    _require_head(found, found["features"], model, among)
    agrees = found["scores"].argmax(axis=1) == model.decision_function(ours, among).argmax(axis=1)
    if not photographs:
        return f"On sample pictures, its vectors' least cosine with the model's is {cosine:.4f}."
    return f"It gives the model's class for {agrees.sum():,} of {len(agrees):,} photographs."
