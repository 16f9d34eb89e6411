"""From files and words to vectors. An encoder is loaded only for what the cache lacks."""

import contextlib
import hashlib
import os
import tempfile
import threading
import unicodedata
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from common import device
from common.data.dataset import EncoderRecord
from common.data.given_pictures import InMemory, Picture
from common.data.photographs import Embedded
from common.data.rows import blocks
from common.embedding import cache, hub
from common.embedding.tokenizer_file import TokenizerFile
from common.errors import UserError, note
from common.files import file_digest
from common.progress import progress_bar
from common.settings import IMAGE_ENCODER, MULTILINGUAL, RECIPE, TEXT_ENCODER, RuntimeSettings

A = TypeVar("A")
B = TypeVar("B")
AHEAD, TEXT_BATCH = 32, 16
# Loading an encoder changes settings of the whole process, and running one takes every core.
_ONE_AT_A_TIME = threading.RLock()


def in_threads(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """In order, and never far ahead of the reader, so that memory stays bounded."""
    with ThreadPoolExecutor(min(device.thread_count(), 8)) as pool:
        waiting: deque[Future[B]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > AHEAD:
                yield waiting.popleft().result()
        yield from (each.result() for each in waiting)


@dataclass(frozen=True)
class Embedder:
    """An encoder is a name, or the record of the one that a model was trained with.

    A photograph's row is the vector of `image_encoder`, then that of `names_encoder`.
    """

    image_encoder: str | EncoderRecord | None = IMAGE_ENCODER
    text_encoder: str | EncoderRecord = TEXT_ENCODER
    # None for a caller that has no such flag.
    skip_unreadable: bool | None = None
    # Gives the device, and is called only if an encoder has to run.
    start: Callable[[], str] = field(default=partial(device.choose, RuntimeSettings()))
    names_encoder: str | EncoderRecord | None = None
    # For the encoders that are given by name.
    recipe: int = RECIPE
    # For a caller that shows faults and progress itself. It is told each file and the reason.
    on_unreadable: Callable[[Picture, str], None] | None = None

    def locate(self, encoder: str | EncoderRecord) -> hub.Located:
        return hub.locate(encoder, self.recipe)

    def images(self, paths: Sequence[Picture]) -> Embedded:
        encoders = [self.locate(each) for each in (self.image_encoder, self.names_encoder) if each]
        # A service would fill the disk with the vectors of pictures that never come again.
        is_kept = all(isinstance(each, Path) for each in paths)
        with _ONE_AT_A_TIME, contextlib.ExitStack() as stack:
            # Pillow warns of odd metadata, and of sizes that `open_picture` refuses anyway.
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            caches = [
                stack.enter_context(cache.opened("image", each, is_kept)) for each in encoders
            ]
            digests, new = self._survey(paths, caches)
            for located, known in zip(encoders, caches, strict=True):
                if lacking := {d: path for d, path in new.items() if known.get(d) is None}:
                    self._embed_images(lacking, located, known)
            kept = [row for row, digest in enumerate(digests) if digest]
            parts = [_gathered(known, [digests[row] for row in kept]) for known in caches]
        vectors = np.hstack(parts) if len(parts) > 1 else parts[0]
        return Embedded(vectors, np.array(kept), [digests[row] for row in kept], encoders[0].record)

    def image_width(self) -> int:
        """How many numbers a photograph's row has."""
        from PIL import Image

        with tempfile.TemporaryDirectory() as scratch:
            Image.new("RGB", (1, 1)).save(path := Path(scratch) / "blank.png")
            return self.images([path]).vectors.shape[1]

    def _survey(
        self, paths: Sequence[Picture], caches: Sequence[cache.Cache]
    ) -> tuple[list[str], dict[str, Picture]]:
        """Each file's digest, empty if it is unreadable, and a file for each digest to embed."""
        from common.embedding.pictures import CUT_SHORT, Unreadable, open_picture

        def digest_of(path: Picture) -> str:
            if isinstance(path, InMemory):
                return f"in memory {id(path)}"
            return file_digest(path) if path.is_file() and os.access(path, os.R_OK) else ""

        def fault_of(path: Picture) -> str:
            try:
                if open_picture(path, least_side=1).info.get(CUT_SHORT):
                    note(f"warning: {path} is cut short, and is read as far as it goes")
            except Unreadable as error:
                return str(error)
            return ""

        digests = list(in_threads(digest_of, paths))
        new = {
            digest: path
            for digest, path in zip(digests, paths, strict=True)
            if digest and any(known.get(digest) is None for known in caches)
        }
        faults = dict(zip(new, in_threads(fault_of, new.values()), strict=True)) | {
            "": "cannot be opened"
        }
        self._report(
            {p: faults[d] for p, d in zip(paths, digests, strict=True) if faults.get(d)}, paths
        )
        readable = ["" if faults.get(digest) else digest for digest in digests]
        return readable, {digest: path for digest, path in new.items() if not faults[digest]}

    def _report(self, faults: dict[Picture, str], paths: Sequence[Picture]) -> None:
        listed = "; ".join(f"{path} ({reason})" for path, reason in faults.items())
        if self.on_unreadable:
            for fault in faults.items():
                self.on_unreadable(*fault)
        elif faults and (not self.skip_unreadable or faults.keys() == set(paths)):
            advice = ". --skip_unreadable goes on without them" * (self.skip_unreadable is False)
            raise UserError(f"{len(faults):,} of the files cannot be read: {listed}{advice}")
        elif faults:
            note(f"warning: {len(faults):,} unreadable files are left out: {listed}")

    def _embed_images(
        self, new: dict[str, Picture], located: hub.Located, known: cache.Cache
    ) -> None:
        with device.working_on(place := self.start(), tf32=False):
            from common.embedding.image_model import BATCH, loaded

            model, digests = loaded(located, located.precision, place), list(new)
            if is_shown := not self.on_unreadable and isinstance(new[digests[0]], Path):
                note(f"Embedding {len(new):,} new photographs with {located.record['name']}")
            pictures = in_threads(model.preprocessing.pixels, new.values())
            with progress_bar("photographs", len(new), "image", is_shown=is_shown) as bar:
                for batch in map(digests.__getitem__, blocks(len(digests), BATCH)):
                    vectors = model.vectors([next(pictures) for _ in batch])
                    known.put(zip(batch, vectors, strict=True))
                    bar.update(len(batch))

    def texts(self, texts: Sequence[Sequence[str]]) -> tuple[np.ndarray, EncoderRecord]:
        """For each group of texts, the direction of their mean."""
        located = self.locate(self.text_encoder)
        texts = [[*map(_plain, group)] for group in texts] if located.recipe > 1 else texts
        digests = {
            text: hashlib.sha256(text.encode()).hexdigest() for group in texts for text in group
        }
        _require_readable(located, digests)
        with _ONE_AT_A_TIME, cache.opened("text", located) as known:
            if new := [text for text, digest in digests.items() if known.get(digest) is None]:
                with device.working_on(self.start(), tf32=False):
                    from common.embedding.siglip import TextTower
                    from common.embedding.text_model import TextModel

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


def _gathered(known: cache.Cache, digests: list[str]) -> np.ndarray:
    if not digests:
        return np.empty((0, 0), np.float32)
    first = known.get(digests[0])
    assert first is not None
    return np.fromiter(map(known.get, digests), np.dtype((np.float32, len(first))), len(digests))
