"""One review: the journal of a person's decisions, and the sorting that follows behind them."""

import contextlib
import json
import secrets
import sqlite3
import threading
import time
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from common.apps.sorting import Pile, Progress, Sorter, Sorting
from common.data.class_names import NO_CLASS, ClassIndex, normalise, tidy
from common.errors import UserError, note, one_line
from common.inputs.photographs import JOURNAL

VERSION = 1
Event = dict[str, Any]
CHECKED = 30
# How long the next question may wait for the sorting that has learned from the last answer.
PATIENCE_SECONDS = 0.2
LONGEST_NAME = 200


class Journal:
    """A change is on disk when its method returns. Only one thread may call at a time."""

    def __init__(self, folder: Path) -> None:
        self._path = path = folder / JOURNAL
        try:
            self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            if self._database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
                raise UserError(f"{path} is from a newer release: upgrade zsl-tf")
            self._database.executescript(
                f"PRAGMA synchronous = FULL; PRAGMA user_version = {VERSION};"
                "CREATE TABLE IF NOT EXISTS events "
                "(number INTEGER PRIMARY KEY, event TEXT NOT NULL, undone INTEGER DEFAULT 0)"
            )
        except sqlite3.Error as error:
            raise UserError(f"{path} cannot be opened: {error}") from None

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.Error as error:
            raise UserError(f"nothing was stored in {self._path}: {error}") from None

    def events(self) -> dict[int, Event]:
        """By number, without those that were undone."""
        rows = self._run("SELECT number, event FROM events WHERE NOT undone ORDER BY number")
        return {number: json.loads(event) for number, event in rows}

    def add(self, event: Event) -> int:
        return self._run("INSERT INTO events (event) VALUES (?)", json.dumps(event)).lastrowid or 0

    def undo(self, number: int) -> None:
        self._run("UPDATE events SET undone = 1 WHERE number = ?", number)

    def close(self) -> None:
        self._database.close()


class Decisions:
    """A picture goes by the digest of its content."""

    def __init__(self, classes: Sequence[str], events: Iterable[Event] = ()) -> None:
        # From each name that was ever given, unless it was removed, to the class that it is now.
        self.becomes = {name: name for name in classes}
        self._spellings = {normalise(name): name for name in classes}
        self.answers: dict[str, str] = {}
        self.skipped: set[str] = set()
        # The latest random check: each picture's class by the model, as it was before any answer.
        self.check: dict[str, str] = {}
        self.answers_since_check, self.rejects = 0, False
        for event in events:
            self.apply(event)

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.becomes.values()) - {NO_CLASS}, key=normalise)

    def is_open(self, picture: str) -> bool:
        return picture not in self.answers and picture not in self.skipped

    def apply(self, event: Event) -> None:
        match event["do"]:
            case "answer":
                self._add(event["class"])
                self.answers |= dict.fromkeys(event["pictures"], event["class"])
                self.answers_since_check += sum(
                    each not in self.check for each in event["pictures"]
                )
            case "skip":
                self.skipped.update(event["pictures"])
            case "add":
                self._add(event["class"])
            case "rename" | "merge":
                self._add(event["to"])
                for each in (self.becomes, self.answers, self.check):
                    each |= {
                        key: event["to"] for key, name in each.items() if name == event["class"]
                    }
            case "remove":
                self.becomes, self.answers = (
                    {key: name for key, name in each.items() if name != event["class"]}
                    for each in (self.becomes, self.answers)
                )
            case "check":
                self.check, self.answers_since_check = dict(event["guesses"]), 0
                self.skipped -= self.check.keys()
            case "reject":
                self.rejects = event["on"]

    def _add(self, name: str) -> None:
        if name != NO_CLASS and name not in self.becomes.values():
            self.becomes[self._spellings.setdefault(normalise(name), name)] = name


def stamp_of(pictures: Iterable[str]) -> int:
    """A page sends it back, to show which pictures it knew of."""
    return zlib.crc32("".join(pictures).encode())


def _builds_on(later: Event, event: Event) -> bool:
    """Whether undoing `event` would change what `later` did, or not be seen."""
    if "pictures" in later and "pictures" in event:
        return not set(event["pictures"]).isdisjoint(later["pictures"])
    ours, theirs = ({each.get("class", each["do"]), each.get("to")} for each in (event, later))
    return bool(ours & theirs - {None})


