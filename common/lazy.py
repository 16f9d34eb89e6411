"""Names that bring in TensorFlow or scikit-learn only when they are used, to keep --help quick."""

import pkgutil
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import wrapt


def attributes(module: str, places: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`, which finds each name in the module that `places` gives."""

    def find(name: str) -> Any:
        if name not in places:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return pkgutil.resolve_name(f"{places[name]}:{name}")

    return find


def loadable_by_keras(module: str, name: str) -> None:
    """Let `keras.saving.load_model` find a class, whether Keras is imported before or after."""

    class StandIn:
        @staticmethod
        def from_config(config: dict[str, Any]) -> Any:
            return pkgutil.resolve_name(f"{module}:{name}").from_config(config)

    def register(keras: ModuleType) -> None:
        keras.saving.get_custom_objects().setdefault(f"{module}>{name}", StandIn)

    wrapt.register_post_import_hook(register, "keras")
