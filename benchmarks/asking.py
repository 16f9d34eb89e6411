"""How well `zsl review` asks, and how fast. A program plays the user from the true labels.

python -m benchmarks.asking --photographs=BIRDS --photographs=OBJECTS
python -m benchmarks.asking --pictures=2000 --pictures=20000
"""

import dataclasses
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import requests
from tabulate import tabulate

from benchmarks.few_labels import DRAWS, Folder
from common.apps import review_app, server
from common.apps.session import Session
from common.apps.sorting import QUESTIONS, Pile, Progress, Sorter
from common.classifier.classes import blank
from common.classifier.names import Names
from common.command_line import parse_command, run_command
from common.embedding.embedder import IN_PYTHON
from common.model.record import Model
from common.settings import Group, setting

# The widths of the default encoders, and SigLIP 2's line from a cosine to a logit.
WIDTHS, LOGIT_LINE = (384, 768), (112.7, -16.8)


@dataclass(frozen=True)
class BenchmarkSettings(Group):
    """Benchmark"""

    photographs: tuple[str, ...] = setting((), "a folder with images/<class>/; may be repeated")
    pictures: tuple[str, ...] = setting((), "time a simulated pile of this size; may be repeated")
    classes: int = setting(200, "of the simulated piles", at_least=2)
    answers: int = setting(400, "to give in each simulated pile", at_least=1)


def _pile(features: np.ndarray) -> Pile:
    return Pile(
        digests := [*map(str, range(len(features)))], [[Path(e)] for e in digests], features
    )


def _shares_right(folder: Folder, order: np.ndarray | None = None) -> Iterator[float]:
    """After as many answers as there are classes, and after twice as many. `order` is at random."""
    pile, truth = _pile(np.asarray(folder.rows.features)), folder.rows.labels
    sorter, becomes = (
        Sorter(folder.classifier.model, IN_PYTHON),
        {n: n for n in folder.classifier.model.names},
    )
    # As on a large pile, where a person may answer several questions before it is sorted again.
    at_once, answers = min(max(len(becomes) // 20, 1), QUESTIONS), dict[str, str]()
    sorting = sorter.sort(pile, becomes, answers)
    for goal in (len(becomes), 2 * len(becomes)):
        while (lacking := min(goal, len(truth)) - len(answers)) > 0:
            rows = sorting.questions[: min(at_once, lacking)] if order is None else order[:goal]
            answers |= {str(row): str(truth[row]) for row in rows}
            sorting = sorter.sort(pile, becomes, answers)
        is_right = np.array(sorting.guesses) == truth
        is_right[[*map(int, answers)]] = True
        yield 100 * is_right.mean()


def accuracy(path: Path) -> list[str]:
    folder = Folder.read(path)
    orders = (np.random.default_rng(n).permutation(len(folder.rows.labels)) for n in range(DRAWS))
    at_random = np.mean([[*_shares_right(folder, order)] for order in orders], axis=0)
    cells = (f"{a:.1f} ({b:.1f})" for a, b in zip(_shares_right(folder), at_random, strict=True))
    return [path.name, *cells]


def _simulated(pictures: int, classes: int) -> tuple[Model, Pile, np.ndarray]:
    random, names = np.random.default_rng(0), tuple(f"kind {n}" for n in range(classes))
    truth, means = (
        random.integers(classes, size=pictures),
        random.normal(size=(classes, sum(WIDTHS))),
    )
    features = (
        random.standard_normal((pictures, sum(WIDTHS)), np.float32) * 3
        + means.astype(np.float32)[truth]
    )
    texts = (means + random.normal(0, 3, means.shape)).astype(np.float32)[:, WIDTHS[0] :]
    for rows in (features[:, WIDTHS[0] :], texts):
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    model = blank(names, sum(WIDTHS))
    named = Names(names, texts, texts[:5], *LOGIT_LINE)
    return dataclasses.replace(model, named=named), _pile(features), np.array(names)[truth]


def speed(pictures: int, settings: BenchmarkSettings) -> list[str]:
    """Through the real server, with answers that come faster than any person's."""
    model, pile, truth = _simulated(pictures, settings.classes)
    with tempfile.TemporaryDirectory() as folder, server.listening("127.0.0.1", 0) as listener:
        session = Session(Path(folder), model.names, Progress(pictures))
        guard = server.Guard(review_app.review_app(session), "", (), (), review_app.MOST_BYTES)
        running, address = server.server_for(guard), server.address_of(listener)
        (thread := threading.Thread(target=running.run, args=([listener],))).start()
        with (
            session.running(lambda: (Sorter(model, IN_PYTHON), [pile])),
            requests.Session() as page,
        ):
            page.trust_env, waits = False, []
            while not (question := page.get(f"{address}/state").json()["question"]):
                time.sleep(0.1)
            for _ in range(settings.answers):
                answer = {"shown": {question["id"]: None}, "name": truth[int(question["id"])]}
                start = time.perf_counter()
                question = page.post(f"{address}/answer", json=answer).json()["question"]
                waits.append(1000 * (time.perf_counter() - start))
                time.sleep(0.05)
            with session.lock:
                session.whole_sorting()
                start = time.perf_counter()
                session.record(session.skip(question["id"]), "")
                session.whole_sorting()
                seconds = time.perf_counter() - start
        running.should_exit = True
        thread.join()
    waited = f"{statistics.median(waits):.0f}, {max(waits):.0f}"
    return [f"{pictures:,}", waited, f"{seconds:.2f}", f"{_peak_bytes() / 1e9:.2f}"]


def _peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def main(arguments: list[str]) -> None:
    settings = parse_command(__doc__, BenchmarkSettings, arguments)
    if rows := [speed(int(each), settings) for each in settings.pictures]:
        header = ["Pictures", "Next question: median, worst (ms)", "Sorting again (s)", "Peak (GB)"]
        print(tabulate(rows, header, "github", disable_numparse=True))
    if rows := [accuracy(Path(each)) for each in settings.photographs]:
        header = ["Sorted rightly (at random)", "As many answers as classes", "Twice as many"]
        print(tabulate(rows, header, "github", disable_numparse=True))


if __name__ == "__main__":
    run_command(main)
