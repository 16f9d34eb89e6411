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
from common.features.archives import read_archive, write_archive
from common.features.network import Network
from common.features.steps import Chain
from common.files import atomic, read_json, write_json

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
    """A finished stage: its models, as in a `Fit`, and the record of its training."""

    transform: Chain
    generator: keras.Model | None
    record: StageRecord
    scores: Chain | None = None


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

    def finish(self, record: Mapping[str, object], trained: Trained | None = None) -> None:
        if trained:
            generator = None if trained.generator is None else Network(trained.generator)
            with atomic(self._path("-models.npz")) as partial:
                write_archive(partial, (trained.transform, generator, trained.scores))
        write_json(self._path(".json"), record)
        self._path(".npz").unlink(missing_ok=True)

    def trained(self) -> Trained:
        if not (path := self._path("-models.npz")).exists():
            raise UserError(
                f"{self._path('.json')} has lost its models; delete it to redo that stage"
            )
        transform, generator, scores = read_archive(path)
        return Trained(transform, generator and generator.model(), self.record(), scores)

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
