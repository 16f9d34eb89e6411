"""AFRNet for Python programs."""

from common.estimator import ZeroShotClassifier


class AFRNetClassifier(ZeroShotClassifier):
    """AFRNet with scikit-learn's conventions."""

    method = "afrnet"
