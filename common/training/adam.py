"""Adam with one fused update for each variable.

At these batch sizes the optimizer's memory traffic is a large part of a step, and
Keras's Adam passes over each variable several times.
"""

from collections.abc import Sequence

import keras
import tensorflow as tf

EPSILON = 1e-8


class Adam:
    """Algorithm 1 of Kingma and Ba, bound to its variables."""

    def __init__(
        self,
        variables: Sequence[keras.Variable],
        learning_rate: float,
        betas: tuple[float, float],
        weight_penalties: Sequence[float] | None = None,
    ) -> None:
        """`weight_penalties` adds the gradient of penalty / 2 * |variable|^2 to each update."""
        self.variables = [variable.value for variable in variables]
        self._learning_rate, self._betas = learning_rate, betas
        self._penalties = weight_penalties or [0.0] * len(variables)
        self._steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._means, self._squares = (
            [tf.Variable(tf.zeros_like(each), trainable=False) for each in self.variables]
            for _ in range(2)
        )

    @property
    def state(self) -> list[tf.Variable]:
        """For checkpoints. Even with beta1 = 0, the op's rounding involves the mean."""
        return [self._steps, *self._squares, *self._means]

    def apply(self, gradients: Sequence[tf.Tensor | None]) -> None:
        """Update each variable that has a gradient."""
        beta1, beta2 = self._betas
        step = tf.cast(self._steps.assign_add(1), tf.float32)
        under_xla = tf.__internal__.get_enclosing_xla_context() is not None
        if under_xla:
            # XLA copies a variable that the backward pass may still be reading. Making
            # each update depend on every gradient orders it last, so it happens in place.
            step += 0 * tf.add_n([each[(0,) * each.ndim] for each in gradients if each is not None])
        correction = tf.sqrt(1 - beta2**step)
        slots = zip(self.variables, self._means, self._squares, self._penalties, strict=True)
        for gradient, (variable, mean, square, penalty) in zip(gradients, slots, strict=True):
            if gradient is None:
                continue
            if penalty:
                gradient += penalty * variable
            if under_xla and not beta1:
                # XLA fuses this form itself, and it spares the pass over the mean.
                squared = square.assign(beta2 * square + (1 - beta2) * tf.square(gradient))
                size = tf.sqrt(squared) + EPSILON * correction
                variable.assign_sub(self._learning_rate * correction * gradient / size)
                continue
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=mean.handle,
                v=square.handle,
                beta1_power=beta1**step,
                beta2_power=beta2**step,
                lr=self._learning_rate,
                beta1=beta1,
                beta2=beta2,
                epsilon=EPSILON * correction,  # the op adds it before the bias correction
                grad=gradient,
            )
