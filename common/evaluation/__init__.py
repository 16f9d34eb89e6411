"""Synthesis, classifiers, metrics and calibration."""
