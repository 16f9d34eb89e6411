"""What the journal's events add up to. A picture goes by the digest of its content."""

from collections.abc import Iterable, Sequence

from common.data.class_names import NO_CLASS, normalise
from common.reviewing.journal import Event


class Decisions:
    def __init__(self, classes: Sequence[str], events: Iterable[Event] = ()) -> None:
        # From each name that was ever given, unless it was removed, to the class that it is now.
        self.becomes = {name: name for name in classes}
        self._spellings = {normalise(name): name for name in classes}
        self.answers: dict[str, str] = {}
        self.skipped: set[str] = set()
        # The latest random check: each picture's class by the model, as it was before any answer.
        self.check: dict[str, str] = {}
        self.answers_since_check = 0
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
                self.becomes, self.answers, self.check = (
                    {
                        key: event["to"] if name == event["class"] else name
                        for key, name in each.items()
                    }
                    for each in (self.becomes, self.answers, self.check)
                )
            case "remove":
                self.becomes, self.answers = (
                    {key: name for key, name in each.items() if name != event["class"]}
                    for each in (self.becomes, self.answers)
                )
            case "check":
                self.check, self.answers_since_check = dict(event["guesses"]), 0
                self.skipped -= self.check.keys()

    def _add(self, name: str) -> None:
        if name != NO_CLASS and name not in self.becomes.values():
            self.becomes[self._spellings.setdefault(normalise(name), name)] = name
