"""BAAE for Python programs."""

from common.estimator import ZeroShotClassifier


class BAAEClassifier(ZeroShotClassifier):
    """BAAE with scikit-learn's conventions."""

    method = "baae"
