"""A run's checkpoints: finished stages, and the state of the stage in progress."""

import json
import time
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import keras
import numpy as np

from common.errors import UserError, one_line
from common.files import atomic, read_json, write_json
from common.training.saved_models import load_model, save_checkpoint

TIME_SHARE = 0.025
ASSUMED_BYTES_PER_SECOND = 2e8


class StageRecord(TypedDict, total=False):
    """Empty for a method that trains no GAN."""

    updates: int
    seconds: float
    compile_seconds: float
    best_epoch: int
    history: list[dict[str, float]]
    variance_ratio: float | None
    unmatched_variance_ratio: float | None
    networks: dict[str, list[int]]
    noise_size: int
    at_chance: bool


@dataclass(frozen=True)
class Trained:
    """A finished stage: its stock Keras models and the record of its training."""

    transform: keras.Model
    generator: keras.Model | None
    record: StageRecord
    scores: keras.Model | None = None


class Stage:
    """The files of one stage. Its record is written last, and marks it as finished."""

    def __init__(self, folder: Path, name: str, least_seconds: float = 0) -> None:
        self.name, self._folder, self._least_seconds = name, folder, least_seconds
        self._saved_at = time.monotonic()
        self._cost: float | None = None

    def _path(self, ending: str) -> Path:
        return self._folder / f"{self.name}{ending}"

    def record(self) -> Any:
        return read_json(self._path(".json")) if self._path(".json").exists() else None

    def finish(self, record: Mapping[str, object], **models: keras.Model | None) -> None:
        for name, model in models.items():
            if model is not None:
                save_checkpoint(model, self._path(f"-{name}.keras"))
        write_json(self._path(".json"), record)
        self._path(".npz").unlink(missing_ok=True)

    def trained(self) -> Trained:
        transform, generator, scores = (
            load_model(path) if (path := self._path(f"-{name}.keras")).exists() else None
            for name in ("transform", "generator", "scores")
        )
        if transform is None or (generator is None and scores is None):
            raise UserError(
                f"{self._path('.json')} has lost its models; delete it to redo that stage"
            )
        return Trained(transform, generator, read_json(self._path(".json")), scores)

    def is_due(self, size: int) -> bool:
        """Whether a checkpoint of `size` bytes would keep saving under TIME_SHARE of the time."""
        cost = size / ASSUMED_BYTES_PER_SECOND if self._cost is None else self._cost
        wait = max(self._least_seconds, cost / TIME_SHARE) if self._least_seconds else 0
        return time.monotonic() - self._saved_at >= wait

    def save_state(self, progress: Mapping[str, object], arrays: list[np.ndarray]) -> None:
        start = time.monotonic()
        with atomic(self._path(".npz")) as partial:
            np.savez(partial, np.array(json.dumps(progress)), *arrays)
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - start

    def load_state(self) -> tuple[Any, list[np.ndarray]] | None:
        path = self._path(".npz")
        if not path.exists():
            return None
        try:
            with np.load(path) as stored:
                progress, *arrays = stored.values()
        except (zipfile.BadZipFile, ValueError, EOFError) as error:
            raise UserError(
                f"{path} is damaged ({one_line(error)}); delete it to redo that stage"
            ) from error
        return json.loads(progress.item()), arrays
