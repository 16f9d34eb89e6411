"""What a review saves: its table, its classifier and its folders."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from common.apps.changes import Changes
from common.apps.session import Session
from common.apps.sorted_folders import set_aside, sort_into, write_sidecars
from common.classifier.api import Classifier
from common.data.class_names import NO_CLASS
from common.errors import UserError
from common.files import file_digest, read_text, write_csv
from common.formats import REVIEW_MODEL
from common.model.record import Model

SORTED_TABLE, FOLDERS = "sorted.csv", "folders"
# The digest of the table as it was written, by which an edit shows.
AS_WRITTEN = ".sorted.sha256"


class Sorted(NamedTuple):
    """A line has a file, its class, the probability, and who chose."""

    lines: list[tuple[Path, str, float, str]]
    model: Model

    @classmethod
    def of(cls, session: Session) -> "Sorted":
        with session.lock:
            sorting, answers, lines = session.whole_sorting(), session.decisions.answers, []
            for row, picture in enumerate(sorting.pile.digests):
                guess = sorting.guesses[row], round(sorting.sureness[row], 4), "model"
                its = (answers[picture], 1.0, "person") if picture in answers else guess
                lines += [(file, *its) for file in sorting.pile.files[row]]
        return cls(sorted(lines), sorting.model)

    def table(self) -> list[tuple]:
        """As in `zsl predict`, a picture that is of no class has an empty one."""
        rows = ((str(file), name * (name != NO_CLASS), *rest) for file, name, *rest in self.lines)
        return [("file", "class", "probability", "by"), *rows]

    def write(self, folder: Path, piles: Sequence[Path], pictures: str, xmp: bool) -> list[str]:
        """`pictures` is "copy", "link" or "none". Returns what to tell the user."""
        table, record, has_folders = folder / SORTED_TABLE, folder / AS_WRITTEN, pictures != "none"
        present = [(file, name) for file, name, *_ in self.lines if file.exists()]
        said = [f"Saved the table{', the folders' * has_folders} and the classifier in {folder}."]
        if has_folders and (gone := len(self.lines) - len(present)):
            raise UserError(f"{gone:,} of the files have gone: give the zsl review command again")
        with Changes(folder) as changes:
            if has_folders or (folder / FOLDERS).exists():
                filed, link = present * has_folders, pictures == "link"
                said += sort_into(changes, folder / FOLDERS, filed, piles, link, xmp)
            write_csv(staged := changes.new(table), self.table())
            changes.new(record).write_text(digest := file_digest(staged))
            changes.move(record)
            ours = digest, record.exists() and read_text(record)
            if table.exists() and file_digest(table) not in ours:
                aside = set_aside(changes, table, Path(SORTED_TABLE))
                said.append(f"The earlier table may have edits of yours, and is now {aside}.")
            else:
                changes.move(table)
        Classifier(self.model).save(folder / REVIEW_MODEL)
        return said + (write_sidecars(present) if xmp and not has_folders else [])
