"""One answer from several: a frame's views, an event's frames, or a group's classes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from common.data.class_names import NO_CLASS, normalise
from common.data.rows import blocks
from common.embedding.embedder import Embedder
from common.embedding.pictures import WHOLE, Box, Picture
from common.model.record import Model

# A class of such a name is what a frame shows when it has no subject.
EMPTY = (NO_CLASS, "empty", "blank", "nothing")
AT_ONCE = 64
# Each is seen as the square around it, so on a landscape frame they overlap both ways.
QUARTERS = [(3 / 16 * across, down / 4, 1 / 4, 1 / 4) for down in range(4) for across in range(5)]


class Closest(NamedTuple):
    """`position` is the picture's among those given. No `box` is one in which none was detected."""

    position: int
    digest: str
    row: np.ndarray
    box: Box | None
    fit: float


def is_subject(name: str) -> bool:
    return normalise(name) not in EMPTY


def _fit(model: Model, rows: np.ndarray) -> np.ndarray:
    """How well each row shows a subject. Names tell that better than examples of whole frames."""
    if model.named:
        classes = [*dict.fromkeys(model.named.classes)]
        scores = model.named.logits(model.width, classes)(rows)
    else:
        classes, scores = [*model.head("all").classes], np.concatenate([*model.scores(rows, "all")])
    return np.max(scores, axis=1, where=[*map(is_subject, classes)], initial=-np.inf)


def eighths_of(quarter: Any) -> list[Box]:
    """Nine, which cover its square."""
    steps = [(x, y) for y in (-0.0125, 0.0625, 0.1375) for x in (0, 0.0625, 0.125)]
    corners = np.add(quarter[:2], steps).clip(0, 7 / 8).round(4)
    return [(*corner, 1 / 8, 1 / 8) for corner in corners.tolist()]


def closest(model: Model, paths: Sequence[Picture], embedder: Embedder) -> Iterator[Closest]:
    """The best of each readable picture's views. Only a few pictures are in memory at a time."""
    faults, encoders = dict[Picture, str](), model.provenance.image_encoders
    quiet = replace(embedder, on_unreadable=faults.__setitem__)

    def best_of(views: dict[int, Any]) -> list[Closest]:
        numbers, shown = [*views], [each or [WHOLE] for each in views.values()]
        found, best = quiet.images([paths[n] for n in numbers], *encoders, views=shown), []
        for kept in dict.fromkeys(found.kept.tolist()):
            own, boxes = np.flatnonzero(found.kept == kept), views[numbers[kept]] or [None]
            rows, digest = found.vectors[own], found.digests[own[0]]
            fits = _fit(model, rows) if embedder.tiles or len(own) > 1 else np.zeros(1)
            at = fits.argmax()
            best.append(Closest(numbers[kept], digest, rows[at].copy(), boxes[at], fits[at]))
        return best

    boxes_of, at_once = embedder.boxes_of or (lambda _: [WHOLE]), 4 if embedder.tiles else AT_ONCE
    with embedder.bar(paths) as bar:
        for block in map(range(len(paths)).__getitem__, blocks(len(paths), at_once)):
            scales = [best_of({n: boxes_of(paths[n]) for n in block})]
            if embedder.tiles:
                scales.append(best_of({each.position: QUARTERS for each in scales[0]}))
                scales.append(best_of({each.position: eighths_of(each.box) for each in scales[1]}))
            yield from (max(each, key=lambda e: e.fit) for each in zip(*scales, strict=True))
            bar.update(len(block))
    embedder.report(faults, paths)


def by_group(
    shares: np.ndarray, classes: Iterable[str], groups: Mapping[str, str]
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's likeliest group, and its probability. A class that is in none stands alone."""
    names, owners = np.unique([groups.get(normalise(n), n) for n in classes], return_inverse=True)
    sums = np.stack([shares[:, owners == each].sum(axis=1) for each in range(len(names))], axis=1)
    return names.astype(object)[sums.argmax(axis=1)], sums.max(axis=1).clip(max=1)


def by_event(
    shares: np.ndarray, events: np.ndarray, has_subject: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """For each frame, the mean probabilities of its event, weighted by `known`.

    An animal is often in one frame of several, so the empty ones count only where all are.
    """
    pooled = np.empty_like(shares)
    for own in events == np.unique(events)[:, None]:
        rows = own & has_subject if has_subject[own].any() else own
        pooled[own] = np.average(shares[rows], axis=0, weights=known[rows].clip(0) + 1e-9)
    return pooled
