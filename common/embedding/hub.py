"""Finding an encoder's files and their revision, and reading its weights. Needs no TensorFlow."""

import contextlib
import hashlib
import importlib.metadata
import operator
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from common.data.dataset import EncoderRecord
from common.errors import DataUnavailable, UserError, note, one_line, require_extra
from common.files import file_digest, read_json
from common.settings import RECIPE

HUB = "hf://"
WEIGHTS = ("*.safetensors", "*.weights.h5", "*.weights.json")
WANTED = [*WEIGHTS, "*.json", "*.txt", "*.model", "*.spm"]
UNWANTED = ["onnx/*", "openvino/*"]
# SigLIP's config.json leaves out whatever has these values.
USUAL = {
    "hidden_size": 768,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh",
}


@dataclass(frozen=True)
class Located:
    """`preset` is what KerasHub opens: a folder, or the name of one of its own presets."""

    record: EncoderRecord
    preset: str
    # False for a copy that may lack files, because the hub could not be asked.
    is_whole: bool = True
    precision: str = "float32"

    def __hash__(self) -> int:
        return hash((self.preset, self.record["revision"], self.recipe))

    @property
    def recipe(self) -> int:
        return self.record.get("recipe", 1)

    def config(self, name: str) -> Any:
        """One of the publisher's JSON files, or nothing."""
        path = Path(self.preset) / name
        return read_json(path) if path.is_file() else {}

    @property
    def is_siglip(self) -> bool:
        return self.config("config.json").get("model_type") == "siglip"

    @property
    def has_tower(self) -> bool:
        """Whether it is of a kind that `towers.py` writes in ONNX."""
        config = self.config("config.json")
        is_dinov2 = config.get("architectures") == ["Dinov2Model"]
        return self.is_siglip or (is_dinov2 and not config.get("use_swiglu_ffn"))


def locate(encoder: str | EncoderRecord, recipe: int = RECIPE) -> Located:
    """A record gives exactly the files and the recipe that a model was trained with."""
    require_extra("encoders", "reading photographs or words", "keras_hub", "onnx", "onnxruntime")
    if isinstance(encoder, str):
        found = _find(encoder, None)
    else:
        found, recipe = _find(encoder["name"], encoder["revision"]), encoder.get("recipe", 1)
    if recipe > RECIPE:
        raise UserError("this model prepares its input as a newer release does: upgrade zsl-tf")
    return replace(found, record={**found.record, "recipe": recipe}) if recipe > 1 else found


def _find(name: str, revision: str | None) -> Located:
    if name.startswith(HUB):
        folder, is_whole = _snapshot(name, revision)
        return Located({"name": name, "revision": folder.name}, str(folder), is_whole)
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
            status = path.stat()
            digest.update(_digest(path.resolve(), status.st_size, status.st_ctime_ns).encode())
    if revision not in (None, digest.hexdigest()):
        raise UserError(f"the encoder in {folder} is not the one that this model was trained with")
    return Located({"name": str(folder.resolve()), "revision": digest.hexdigest()}, str(folder))


@lru_cache(maxsize=256)
def _digest(path: Path, *state: int) -> str:
    """Weights are large, and a program may locate its encoder for every few photographs."""
    return file_digest(path)


