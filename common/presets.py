"""From flags to a run's settings (defaults, then presets, then the user's flags), and back."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from common import registry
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
from common.registry import own_presets, settings_class
from common.settings import (
    GAN_ONLY,
    DataSettings,
    Group,
    ProtocolSettings,
    RunSettings,
    RuntimeSettings,
    ScoringSettings,
    Values,
)

# From the name of a preset file to its flags.
Preset = Callable[[str], list[str]]

PRESETS = FLAG_FOLDER / "presets"
# These say where the data is, and what to log and when. No result depends on them.
INCIDENTAL = ("data_dir", "data_url", "checkpoint_seconds", "tensorboard", "figure_format")
# The data's fingerprint speaks for this one.
NOT_COMPARED = (*INCIDENTAL, "encoder_recipe")
DATA = DataSettings.__dataclass_fields__.keys()
AFTER_TRAINING = (*ScoringSettings.__dataclass_fields__, "export")
AFTER_SEARCH = (*AFTER_TRAINING, *GAN_ONLY, "seed", "patience")
# Every flags.cfg since the first release has all of these, and nobody types them all.
WHOLE_RUN = {
    "dataset", "split", "data_url", "class_embedding", "preset", "split_seed", "search_folds",
    "validation_row_share", "class_span", "max_synthesized_rows", "svm_penalty", "tf32", "export",
}  # fmt: skip


def groups_of(method: str) -> list[type[Any]]:
    own = settings_class(method)
    return [DataSettings, ProtocolSettings, own, ScoringSettings, RuntimeSettings]


def fields_of(method: str) -> dict[str, dataclasses.Field]:
    return {field.name: field for group in groups_of(method) for field in dataclasses.fields(group)}


def choosers(method: str) -> tuple[str, ...]:
    """The settings that decide which presets apply."""
    own = registry.describe(registry.lineage(method)[0]).preset_switches
    return "dataset", "split", "preset", *own


def _packaged(name: str) -> list[str]:
    path = PRESETS / f"{name}.cfg"
    return [f"--flagfile={path}"] if path.exists() else []


def _preset_flags(method: str, asked: dict[str, Any], preset: Preset, benchmark: str) -> list[str]:
    """`benchmark` is empty for the user's own data. A method inherits the presets of its base."""

    def of_methods(kind: str) -> list[str]:
        flags = list[str]()
        for name in registry.lineage(method):
            in_module = own_presets(name).get(kind, ())
            flags += preset(f"{name}_{kind}")
            flags += in_module.split() if isinstance(in_module, str) else in_module
        return flags

    kind = build(ProtocolSettings, asked).preset
    flags = as_flags(settings_class(method).run_defaults) + of_methods("paper")
    if registry.describe(method).members or kind == "tuned":
        flags += preset("tuned") + of_methods("tuned")
    elif not benchmark:
        flags += preset("own_data")
    else:
        # DIGITS has pixels, where the others have a network's features.
        flags += of_methods("benchmarks") if benchmark != "DIGITS" else []
        flags += preset(benchmark) + of_methods(benchmark)
    flags += of_methods("printed") if kind == "printed" else []
    return flags + [flag for name in choosers(method)[3:] if asked[name] for flag in preset(name)]


@cache
def _preset_values(method: str, choosing: tuple[str, ...], preset: Preset) -> dict[str, Any]:
    """Every setting, as the presets alone would have it. `choosing` are the `choosers`' flags."""
    asked = parse_flags(groups := groups_of(method), choosing)
    benchmark = asked["dataset"] + "_text" * (asked["split"] != "PS")
    flags = _preset_flags(method, asked, preset, benchmark * (asked["dataset"] in catalog.SPLITS))
    return parse_flags(groups, [*flags, *choosing])


