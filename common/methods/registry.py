"""One record for each method: all that the rest of the package knows about it."""

import importlib
import importlib.metadata
import os
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

from common import device
from common.errors import UserError, one_line
from common.settings import FitSettings

ENTRY_POINTS = "zsl_tf.methods"


class Method(NamedTuple):
    # "module:Class", so that --help need not import the method. Empty is `module.Settings`.
    settings: str
    # Has `fit`, and may have `choose`.
    module: str
    title: str = ""
    baseline: bool = False
    # Boolean settings that bring in the preset file of the same name.
    preset_switches: tuple[str, ...] = ()
    # What it holds whatever the settings: "covariance" of features, "kernel" of classes.
    holds: tuple[str, ...] = ()
    # Whether it takes training rows that are mapped from disk, in place of an array.
    streams: bool = False
    # The methods that it chooses among, cheapest first. Its own module only searches.
    members: tuple[str, ...] = ()


METHODS: dict[str, Method | tuple[str, str]] = {
    "auto": Method(
        "common.methods.settings:AutoSettings", "common.methods.gaussian", "Auto",
        holds=("covariance", "kernel"), streams=True,
        members=("gaussian", "eszsl", "svr_nn", "afrnet", "baae", "fclswgan"),
    ),
    "baae": Method("baae_tf.config:Settings", "baae_tf.method", "BAAE", streams=True),
    "afrnet": Method(
        "afrnet_tf.config:Settings", "afrnet_tf.method", "AFRNet",
        preset_switches=("prototypes_only",), holds=("kernel",), streams=True,
    ),
    "fclswgan": Method("", "common.methods.fclswgan", "f-CLSWGAN", streams=True),
    "eszsl": Method(
        "common.methods.settings:EszslSettings", "common.methods.eszsl", "ESZSL",
        baseline=True, holds=("covariance",), streams=True,
    ),
    "svr_nn": Method(
        "afrnet_tf.config:PrototypeSettings", "afrnet_tf.prototypes_only", "SVR 1-NN",
        baseline=True, holds=("kernel",), streams=True,
    ),
    "gaussian": Method(
        "common.settings:FitSettings", "common.methods.gaussian", "Gaussian",
        baseline=True, holds=("kernel",), streams=True,
    ),
    **{
        title.lower(): Method("", f"common.methods.rivals.{title.lower()}", title)
        for title in ("DAP", "LatEm", "ALE", "DeViSE", "SJE", "DEM")
    },
    "sae": Method("", "common.methods.rivals.sae", "SAE", holds=("covariance",)),
}  # fmt: skip
# The methods of the papers' tables that run here, in the order of BAAE's Table 2.
RIVALS = ("dap", "latem", "ale", "devise", "sje", "eszsl", "sae", "dem", "fclswgan")
BASELINES = tuple(name for name, method in METHODS.items() if Method(*method).baseline)


def known_names() -> list[str]:
    return [*METHODS, *sorted(importlib.metadata.entry_points(group=ENTRY_POINTS).names)]


def describe(name: str) -> Method:
    """A packaged method, one that an entry point names, or a module by its import path."""
    if name in METHODS:
        method = Method(*METHODS[name])
    else:
        points = importlib.metadata.entry_points(group=ENTRY_POINTS, name=name)
        method = Method("", next((point.module for point in points), name))
    return method._replace(title=method.title or name)


def implementation(name: str) -> ModuleType:
    """The module with the method's `fit`. Importing it brings in TensorFlow."""
    path = describe(name).module
    unknown = UserError(
        f"the method must be one of {', '.join(known_names())}, or the import path of a module, "
        f"not {name!r}"
    )
    if not all(part.isidentifier() for part in path.split(".")):
        raise unknown
    if path not in sys.modules:
        # Last, so that no file of the user's can stand in for a module of this package.
        if name not in METHODS and os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            with device.quiet_imports():
                importlib.import_module(path)
        except ModuleNotFoundError as error:
            if f"{path}.".startswith(f"{error.name}."):
                raise unknown from None
            raise UserError(f"cannot import the method {name}: {one_line(error)}") from error
    if not callable(getattr(sys.modules[path], "fit", None)):
        raise UserError(f"the module {path} is not a method: it has no function `fit`")
    return sys.modules[path]


def settings_class(name: str) -> type[FitSettings]:
    if place := describe(name).settings:
        return pkgutil.resolve_name(place)
    found = getattr(implementation(name), "Settings", FitSettings)
    if not (isinstance(found, type) and issubclass(found, FitSettings)):
        raise UserError(f"{name}.Settings must subclass common.settings.FitSettings")
    if "__dataclass_fields__" not in vars(found):
        raise UserError(f"{name}.Settings needs the decorator @dataclass(frozen=True)")
    return found


def own_presets(name: str) -> Mapping[str, str | Sequence[str]] | None:
    """The flags of each preset, for a method that has them in its module and not in `flags/`."""
    return None if describe(name).settings else getattr(implementation(name), "PRESETS", {})
