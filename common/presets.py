"""From flags to a run's settings (defaults, then presets, then the user's flags), and back."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import flags as packaged
from common.command_line import build, expand_flagfiles, parse_flags, spell
from common.data import catalog
from common.methods import settings_class
from common.settings import (
    DataSettings,
    GanSettings,
    Group,
    ProtocolSettings,
    RunSettings,
    RuntimeSettings,
    ScoringSettings,
)

# These say where the data is and how often to save. No result depends on them.
INCIDENTAL = ("data_dir", "data_url", "checkpoint_seconds")
AFTER_TRAINING = (*(field.name for field in dataclasses.fields(ScoringSettings)), "export")
AFTER_SEARCH = (*AFTER_TRAINING, *GanSettings.__annotations__, "seed", "patience")


def groups_of(method: str) -> list[type[Group]]:
    return [
        DataSettings,
        ProtocolSettings,
        settings_class(method),
        ScoringSettings,
        RuntimeSettings,
    ]


def resolve(method: str, arguments: Sequence[str], *other_groups: type[Group]) -> RunSettings:
    """The settings that `arguments` ask of `method`. Flags of `other_groups` are passed over."""
    groups, arguments = [*groups_of(method), *other_groups], expand_flagfiles(arguments)
    asked = parse_flags(groups, arguments)
    data = catalog.canonical(build(DataSettings, asked))
    preset = build(ProtocolSettings, asked).preset

    names = [method]
    if preset == "tuned":
        names.append(f"{method}_tuned")
    elif not catalog.is_folder(data):
        benchmark = data.dataset if data.split == "PS" else f"{data.dataset}_text"
        names += [benchmark, f"{method}_{benchmark}"]
    if asked.get("prototypes_only"):
        names.append("prototypes_only")
    files = (packaged.FOLDER / "presets" / f"{name}.cfg" for name in names)
    values = parse_flags(groups, [*(f"--flagfile={f}" for f in files if f.exists()), *arguments])
    return RunSettings(
        method,
        data,
        build(ProtocolSettings, values),
        build(settings_class(method), values),
        build(ScoringSettings, values),
        build(RuntimeSettings, values),
    )


def as_flags(values: dict[str, Any]) -> list[str]:
    return [f"--{name}={spell(value)}" for name, value in values.items()]


def digest(settings: RunSettings, ignoring: Iterable[str] = ()) -> str:
    """A short hash of the settings. Defaults are left out, so a new flag changes no hash."""
    ignored, values = {*INCIDENTAL, *ignoring}, settings.values()
    changed = {
        field.name: values[field.name]
        for group in groups_of(settings.method)
        for field in dataclasses.fields(group)
        if field.name not in ignored and values[field.name] != field.default
    }
    text = json.dumps([settings.method, changed], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def folder_name(settings: RunSettings) -> str:
    dataset = re.sub(r"[^\w.]+", "_", catalog.display_name(settings.data))
    return f"{settings.method}-{dataset}-{digest(settings)}"
