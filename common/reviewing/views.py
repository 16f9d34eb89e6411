"""What the page shows of a session, as JSON. The caller holds the session's lock."""

import itertools
from collections import Counter
from typing import Any

from common.data.class_names import NO_CLASS
from common.evaluation.intervals import interval_of_share
from common.reviewing.session import Session
from common.reviewing.sorter import Sorting

KEYS, UNREADABLE_SHOWN = 9, 200
Json = dict[str, Any]


def classes_now(session: Session, sorting: Sorting) -> list[str]:
    """Each row's class: the person's, or else the model's."""
    answers, classes = session.decisions.answers, sorting.classes
    guesses = zip(sorting.pile.digests, sorting.columns[:, 0].tolist(), strict=True)
    return [answers.get(picture) or classes[column] for picture, column in guesses]


def _picture(sorting: Sorting, row: int) -> Json:
    return {"id": sorting.pile.digests[row], "file": str(sorting.pile.files[row][0])}


def question(session: Session, preferred: str = "") -> Json | None:
    """A random check comes before the questions that the model chooses."""
    if not (sorting := session.sorting):
        return None
    pile, decisions = sorting.pile, session.decisions
    chosen = (pile.digests[row] for row in sorting.questions)
    in_order = itertools.chain([preferred], decisions.check, chosen, pile.digests)
    picture = next(
        (each for each in in_order if each in pile.rows and decisions.is_open(each)), None
    )
    if picture is None:
        return None
    row, classes = pile.rows[picture], decisions.classes
    columns, shares = sorting.columns[row], sorting.shares[row].tolist()
    likely = dict(zip(map(sorting.classes.__getitem__, columns), shares, strict=True))
    # A class that the model has not met yet gets a key that is left over.
    names = dict.fromkeys([*(name for name in likely if name in classes), *classes])
    return _picture(sorting, row) | {
        "isCheck": picture in decisions.check,
        "candidates": [{"name": name, "probability": likely.get(name)} for name in [*names][:KEYS]],
        "none": likely.get(NO_CLASS),
    }


def _check(session: Session) -> Json | None:
    decisions, rows = session.decisions, session.sorting.pile.rows if session.sorting else {}
    if not (guesses := decisions.check):
        return None
    right = [
        decisions.answers[e] == guess for e, guess in guesses.items() if e in decisions.answers
    ]
    return {
        "drawn": len(guesses),
        "open": sum(each in rows and decisions.is_open(each) for each in guesses),
        "answered": len(right),
        "right": sum(right),
        "interval": interval_of_share(sum(right), len(right)) if right else None,
        "answersSince": decisions.answers_since_check,
    }


def overview(session: Session) -> Json:
    sorting, progress, answers = session.sorting, session.progress, session.decisions.answers
    counts = Counter(classes_now(session, sorting) if sorting else ())
    confirmed = Counter(n for each, n in answers.items() if sorting and each in sorting.pile.rows)
    unreadable = [*progress.unreadable.items()]
    return {
        "version": session.sorted_version,
        "isSorted": session.is_sorted,
        "isLoading": session.is_loading,
        "problems": [*session.problems.values()],
        "files": {"done": progress.done, "total": progress.total, "unreadable": len(unreadable)},
        "unreadable": [f"{path}: {why}" for path, why in unreadable[:UNREADABLE_SHOWN]],
        "pictures": counts.total(),
        "confirmed": confirmed.total(),
        "classes": [
            {"name": name, "count": counts[name], "confirmed": confirmed[name]}
            for name in (*session.decisions.classes, NO_CLASS)
        ],
        "check": _check(session),
    }


def pictures_of(session: Session, name: str) -> list[Json]:
    """The least sure first, and the confirmed ones last."""
    if not (sorting := session.sorting):
        return []
    answers, shares = session.decisions.answers, sorting.shares[:, 0].tolist()
    found = [
        _picture(sorting, row)
        | {"probability": shares[row], "answer": answers.get(sorting.pile.digests[row])}
        for row, its_class in enumerate(classes_now(session, sorting))
        if its_class == name
    ]
    return sorted(found, key=lambda each: (each["answer"] is not None, each["probability"]))
