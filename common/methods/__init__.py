"""The registry of methods, what a method hands to the pipeline, and the packaged methods."""

from common.methods.registry import (
    BASELINES,
    METHODS,
    RIVALS,
    Method,
    describe,
    implementation,
    known_names,
    settings_class,
)

__all__ = [
    "BASELINES",
    "METHODS",
    "RIVALS",
    "Method",
    "describe",
    "implementation",
    "known_names",
    "settings_class",
]
