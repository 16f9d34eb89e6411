"""The papers' figures, and when a run may be set beside them."""

import dataclasses
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from common import presets
from common.files import read_json
from common.settings import DataSettings, RunSettings

# Repeating a paper's configuration under another seed or on another machine is still it.
FREE_SETTINGS = ("seed", "split_seed", "device", "jit_compile", "export", "critic_gradient")


class Figure(NamedTuple):
    value: float
    table: str


@cache
def _published() -> dict[str, Any]:
    return read_json(Path(__file__).with_name("published.json"))


def footnote(table: str) -> str | None:
    return _published()["footnotes"].get(table)


def is_official(data: DataSettings, counts: dict[str, int]) -> bool:
    """Whether the files have the names, the width and the counts of the public download."""
    expected = _published()["official_data"].get(f"{data.dataset} {data.split}")
    named = data.split != "PS" or (data.image_embedding, data.class_embedding) == ("res101", "att")
    images = sum(count for name, count in counts.items() if name.endswith("_rows"))
    return bool(expected) and named and expected.items() <= (counts | {"images": images}).items()


def figures_for(settings: RunSettings, official: bool, table: str = "") -> dict[str, Figure]:
    """By metric, from `table` or else from the first table that has this configuration."""
    figures: dict[str, Figure] = {}
    data = settings.data
    for row in _published()["rows"] if official else ():
        scores = row["scores"].get(f"{data.dataset} {data.split}")
        method = row["table"].split("_")[0]
        if scores and method == settings.method and table in ("", row["table"]):
            flags = [f"--dataset={data.dataset}", f"--split={data.split}", *row["flags"]]
            paper = dataclasses.replace(presets.resolve(method, flags), data=data)
            if presets.digest(paper, FREE_SETTINGS) == presets.digest(settings, FREE_SETTINGS):
                figures = {
                    name: Figure(value, row["table"]) for name, value in scores.items()
                } | figures
    return figures
