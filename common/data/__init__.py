"""Readers for each file format, the dataset type and its splits."""
