"""A run's checkpoints: finished stages, and the state of the stage in progress."""

import json
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from common.errors import UserError, one_line
from common.files import atomic, read_json, write_json
from common.training.saved_models import load_model, save_model

TIME_SHARE = 0.025
ASSUMED_BYTES_PER_SECOND = 2e8


@dataclass(frozen=True)
class Trained:
    """A finished stage: two stock Keras models and the record of its training."""

    transform: keras.Model
    generator: keras.Model
    record: dict[str, Any]


class Stage:
    """The files of one stage. Its record is written last, and marks it as finished."""

    def __init__(self, folder: Path, name: str, least_seconds: float = 0) -> None:
        self.name, self._folder, self._least_seconds = name, folder, least_seconds
        self._saved_at = time.monotonic()
        self._cost: float | None = None

    def _path(self, ending: str) -> Path:
        return self._folder / f"{self.name}{ending}"

    def record(self) -> dict[str, Any] | None:
        return read_json(self._path(".json")) if self._path(".json").exists() else None

    def finish(self, record: dict[str, Any], **models: keras.Model) -> None:
        for name, model in models.items():
            save_model(model, self._path(f"-{name}.keras"))
        write_json(self._path(".json"), record)
        self._path(".npz").unlink(missing_ok=True)

    def trained(self) -> Trained:
        transform, generator = (
            load_model(self._path(f"-{name}.keras")) for name in ("transform", "generator")
        )
        return Trained(transform, generator, read_json(self._path(".json")))

    def is_due(self, size: int) -> bool:
        """Whether a checkpoint of `size` bytes would keep saving under TIME_SHARE of the time."""
        cost = size / ASSUMED_BYTES_PER_SECOND if self._cost is None else self._cost
        wait = max(self._least_seconds, cost / TIME_SHARE) if self._least_seconds else 0
        return time.monotonic() - self._saved_at >= wait

    def save_state(self, progress: dict[str, Any], arrays: list[np.ndarray]) -> None:
        start = time.monotonic()
        with atomic(self._path(".npz")) as partial:
            np.savez(partial, np.array(json.dumps(progress)), *arrays)
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - start

    def load_state(self) -> tuple[dict[str, Any], list[np.ndarray]] | None:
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
