"""What `predict` makes of a camera's frames: small subjects, empty frames and events.

python -m benchmarks.small_subjects --birds=BIRDS
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.scenes import frame_of, write_frames
from common import Classifier, zsl
from common.classifier.pooling import by_event
from common.command_line import parse_command, run_command
from common.data.class_names import NO_CLASS
from common.files import read_csv, read_lines
from common.inputs.photographs import photographs_at
from common.settings import Group, setting

SHARE, ZOOM, SPECIES, EXAMPLES = 1 / 8, 4, 4, 4


@dataclass(frozen=True)
class BenchmarkSettings(Group):
    """Benchmark"""

    birds: Path = setting(None, "a folder with images/<class>/ and unseen.txt", required=True)
    each: int = setting(12, "photographs of each unseen class", at_least=1)


def predicted(model: Classifier, paths: list[Path], scratch: Path, *flags: str) -> np.ndarray:
    model.save(scratch / "model")
    given = [f"--run_dir={scratch}/model", *(f"--images={each}" for each in paths), *flags]
    zsl.dispatch(["predict", *given, f"--output={scratch}/found.csv", "--overwrite"])
    return np.array([row[1] for row in read_csv(scratch / "found.csv")][1:])


def small(names: list[str], birds: list[Path], scratch: Path) -> None:
    model, truth = Classifier.from_names(names), [each.parent.name for each in birds]
    frames, detected = [scratch / f"small {n}.jpg" for n in range(len(birds))], []
    for seed, (bird, path) in enumerate(zip(birds, frames, strict=True)):
        frame, box = frame_of(bird, seed, (SHARE, SHARE), ZOOM)
        frame.save(path, quality=90)
        detected.append({"file": path.name, "detections": [{"conf": 1, "bbox": box}]})
    (scratch / "boxes.json").write_text(json.dumps({"images": detected}))
    for title, paths, flags in (
        ("The photographs themselves", birds, ()),
        ("The frames, whole", frames, ()),
        ("--tiles", frames, ("--tiles",)),
        ("--boxes", frames, (f"--boxes={scratch}/boxes.json",)),
    ):
        right = predicted(model, paths, scratch, *flags) == truth
        print(f"{title}: {right.sum()} of {len(right)}, {100 * right.mean():.1f}%")


def empty(birds: dict[str, list[Path]], scratch: Path) -> None:
    """Piles of a few species, a third of whose frames are empty."""
    for empties in (0, EXAMPLES):
        counts = np.zeros((2, 2), int)
        for names in zip(*[iter(birds)] * SPECIES, strict=False):
            taught = [each for name in names for each in birds[name][:EXAMPLES]]
            rest = [each for name in names for each in birds[name][EXAMPLES:]]
            frames = write_frames([*taught, *rest, *[None] * (len(rest) // 2 + empties)], scratch)
            examples = frames[: len(taught)] + [frames.pop() for _ in range(empties)]
            labels = [each.parent.name for each in taught] + [NO_CLASS] * empties
            model = Classifier.from_names(names).with_examples(examples, labels)
            found = predicted(model, frames[len(taught) :], scratch, "--reject")
            parts = np.split(np.isin(found, ["", NO_CLASS]), [len(rest)])
            counts += [(each.sum(), len(each)) for each in parts]
        said = "loses {} of {} birds, and catches {} of {} empty frames".format(*counts.flat)
        print(f"With {empties} empty examples, --reject {said}")


def events(birds: dict[str, list[Path]], scratch: Path) -> None:
    """Bursts of three frames, by names alone. Each bird in a burst is another photograph."""
    for shown in (3, 2, 1):
        right: list[np.ndarray] = []
        for names in zip(*[iter(birds)] * SPECIES, strict=False):
            bursts = [birds[name][n : n + shown] for name in names for n in range(0, 12, 3)]
            frames = write_frames([e for b in bursts for e in [*b, None, None][:3]], scratch)
            model, truth = Classifier.from_names(names), [b[0].parent.name for b in bursts]
            shares, numbers = model.predict_proba(frames), np.arange(len(frames)) // 3
            pooled = by_event(shares, numbers, numbers >= 0, model.known(frames))
            right += [model.classes_[np.array([shares, pooled])[:, ::3].argmax(axis=2)] == truth]
        alone, together = 100 * np.hstack(right).mean(axis=1)
        print(f"A bird in {shown} of 3: its frame alone {alone:.0f}%, the event {together:.0f}%")


def main(arguments: list[str]) -> None:
    settings = parse_command(__doc__, BenchmarkSettings, arguments)
    names = sorted(each.name for each in (settings.birds / "images").iterdir())
    unseen = filter(None, read_lines(settings.birds / "unseen.txt"))
    birds = {name: photographs_at([settings.birds / "images" / name]) for name in unseen}
    with tempfile.TemporaryDirectory() as scratch:
        small(names, [e for its in birds.values() for e in its[: settings.each]], Path(scratch))
        empty(birds, Path(scratch))
        events(birds, Path(scratch))


if __name__ == "__main__":
    run_command(main)
