"""AFRNet's settings. Equation numbers are the paper's."""

from dataclasses import KW_ONLY, dataclass

from common.settings import FitSettings, GanSettings, Values, setting


def _with_svr(values: Values) -> bool:
    return values["prototypes"] == "svr"


@dataclass(frozen=True)
class PrototypeSettings(FitSettings):
    """Prototypes and feature selection"""

    prototypes: str = setting("svr", "the regression of Eq. 1", ("svr", "kernel_ridge"))
    svr_c: float | None = setting(None, "SVR: penalty C", used_if=_with_svr, above=0)
    svr_epsilon: float | None = setting(None, "SVR: margin", used_if=_with_svr, at_least=0)
    svr_gamma: float | None = setting(None, "SVR: RBF width", used_if=_with_svr, above=0)
    svr_components: int | None = setting(
        None, "SVR: PCA size of the semantics", used_if=_with_svr, at_least=1
    )
    selection: str | None = setting(
        "absolute", "the error that ranks dimensions; absolute is Eq. 2",
        ("absolute", "relative", "held_out", "none"),
    )  # fmt: skip
    selection_share: float = setting(
        0.5,
        "share of the dimensions to keep",
        used_if=lambda values: values["selection"] != "none",
        above=0,
        at_most=1,
    )
    _: KW_ONLY
    svr_full_width: bool = setting(
        True, "SVR: the search for the PCA size starts at no reduction", used_if=_with_svr
    )
    svr_spectrum: float | None = setting(
        1.0, "SVR: its PCA raises the singular values to this power", used_if=_with_svr, above=0
    )


@dataclass(frozen=True)
class Settings(PrototypeSettings, GanSettings):
    """AFRNet"""

    residual: bool = setting(True, "add the generator's output to the prototype (Eq. 4, not 3)")
    prototypes_only: bool = setting(False, "no GAN: 1-NN on the predicted prototypes (Table 6)")
    penalty_weight: float = setting(10.0, "lambda in Eq. 4", at_least=0)
    negative_slope: float = setting(0.0, "of the hidden ReLU", at_least=0, below=1)
    critic_gradient: str = setting(
        "closed_form", "tape is the slower reference", ("closed_form", "tape")
    )
