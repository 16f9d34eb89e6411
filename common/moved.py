"""Released module paths that now lead somewhere else."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "afrnet_tf.critic": "common.training.critic",
    "common.experiments.eszsl": "common.methods.eszsl",
    "common.experiments.figures": "common.reporting.figures",
    "common.experiments.gaussian": "common.methods.gaussian",
    "common.experiments.published": "common.reporting.published",
    "common.experiments.summary": "common.reporting.summary",
    "common.features.search": "common.methods.search",
    "common.limits": "common.run.limits",
    "common.pipeline": "common.run.pipeline",
    "common.training.device": "common.device",
    "common.training.export": "common.inference.export",
    "common.training.fit": "common.methods.fit",
    "common.training.randomness": "common.randomness",
    "common.training.run_folder": "common.run.folder",
}


class _Forwarder(MetaPathFinder, Loader):
    """Both paths give the very same module, so classes compare equal and patches hold."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])


def install() -> None:
    sys.meta_path.append(_Forwarder())
