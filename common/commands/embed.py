"""Turn photographs into features: zsl embed, or python -m common.embed

zsl embed --images=DIR --output_dir=OUT

It writes features.npy, files.txt, encoder.json and, for class folders, labels.txt.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from common import device
from common.command_line import parse_command, require_flags, run_command
from common.data.class_names import tidy
from common.data.photographs import photographs_at
from common.embedding.embedder import Embedder
from common.errors import UserError, note
from common.files import atomic, require_new, write_json, write_text
from common.settings import DEVICES, ENCODER_HELP, IMAGE_ENCODER, Group, RuntimeSettings, setting

FILES = ("features.npy", "files.txt", "labels.txt", "encoder.json")


@dataclass(frozen=True)
class EmbedSettings(Group):
    """Embedding"""

    images: str = setting("", "a folder of photographs, or of a folder for each class")
    output_dir: str = setting("", "where to write")
    image_encoder: str = setting(IMAGE_ENCODER, ENCODER_HELP)
    skip_unreadable: bool = setting(False, "go on without photographs that cannot be read")
    overwrite: bool = setting(False, "replace those files if they exist")
    device: str = setting("auto", "where to run the encoder", DEVICES)


def main(arguments: list[str]) -> None:
    settings = parse_command(__doc__, EmbedSettings, arguments)
    require_flags(settings, "images", "output_dir")
    images, output = Path(settings.images).expanduser(), Path(settings.output_dir).expanduser()
    for name in FILES:
        require_new(output / name, settings.overwrite)
    paths = photographs_at([images])
    files = [path.relative_to(images if images.is_dir() else images.parent) for path in paths]
    if broken := [file for file in files if len(str(file).splitlines()) > 1]:
        raise UserError(f"{str(broken[0])!r} has a line break in its name: rename it")
    start = partial(device.start, RuntimeSettings(device=settings.device))
    embedder = Embedder(
        settings.image_encoder, skip_unreadable=settings.skip_unreadable, start=start
    )
    vectors, kept, _, encoder = embedder.images(paths)

    files = [files[row] for row in kept]
    output.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        (output / name).unlink(missing_ok=True)
    write_text(output / "files.txt", "".join(f"{file.as_posix()}\n" for file in files))
    if not (loose := [file for file in files if len(file.parts) == 1]):
        write_text(output / "labels.txt", "".join(f"{tidy(file.parts[0])}\n" for file in files))
    elif len(loose) < len(files):
        note(f"warning: no labels.txt is written, because {loose[0]} is in no class's folder")
    write_json(output / "encoder.json", encoder)
    with atomic(output / "features.npy") as partial_file:
        np.save(partial_file, vectors)
    note(f"Wrote {len(vectors):,} rows of {vectors.shape[1]:,} features to {output}")


if __name__ == "__main__":
    run_command(main)
