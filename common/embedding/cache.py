"""Vectors by encoder and content, in one SQLite file that several processes may share."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import platformdirs

from common.embedding.hub import Located
from common.errors import UserError


class Cache:
    def __init__(self, connection: sqlite3.Connection, encoder: str) -> None:
        self._connection, self._encoder = connection, encoder

    def get(self, digest: str) -> np.ndarray | None:
        query = "SELECT vector FROM vectors WHERE encoder = ? AND digest = ?"
        found = self._connection.execute(query, (self._encoder, digest)).fetchone()
        return found and np.frombuffer(found[0], "<f4")

    def put(self, vectors: Iterable[tuple[str, np.ndarray]]) -> None:
        """Committed at once, so that a kill loses one batch at most."""
        rows = [(self._encoder, digest, each.astype("<f4").tobytes()) for digest, each in vectors]
        with self._connection:
            self._connection.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", rows)


@contextlib.contextmanager
def opened(kind: str, located: Located, is_kept: bool = True) -> Iterator[Cache]:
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
