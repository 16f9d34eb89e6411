"""Keras optimizers bound to the networks that they train, and a faster Adam."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from common.errors import UserError
from common.training.step import current_step

Trained: TypeAlias = keras.Layer | keras.Variable
EPSILON = 1e-8


class Updater:
    """One optimizer and its variables. `Gan.compile` may put another optimizer in its place."""

    def __init__(
        self,
        trained: Sequence[Trained],
        optimizer: keras.Optimizer,
        penalised: Sequence[tuple[keras.Variable, float]] = (),
    ) -> None:
        """Each of `penalised` adds the gradient of penalty / 2 * |variable|^2 to the update."""
        self._trained = list(trained)
        self._penalties = {id(variable): penalty for variable, penalty in penalised}
        self.use(optimizer)

    def _trainable(self) -> list[keras.Variable]:
        groups = (e.weights if isinstance(e, keras.Layer) else [e] for e in self._trained)
        return [weight for group in groups for weight in group if weight.trainable]

    def use(self, optimizer: keras.Optimizer | None) -> None:
        """None keeps the optimizer and its state, unless other weights are trainable by now."""
        trainable = self._trainable()
        if optimizer is None:
            if self.trains(trainable):
                return
            optimizer = clone(self.optimizer)
        self.optimizer: keras.Optimizer = optimizer
        self.weights: list[keras.Variable] = trainable
        if not optimizer.built:
            optimizer.build(trainable)

    def trains(self, weights: Sequence[keras.Variable]) -> bool:
        return list(map(id, weights)) == list(map(id, self.weights))

    @property
    def variables(self) -> list[tf.Variable]:
        """What `apply` takes the gradients of."""
        return [weight.value for weight in self.weights]

    @property
    def state(self) -> list[tf.Variable]:
        return [variable.value for variable in self.optimizer.variables]

    def minimize(self, tape: tf.GradientTape, objective: tf.Tensor) -> None:
        """One update on `objective`, with whatever regularisers the networks' layers have."""
        if not current_step().training or not self.weights:
            return
        with tape:
            layers = (each for each in self._trained if isinstance(each, keras.Layer))
            objective = sum((loss for layer in layers for loss in layer.losses), objective)
        self.apply(tape.gradient(objective, self.variables))

    def apply(self, gradients: Sequence[tf.Tensor | None]) -> None:
        """Update each variable that has a gradient. An evaluation updates nothing."""
        step = current_step()
        pairs = [pair for pair in zip(gradients, self.weights, strict=True) if pair[1].trainable]
        if not step.training or not pairs:
            return
        weights = [weight for gradient, weight in pairs if gradient is not None]
        found = [tf.convert_to_tensor(each) for each, _ in pairs if each is not None]
        if not found:
            raise UserError(
                f"no gradient reaches {pairs[0][1].path}: a network that was replaced after "
                "the model was made is not trained; hand it to the constructor"
            )
        if step.under_xla:
            # XLA copies a variable that the backward pass may still be reading. Making
            # each update depend on every gradient orders it last, so it happens in place.
            nothing = 0 * tf.add_n([each[(0,) * each.shape.rank] for each in found])
            found = [each + nothing for each in found]
        for position, weight in enumerate(weights):
            if penalty := self._penalties.get(id(weight)):
                found[position] += penalty * weight.value
        # Keras sums the replicas' gradients, and divides by an optimizer's loss scale.
        scaled = (each if step.share is None else each * step.share for each in found)
        self.optimizer.apply([self.optimizer.scale_loss(each) for each in scaled], weights)


def clone(optimizer: keras.Optimizer) -> keras.Optimizer:
    """The same kind and configuration, without the state."""
    # A schedule is shared as it is: it has no state, and a user's own may have no config.
    rate = optimizer._learning_rate
    try:
        optimizer._learning_rate = None
        config = optimizer.get_config()
    finally:
        optimizer._learning_rate = rate
    if "learning_rate" in config:
        config["learning_rate"] = float(rate) if isinstance(rate, keras.Variable) else rate
    copy = type(optimizer).from_config(config)
    for name in ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern"):
        if hasattr(optimizer, name):
            setattr(copy, name, getattr(optimizer, name))
    return copy


class OptimizerGroup(keras.optimizers.Optimizer):
    """Every network's optimizer, as the one that Keras's callbacks and files expect.

    Its learning rate is the first optimizer's. Setting it moves the others in proportion.
    """

    def __init__(self, updaters: Mapping[str, Updater]) -> None:
        super().__init__(learning_rate=0.0, name="optimizers")
        self._updaters = dict(updaters)
        self._ratios = dict.fromkeys(updaters, 1.0)
        self.built = True

    def __getitem__(self, name: str) -> keras.Optimizer:
        return self._updaters[name].optimizer

    @property
    def _first(self) -> Updater:
        return next(iter(self._updaters.values()))

    @property
    def learning_rate(self) -> Any:
        return self._first.optimizer.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        # At a rate of zero, as in a warm-up, the proportions are the last ones known.
        if first := float(self.learning_rate):
            self._ratios = {name: float(self[name].learning_rate) / first for name in self._ratios}
        for name, ratio in self._ratios.items():
            self[name].learning_rate = float(rate) * ratio

    @property
    def iterations(self) -> keras.Variable:
        return self._first.optimizer.iterations

    @property
    def variables(self) -> list[keras.Variable]:
        return [variable for name in self._updaters for variable in self[name].variables]

    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()) != len(self.variables):
            raise UserError("the file holds the state of other optimizers: compile as it was")
        super().load_own_variables(store)

    def finalize_variable_values(self, var_list: Any) -> None:
        for updater in self._updaters.values():
            updater.optimizer.finalize_variable_values(updater.weights)

    def get_config(self) -> dict[str, Any]:
        return {name: keras.optimizers.serialize(self[name]) for name in self._updaters}


@keras.saving.register_keras_serializable("zsl_tf")
class FusedAdam(keras.optimizers.Adam):
    """Algorithm 1 of Kingma and Ba. Unlike Keras's, epsilon follows the bias correction.

    Each variable has one fused update: at these batch sizes the optimizer's memory traffic is a
    large part of a step, and Keras's Adam passes over each variable several times.
    """

    def __init__(self, learning_rate: Any = 1e-4, epsilon: float = EPSILON, **options: Any) -> None:
        super().__init__(learning_rate, epsilon=epsilon, **options)

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: Any) -> None:
        if self.amsgrad or variable.dtype != tf.float32:
            return super().update_step(gradient, variable, learning_rate)
        index, beta1, beta2 = self._get_variable_index(variable), self.beta_1, self.beta_2
        mean, square = self._momentums[index].value, self._velocities[index].value
        rate = tf.cast(learning_rate, tf.float32)
        step = tf.cast(self.iterations + 1, tf.float32)
        correction = tf.sqrt(1 - beta2**step)
        if current_step().under_xla and not beta1:
            # XLA fuses this form itself, and it spares the pass over the mean.
            squared = square.assign(beta2 * square + (1 - beta2) * tf.square(gradient))
            size = tf.sqrt(squared) + self.epsilon * correction
            variable.assign_sub(rate * correction * gradient / size)
            return None
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=mean.handle,
            v=square.handle,
            beta1_power=beta1**step,
            beta2_power=beta2**step,
            lr=rate,
            beta1=beta1,
            beta2=beta2,
            epsilon=self.epsilon * correction,  # the op adds it before the bias correction
            grad=gradient,
        )
        return None
