"""One thread embeds, so that the pictures of concurrent requests share its batches."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from common.data.given_pictures import Picture


class Batcher:
    """Nothing waits for company: a batch is whatever came while the last one ran."""

    def __init__(self, embed: Callable[[list[Picture]], np.ndarray], size: int) -> None:
        self._embed, self._size = embed, size
        self._waiting: deque[tuple[Picture, Future[np.ndarray]]] = deque()
        self._lock, self._worker = threading.Lock(), ThreadPoolExecutor(1)

    def submit(self, pictures: list[Picture]) -> list[Future[np.ndarray]]:
        """A future row of features for each picture."""
        rows = [Future[np.ndarray]() for _ in pictures]
        with self._lock:
            self._waiting += zip(pictures, rows, strict=True)
        self._worker.submit(self._work)
        return rows

    def _work(self) -> None:
        while self._waiting:
            with self._lock:
                taken = [
                    self._waiting.popleft() for _ in range(min(self._size, len(self._waiting)))
                ]
            self._run([each for each in taken if each[1].set_running_or_notify_cancel()])

    def _run(self, batch: list[tuple[Picture, Future[np.ndarray]]]) -> None:
        try:
            rows = self._embed([picture for picture, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
                return
            # So that one bad picture fails only its own request.
            for each in batch:
                self._run([each])
        else:
            for (_, future), row in zip(batch, rows, strict=True):
                future.set_result(row)
