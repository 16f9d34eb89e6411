"""Grids, sweeps, their workers, and tables of many runs."""
