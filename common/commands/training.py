"""zsl train, baselines and sweep."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from common import command_line, presets
from common.classifier.api import save_model
from common.classifier.checking import of_examples, of_held_out, of_listed, unnumbered
from common.classifier.classes import blank, from_names, with_descriptions, with_second_encoder
from common.classifier.teaching import with_examples
from common.command_line import flag_names, parse_flags
from common.data import catalog
from common.data.class_names import ClassIndex, distinct, require_one_class_each
from common.embedding.embedder import Embedder
from common.errors import NoZeroShotProblem, UserError, note
from common.evaluation.results import metric_names
from common.experiments import grid, reports, sweeps, tables
from common.experiments.reports import claims_report, sweep_report
from common.experiments.runs import Run
from common.formats import CLASSES
from common.inputs.arrays import as_named
from common.inputs.class_lists import given_names, read_descriptions, read_names
from common.inputs.class_vectors import read_attributes
from common.inputs.labelled import Labelled, list_examples
from common.inputs.own import names_as_descriptions
from common.model.record import NO_METHOD, Model
from common.model.storage import Manifest, require_replaceable
from common.registry import BASELINES, METHODS, RIVALS, SLOW_RIVALS
from common.run import execution
from common.run.checks import check
from common.run.execution import MAIN_FLAGS, parse
from common.run.folder import RunFolder
from common.settings import Group, RunSettings, setting

QUICK_RIVALS = tuple(name for name in RIVALS if name not in (*BASELINES, *SLOW_RIVALS))


def has_saved(folder: Path) -> bool:
    is_model = (folder / CLASSES).exists() and not (folder / "run.json").exists()
    return is_model and Manifest.read(folder).provenance.method == NO_METHOD


def default_folder(settings: RunSettings, classes: Sequence[str]) -> Path:
    source = catalog.display_name(settings.data) if catalog.is_folder(settings.data) else "names"
    digest = hashlib.sha256("\n".join([presets.digest(settings), *classes]).encode()).hexdigest()
    return Path("runs") / f"{source}-{digest[:10]}"


def _encoders(settings: RunSettings) -> tuple[str, str, str]:
    return settings.scoring.prompt, settings.scoring.names_encoder, settings.data.image_encoder


def _untaught(
    folder: Path, listed: Labelled, more: Sequence[str], settings: RunSettings, embedder: Embedder
) -> Model:
    words, table = folder / "descriptions.csv", folder / "attributes.csv"
    labelled = ClassIndex(names := distinct(unnumbered(listed)), str(listed.place))
    descriptions = read_descriptions(words, names) if words.exists() else {}
    more = [*more, *descriptions, *(read_attributes(table).class_names if table.exists() else ())]
    names += (others := distinct(name for name in more if labelled.find(name) is None))
    require_one_class_each(set(listed.names), names)
    if listed.features:
        if others:
            raise UserError(
                f"{folder}: class {others[0]!r} has no examples. To find it among features takes "
                "attributes or descriptions, and 4 classes that have examples or --novalidate"
            )
        width, headings = listed.features.values.shape[1], listed.features.headings
        return blank(names, width, feature_names=headings)
    described = with_descriptions(names, descriptions)
    names_as_descriptions([name for name in others if not described[name]], str(folder))
    labelled_names = [name for name in names if name not in others]
    model = from_names(described, embedder, *_encoders(settings), labelled_names)
    return with_second_encoder(model, embedder)


def _from_folder(
    folder: Path, classes: Sequence[str], settings: RunSettings, embedder: Embedder
) -> tuple[Model, list[str]]:
    """The classes of unseen.txt are not taught. With what to say of it."""
    unseen = read_names(path) if (path := folder / "unseen.txt").exists() else []
    listed = list_examples(folder)
    model = _untaught(folder, listed, [*classes, *unseen], settings, embedder)
    rows, labels = of_listed(listed, model, embedder, is_test=False)
    index = ClassIndex(model.names, str(folder))
    untaught = set(map(index.find, unseen))
    held_out = np.array([index.find(str(label)) in untaught for label in labels])
    if held_out.any() and not model.named:
        raise UserError(
            f"{folder}: to score the classes of unseen.txt among features takes attributes or "
            "descriptions, and 4 other classes or --novalidate"
        )
    names, rows = np.array(labels, object), np.asarray(rows)
    model = with_examples(model, rows[~held_out], names[~held_out])
    lines = list(of_examples(model))
    if held_out.any() and settings.data.test:
        untaught_classes = "the classes of unseen.txt, which it was not taught"
        lines.append(of_held_out(model, rows[held_out], names[held_out], untaught_classes))
    if listed.is_test is not None and settings.data.test:
        rows, labels = of_listed(listed, model, embedder, is_test=True)
        lines.append(of_held_out(model, rows, np.array(labels, object), "the test split"))
    return model, lines


def train_without_method(settings: RunSettings, classes: Sequence[str], output: Path) -> None:
    """For what is no zero-shot problem: a model of names, of examples or of both.

    `classes` are more names, beside those of the dataset's folder if there is one.
    """
    require_replaceable(output, NO_METHOD)
    embedder = Embedder.of_command(settings.values())
    if catalog.is_folder(settings.data):
        folder = Path(catalog.locate(settings.data) or "")
        model, lines = _from_folder(folder, classes, settings, embedder)
    else:
        model = from_names(as_named(classes)[0], embedder, *_encoders(settings))
        lines = ["It has had no examples, so its accuracy is not known: see zsl evaluate."]
    embedder.start()
    if classes:
        note(f"Classes by name ({len(classes):,}): {'; '.join(classes)}")
    save_model(model, output)
    counts = f"{len(model.names):,} classes and {len(model.support.examples.labels):,} examples"
    print(f"A classifier of {counts}.", *lines, f"\nModel: {output}", sep="\n")


@dataclass(frozen=True)
class MethodChoice(Group):
    """Method"""

    method: str = setting("auto", f"{', '.join(METHODS)}, or a plug-in's name or module")
    classes: str = setting("", "classes to know by name: heron,egret or a file of one on each line")


def train(arguments: list[str]) -> None:
    """Train and score a classifier: zsl train

    zsl train --dataset=AWA2 [--method=NAME]     with --method, --helpfull lists that method's flags
    zsl train --dataset=FOLDER --output_dir=DIR  your own photographs or features
    zsl train --classes=names.txt --output_dir=DIR  photographs by their classes' names alone
    """
    choice = parse_flags([MethodChoice], arguments, known_only=True)
    method, classes = choice["method"], given_names(choice["classes"])
    settings, output = parse(method, arguments, train.__doc__ or "", MethodChoice)
    is_own = catalog.is_folder(settings.data)
    if classes and (method != "auto" or (not is_own and "dataset" in flag_names(arguments))):
        raise UserError(
            "--classes takes no --method and no benchmark: a method's classes without "
            "examples go in unseen.txt"
        )
    folder = output.output_dir or default_folder(settings, classes)
    if not (classes or (method == "auto" and is_own and has_saved(folder))):
        try:
            return execution.main(method, train.__doc__ or "", arguments, MethodChoice)
        except NoZeroShotProblem as error:
            if method != "auto" or not is_own:
                raise
            note(f"No zero-shot method is trained, because {error.reason}")
    train_without_method(settings, classes, folder)


@dataclass(frozen=True)
class BaselineSettings(Group):
    """Baselines"""

    baselines: str = setting(",".join(BASELINES), "which to score")
    all: bool = setting(False, f"also score {', '.join(QUICK_RIVALS)}")
    output_dir: Path = setting(Path("runs"), "gets one run folder for each baseline")
    retrain: bool = setting(False, "fit finished baselines again, as after a change to the code")


def baselines(arguments: list[str]) -> None:
    """Score the baselines under the methods' protocol: zsl baselines

    A flag that only some of them have, such as --svr_c, goes to those.
    """
    groups: list[type[Group]] = [BaselineSettings, *presets.groups_of("gaussian")]
    command_line.help_if_asked(
        baselines.__doc__ or "", groups, arguments, ("baselines", "all", *MAIN_FLAGS)
    )
    values = command_line.parse_flags([BaselineSettings], arguments, known_only=True)
    own = command_line.build(BaselineSettings, values)
    names = dict.fromkeys(name.strip() for name in own.baselines.split(","))
    names |= dict.fromkeys(QUICK_RIVALS * own.all)
    if not set(names) <= set(known := (*BASELINES, *QUICK_RIVALS)):
        raise UserError(f"--baselines={own.baselines} must list some of {', '.join(known)}")
    all_settings = [
        presets.resolve(name, presets.flags_for(name, arguments, names), BaselineSettings)
        for name in names
    ]
    first = RunFolder(own.output_dir / presets.folder_name(all_settings[0]))
    all_settings = [*map(first.continuing, all_settings)]
    dataset, runs = execution.load(all_settings[0]), []
    for settings in all_settings:
        check(settings, dataset)
    for settings in all_settings:
        folder = RunFolder(own.output_dir / presets.folder_name(settings))
        execution.execute(settings, dataset, folder, retrain=own.retrain)
        runs.append(Run.of(folder))
    estimate = not len(dataset.test_unseen.labels)
    print(tables.render(tables.gather(runs, metric_names(""), validation=estimate), "markdown"))
    if estimate:
        print("\nThese are validation estimates: no test rows of unseen classes were read.")
    print(f"\nRun folders are in {own.output_dir}")


def run_sweep(arguments: list[str]) -> int:
    """Run a grid of settings, or one of the papers' experiments.

    zsl sweep --method=baae --vary=NAME=V1,V2 [--vary=...] [-- RUN_FLAGS]
    zsl sweep --experiment=baae_table2 [--rivals] [--published] [-- RUN_FLAGS]
    zsl sweep --experiment=claims [-- RUN_FLAGS]
    """
    sweep, points = grid.plan(run_sweep.__doc__ or "", arguments)
    output_dir = sweep.output_dir
    if sweep.dry_run:
        for point in points:
            finished = RunFolder(output_dir / point.folder_name).finished
            label = [*point.varied, *point.step.split(), *["(finished)"] * finished]
            print(output_dir / point.folder_name, *label)
        return 0
    if sweep.report == "datasets":
        rows = reports.dataset_rows(points)
        print(reports.write_table(sweep, points, output_dir, partial(tables.render, rows))[1])
        return int(any(row["images"] == reports.NO_DATA for row in rows))
    gaps = sweeps.run_points(sweep, points, output_dir)
    report = claims_report if sweep.report == "claims" else sweep_report
    print(report(sweep, points, gaps, output_dir))
    return int(bool(gaps))
