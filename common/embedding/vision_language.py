"""What can be read of an encoder's weights without TensorFlow."""

from pathlib import Path
from typing import Any

import numpy as np

from common.embedding.hub import Located
from common.errors import UserError, one_line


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


def logit_line(located: Located) -> tuple[float, float]:
    """The scale and the bias that turn a cosine of a picture and a text into their logit."""
    if not located.is_siglip:
        raise UserError(
            f"{located.record['name']} cannot match pictures with names: "
            "give a SigLIP or SigLIP 2 model of a fixed resolution"
        )
    weights = Weights(located)
    return float(np.exp(weights["logit_scale"][0])), float(weights["logit_bias"][0])
