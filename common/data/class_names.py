"""Matching class names across users' files."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from common.errors import UserError


def tidy(name: str) -> str:
    """A name as it is shown: single spaces, and one encoding of each accent."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def normalise(name: str) -> str:
    """Letter case, spacing and the encoding of accents do not tell classes apart."""
    return tidy(name).casefold()


def _as_number(name: str) -> float | None:
    try:
        return float(name)
    except ValueError:
        return None


class ClassIndex:
    """Finds a class by its name. `7.0` finds `7` too, if no other class is that number."""

    def __init__(self, names: Sequence[str], source: str) -> None:
        self._by_name: dict[str, int] = {}
        for position, name in enumerate(names):
            if (first := self._by_name.setdefault(normalise(name), position)) != position:
                raise UserError(f"{source} has one class twice: {names[first]!r} and {name!r}")
        numbers = [_as_number(name) for name in names]
        counts = Counter(numbers)
        self._by_number = {
            number: position
            for position, number in enumerate(numbers)
            if number is not None and counts[number] == 1
        }

    def find(self, name: str) -> int | None:
        key = normalise(name)
        if key in self._by_name:
            return self._by_name[key]
        number = _as_number(key)
        return None if number is None else self._by_number.get(number)
