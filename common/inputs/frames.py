"""What is known of a camera's frames: where in them to look, and when they were taken."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from common.data.class_names import normalise
from common.embedding.embedder import Embedder, in_threads
from common.embedding.pictures import WHOLE, Box, taken_at
from common.errors import UserError, note
from common.files import read_json
from common.inputs.photographs import shared_start
from common.settings import Group, setting

# Below this, MegaDetector's authors advise taking a box for noise.
LEAST_CONFIDENCE = 0.2


@dataclass(frozen=True)
class CloserSettings(Group):
    """Small subjects"""

    tiles: bool = setting(False, "look for a small subject in tiles of each photograph; slow")
    boxes: Path | None = setting(None, "look within the boxes of this MegaDetector JSON file")

    def embedder(self, photographs: Sequence[Path] = ()) -> Embedder:
        """Those `photographs` that are known already are checked against the boxes now."""
        if self.tiles and self.boxes:
            raise UserError("give either --tiles or --boxes")
        detections = Detections(self.boxes) if self.boxes else None
        found = [*map(detections.find, photographs)] if detections else []
        if found and all(each is None for each in found):
            raise UserError(f"{self.boxes} names none of the photographs")
        return replace(Embedder.of_command(vars(self)), tiles=self.tiles, boxes_of=detections)


class Detections:
    """A photograph's entry is the longest with which its path ends."""

    def __init__(self, path: Path) -> None:
        self._path, self._owners, self._has_warned = path, dict[tuple, str](), False
        stored = read_json(path)
        try:
            files = {
                _parts(each["file"]): [*filter(None, map(_box, boxes))]
                for each in stored["images"]
                # A file on which the detector failed has none, not even an empty list.
                if (boxes := each.get("detections")) is not None
            }
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UserError(
                f"{path} is not in MegaDetector's format: its `images` need a `file`, and their "
                "`detections` a `conf` and a `bbox` of four shares of the picture's sides"
            ) from None
        # Whole paths may be those of another machine, so only their last common folder counts.
        top = shared_start([parts[:-1] for parts in files])
        start = max(len(top) - 1, 0) if top and top[0][-1:] in ("", ":") else 0
        self._boxes = {parts[start:]: boxes for parts, boxes in files.items()}

    def find(self, photograph: Path) -> list[Box] | None:
        parts = _parts(whole := os.path.abspath(photograph))
        entry = next((parts[n:] for n in range(len(parts)) if parts[n:] in self._boxes), ())
        if entry and (owner := self._owners.setdefault(entry, whole)) != whole:
            raise UserError(f"{'/'.join(entry)} in {self._path} could be {owner} or {whole}")
        return self._boxes.get(entry)

    def __call__(self, photograph: Path) -> list[Box]:
        if (boxes := self.find(photograph)) is None and not self._has_warned:
            note(f"warning: what {self._path} lacks is looked at whole, such as {photograph}")
            self._has_warned = True
        return [WHOLE] if boxes is None else boxes


def _parts(path: str) -> tuple[str, ...]:
    """Systems differ in their slashes, in letter case, and in how they encode accents."""
    return tuple(normalise(path).replace("\\", "/").removeprefix("./").split("/"))


def _box(detection: dict) -> Box | None:
    left, top, width, height, sure = numbers = [
        *map(float, [*detection["bbox"], detection["conf"]])
    ]
    # A detector's boxes may overshoot the edge a little. Those in pixels do so by far.
    if not (min(width, height) >= 0 and all(abs(each) < 1.5 for each in numbers)):
        raise ValueError
    return (left, top, max(width, 0.001), max(height, 0.001)) if sure >= LEAST_CONFIDENCE else None


def times_of(paths: Sequence[Path]) -> dict[Path, datetime]:
    """Of those that have one."""
    found = zip(paths, in_threads(taken_at, paths), strict=True)
    times = {path: time for path, time in found if time}
    if len(times) < len(paths):
        note(f"warning: {len(paths) - len(times):,} of the photographs have no EXIF time")
    return times


def events_of(
    paths: Sequence[Path], times: dict[Path, datetime], gap: float
) -> Iterator[list[Path]]:
    """The frames of one folder that follow each other within `gap` seconds."""
    event: list[Path] = []
    for path in sorted(paths, key=lambda each: (each.parent, times.get(each, datetime.max))):
        has_times = event and path.parent == event[-1].parent and {path, event[-1]} <= times.keys()
        if event and not (has_times and (times[path] - times[event[-1]]).total_seconds() <= gap):
            yield event
            event = []
        event.append(path)
    yield event
