"""DIGITS: two-digit numbers made from scikit-learn's handwritten digits (UCI optdigits)."""

import numpy as np
from sklearn.datasets import load_digits

from common.data.dataset import Dataset, Examples, Source, checked_dataset

SEGMENTS = "abcdefg"
LIT_SEGMENTS = (
    "abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg",
)  # fmt: skip
TRAIN_ROWS, TEST_SEEN_ROWS, TEST_UNSEEN_ROWS = 50, 15, 50


def is_unseen(tens: int, units: int) -> bool:
    """Two diagonals of the 10 x 10 grid: each digit stays seen eight times in each position."""
    return (units - tens) % 10 in (3, 6)


def read_digits(test: bool = True) -> Dataset:
    images, digits = load_digits(return_X_y=True)
    # NumPy promises that this generator's stream never changes.
    random = np.random.RandomState(0)
    pools = [random.permutation(np.flatnonzero(digits == digit)) for digit in range(10)]
    train_pools = [pool[: 2 * len(pool) // 3] for pool in pools]
    test_pools = [pool[2 * len(pool) // 3 :] for pool in pools]

    def pairs(sources: list[np.ndarray], unseen: bool, count: int) -> Examples:
        numbers = [number for number in range(100) if is_unseen(*divmod(number, 10)) == unseen]
        left, right = (
            np.concatenate(
                [random.choice(sources[divmod(each, 10)[side]], count) for each in numbers]
            )
            for side in (0, 1)
        )
        pictures = np.concatenate(
            [images[side].reshape(-1, 8, 8) for side in (left, right)], axis=2
        )
        return Examples(pictures.reshape(-1, 128).astype(np.float32), np.repeat(numbers, count))

    lit = np.array([[segment in each for segment in SEGMENTS] for each in LIT_SEGMENTS], np.float32)
    return checked_dataset(
        "DIGITS",
        (
            pairs(train_pools, False, TRAIN_ROWS),
            pairs(test_pools, False, TEST_SEEN_ROWS * test),
            pairs(test_pools, True, TEST_UNSEEN_ROWS * test),
        ),
        np.hstack([np.repeat(lit, 10, axis=0), np.tile(lit, (10, 1))]),
        [f"{number:02}" for number in range(100)],
        [f"{side}_{segment}" for side in ("left", "right") for segment in SEGMENTS],
        Source("digits", withheld_seen_test=not test),
    )
