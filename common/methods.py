"""The lazy table through which `common` knows the methods."""

import importlib
from types import ModuleType

from common.errors import UserError
from common.settings import FitSettings

# name: (its settings class, the module with its `choose` and `fit`)
METHODS = {
    "baae": ("baae_tf.config:Settings", "baae_tf.method"),
    "afrnet": ("afrnet_tf.config:Settings", "afrnet_tf.method"),
    "svr_nn": ("afrnet_tf.config:PrototypeSettings", "afrnet_tf.prototypes_only"),
    "eszsl": ("common.settings:EszslSettings", "common.experiments.eszsl"),
    "gaussian": ("common.settings:FitSettings", "common.experiments.gaussian"),
}
BASELINES = ("eszsl", "svr_nn", "gaussian")


def settings_class(method: str) -> type[FitSettings]:
    if method not in METHODS:
        raise UserError(f"the method must be one of {', '.join(METHODS)}, not {method!r}")
    module, name = METHODS[method][0].split(":")
    return getattr(importlib.import_module(module), name)


def implementation(method: str) -> ModuleType:
    """Importing this brings in TensorFlow."""
    return importlib.import_module(METHODS[method][1])
