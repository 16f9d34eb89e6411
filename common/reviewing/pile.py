"""The pictures under review, as they are embedded."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from common.data.given_pictures import Picture
from common.embedding.embedder import Embedder
from common.randomness import Seed

FEWEST_AT_ONCE, MOST_AT_ONCE = 16, 2048


@dataclass(frozen=True)
class Pile:
    """A row for each distinct picture. Copies of one picture share it, and so share an answer."""

    digests: Sequence[str]
    files: Sequence[Sequence[Path]]
    features: np.ndarray

    @cached_property
    def rows(self) -> dict[str, int]:
        return {digest: row for row, digest in enumerate(self.digests)}


@dataclass
class Progress:
    """`unreadable` has the reason for each such file."""

    total: int
    done: int = 0
    unreadable: dict[Picture, str] = dataclasses.field(default_factory=dict)


def growing(paths: Sequence[Path], embedder: Embedder, progress: Progress) -> Iterator[Pile | None]:
    """Yields after each few files: the pile so far if it has doubled or is whole, and else None.

    The order is random, so that an unfinished pile is a fair sample of the whole.
    """
    embedder = dataclasses.replace(embedder, on_unreadable=progress.unreadable.__setitem__)
    waiting = [paths[each] for each in Seed(0).numpy().permutation(len(paths))]
    files, vectors = dict[str, list[Path]](), dict[str, np.ndarray]()
    count, published = FEWEST_AT_ONCE, 0
    while some := waiting[progress.done : progress.done + count]:
        start, found = time.monotonic(), embedder.images(some)
        for row, digest, vector in zip(found.kept, found.digests, found.vectors, strict=True):
            files.setdefault(digest, []).append(some[row])
            vectors[digest] = vector
        progress.done += len(some)
        # Cached files go by quickly.
        count = min(2 * count, MOST_AT_ONCE) if time.monotonic() - start < 1 else FEWEST_AT_ONCE
        if files and (len(files) >= 2 * published or progress.done == len(paths)):
            order, published = sorted(files, key=lambda digest: min(files[digest])), len(files)
            rows = np.array([vectors[digest] for digest in order])
            yield Pile(order, [sorted(files[digest]) for digest in order], rows)
        else:
            yield None
