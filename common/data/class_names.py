"""Matching class names across users' files."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from common.data.delimited import is_number
from common.errors import UserError


def tidy(name: str) -> str:
    """A name as it is shown: single spaces, and one encoding of each accent."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def normalise(name: str) -> str:
    """Letter case, spacing and the encoding of accents do not tell classes apart."""
    return tidy(name).casefold()


def readable(name: str) -> str:
    """A folder's or a file's name as words: `001.Black_footed_Albatross` loses its number."""
    return normalise(re.sub(r"[_+]", " ", re.sub(r"^\d+[._]\s*(?=[^\W\d])", "", name)))


def _as_number(name: str) -> float | None:
    try:
        return None if "_" in name else float(name)
    except ValueError:
        return None


def says_nothing(name: str) -> bool:
    """Whether a name is a bare number, or has no words."""
    return is_number(name) or not readable(name)


class ClassIndex:
    """Finds a class by its name.

    `7.0` finds `7` too, and `blue_jay` finds `Blue jay`, if no other class reads the same.
    """

    def __init__(self, names: Sequence[str], source: str) -> None:
        self._by_name: dict[str, int] = {}
        for position, name in enumerate(names):
            if (first := self._by_name.setdefault(normalise(name), position)) != position:
                raise UserError(f"{source} has one class twice: {names[first]!r} and {name!r}")
        as_words = list(map(readable, names))
        alike = Counter(as_words)
        self._by_words = {
            each: position for position, each in enumerate(as_words) if alike[each] == 1
        }
        self._numbered = [
            each != re.sub(r"[_+]", " ", normalise(n))
            for each, n in zip(as_words, names, strict=True)
        ]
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
        if number is not None:
            return self._by_number.get(number)
        position = self._by_words.get(readable(key))
        # `1.bird` and `2.bird` are two classes.
        if position is not None and self._numbered[position] and key[0].isdigit():
            return None
        return position
