"""Released module paths that now lead somewhere else."""

import importlib.util
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

COMMANDS = (
    "train", "predict", "adapt", "report", "synthesize", "embed", "sweep", "baselines", "tables",
    "figures", "evaluate", "review", "export", "serve",
)  # fmt: skip
MOVED = {
    **{f"common.{name}": f"common.commands.{name}" for name in COMMANDS},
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
    "common.training.export": "common.inference.classifier",
    "common.training.fit": "common.methods.fit",
    "common.training.randomness": "common.randomness",
    "common.training.run_folder": "common.run.folder",
}


class _Forwarder(MetaPathFinder, Loader):
    """Both paths give the very same module, so classes compare equal and patches hold."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin=name) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])

    def get_code(self, name: str) -> CodeType | None:
        """What `python -m` runs."""
        spec: Any = importlib.util.find_spec(MOVED[name])
        return spec.loader.get_code(MOVED[name])


def install() -> None:
    sys.meta_path.append(_Forwarder())
