"""Running means of whatever losses a step returns."""

import keras
import tensorflow as tf

from common.errors import UserError

MAX_LOSSES = 64


def as_row(losses: dict[str, tf.Tensor]) -> tf.Tensor:
    """Of a fixed width, so that nothing needs to know a step's losses before it is traced."""
    if len(losses) > MAX_LOSSES:
        raise UserError(f"a step may log {MAX_LOSSES} losses, not {len(losses)}")
    values = [tf.reshape(tf.cast(loss, tf.float32), ()) for loss in losses.values()]
    return tf.pad(tf.stack(values), [[0, MAX_LOSSES - len(values)]])


class LossMeans(keras.metrics.Metric):
    def __init__(self) -> None:
        super().__init__(dtype="float32", name="loss")
        self.sums = self.add_variable((MAX_LOSSES,), "zeros", name="sums")
        self.rows = self.add_variable((), "zeros", name="rows")
        self.names: tuple[str, ...] = ()

    def update_state(self, losses: dict[str, tf.Tensor], rows: tf.Tensor) -> None:
        self.names = tuple(losses)
        self.sums.assign_add(rows * as_row(losses))
        self.rows.assign_add(rows)

    def result(self) -> dict[str, tf.Tensor]:
        means = tf.math.divide_no_nan(self.sums.value, self.rows.value)
        return {name: means[position] for position, name in enumerate(self.names)}
