"""From flags to a run's settings (defaults, then presets, then the user's flags), and back."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from common import methods
from common.command_line import (
    FLAG_FOLDER,
    build,
    expand_flagfiles,
    flag_names,
    from_keywords,
    parse_flags,
    spell,
)
from common.data import catalog
from common.errors import UserError
from common.files import read_json
from common.formats import FORMAT_VERSION
from common.methods.registry import own_presets, settings_class
from common.settings import (
    DataSettings,
    FitSettings,
    GanSettings,
    Group,
    ProtocolSettings,
    RunSettings,
    RuntimeSettings,
    ScoringSettings,
)

# From the name of a preset file to its flags.
Preset = Callable[[str], list[str]]

PRESETS = FLAG_FOLDER / "presets"
# These say where the data is, and what to log and when. No result depends on them.
INCIDENTAL = ("data_dir", "data_url", "checkpoint_seconds", "tensorboard", "figure_format")
# The data's fingerprint speaks for this one.
NOT_COMPARED = (*INCIDENTAL, "encoder_recipe")
AFTER_TRAINING = (*ScoringSettings.__dataclass_fields__, "export")
AFTER_SEARCH = (
    *AFTER_TRAINING,
    *(GanSettings.__dataclass_fields__.keys() - FitSettings.__dataclass_fields__.keys()),
    "seed",
    "patience",
    "min_gain",
)
# Every flags.cfg since the first release has all of these, and nobody types them all.
WHOLE_RUN = {
    "dataset", "split", "data_url", "class_embedding", "preset", "split_seed", "search_folds",
    "validation_row_share", "class_span", "max_synthesized_rows", "svm_penalty", "tf32", "export",
}  # fmt: skip


def groups_of(method: str) -> list[type[Group]]:
    return [
        DataSettings,
        ProtocolSettings,
        settings_class(method),
        ScoringSettings,
        RuntimeSettings,
    ]


def choosers(method: str) -> tuple[str, ...]:
    """The settings that decide which presets apply."""
    return ("dataset", "split", "preset", *methods.describe(method).preset_switches)


def _packaged(name: str) -> list[str]:
    path = PRESETS / f"{name}.cfg"
    return [f"--flagfile={path}"] if path.exists() else []


@cache
def _of_format(format: int) -> Preset:
    """The presets that the release of an earlier format had. Of format 3, the papers' alone."""
    stored = read_json(PRESETS / f"format-{format}.json")
    return lambda name: stored.get(name, "").split()


def _preset_flags(method: str, asked: dict[str, Any], preset: Preset, benchmark: str) -> list[str]:
    """`benchmark` is empty for the user's own data."""

    def own(name: str) -> list[str]:
        flags = (in_module or {}).get(name, ())
        return flags.split() if isinstance(flags, str) else list(flags)

    record, in_module = methods.describe(method), own_presets(method)
    flags = preset("every_method") + (preset(method) if in_module is None else own("paper"))
    if record.members or build(ProtocolSettings, asked).preset == "tuned":
        flags += preset(f"{method}_tuned") if in_module is None else preset("tuned") + own("tuned")
    elif not benchmark:
        flags += preset("own_data")
    else:
        # DIGITS has pixels, where the others have a network's features.
        flags += preset(f"{method}_benchmarks") if benchmark != "DIGITS" else []
        flags += preset(benchmark) + preset(f"{method}_{benchmark}")
    if build(ProtocolSettings, asked).preset == "printed":
        flags += preset(f"{method}_printed") if in_module is None else own("printed")
    return flags + [flag for name in record.preset_switches if asked[name] for flag in preset(name)]


def departures(settings: RunSettings, format: int = FORMAT_VERSION) -> list[str]:
    """The settings that differ from what the presets alone set, in the release of `format`."""
    values = settings.values()
    flags = tuple(as_flags({name: values[name] for name in choosers(settings.method)}))
    implied = _implied(settings.method, flags, _of_format(1) if format == 1 else _packaged)
    return [name for name, value in values.items() if value != implied[name]]


@cache
def _implied(method: str, flags: tuple[str, ...], preset: Preset) -> dict[str, Any]:
    return _resolve(method, flags, (), preset).values()


