"""What the parts of a training step need to know about the step that is being traced."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import tensorflow as tf


@dataclass
class StepContext:
    """`share` is this replica's part of the batch, where there are several replicas."""

    training: bool = True
    under_xla: bool = False
    share: tf.Tensor | None = None
    objective: tf.Tensor | None = None
    draws: int = 0
    finished: bool = False

    def batch_rows(self, part: tf.Tensor) -> tf.Tensor:
        """The size of the whole batch, of which this replica has the rows `part`."""
        rows = tf.cast(row_count(part), tf.float32)
        return rows if self.share is None else rows / self.share


# Each replica traces in a thread of its own, and so has its own value.
_CURRENT: ContextVar[StepContext | None] = ContextVar("step", default=None)


def current_step() -> StepContext:
    """Outside any step, as when `train_step` is called by hand, a plain training one."""
    return _CURRENT.get() or StepContext()


@contextmanager
def within(step: StepContext) -> Iterator[StepContext]:
    token = _CURRENT.set(step)
    try:
        yield step
    finally:
        _CURRENT.reset(token)


def row_count(rows: tf.Tensor) -> int | tf.Tensor:
    """A number where the shape is known, which lets XLA fold the slices made from it."""
    return tf.shape(rows)[0] if rows.shape[0] is None else rows.shape[0]
