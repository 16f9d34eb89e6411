"""AFRNet: adversarial feature residuals for zero-shot learning."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from afrnet_tf.estimator import AFRNetClassifier

__all__ = ["AFRNetClassifier"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command's --help does not wait for scikit-learn.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from afrnet_tf import estimator

    return getattr(estimator, name)
