"""Matching class names across users' files."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from common.data.delimited import is_number
from common.errors import UserError, note

_NUMBERING = re.compile(r"^\d+[._]\s*(?=[^\W\d])")
# An A380 and a B-52 are things, so a code has more digits, or a word that only counts.
_CODE = re.compile(
    r"[a-z]{0,3}[ -]?\d{5,}|(?=.*\d)[0-9a-f-]{12,}"
    r"|(class|cls|label|category|cluster|folder|id)[ -]?\d+"
)


def tidy(name: str) -> str:
    """A name as it is shown: single spaces, and one encoding of each accent."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def normalise(name: str) -> str:
    """Letter case, spacing and the encoding of accents do not tell classes apart."""
    return tidy(name).casefold()


def distinct(names: Iterable[str]) -> list[str]:
    """In the first spelling of each."""
    first: dict[str, str] = {}
    for name in dict.fromkeys(names):
        first.setdefault(normalise(name), tidy(name))
    return [*first.values()]


def readable(name: str, part_capitals: bool = True) -> str:
    """A folder's or a file's name as words.

    `001.Black_footed_Albatross` loses its number, and `SeaLake` is two words.
    """
    words = re.sub(r"[_+]", " ", _NUMBERING.sub("", name))
    if part_capitals and not re.search(r"\w\s+\w", name):
        words = " ".join(map(_parted_at_capitals, words.split()))
    return normalise(words)


def _parted_at_capitals(word: str) -> str:
    """iPhone, McIntosh and DVDs stay whole."""
    cases = "".join("A" if each.isupper() else "a" if each.islower() else " " for each in word)
    starts = [found.start() for found in re.finditer("(?<=[Aa]a)A|(?<=AA)Aaa", cases)]
    starts = [start for start in starts if not word[:start].endswith(("Mc", "Mac"))]
    return " ".join(word[a:b] for a, b in itertools.pairwise([0, *starts, len(word)]))


def _as_number(name: str) -> float | None:
    try:
        return None if "_" in name else float(name)
    except ValueError:
        return None


def says_nothing(name: str) -> bool:
    """Whether a name is a bare number or a code, such as n01500000 or class_7, or has no words."""
    return is_number(name) or not (words := readable(name)) or bool(_CODE.fullmatch(words))


def twins(names: Sequence[str], vectors: np.ndarray) -> list[list[str]]:
    """The groups of classes that have one vector."""
    groups: dict[bytes, list[str]] = {}
    for name, row in zip(names, vectors, strict=True):
        groups.setdefault(row.tobytes(), []).append(name)
    return [group for group in groups.values() if len(group) > 1]


def warn_of_twins(groups: Sequence[Sequence[str]], are_words: bool) -> None:
    if listed := "; ".join(" and ".join(map(repr, group)) for group in groups):
        kind = (
            "whose words the encoder cannot tell apart"
            if are_words
            else "with identical attributes"
        )
        note(f"warning: classes {kind}: {listed}")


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
        self._numbered = [bool(_NUMBERING.match(name)) for name in names]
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
        position = self._by_words.get(readable(name), self._by_words.get(readable(key)))
        # `1.bird` and `2.bird` are two classes.
        if position is not None and self._numbered[position] and key[0].isdigit():
            return None
        return position
