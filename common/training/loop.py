"""The training loop: epochs, the validation probe, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

import numpy as np

from common.data.dataset import Examples
from common.errors import OutOfTime, UserError, note
from common.progress import progress_bar
from common.randomness import Seed
from common.training.checkpoints import Stage, StageRecord
from common.training.gan import Gan
from common.training.stepper import MAX_STEPS_PER_CALL, stepper_for

# Short calls keep the progress bar, Ctrl-C and checkpoints responsive.
SECONDS_PER_CALL = 1.0
# An epoch of small data is a few updates, and a probe after each would take most of the time.
UPDATES_PER_PROBE = 25
# A model that has not begun to learn after this many updates is given up.
LONGEST_START = 5000
# With neither a probe nor a number of epochs, training lasts this many times the patience.
UNVALIDATED_PATIENCES = 3


@dataclass(frozen=True)
class Schedule:
    """With a probe, training stops after `patience_updates` without a gain in it.

    They count from when `is_learning` first holds, which is given the probe's score.
    `patience_epochs` overrides them.
    """

    epochs: int | None
    batch_size: int
    jit_compile: bool
    patience_updates: int
    patience_epochs: int | None = None
    probe: Callable[[], float] | None = None
    is_learning: Callable[[float], bool] = lambda _: True
    on_epoch: Callable[[int, dict[str, float]], None] | None = None
    # On the clock of time.monotonic.
    deadline: float = math.inf
    # 0 lets an epoch be a whole pass.
    max_epoch_updates: int = 0
    min_gain: float = 0.0


@dataclass
class Progress:
    loss_sums: list[float]
    updates: int = 0
    seconds: float = 0.0
    compile_seconds: float = 0.0
    best_epoch: int = 0
    is_learning: bool = False
    history: list[dict[str, float]] = field(default_factory=list)


class Loop:
    """Trains `gan` from wherever `stage` last saved it."""

    def __init__(
        self, gan: Gan, examples: Examples, schedule: Schedule, stage: Stage, seed: Seed
    ) -> None:
        self._gan, self._schedule, self._stage = gan, schedule, stage
        whole_pass = math.ceil(len(examples.labels) / schedule.batch_size)
        self._epoch_updates = min(whole_pass, schedule.max_epoch_updates or whole_pass)
        patience = math.ceil(schedule.patience_updates / self._epoch_updates)
        self._patience, self._epochs = schedule.patience_epochs or patience, schedule.epochs
        if not (schedule.probe or schedule.epochs):
            updates = UNVALIDATED_PATIENCES * schedule.patience_updates
            self._epochs = math.ceil(updates / self._epoch_updates)
        is_open_ended = not (schedule.epochs or schedule.patience_epochs)
        self._epochs_per_probe = max(is_open_ended * UPDATES_PER_PROBE // self._epoch_updates, 1)
        data = (examples.features, examples.labels)
        self._stepper = stepper_for(gan, data, schedule.batch_size, seed, schedule.jit_compile)
        self._progress = Progress([])
        self._best_weights: list[np.ndarray] = []
        if saved := stage.load_state():
            self._progress, arrays = Progress(**saved[0]), saved[1]
            for variable, array in zip(gan.state, arrays, strict=False):
                variable.assign(array)
            self._best_weights = arrays[len(gan.state) :]
            note(f"Resuming {stage.name} at update {self._progress.updates}")

    def run(self) -> StageRecord:
        """Leave the last weights, or the probe's best, in `gan.released`. Returns the record."""
        progress, count = self._progress, 1
        state_bytes = sum(each.shape.num_elements() * each.dtype.size for each in self._gan.state)
        start = time.perf_counter()
        self._stepper.run(0, 0)
        progress.compile_seconds += (compiling := time.perf_counter() - start)
        progress.seconds += compiling
        names = self._stepper.loss_names
        progress.loss_sums = progress.loss_sums or [0.0] * len(names)
        total = self._epochs and self._epochs * self._epoch_updates
        with progress_bar(self._stage.name, total, "update", progress.updates) as bar:
            while not self._finished():
                if time.monotonic() > self._schedule.deadline:
                    raise OutOfTime
                count = min(count, self._epoch_updates - progress.updates % self._epoch_updates)
                losses, seconds = self._advance(count)
                shown = [name for name in self._gan.headline_losses if name in names] or names[:3]
                bar.set_postfix({name: f"{losses[name]:.3g}" for name in shown}, refresh=False)
                bar.update(count)
                count = min(math.ceil(count * SECONDS_PER_CALL / seconds), MAX_STEPS_PER_CALL)
                if progress.updates % self._epoch_updates == 0:
                    self._end_epoch()
                if self._stage.is_due(state_bytes):
                    arrays = [variable.numpy() for variable in self._gan.state]
                    self._stage.save_state(asdict(progress), arrays + self._best_weights)
        if self._best_weights:
            self._gan.released.set_weights(self._best_weights)
        return StageRecord(
            updates=progress.updates,
            seconds=progress.seconds,
            compile_seconds=progress.compile_seconds,
            best_epoch=progress.best_epoch,
            history=progress.history,
        )

    def _finished(self) -> bool:
        progress, epochs = self._progress, len(self._progress.history)
        has_had_its_start = progress.is_learning or progress.updates >= LONGEST_START
        stalled = progress.best_epoch > 0 and epochs - progress.best_epoch >= self._patience
        return epochs == self._epochs or (has_had_its_start and stalled)

    def _advance(self, count: int) -> tuple[dict[str, float], float]:
        progress, names = self._progress, self._stepper.loss_names
        start = time.perf_counter()
        log = self._stepper.run(progress.updates, count)
        seconds = time.perf_counter() - start
        if len(bad := np.argwhere(~np.isfinite(log))):
            raise UserError(
                f"the {names[bad[0, 1]]} loss turned NaN or infinite at update "
                f"{progress.updates + bad[0, 0] + 1} of {self._stage.name}; "
                "try a lower --learning_rate"
            )
        # Added one step at a time, so that the sums do not depend on the steps per call.
        progress.loss_sums = np.vstack([progress.loss_sums, log]).cumsum(axis=0)[-1].tolist()
        progress.updates += count
        progress.seconds += seconds
        return dict(zip(names, log.mean(axis=0), strict=True)), seconds

    def _end_epoch(self) -> None:
        progress = self._progress
        means = (total / self._epoch_updates for total in progress.loss_sums)
        row = dict(zip(self._stepper.loss_names, means, strict=True))
        progress.history.append(row)
        progress.loss_sums = [0.0] * len(row)
        if self._schedule.probe and len(progress.history) % self._epochs_per_probe == 0:
            row["probe"] = self._schedule.probe()
            if not progress.is_learning and self._schedule.is_learning(row["probe"]):
                # Whatever it scored before was luck.
                progress.is_learning, progress.best_epoch = True, 0
            best, min_gain = progress.best_epoch, self._schedule.min_gain
            if not best or row["probe"] > progress.history[best - 1]["probe"] + min_gain:
                progress.best_epoch = len(progress.history)
                self._best_weights = self._gan.released.get_weights()
        if self._schedule.on_epoch:
            self._schedule.on_epoch(len(progress.history), row)
