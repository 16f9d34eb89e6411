"""Starting TensorFlow quietly, on the right device. Importing this module does not start it."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from typing import Any

from common.errors import UserError
from common.settings import RuntimeSettings


@contextlib.contextmanager
def _native_stderr_hidden() -> Iterator[None]:
    """The oneDNN notice is written before TensorFlow reads its log level."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def import_tensorflow() -> Any:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _native_stderr_hidden():
        import tensorflow as tf

        tf.config.list_physical_devices()
    tf.get_logger().setLevel("ERROR")
    return tf


def start(runtime: RuntimeSettings) -> str:
    """Set TensorFlow up for a repeatable run, and return the device to use."""
    tf = import_tensorflow()
    gpus = tf.config.list_physical_devices("GPU")
    if runtime.device == "gpu" and not gpus:
        raise UserError(f"--device=gpu, but {_why_no_gpu(tf.test.is_built_with_cuda())}")
    # Refused once the calling program has used a GPU, whose choice then stands.
    with contextlib.suppress(RuntimeError):
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    tf.config.experimental.enable_op_determinism()
    tf.config.experimental.enable_tensor_float_32_execution(runtime.tf32)
    return "GPU:0" if gpus and runtime.device != "cpu" else "CPU:0"


def uses_xla(runtime: RuntimeSettings, precision: str, device: str) -> bool:
    if runtime.jit_compile is not None:
        return runtime.jit_compile
    # XLA's CPU backend widens the bfloat16 weight gradients to float32; oneDNN does not.
    return precision == "float32" or device.startswith("GPU")


def thread_count() -> int:
    import psutil

    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    return int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or cores or 1


def _why_no_gpu(built_with_cuda: bool) -> str:
    if not built_with_cuda:
        return "this build of TensorFlow has no CUDA support"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed (libcuda.so.1 was not found)"
    if status := driver.cuInit(0):
        return f"the NVIDIA driver finds no usable GPU (CUDA error {status})"
    return "TensorFlow cannot load the CUDA libraries: install this package's gpu extra"
