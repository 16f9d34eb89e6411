"""Sweeps, tables, figures and baselines."""