class Conflict(UserError):
    """What the page showed is no longer so."""

    clashes: Sequence[str] = ()


class Session:
    """Read its fields, or call its methods, only while holding `lock`."""

    def __init__(self, folder: Path, classes: Sequence[str], progress: Progress) -> None:
        self.folder, self.progress, self.lock = folder, progress, threading.Condition()
        self._first_classes, self._journal = classes, Journal(folder)
        self._events = self._journal.events()
        self.decisions = Decisions(classes, self._events.values())
        # The events up to this one are from before a restart.
        self._inherited = max(self._events, default=0)
        self.sorting: Sorting | None = None
        self.is_loading = True
        # Why the embedding or the last sorting failed.
        self.problems: dict[str, str] = {}
        # The first counts the changes, and the second those that `sorting` knows of.
        self.version = self.sorted_version = 0
        self._pile: Pile | None = None
        self._sorting_seconds, self._is_closed = 0.0, False

    # Working in the background

    @contextlib.contextmanager
    def running(
        self, prepare: Callable[[], tuple[Sorter, Iterable[Pile | None]]]
    ) -> Iterator[None]:
        """`prepare` may be slow, so it too is called in the background."""
        thread = threading.Thread(target=self._work, args=(prepare,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            with self.lock:
                self._is_closed = True
                self.lock.notify_all()
            # TensorFlow may crash if the process ends in the middle of a batch.
            thread.join(30)
            self._journal.close()

    @contextlib.contextmanager
    def _reporting(self, stage: str) -> Iterator[None]:
        """The page must learn of any failure, or it would wait for ever."""
        try:
            yield
            self.problems.pop(stage, None)
        except Exception as error:
            self.problems[stage] = one_line(error)
            is_expected = isinstance(error, UserError | OSError)
            note(f"error: {one_line(error)}" if is_expected else traceback.format_exc())

    def _work(self, prepare: Callable[[], tuple[Sorter, Iterable[Pile | None]]]) -> None:
        sorting = None
        with self._reporting("embedding"):
            sorter, piles = prepare()
            sorting = threading.Thread(target=self._keep_sorting, args=(sorter,), daemon=True)
            sorting.start()
            for pile in piles:
                with self.lock:
                    if self._is_closed:
                        break
                    if pile:
                        self._pile = pile
                        self._changed()
            if not (self._pile or self._is_closed):
                raise UserError("none of the files can be read")
        with self.lock:
            self.is_loading = False
            self.lock.notify_all()
        if sorting:
            sorting.join()

    def _keep_sorting(self, sorter: Sorter) -> None:
        while True:
            with self.lock:
                self.lock.wait_for(lambda: self._is_closed or (self._pile and not self.is_sorted))
                if self._is_closed or not self._pile:
                    return
                now, version, start = self.decisions, self.version, time.monotonic()
                pile, rejects = self._pile, now.rejects
                given = pile, dict(now.becomes), dict(now.answers), set(now.skipped), rejects
            sorting = self.sorting
            with self._reporting("sorting"):
                sorting = sorter.sort(*given)
            with self.lock:
                self.sorting, self.sorted_version = sorting, version
                self._sorting_seconds = time.monotonic() - start
                self.lock.notify_all()

    def _changed(self) -> None:
        self.version += 1
        self.lock.notify_all()

    @property
    def is_sorted(self) -> bool:
        return self.sorted_version == self.version

    @property
    def is_whole(self) -> bool:
        """Whether the sorting has every picture that it will get."""
        has_all = self.sorting and self.sorting.pile is self._pile
        return not self.is_loading and bool(has_all or self.problems)

    def wait_a_moment(self) -> None:
        """For the sorting, if it is likely to be done in time."""
        if self._sorting_seconds < PATIENCE_SECONDS:
            self.lock.wait_for(lambda: self.is_sorted, PATIENCE_SECONDS)

    def whole_sorting(self) -> Sorting:
        """That of every picture, after every decision."""
        if self.is_loading:
            raise Conflict("wait until every picture has been read")
        self.lock.wait_for(lambda: self.is_sorted or not self._pile)
        if self.problems or not self.sorting:
            raise Conflict("; ".join(self.problems.values()))
        return self.sorting

    def record(self, event: Event, tab: str) -> None:
        event |= {"tab": tab}
        self._events[self._journal.add(event)] = event
        self.decisions.apply(event)
        self._changed()

    # Deciding. Each method returns an event, for `record`.

    def _require_pictures(self, pictures: Iterable[str]) -> None:
        if not self._pile or any(each not in self._pile.rows for each in pictures):
            raise Conflict("that picture is not in the pile")

    def _require_class(self, name: str) -> None:
        if name not in self.decisions.classes:
            raise Conflict(f"there is no class “{name}” any more")

    def _new_name(self, name: str, in_place_of: str = "") -> str:
        if not 0 < len(name := tidy(name)) <= LONGEST_NAME or not name.isprintable():
            raise UserError(f"a class's name needs 1 to {LONGEST_NAME} visible characters")
        others = [NO_CLASS, *(each for each in self.decisions.classes if each != in_place_of)]
        if (position := ClassIndex(others, "the classes").find(name)) is not None:
            raise UserError(f"there is a class “{others[position]}” already")
        return name

    def answer(self, shown: Mapping[str, str | None], name: str, is_new: bool = False) -> Event:
        """`shown` has the answer that the page knew for each picture. No other is overwritten."""
        if not shown:
            raise UserError("no picture is selected")
        self._require_pictures(shown)
        if is_new:
            name = self._new_name(name)
        elif name != NO_CLASS:
            self._require_class(name)
        now = self.decisions.answers
        if clashes := [each for each, known in shown.items() if now.get(each) not in (known, None)]:
            error = Conflict(
                f"another tab has answered “{now[clashes[0]]}” for {len(clashes):,} of these"
            )
            error.clashes = clashes
            raise error
        return {"do": "answer", "pictures": [*shown], "class": name}

    def skip(self, picture: str) -> Event:
        self._require_pictures([picture])
        return {"do": "skip", "pictures": [picture]}

    def change_class(self, do: str, name: str, to: str = "", stamp: int = 0) -> Event:
        """`stamp` is that of the class's answers, as the page knew them."""
        if do == "add":
            return {"do": do, "class": self._new_name(name)}
        self._require_class(name)
        if stamp != stamp_of(each for each, its in self.decisions.answers.items() if its == name):
            raise Conflict(f"another tab has changed the answers of “{name}” meanwhile")
        if do == "rename":
            return {"do": do, "class": name, "to": self._new_name(to, name)}
        if len(self.decisions.classes) <= 2:
            raise UserError("two classes must be left: add another first")
        if do == "remove":
            return {"do": do, "class": name}
        self._require_class(to)
        if normalise(to) == normalise(name):
            raise UserError("choose another class to merge it into")
        return {"do": do, "class": name, "to": to}

    def start_check(self, stamp: int = 0) -> Event:
        """The guesses are stored now, before the answers can teach the model."""
        sorting = self.whole_sorting()
        if stamp != stamp_of(self.decisions.check):
            raise Conflict("another tab has begun a check meanwhile")
        rest = [
            row for each, row in sorting.pile.rows.items() if each not in self.decisions.answers
        ]
        if not rest:
            raise UserError("every picture is confirmed, so there is nothing to check")
        drawn = secrets.SystemRandom().sample(rest, min(CHECKED, len(rest)))
        guesses = {sorting.pile.digests[row]: sorting.guesses[row] for row in drawn}
        return {"do": "check", "guesses": guesses}

    def undoable(self, tab: str) -> tuple[int, Event] | None:
        """This tab's latest event, or else the latest from before the restart."""
        latest = reversed(self._events.items())
        return next((e for e in latest if e[0] <= self._inherited or e[1]["tab"] == tab), None)

    def undo(self, number: int) -> Event:
        if (undone := self._events.get(number)) is None:
            raise Conflict("that was undone already")
        if any(n > number and _builds_on(later, undone) for n, later in self._events.items()):
            raise Conflict("another tab has changed the same pictures or class since")
        self._journal.undo(number)
        del self._events[number]
        self.decisions = Decisions(self._first_classes, self._events.values())
        self._changed()
        return undone
