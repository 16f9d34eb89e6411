"""From files and words to vectors. An encoder is loaded only for what the cache lacks."""

import contextlib
import hashlib
import itertools
import os
import shutil
import sqlite3
import tempfile
import threading
import unicodedata
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import platformdirs
from PIL import Image

from common import device
from common.data.dataset import EncoderRecord
from common.data.rows import blocks
from common.embedding import hub
from common.embedding.hub import Located
from common.embedding.pictures import (
    CUT_SHORT,
    WHOLE,
    Box,
    InMemory,
    Picture,
    Unreadable,
    cropped,
    open_picture,
)
from common.embedding.preprocessing import Preprocessing
from common.embedding.text_model import TextModel, TokenizerFile
from common.errors import UserError, note, note_once, progress_bar
from common.files import file_digest
from common.settings import MULTILINGUAL, RECIPE, RuntimeSettings, Values

VARIABLE = "ZSL_ENCODER_PRECISION"

A = TypeVar("A")
B = TypeVar("B")
Views = Sequence[Box]
AHEAD, TEXT_BATCH = 32, 16
NO_PHOTOGRAPHS = "this model was trained on features, so it cannot be given photographs"
# Loading an encoder changes settings of the whole process, and running one takes every core.
_ONE_AT_A_TIME = threading.RLock()


class Cache:
    """Vectors by encoder and content, in one SQLite file that several processes may share."""

    def __init__(self, connection: sqlite3.Connection, encoder: str) -> None:
        self._connection, self._encoder = connection, encoder

    def get(self, digest: str) -> np.ndarray | None:
        query = "SELECT vector FROM vectors WHERE encoder = ? AND digest = ?"
        found = self._connection.execute(query, (self._encoder, digest)).fetchone()
        return found and np.frombuffer(found[0], "<f4")

    def has(self, digests: Iterable[str]) -> bool:
        return all(self.get(each) is not None for each in digests)

    def put(self, vectors: Iterable[tuple[str, np.ndarray]]) -> None:
        """Committed at once, so that a kill loses one batch at most."""
        rows = [(self._encoder, digest, each.astype("<f4").tobytes()) for digest, each in vectors]
        with self._connection:
            self._connection.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", rows)


@contextlib.contextmanager
def opened_cache(kind: str, located: Located, is_kept: bool = True) -> Iterator[Cache]:
    encoder, precision = located.record, located.precision
    kind += f" {precision}" * (precision != "float32")
    # The vectors of a copy that may lack files must never be taken for the whole one's.
    kind += " unchecked" * (not located.is_whole)
    path = Path(platformdirs.user_cache_dir("zsl-tf")) / "embeddings.sqlite"
    if is_kept:
        path.parent.mkdir(parents=True, exist_ok=True)
    # A folder is known by its content, wherever it lies.
    name = "" if Path(encoder["name"]).is_absolute() else encoder["name"]
    try:
        with contextlib.closing(
            sqlite3.connect(path if is_kept else ":memory:", timeout=120)
        ) as connection:
            connection.execute(
                "CREATE TABLE IF NOT EXISTS vectors "
                "(encoder TEXT, digest TEXT, vector BLOB, PRIMARY KEY (encoder, digest))"
            )
            yield Cache(connection, f"{kind} {located.recipe} {name} {encoder['revision']}")
    except sqlite3.Error as error:
        raise UserError(f"{path}: {error}; it is only a cache, and may be deleted") from error


