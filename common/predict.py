"""Classify features with a finished run.

python -m common.predict --run_dir=DIR --features=X.npy --output=predictions.csv
"""

import itertools
from dataclasses import dataclass
from pathlib import Path

from common.command_line import parse_command, run_command
from common.data.user_files import read_attributes, read_features
from common.errors import UserError, note
from common.files import write_csv
from common.settings import Group, RuntimeSettings, setting
from common.training import device


@dataclass(frozen=True)
class PredictSettings(Group):
    """Prediction"""

    run_dir: str = setting("", "a finished run, or a folder saved from Python")
    features: str = setting("", "raw features, .npy or .csv, one row for each example")
    output: str = setting("", "the CSV to write: row (from 0), class, score")
    among: str = setting("all", "the candidate classes", ("all", "unseen"))
    top_k: int = setting(1, "classes to list for each row, best first", at_least=1)
    attributes: str = setting("", "a CSV like attributes.csv, with classes to add as unseen")
    overwrite: bool = setting(False, "replace --output if it exists")


def main(arguments: list[str]) -> None:
    settings = parse_command(__doc__, PredictSettings, arguments)
    for name in ("run_dir", "features", "output"):
        if not getattr(settings, name):
            raise UserError(f"--{name} is required")
    run_dir, source, output, new_classes = (
        Path(each).expanduser()
        for each in (settings.run_dir, settings.features, settings.output, settings.attributes)
    )
    if output.exists() and not settings.overwrite:
        raise UserError(f"{output} exists: give another --output, or --overwrite")
    features = read_features(source)
    added = read_attributes(new_classes) if settings.attributes else None

    device.start(RuntimeSettings())
    from common.training.export import Export

    export = Export.load(run_dir)
    export.require_width(features, str(source))
    if added:
        export = export.with_classes(added, str(new_classes))
    names = export.classes(settings.among)
    columns, scores = export.top_classes(features, settings.among, settings.top_k)
    rows = (
        (row, names[column], score)
        for row in range(len(features))
        for column, score in zip(columns[row], scores[row], strict=True)
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    write_csv(output, itertools.chain([("row", "class", "score")], rows))
    note(f"Classified {len(features):,} rows among {len(names):,} classes into {output}")


if __name__ == "__main__":
    run_command(main)
