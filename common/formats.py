"""The version of what is stored. docs/run-folder.md describes each format."""

from pathlib import Path
from typing import Any

from common.errors import UserError
from common.files import read_json

FORMAT_VERSION = 4


def read_versioned(path: Path, *required: str) -> Any:
    """A JSON object that this package wrote, and that has every `required` key."""
    if not path.is_file():
        raise UserError(f"{path} is missing")
    stored = read_json(path)
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by a run: it has no format_version")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, which needs a newer release")
    if missing := [key for key in required if key not in stored]:
        raise UserError(f"{path} is incomplete: it has no {missing[0]}")
    return stored