def in_threads(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """In order, and never far ahead of the reader, so that memory stays bounded."""
    with ThreadPoolExecutor(min(device.thread_count(), 16)) as pool:
        waiting: deque[Future[B]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > AHEAD:
                yield waiting.popleft().result()
        yield from (each.result() for each in waiting)


class Embedded(NamedTuple):
    """Each field has an entry for each view of a readable file. `kept` has that file's position."""

    vectors: np.ndarray
    kept: np.ndarray
    digests: list[str]
    encoder: EncoderRecord


class _Job(NamedTuple):
    """A picture's views by their keys, and the networks whose caches lack them."""

    path: Picture
    views: dict[str, Box]
    networks: dict[Cache, Any]
    tiles: Mapping[Cache, dict[str, np.ndarray]] = {}
    fault: str = ""


def _digest(path: Picture) -> str:
    if isinstance(path, InMemory):
        return f"in memory {id(path)}"
    return file_digest(path) if path.is_file() and os.access(path, os.R_OK) else ""


def _key(digest: str, box: Box) -> str:
    return digest if box == WHOLE else f"{digest} {box}"


def _decoded(job: _Job) -> _Job:
    """With its tiles or its fault. Encoders of one size share one decoding."""
    opened = cache(partial(open_picture, job.path))

    def tiles(steps: Preprocessing, box: Box) -> np.ndarray:
        # At several times the final size, a JPEG's reduced decoding leaves no trace.
        picture = opened(int(3 * max(steps.size) / max(box[2:])), steps.recipe)
        if picture.info.get(CUT_SHORT):
            note_once(f"warning: {job.path} is cut short, and is read as far as it goes")
        return steps.pixels(picture if box == WHOLE else cropped(picture, box))

    try:
        found = {
            known: {key: tiles(network.preprocessing, box) for key, box in job.views.items()}
            for known, network in job.networks.items()
        }
    except Unreadable as error:
        return job._replace(fault=str(error))
    return job._replace(tiles=found)


def _vectors(network: Any, tiles: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
    found, ends = network(np.concatenate([*tiles.values()])), np.cumsum([*map(len, tiles.values())])
    return map(network.preprocessing.pooled, np.split(found, ends[:-1]))


@dataclass(frozen=True)
class Embedder:
    """Where and how encoders run. Each is given by name, or by a model's record of it."""

    runtime: RuntimeSettings = field(default_factory=RuntimeSettings)
    # None for a caller that has no such flag.
    skip_unreadable: bool | None = None
    # For the encoders that are given by name.
    recipe: int = RECIPE
    # Only a command may set up the whole process.
    is_command: bool = False
    # For a caller that shows faults and progress itself. It is told each file and the reason.
    on_unreadable: Callable[[Picture, str], None] | None = None
    # Where `closest` looks for a small subject.
    tiles: bool = False
    boxes_of: Callable[[Any], Views] | None = None

    @classmethod
    def of_command(cls, flags: Values) -> Self:
        """From whichever of its flags a command has."""
        runtime = RuntimeSettings(flags.get("device", "cpu"), tf32=flags.get("tf32", False))
        return cls(runtime, flags.get("skip_unreadable"), flags.get("encoder_recipe", RECIPE), True)

    def start(self) -> str:
        """Starts TensorFlow, and gives the device."""
        return (device.start if self.is_command else device.choose)(self.runtime)

    def locate(self, encoder: str | EncoderRecord) -> hub.Located:
        return hub.locate(encoder, self.recipe)

    def for_pictures(self, encoder: str | EncoderRecord) -> hub.Located:
        """With its precision. A GPU has no need of 8 bits, and earlier recipes had none."""
        located = self.locate(encoder)
        if (asked := os.environ.get(VARIABLE, "")) not in ("", "float32", "int8"):
            raise UserError(f"{VARIABLE} must be float32 or int8, not {asked!r}")
        if not located.has_tower or asked == "float32":
            return located
        # Asking TensorFlow takes seconds.
        may_have_gpu = self.runtime.device != "cpu" and shutil.which("nvidia-smi")
        if asked or (located.recipe > 3 and not (may_have_gpu and "GPU" in self.start())):
            return replace(located, precision="int8")
        return located

    def network(self, located: Located) -> Any:
        """From tiles to their vectors. It has the `preprocessing` that makes them."""
        if located.precision == "int8":
            from common.embedding.towers import QuickModel

            return QuickModel(located)
        with device.working_on(place := self.start(), tf32=False):
            from common.embedding.image_model import ImageModel

            return ImageModel(located, place)

    def images(
        self, paths: Sequence[Picture], *given: str | EncoderRecord, views: Sequence[Views] = ()
    ) -> Embedded:
        """A row has the vectors of each encoder in turn. `views` are each picture's, if given."""
        if not (encoders := [*map(self.for_pictures, given)]):
            raise UserError(NO_PHOTOGRAPHS)
        # A service would fill the disk with the vectors of pictures that never come again.
        is_kept, views = all(isinstance(e, Path) for e in paths), views or [[WHOLE]] * len(paths)
        digests, faults, network = list[str](), dict[Picture, str](), cache(self.network)

        def lacking(bar: Any) -> Iterator[_Job]:
            for path, its, digest in zip(paths, views, in_threads(_digest, paths), strict=True):
                digests.append(digest)
                keys = [_key(digest, box) for box in its]
                if not digest:
                    faults[path] = "cannot be opened"
                elif needs := {c: network(e) for c, e in caches.items() if not c.has(keys)}:
                    yield _Job(path, dict(zip(keys, its, strict=True)), needs)
                bar.update()

        with _ONE_AT_A_TIME, contextlib.ExitStack() as stack:
            # Pillow warns of odd metadata, and of sizes that `open_picture` refuses anyway.
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            caches = {stack.enter_context(opened_cache("image", e, is_kept)): e for e in encoders}
            decoded = in_threads(_decoded, lacking(stack.enter_context(self.bar(paths, is_kept))))
            while jobs := [*itertools.islice(decoded, AHEAD)]:
                faults |= {job.path: job.fault for job in jobs if job.fault}
                for known, located in caches.items():
                    if tiles := {k: t for job in jobs for k, t in job.tiles.get(known, {}).items()}:
                        known.put(zip(tiles, _vectors(network(located), tiles), strict=True))
            self.report({path: faults[path] for path in paths if path in faults}, paths)
            kept = [(n, b) for n, path in enumerate(paths) if path not in faults for b in views[n]]
            keys = [_key(digests[row], box) for row, box in kept]
            parts = [_gathered(known, keys) for known in caches]
        vectors, rows = np.hstack(parts) if len(parts) > 1 else parts[0], [n for n, _ in kept]
        return Embedded(vectors, np.array(rows), [digests[n] for n in rows], encoders[0].record)

    def bar(self, paths: Sequence[Picture], is_shown: bool = True) -> Any:
        is_shown &= not self.on_unreadable
        return progress_bar("photographs", len(paths), "image", is_shown=is_shown, delay=2)

    def image_width(self, *encoders: str | EncoderRecord) -> int:
        """How many numbers a photograph's row has."""
        with tempfile.TemporaryDirectory() as scratch:
            Image.new("RGB", (1, 1)).save(path := Path(scratch) / "blank.png")
            return self.images([path], *encoders).vectors.shape[1]

    def report(self, faults: dict[Picture, str], paths: Sequence[Picture]) -> None:
        listed = "; ".join(f"{path} ({reason})" for path, reason in faults.items())
        if self.on_unreadable:
            for fault in faults.items():
                self.on_unreadable(*fault)
        elif faults and (not self.skip_unreadable or faults.keys() == set(paths)):
            advice = ". --skip_unreadable goes on without them" * (self.skip_unreadable is False)
            raise UserError(f"{len(faults):,} of the files cannot be read: {listed}{advice}")
        elif faults:
            note(f"warning: {len(faults):,} unreadable files are left out: {listed}")

    def texts(
        self, texts: Sequence[Sequence[str]], encoder: str | EncoderRecord
    ) -> tuple[np.ndarray, EncoderRecord]:
        """For each group of texts, the direction of their mean."""
        located = self.locate(encoder)
        texts = [[*map(_plain, group)] for group in texts] if located.recipe > 1 else texts
        digests = {
            text: hashlib.sha256(text.encode()).hexdigest() for group in texts for text in group
        }
        _require_readable(located, digests)
        with _ONE_AT_A_TIME, opened_cache("text", located) as known:
            if new := [text for text, digest in digests.items() if known.get(digest) is None]:
                with device.working_on(self.start(), tf32=False):
                    from common.embedding.siglip import TextTower

                    model = (TextTower if located.is_siglip else TextModel)(located)
                    note(f"Embedding {len(new):,} new texts with {located.record['name']}")
                    with progress_bar("texts", len(new), "text") as bar:
                        for batch in map(new.__getitem__, blocks(len(new), TEXT_BATCH)):
                            vectors = model.vectors(batch)
                            known.put(zip(map(digests.__getitem__, batch), vectors, strict=True))
                            bar.update(len(batch))
            # Sorted, so that the order of a class's rows changes no digit.
            groups = ([digests[text] for text in sorted(group)] for group in texts)
            means = np.array([_gathered(known, group).mean(axis=0) for group in groups])
        return means / np.linalg.norm(means, axis=1, keepdims=True), located.record


IN_PYTHON = Embedder()


def _plain(text: str) -> str:
    """Without what only changes how letters look, such as wide forms and soft hyphens."""
    letters = unicodedata.normalize("NFKC", text).replace("\N{ZERO WIDTH SPACE}", " ")
    return " ".join(letters.replace("\N{SOFT HYPHEN}", "").replace("\ufeff", "").split())


def _require_readable(located: hub.Located, texts: Iterable[str]) -> None:
    tokenizer = TokenizerFile.of(located)
    if tokenizer and (unread := [repr(text[:40]) for text in texts if tokenizer.cannot_read(text)]):
        raise UserError(
            f"{located.record['name']} cannot read {', '.join(unread)}: "
            f"use English, or an encoder of many languages such as {MULTILINGUAL}"
        )


def _gathered(known: Cache, digests: list[str]) -> np.ndarray:
    if not digests:
        return np.empty((0, 0), np.float32)
    first = known.get(digests[0])
    assert first is not None
    return np.fromiter(map(known.get, digests), np.dtype((np.float32, len(first))), len(digests))