def resolve(
    method: str, arguments: Sequence[str], *others: type[Group], preset: Preset | None = None
) -> RunSettings:
    """The settings that `arguments` ask of `method`. Flags of the groups `others` are passed over.

    A run's flags.cfg gets no presets. `preset` is for one that had those of an earlier release.
    """
    groups, arguments = [*groups_of(method), *others], expand_flagfiles(arguments)
    known = {field.name for group in groups for field in dataclasses.fields(group)}
    if is_stored := flag_names(arguments) >= WHOLE_RUN:
        lacking = fields_of(method).keys() - flag_names(arguments)
        if lacking or not all(flag_names([each]) & known for each in arguments):
            from common.migrations.runs import upgraded_flags

            arguments = upgraded_flags(arguments, lacking)
    values, named = parse_flags(groups, arguments), flag_names(arguments)
    values |= vars(catalog.canonical(build(DataSettings, values)))
    choosing = as_flags({name: values[name] for name in choosers(method) if name in named | DATA})
    usual = _preset_values(method, tuple(choosing), preset or _packaged)
    if not is_stored:
        values |= {name: usual[name] for name in usual.keys() - named - DATA}
    return _built(method, values, tuple(name for name in usual if values[name] != usual[name]))


def flags_for(method: str, arguments: Sequence[str], everyone: Collection[str]) -> list[str]:
    """Without the flags that only others of `everyone` have. Unknown ones stay, to be refused."""

    foreign = set().union(*map(fields_of, everyone)) - fields_of(method).keys()
    kept, is_kept = [], True
    for argument in expand_flagfiles(arguments):
        # A flag's value may be the next argument.
        if argument.startswith("--") or re.match("-[a-z]", argument):
            is_kept = not flag_names([argument]) & foreign
        kept += [argument] * is_kept
    return kept


def of_keywords(method: str, keywords: Mapping[str, Any], also: str = "") -> RunSettings:
    """The settings for arrays, which no benchmark's preset suits. `also` names a last preset."""
    groups = groups_of(method)
    given = from_keywords(groups, keywords)
    flags = _preset_flags(method, parse_flags(groups, []) | given, _packaged, benchmark="")
    return _built(method, parse_flags(groups, flags + _packaged(also)) | given)


def _built(method: str, values: dict[str, Any], given: tuple[str, ...] = ()) -> RunSettings:
    data, protocol, fit, scoring, runtime = (build(each, values) for each in groups_of(method))
    return RunSettings(method, data, protocol, fit, scoring, runtime, given)


def as_flags(values: Values) -> list[str]:
    return [f"--{name}={spell(value)}" for name, value in values.items()]


def as_shown(values: dict[str, Any]) -> str:
    """As flags for people to read, with fractions rounded."""
    rounded = {n: float(f"{v:.3g}") if isinstance(v, float) else v for n, v in values.items()}
    return " ".join(as_flags(rounded))


def members_of(settings: RunSettings) -> list[str]:
    """The methods that `auto` compares, cheapest first. Any other method has none."""
    known = registry.describe(settings.method).members
    asked = [
        name.strip() for name in settings.values().get("members", "").split(",") if known and name
    ]
    if unknown := set(asked) - set(known):
        raise UserError(f"--members has no {min(unknown)!r}; there are: {', '.join(known)}")
    return [name for name in known if name in asked or not asked]


def digest(settings: RunSettings, ignoring: Iterable[str] = ()) -> str:
    """A short hash of the settings. Defaults are left out, so a new flag changes no hash."""
    fields, ignored = fields_of(settings.method), {*NOT_COMPARED, *ignoring}
    changed = {
        name: value
        for name, value in settings.values().items()
        if name not in ignored and value != fields[name].default
    }
    text = json.dumps([settings.method, changed], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def folder_name(settings: RunSettings) -> str:
    dataset = re.sub(r"[^\w.]+", "_", catalog.display_name(settings.data))
    method = re.sub(r"[^\w.]+", "_", settings.method)
    return f"{method}-{dataset}-{digest(settings)}"
