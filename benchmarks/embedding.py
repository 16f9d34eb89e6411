"""Embedding beside the publishers' own PyTorch code: the same vectors, and how much sooner.

python -m benchmarks.embedding --images=DIR [--megapixels=12] [--nocheck]
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from PIL import Image

from common import device
from common.command_line import parse_command, run_command
from common.data.rows import blocks
from common.embedding import hub
from common.embedding.embedder import IN_PYTHON
from common.embedding.preprocessing import BATCH
from common.embedding.siglip import TextTower
from common.embedding.text_model import TextModel
from common.inputs.photographs import photographs_at
from common.settings import (
    IMAGE_ENCODER,
    MULTILINGUAL,
    NAMES_ENCODER,
    TEXT_ENCODER,
    Group,
    RuntimeSettings,
    setting,
)

RESNET = "hf://timm/resnet50.a1_in1k"
SIGLIPS = (NAMES_ENCODER, "hf://google/siglip-base-patch16-224")
SENTENCE_ENCODERS = (
    TEXT_ENCODER,
    MULTILINGUAL,
    E5 := "hf://intfloat/e5-small-v2",
)
TEXTS = ("black footed albatross", "A small brown bird, with a Héron's long neck.", "kiwi", "麻雀")
Encode = Callable[[Sequence[Path]], np.ndarray]


@dataclass(frozen=True)
class BenchmarkSettings(Group):
    """Benchmark"""

    images: str = setting("", "a folder of photographs", required=True)
    count: int = setting(48, "how many of them to time", at_least=1)
    megapixels: int = setting(0, "time them as frames of this size", at_least=0)
    check: bool = setting(True, "also compare every encoder's vectors with its publisher's")
    rounds: int = setting(3, "interleaved timings of each side", at_least=1)


def ours(*names: str) -> Encode:
    """As the commands embed, with a cache that is empty each time."""

    def encode(paths: Sequence[Path]) -> np.ndarray:
        with (
            tempfile.TemporaryDirectory() as scratch,
            mock.patch("platformdirs.user_cache_dir", return_value=scratch),
        ):
            return IN_PYTHON.images(paths, *names).vectors

    return encode


def pipeline(name: str, batch_size: int) -> Encode:
    """SigLIP's whole model would want texts too, so the pipeline gets its image tower."""
    repository = name.removeprefix(hub.HUB)
    model = transformers.AutoModel.from_pretrained(repository)
    run = transformers.pipeline(
        "image-feature-extraction",
        getattr(model, "vision_model", model),
        image_processor=transformers.AutoImageProcessor.from_pretrained(repository),
    )
    return lambda paths: np.array(run([*map(str, paths)], pool=True, batch_size=batch_size))


def enlarged(paths: Sequence[Path], megapixels: int, folder: Path) -> list[Path]:
    """With a sensor's noise, so that they are as large, and as slow to decode, as a camera's."""
    side = round((megapixels * 1e6 / 12) ** 0.5)
    noise = np.random.default_rng(0).integers(-8, 9, (3 * side, 4 * side, 3), np.int16)
    for number, path in enumerate(paths):
        pixels = np.asarray(Image.open(path).convert("RGB").resize((4 * side, 3 * side))) + noise
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
            folder / f"{number}.jpg", quality=90
        )
    return sorted(folder.iterdir())


def compare_speed(paths: Sequence[Path], rounds: int) -> None:
    """The pipeline has whichever of two batch sizes is faster in each round."""

    def milliseconds(encode: Encode) -> float:
        start = time.perf_counter()
        encode(paths)
        return 1000 * (time.perf_counter() - start) / len(paths)

    names = NAMES_ENCODER, IMAGE_ENCODER
    sides = [ours(names[0]), ours(*names), *(pipeline(n, b) for n in names for b in (1, BATCH))]
    for encode in sides:
        encode(paths[:2])
    times = np.array([[*map(milliseconds, sides)] for _ in range(rounds)])
    peers = times[:, 2:].reshape(rounds, 2, 2).min(axis=2).cumsum(axis=1)
    for title, own, peer in zip(("SigLIP 2", "With DINOv2"), times.T, peers.T, strict=False):
        print(
            f"{title}: {np.median(own):.0f} ms a file, against {np.median(peer):.0f} "
            f"in the transformers pipeline: {np.median(peer / own):.1f} times"
        )


def publishers(name: str) -> Encode:
    """Their own code, told to crop nothing."""
    repository = name.removeprefix(hub.HUB)
    if name == RESNET:
        import timm

        model = timm.create_model(f"hf_hub:{repository}", pretrained=True, num_classes=0).eval()
        whole = {"crop_pct": 1.0, "crop_mode": "squash"}
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | whole)
    else:
        model = transformers.AutoModel.from_pretrained(repository).eval()
        prepare = transformers.AutoImageProcessor.from_pretrained(
            repository, do_center_crop=False, size={"height": 224, "width": 224}
        )

    @torch.inference_mode()
    def vectors(paths: Sequence[Path]) -> np.ndarray:
        pictures = [Image.open(path).convert("RGB") for path in paths]
        if name == RESNET:
            return model(torch.stack([*map(prepare, pictures)])).numpy()
        pixels = prepare(pictures, return_tensors="pt")
        if name in SIGLIPS:
            return model.vision_model(**pixels).pooler_output.numpy()
        return model(**pixels).last_hidden_state[:, 0].numpy()

    return lambda paths: np.concatenate([vectors(paths[b]) for b in blocks(len(paths), BATCH)])


@torch.inference_mode()
def publishers_texts(name: str) -> np.ndarray:
    repository = name.removeprefix(hub.HUB)
    if name not in SIGLIPS:
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(repository).encode([*TEXTS], prompt="query: " * (name == E5))
    tokens = transformers.AutoTokenizer.from_pretrained(repository)(
        [text.lower() for text in TEXTS], padding="max_length", max_length=64, return_tensors="pt"
    )
    model = transformers.AutoModel.from_pretrained(repository).eval()
    return model.text_model(tokens["input_ids"]).pooler_output.numpy()


def least_cosine(left: np.ndarray, right: np.ndarray) -> float:
    lengths = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
    return float(((left * right).sum(axis=1) / lengths).min())


def main(arguments: list[str]) -> int:
    settings = parse_command(__doc__, BenchmarkSettings, arguments)
    paths = photographs_at([Path(settings.images)])
    paths = paths[:: max(len(paths) // settings.count, 1)][: settings.count]
    device.start(RuntimeSettings(device="cpu"))
    with tempfile.TemporaryDirectory() as scratch:
        timed = (
            enlarged(paths, settings.megapixels, Path(scratch)) if settings.megapixels else paths
        )
        compare_speed(timed, settings.rounds)
    if not settings.check:
        return 0
    cosines = {}
    for name in (*SENTENCE_ENCODERS, *SIGLIPS):
        vectors = (TextTower if name in SIGLIPS else TextModel)(IN_PYTHON.locate(name)).vectors(
            TEXTS
        )
        cosines[f"{name}, texts"] = least_cosine(vectors, publishers_texts(name))

    for name in (RESNET, IMAGE_ENCODER, *SIGLIPS):
        sides = (ours(name), publishers(name))
        cosines[name] = least_cosine(*(encode(paths[: 2 * BATCH]) for encode in sides))
    for name, cosine in cosines.items():
        print(f"{name}: least cosine with the publisher's vectors {cosine:.5f}")
    return int(min(cosines.values()) < 0.99)


if __name__ == "__main__":
    run_command(main)
