"""Transforms of features and semantics, and the regressions between them."""
