"""Fitted transforms. Each applies to NumPy rows, and lays itself out in stock Keras layers."""

from dataclasses import dataclass
from typing import Protocol

import keras
import numpy as np
from keras import KerasTensor, ops

from common.data.rows import blocks, view


class Step(Protocol):
    def __call__(self, rows: np.ndarray) -> np.ndarray: ...

    def layers(self, rows: KerasTensor) -> KerasTensor: ...


@dataclass(frozen=True)
class Affine:
    """rows @ weights + offset."""

    weights: np.ndarray
    offset: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weights + self.offset

    def layers(self, rows: KerasTensor) -> KerasTensor:
        layer = keras.layers.Dense(
            self.weights.shape[1], kernel_initializer="zeros", dtype="float32"
        )
        outputs = layer(rows)
        layer.set_weights([self.weights, self.offset])
        return outputs


@dataclass(frozen=True)
class Rescale:
    """rows * scale + offset, column by column."""

    scale: np.ndarray
    offset: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.scale + self.offset

    def layers(self, rows: KerasTensor) -> KerasTensor:
        # Not Rescaling, which takes a vector for an image's channels under channels_first.
        return rows * self.scale.astype(np.float32) + self.offset.astype(np.float32)


@dataclass(frozen=True)
class SignedPower:
    """sign(rows) |rows|^exponent, with an exponent for each column."""

    exponents: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.sign(rows) * np.abs(rows) ** self.exponents

    def layers(self, rows: KerasTensor) -> KerasTensor:
        return ops.sign(rows) * ops.power(ops.abs(rows), self.exponents)


@dataclass(frozen=True)
class Select:
    columns: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self.columns]

    def layers(self, rows: KerasTensor) -> KerasTensor:
        return ops.take(rows, self.columns, axis=1)


@dataclass(frozen=True)
class UnitLength:
    """Rows of length 1, after a signed square root if `root`. A zero row stays zero."""

    root: bool

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if self.root:
            rows = np.sign(rows) * np.sqrt(np.abs(rows))
        return rows / np.sqrt(np.square(rows).sum(axis=1, keepdims=True) + 1e-30)

    def layers(self, rows: KerasTensor) -> KerasTensor:
        if self.root:
            rows = ops.sign(rows) * ops.sqrt(ops.abs(rows))
        return rows / ops.sqrt(ops.sum(ops.square(rows), axis=1, keepdims=True) + 1e-30)


@dataclass(frozen=True)
class Rbf:
    """exp(-gamma |row - centre|^2) for each centre."""

    centres: np.ndarray
    gamma: float

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        closeness = self._linear_part()(rows) - np.square(rows).sum(axis=1, keepdims=True)
        return np.exp(self.gamma * closeness)

    def layers(self, rows: KerasTensor) -> KerasTensor:
        lengths = ops.sum(ops.square(rows), axis=1, keepdims=True)
        return ops.exp(self.gamma * (self._linear_part().layers(rows) - lengths))

    def _linear_part(self) -> Affine:
        return nearness_to(self.centres)


def nearness_to(points: np.ndarray) -> Affine:
    """|row|^2 - |row - point|^2 for each point, which is affine in the row."""
    # In a layer's own order, which saves a copy where the points are all the training rows.
    doubled = np.multiply(2, points.T, order="C")
    return Affine(doubled, -np.einsum("ij,ij->i", points, points))


class Chain:
    """Steps in order. Without any, the identity."""

    def __init__(self, *steps: Step) -> None:
        self.steps: tuple[Step, ...] = tuple(
            each for step in steps for each in (step.steps if isinstance(step, Chain) else [step])
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Works in blocks, so that only the result is ever as long as the input."""
        if not self.steps:
            return rows
        result = np.empty((len(rows), self._apply(rows[:1]).shape[1]), np.float32)
        for block in blocks(len(rows)):
            result[block] = self._apply(rows[block])
        return result

    def view(self, rows: np.ndarray) -> np.ndarray:
        """The same, but a large result is computed only as its rows are read."""
        return view(rows, function=self._apply) if self.steps else rows

    def _apply(self, rows: np.ndarray) -> np.ndarray:
        for step in self.steps:
            rows = step(rows)
        return rows

    def layers(self, rows: KerasTensor) -> KerasTensor:
        for step in self.steps:
            rows = step.layers(rows)
        return rows

    def model(self, width: int, name: str) -> keras.Model:
        inputs = keras.Input((width,))
        return keras.Model(
            inputs, keras.layers.Identity(dtype="float32")(self.layers(inputs)), name=name
        )
