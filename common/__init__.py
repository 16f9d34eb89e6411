"""What both methods share: data, the protocol, evaluation and the commands."""

__version__ = "0.1.0"
