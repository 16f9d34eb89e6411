"""Sorting a pile with a person: the answers, the pictures, and what the model makes of both."""
