"""Whether SigLIP's products are in float32 or in bfloat16."""

import hashlib
import importlib.metadata
import os
from functools import cache
from pathlib import Path

import platformdirs

from common import device
from common.errors import UserError
from common.files import read_text, write_text

VARIABLE = "ZSL_ENCODER_PRECISION"
INSTRUCTIONS = {"avx512_bf16", "amx_bf16"}
# Less is not worth the lost digits.
LEAST_GAIN = 1.3


def chosen() -> str:
    if not (asked := os.environ.get(VARIABLE)):
        return _fastest(_instructions())
    if asked not in ("float32", "bfloat16"):
        raise UserError(f"{VARIABLE} must be float32 or bfloat16, not {asked!r}")
    return asked


@cache
def _instructions() -> frozenset[str]:
    processor = Path("/proc/cpuinfo")
    return frozenset(
        INSTRUCTIONS.intersection(processor.read_text().split() if processor.exists() else ())
    )


def _fastest(instructions: frozenset[str]) -> str:
    """Where TensorFlow cannot use the instructions, it is far slower in bfloat16. So it is timed.

    The answer is kept, so that a machine's vectors never change with its load.
    """
    if not instructions:
        return "float32"
    circumstances = (
        sorted(instructions),
        importlib.metadata.version("tensorflow"),
        os.environ.get("TF_ENABLE_ONEDNN_OPTS"),
    )
    name = f"precision-{hashlib.sha256(repr(circumstances).encode()).hexdigest()[:10]}.txt"
    if not (path := Path(platformdirs.user_cache_dir("zsl-tf"), name)).exists():
        has_gpu = device.import_tensorflow().config.get_visible_devices("GPU")
        from common.embedding.siglip import block_seconds

        gains = not has_gpu and block_seconds("float32") > LEAST_GAIN * block_seconds("bfloat16")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, "bfloat16" if gains else "float32")
    return read_text(path)
