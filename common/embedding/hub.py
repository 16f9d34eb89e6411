"""Finding an encoder's files, and which revision they are. Needs no TensorFlow."""

import contextlib
import hashlib
import importlib.metadata
import operator
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from common.data.dataset import EncoderRecord
from common.errors import DataUnavailable, UserError, note, one_line, require_extra
from common.files import file_digest, read_json

HUB = "hf://"
WEIGHTS = ("*.safetensors", "*.weights.h5", "*.weights.json")
WANTED = [*WEIGHTS, "*.json", "*.txt", "*.model", "*.spm"]
UNWANTED = ["onnx/*", "openvino/*"]
PRECISION = "ZSL_ENCODER_PRECISION"


@dataclass(frozen=True)
class Located:
    """`preset` is what KerasHub opens: a folder, or the name of one of its own presets."""

    record: EncoderRecord
    preset: str

    def __hash__(self) -> int:
        return hash((self.preset, self.record["revision"]))

    def config(self, name: str) -> dict[str, Any]:
        """One of the publisher's JSON files, or nothing."""
        path = Path(self.preset) / name
        return read_json(path) if path.is_file() else {}

    @property
    def is_siglip(self) -> bool:
        return self.config("config.json").get("model_type") == "siglip"

    @property
    def precision(self) -> str:
        """Only SigLIP can run in bfloat16."""
        asked = os.environ.get(PRECISION) or "float32"
        if asked not in ("float32", "bfloat16"):
            raise UserError(f"{PRECISION} must be float32 or bfloat16, not {asked!r}")
        return asked if self.is_siglip else "float32"


def locate(name: str, revision: str | None = None) -> Located:
    """With a `revision`, exactly the files that a model was trained with."""
    require_extra("encoders", "reading photographs or words", "keras_hub", "huggingface_hub")
    if name.startswith(HUB):
        folder = _snapshot(name, revision)
        return Located({"name": name, "revision": folder.name}, str(folder))
    if not (folder := Path(name).expanduser()).is_dir():
        if not name.replace(".", "").isidentifier() and not name.startswith("kaggle://"):
            raise UserError(
                f"there is no encoder {name!r}: give a folder, a KerasHub preset, or "
                f"{HUB}<publisher>/<model>"
            )
        # A preset's name stands for one version of its files in each release of KerasHub.
        return Located({"name": name, "revision": importlib.metadata.version("keras-hub")}, name)
    digest = hashlib.sha256()
    for path in sorted(each for each in folder.rglob("*") if each.is_file()):
        if not any(part.startswith(".") for part in path.relative_to(folder).parts):
            digest.update(file_digest(path).encode())
    if revision not in (None, digest.hexdigest()):
        raise UserError(f"the encoder in {folder} is not the one that this model was trained with")
    return Located({"name": str(folder.resolve()), "revision": digest.hexdigest()}, str(folder))


class _Silent(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def _snapshot(name: str, revision: str | None) -> Path:
    """A copy on disk comes first, so that runs work offline and keep to one revision."""
    from huggingface_hub import errors, snapshot_download

    options = {"allow_patterns": WANTED, "ignore_patterns": UNWANTED, "revision": revision}
    fetch = partial(snapshot_download, name.removeprefix(HUB), **options)

    def is_whole(folder: Path) -> bool:
        return (folder / "config.json").exists() and any(any(folder.glob(each)) for each in WEIGHTS)

    try:
        with contextlib.suppress(OSError):
            if is_whole(folder := Path(fetch(local_files_only=True))):
                return folder
        files = fetch(dry_run=True, tqdm_class=_Silent)
        size = sum(file.file_size for file in files if file.will_download)
        note(f"Downloading {name}, once: {size / 1e6:,.0f} MB")
        folder = Path(fetch())
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UserError(f"there is no encoder {name}: check its name on huggingface.co") from None
    # The hub's client passes on the errors of whichever HTTP library it uses.
    except Exception as error:
        raise DataUnavailable(
            f"cannot download {name} ({one_line(error)[:80]}): check its name and the network, "
            "or give a folder that holds it"
        ) from error
    if not is_whole(folder):
        raise UserError(f"{name} has no weights that KerasHub reads, or their download was cut off")
    return folder


def load_from(located: Located, kind: str, **options: Any) -> Any:
    """`kind` is the path of a KerasHub class, such as "models.Backbone"."""
    name = located.record["name"]
    try:
        import keras_hub
    except ImportError as error:
        raise UserError(
            f'KerasHub does not import ({one_line(error)[:80]}): pip install ".[encoders]" '
            "brings versions that work together"
        ) from error
    try:
        return operator.attrgetter(kind)(keras_hub).from_preset(located.preset, **options)
    # Its converters and its downloads raise many unrelated types.
    except Exception as error:
        raise UserError(
            f"KerasHub cannot load the encoder {name} ({one_line(error)[:160]}): check its name "
            "and the network, or choose another"
        ) from error