class _Silent(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def _snapshot(name: str, revision: str | None) -> tuple[Path, bool]:
    """A copy on disk comes first, so that runs work offline and keep to one revision.

    With whether the copy is known to have every file that the hub lists.
    """
    from huggingface_hub import errors, get_cached_repo_tree, snapshot_download

    options = {"allow_patterns": WANTED, "ignore_patterns": UNWANTED, "revision": revision}
    fetch, copy = partial(snapshot_download, name.removeprefix(HUB), **options), None

    def has_weights(folder: Path) -> bool:
        return (folder / "config.json").exists() and any(any(folder.glob(each)) for each in WEIGHTS)

    # The client checks a copy against the hub's list of files, but only if it has kept that list.
    with contextlib.suppress(OSError, errors.CachedRepoTreeNotFoundError, errors.HFValidationError):
        if has_weights(folder := Path(fetch(local_files_only=True))):
            copy = folder
            get_cached_repo_tree(name.removeprefix(HUB), revision=folder.name)
            return folder, True
    fetch = partial(fetch, revision=copy.name) if copy else fetch
    try:
        files = fetch(dry_run=True, tqdm_class=_Silent)
        if not any(fnmatch(file.filename, each) for file in files for each in WEIGHTS):
            raise UserError(f"{name} has no weights in safetensors or in Keras's format")
        if size := sum(file.file_size for file in files if file.will_download):
            note(f"Downloading {name}, once: {size / 1e6:,.0f} MB")
        return Path(fetch(tqdm_class=None if size else _Silent)), True
    except UserError:
        raise
    # The hub's client passes on the errors of whichever HTTP library it uses.
    except Exception as error:
        if copy:
            note(f"warning: {name} may lack files, and the hub cannot be asked")
            return copy, False
        raise _failure(name, error) from error


def _failure(name: str, error: BaseException) -> UserError:
    from huggingface_hub import errors

    causes = (error, error.__cause__)
    if any(isinstance(each, errors.GatedRepoError) for each in causes):
        return UserError(
            f"{name} is gated: accept its terms at https://huggingface.co/{name.removeprefix(HUB)}"
            ", then log in with `hf auth login`"
        )
    if any(
        isinstance(e, errors.RepositoryNotFoundError | errors.HFValidationError) for e in causes
    ):
        return UserError(
            f"there is no encoder {name}: check its name on huggingface.co, "
            "or log in with `hf auth login` if it is private"
        )
    return DataUnavailable(
        f"cannot download {name} ({one_line(error)[:80]}): check its name and the network, "
        "or give a folder that holds it"
    )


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
        advice = "" if Path(located.preset).is_dir() else "check its name and the network, or "
        raise UserError(
            f"KerasHub cannot load the encoder {name} ({one_line(error)[:160]}): "
            f"{advice}choose another"
        ) from error


class Weights:
    """The tensors whose names begin with `prefix`. Each is read only when it is asked for."""

    def __init__(self, located: Located, prefix: str = "", folder: str = "") -> None:
        # It gives NumPy the type bfloat16, in which some copies are stored.
        import ml_dtypes  # noqa: F401
        from safetensors import SafetensorError, safe_open

        self._name, self._prefix = located.record["name"], prefix
        try:
            files = [
                safe_open(path, "np") for path in Path(located.preset, folder).glob("*.safetensors")
            ]
        except SafetensorError as error:
            raise UserError(
                f"the weights in {located.preset} are damaged ({one_line(error)}): fetch them again"
            ) from None
        self._files = {name: file for file in files for name in file.keys()}  # noqa: SIM118

    def _stored(self, name: str) -> Any:
        if (name := self._prefix + name) not in self._files:
            raise UserError(f"{self._name} lacks the weight {name}")
        return self._files[name].get_slice(name)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._stored(name)[:].astype(np.float32, copy=False)

    def pair(self, layer: str) -> tuple[np.ndarray, np.ndarray]:
        return self[f"{layer}.weight"], self[f"{layer}.bias"]

    def rows(self, name: str, numbers: np.ndarray) -> np.ndarray:
        """As `self[name][numbers]`."""
        table, (distinct, places) = self._stored(name), np.unique(numbers, return_inverse=True)
        found = np.concatenate([table[row : row + 1] for row in distinct.tolist()])
        return found.astype(np.float32)[places]


def tower_config(located: Located, part: str) -> dict[str, Any]:
    config = USUAL | located.config("config.json").get(f"{part}_config", {})
    if config["hidden_act"] != USUAL["hidden_act"]:
        raise UserError(
            f"{located.record['name']} has the activation {config['hidden_act']}, "
            "which is not SigLIP's"
        )
    return config


def logit_line(located: Located) -> tuple[float, float]:
    """The scale and the bias that turn a cosine of a picture and a text into their logit."""
    if not located.is_siglip:
        raise UserError(
            f"{located.record['name']} cannot match pictures with names: "
            "give a SigLIP or SigLIP 2 model of a fixed resolution"
        )
    weights = Weights(located)
    return float(np.exp(weights["logit_scale"][0])), float(weights["logit_bias"][0])
