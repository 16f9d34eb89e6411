"""Files of one folder that take their places together, or not at all."""

import contextlib
import os
import shutil
from pathlib import Path

from common.files import read_json, write_json


class Changes:
    """New files wait in a hidden folder. The list of moves is stored before the first is made, so
    whoever comes after a kill can finish them. The caller holds the folder's lock.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._work = folder, folder / ".changes"
        self._leaving, self._arriving = list[tuple[Path, Path]](), list[tuple[Path, Path]]()
        self._finish()

    def new(self, target: Path) -> Path:
        """Where to write what will become `target`. Whatever is there now must be moved."""
        self._work.mkdir(parents=True, exist_ok=True)
        self._arriving.append((self._work / f"new {len(self._arriving)}", target))
        return self._arriving[-1][0]

    def move(self, path: Path, target: Path | None = None) -> None:
        """Without a `target`, it is deleted."""
        # Otherwise finishing a second time would take away what has arrived there.
        if os.path.lexists(path):
            self._leaving.append((path, target or self._work / f"old {len(self._leaving)}"))

    def __enter__(self) -> "Changes":
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if not error and self._arriving:
            moves = self._leaving + self._arriving
            plan = [[str(path.relative_to(self.folder)) for path in move] for move in moves]
            write_json(self._work / "moves.json", plan, compact=True)
        self._finish()

    def _finish(self) -> None:
        plan = self._work / "moves.json"
        for move in read_json(plan) if plan.exists() else ():
            source, target = (self.folder / name for name in move)
            if os.path.lexists(source) and not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                source.rename(target)
                # Only a folder that is left empty goes.
                with contextlib.suppress(OSError):
                    os.removedirs(source.parent)
        plan.unlink(missing_ok=True)
        shutil.rmtree(self._work, ignore_errors=True)
