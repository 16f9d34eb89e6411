"""The packaged flag files: presets and the papers' experiments."""

from pathlib import Path

FOLDER = Path(__file__).parent
