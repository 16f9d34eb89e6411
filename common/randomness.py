"""All randomness, as pure functions of (seed, stage, step).

Nothing here has a state to checkpoint, so a resumed run draws what an unbroken one does.
"""

import zlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np


@dataclass(frozen=True)
class Seed:
    """A run's seed and the path of stage names that leads to one use of it."""

    root: int
    path: tuple[str | int, ...] = ()

    def child(self, *names: str | int) -> "Seed":
        return Seed(self.root, self.path + names)

    def numpy(self) -> np.random.Generator:
        key = [zlib.crc32(str(name).encode()) for name in self.path]
        return np.random.default_rng(np.random.SeedSequence(self.root, spawn_key=key))

    def integer(self) -> int:
        return int(self.numpy().integers(2**31))


@lru_cache(maxsize=2)
def _shuffled(seed: Seed, rows: int) -> np.ndarray:
    return seed.numpy().permutation(rows).astype(np.int32)


def batch_rows(seed: Seed, rows: int, size: int, first_step: int, steps: int) -> np.ndarray:
    """The `size` rows of each step, cut from an endless series of shuffles of the data."""
    start, stop = first_step * size, (first_step + steps) * size
    parts = [
        _shuffled(seed.child(lap), rows)[max(start - lap * rows, 0) : stop - lap * rows]
        for lap in range(start // rows, -(-stop // rows))
    ]
    return np.concatenate(parts).reshape(steps, size)
