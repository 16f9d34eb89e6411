"""Each epoch's losses, written for TensorBoard."""

from collections.abc import Callable
from pathlib import Path

import tensorflow as tf


def epoch_writer(folder: Path) -> Callable[[int, dict[str, float]], None]:
    writer = tf.summary.create_file_writer(str(folder))

    def write(epoch: int, values: dict[str, float]) -> None:
        with writer.as_default():
            for name, value in values.items():
                tf.summary.scalar(name, value, step=epoch)
        writer.flush()

    return write
