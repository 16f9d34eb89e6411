"""What every method's `build_model` does around its own constructor."""

import dataclasses
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from common import device, presets
from common.data.dataset import finite_matrix
from common.errors import UserError
from common.features.semantics import fit_semantic_transform
from common.randomness import Seed
from common.settings import FitSettings
from common.training.gan import Gan

G = TypeVar("G", bound=Gan)
# Of the settings that are not a GAN's own, those that shape the model. `scaling` only decides
# whether the generator ends in a ReLU.
SHAPING = (
    "preset", "seed", "jit_compile", "scaling", "scale_semantics", "semantic_components",
    "attribute_scaling", "attribute_power", "semantic_spectrum", "text_columns", "text_weight",
    "rotate_semantics",
)  # fmt: skip
OF_THE_LOOP = ("epochs", "patience_updates", "max_epoch_updates", "probe", "probe_samples")


def compiled_gan(
    method: str,
    semantics: ArrayLike,
    given: Mapping[str, Any],
    construct: Callable[[Any, np.ndarray, Seed], G],
    unused: Collection[str] = (),
) -> G:
    """`construct` gets the method's settings, the prepared semantics and the seed."""
    settings = presets.of_keywords(method, {})
    if unknown := given.keys() - settings.values().keys():
        raise UserError(f"build_model has no setting {min(unknown)!r}")
    settings = presets.of_keywords(method, given)
    own = {field.name for field in dataclasses.fields(settings.fit)} - {*OF_THE_LOOP, *unused}
    if idle := given.keys() - (own - FitSettings.__dataclass_fields__.keys()) - set(SHAPING):
        message = f"{', '.join(sorted(idle))}: only the commands and the estimators use this"
        warnings.warn(message, stacklevel=3)
    raw = finite_matrix(np.asarray(semantics), "semantics")
    with device.working_on():
        prepared = fit_semantic_transform(raw, settings.fit)(raw)
        model = construct(settings.fit, prepared, Seed(settings.protocol.seed))
        xla = settings.runtime.jit_compile
        model.compile(jit_compile="auto" if xla is None else xla)
    return model
