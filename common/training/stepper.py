"""Many training steps in one compiled call."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from common.data.dataset import blocks
from common.training.randomness import Seed, batch_rows

MAX_STEPS_PER_CALL = 128

Step = Callable[[tuple[tf.Tensor, tf.Tensor]], dict[str, tf.Tensor]]


def _on_device(rows: np.ndarray) -> tf.Tensor:
    """Filled in blocks, because tf.constant holds two copies of its array while it converts."""
    tensor, numbers = tf.zeros(rows.shape, rows.dtype), np.arange(len(rows), dtype=np.int32)
    for block in blocks(len(rows)):
        tensor = tf.raw_ops.InplaceUpdate(x=tensor, i=numbers[block], v=rows[block])
    return tensor


class Stepper:
    """Feeds `step` with (features, labels) batches and collects the losses that it names.

    If `streamed`, only each call's rows go to the device, which saves a copy of the data.
    """

    def __init__(
        self,
        step: Step,
        loss_names: tuple[str, ...],
        data: tuple[np.ndarray, np.ndarray],
        rows_per_step: int,
        seed: Seed,
        jit_compile: bool,
        streamed: bool = False,
    ) -> None:
        self._features = data[0] if streamed else _on_device(data[0])
        self._labels = data[1].astype(np.int64) if streamed else tf.constant(data[1], tf.int64)
        self._streamed = streamed
        self._rows_per_step, self._seed = rows_per_step, seed

        def steps(
            features: tf.Tensor, labels: tf.Tensor, rows: tf.Tensor, count: tf.Tensor
        ) -> tf.Tensor:
            def body(index: tf.Tensor, log: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                batch = tf.gather(rows, index)
                losses = step((tf.gather(features, batch), tf.gather(labels, batch)))
                row = tf.stack([losses[name] for name in loss_names])
                return index + 1, tf.where(tf.range(MAX_STEPS_PER_CALL)[:, None] == index, row, log)

            start = (tf.constant(0), tf.zeros((MAX_STEPS_PER_CALL, len(loss_names))))
            # The count is a tensor and the rows are padded, so XLA compiles once.
            return tf.while_loop(lambda i, _: i < count, body, start, parallel_iterations=1)[1]

        # A streamed call brings as many rows as it uses, and a new number must not trace again.
        held = None if streamed else len(data[1])
        signature = (
            tf.TensorSpec((held, data[0].shape[1]), data[0].dtype),
            tf.TensorSpec((held,), tf.int64),
            tf.TensorSpec((MAX_STEPS_PER_CALL, rows_per_step), tf.int32),
            tf.TensorSpec((), tf.int32),
        )
        self.compiled = tf.function(steps, signature, jit_compile=jit_compile, autograph=False)

    def run(self, first_step: int, count: int) -> np.ndarray:
        """Take up to MAX_STEPS_PER_CALL steps, and return each one's losses. 0 only compiles."""
        rows = np.zeros((MAX_STEPS_PER_CALL, self._rows_per_step), np.int32)
        if count:
            size = self._rows_per_step
            rows[:count] = batch_rows(self._seed, len(self._labels), size, first_step, count)
        features, labels = self._features, self._labels
        if self._streamed:
            used = rows[:count].ravel()
            features, labels = tf.constant(features[used]), tf.constant(labels[used])
            rows = np.arange(rows.size, dtype=np.int32).reshape(rows.shape)
        log = self.compiled(features, labels, tf.constant(rows), tf.constant(count))
        return log.numpy()[:count]
