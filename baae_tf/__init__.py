"""BAAE: the Bi-Adversarial Auto-Encoder for zero-shot learning."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from baae_tf.estimator import BAAEClassifier

__all__ = ["BAAEClassifier"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command's --help does not wait for scikit-learn.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from baae_tf import estimator

    return getattr(estimator, name)