def resolve(method: str, arguments: Sequence[str], *other_groups: type[Group]) -> RunSettings:
    """The settings that `arguments` ask of `method`. Flags of `other_groups` are passed over.

    A run's flags.cfg gets no presets: a flag that it lacks is newer, and its default is what
    that run did.
    """
    whole = flag_names(arguments) >= WHOLE_RUN
    return _resolve(method, arguments, other_groups, None if whole else _packaged)


def flags_for(method: str, arguments: Sequence[str], everyone: Collection[str]) -> list[str]:
    """Without the flags that only others of `everyone` have. Unknown ones stay, to be refused."""

    def names_of(each: str) -> set[str]:
        return {field.name for field in dataclasses.fields(settings_class(each))}

    foreign = set().union(*map(names_of, everyone)) - names_of(method)
    kept, is_kept = [], True
    for argument in expand_flagfiles(arguments):
        # A flag's value may be the next argument.
        if argument.startswith("--") or re.match("-[a-z]", argument):
            is_kept = not flag_names([argument]) & foreign
        kept += [argument] * is_kept
    return kept


def resolve_in_each_release(method: str, arguments: Sequence[str]) -> list[RunSettings]:
    """What the flags of a paper's table mean now, and what they meant under earlier presets."""
    releases = (_packaged, _of_format(3), _of_format(1))
    return [_resolve(method, arguments, (), preset) for preset in releases]


def _resolve(
    method: str,
    arguments: Sequence[str],
    other_groups: Sequence[type[Group]],
    preset: Preset | None,
) -> RunSettings:
    groups, arguments = [*groups_of(method), *other_groups], expand_flagfiles(arguments)
    values = parse_flags(groups, arguments)
    data = catalog.canonical(build(DataSettings, values))
    if preset:
        benchmark = data.dataset if data.split == "PS" else f"{data.dataset}_text"
        flags = _preset_flags(method, values, preset, "" if catalog.is_folder(data) else benchmark)
        values = parse_flags(groups, [*flags, *arguments])
    else:
        given = flag_names(arguments)
        values |= {n: value for n, value in _with_paired_noise(values).items() if n not in given}
        if "encoder_recipe" not in given:
            data = dataclasses.replace(data, encoder_recipe=1)
    return _built(method, data, values)


def _with_paired_noise(values: Mapping[str, Any]) -> dict[str, int]:
    """What --paired_noise also set, in runs from before these two were flags."""
    return {"probe_samples": 0, "linear_samples": 1000} if values["paired_noise"] else {}


def of_keywords(method: str, keywords: Mapping[str, Any], also: str = "") -> RunSettings:
    """The settings for arrays, which no benchmark's preset suits. `also` names a last preset."""
    groups = groups_of(method)
    given = from_keywords(groups, keywords)
    flags = _preset_flags(method, parse_flags(groups, []) | given, _packaged, benchmark="")
    values = parse_flags(groups, flags + _packaged(also)) | given
    return _built(method, build(DataSettings, values), values)


def _built(method: str, data: DataSettings, values: dict[str, Any]) -> RunSettings:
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


def as_shown(values: dict[str, Any]) -> str:
    """As flags for people to read, with fractions rounded."""
    rounded = {n: float(f"{v:.3g}") if isinstance(v, float) else v for n, v in values.items()}
    return " ".join(as_flags(rounded))


def members_of(settings: RunSettings) -> list[str]:
    """The methods that `auto` compares, cheapest first. Any other method has none."""
    known = methods.describe(settings.method).members
    asked = [
        name.strip() for name in settings.values().get("members", "").split(",") if known and name
    ]
    if unknown := set(asked) - set(known):
        raise UserError(f"--members has no {min(unknown)!r}; there are: {', '.join(known)}")
    return [name for name in known if name in asked or not asked]


def digest(settings: RunSettings, ignoring: Iterable[str] = ()) -> str:
    """A short hash of the settings. Defaults are left out, so a new flag changes no hash."""
    ignored, values = {*NOT_COMPARED, *ignoring}, settings.values()
    usual = _with_paired_noise(values)
    changed = {
        field.name: values[field.name]
        for group in groups_of(settings.method)
        for field in dataclasses.fields(group)
        if field.name not in ignored and values[field.name] != usual.get(field.name, field.default)
    }
    text = json.dumps([settings.method, changed], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def folder_name(settings: RunSettings) -> str:
    dataset = re.sub(r"[^\w.]+", "_", catalog.display_name(settings.data))
    method = re.sub(r"[^\w.]+", "_", settings.method)
    return f"{method}-{dataset}-{digest(settings)}"
