"""What a review leaves in its folder: a table, a classifier, and folders of pictures."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from common.data.class_names import NO_CLASS
from common.data.sorted_folders import sort_into
from common.files import write_csv
from common.inference.classifier import Classifier
from common.reviewing.session import Session
from common.reviewing.views import classes_now

TABLE, MODEL, FOLDERS = "sorted.csv", "model", "folders"


class Line(NamedTuple):
    file: Path
    name: str
    probability: float
    by: str


@dataclass(frozen=True)
class Result:
    lines: list[Line]
    model: Classifier

    @classmethod
    def of(cls, session: Session) -> Self:
        with session.lock:
            sorting = session.whole_sorting()
            names, answers = classes_now(session, sorting), session.decisions.answers
            lines = [
                Line(file, name, 1.0, "person")
                if picture in answers
                else Line(file, name, round(float(share), 4), "model")
                for picture, files, name, share in zip(
                    sorting.pile.digests,
                    sorting.pile.files,
                    names,
                    sorting.shares[:, 0],
                    strict=True,
                )
                for file in files
            ]
        return cls(sorted(lines), sorting.model)

    def table(self) -> list[tuple]:
        """As in `zsl predict`, a picture that is of no class has an empty one."""
        rows = ((str(e.file), e.name * (e.name != NO_CLASS), *e[2:]) for e in self.lines)
        return [("file", "class", "probability", "by"), *rows]

    def write(self, folder: Path, pictures: str) -> list[Path]:
        """`pictures` is "copy", "link" or "none". Returns what was written."""
        write_csv(folder / TABLE, self.table())
        self.model.save(folder / MODEL)
        if pictures == "none":
            return [folder / TABLE, folder / MODEL]
        present = [(each.file, each.name) for each in self.lines if each.file.exists()]
        sort_into(folder / FOLDERS, present, link=pictures == "link")
        return [folder / TABLE, folder / MODEL, folder / FOLDERS]
