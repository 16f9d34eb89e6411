"""zsl report, tables and figures, which work from stored results."""

from dataclasses import dataclass, replace
from pathlib import Path

from common.classifier.api import load_model
from common.command_line import command
from common.errors import UserError, note
from common.evaluation.results import METRICS, metric_names, read_history
from common.experiments import paper_layout, tables
from common.experiments.paper_layout import comparisons, read_quotes
from common.experiments.runs import Run, find_runs, having, untested
from common.files import require_new, write_text
from common.formats import CLASSES
from common.reporting.summary import describe_run
from common.run.folder import RunFolder
from common.settings import FIGURE_FORMATS, Group, setting


@dataclass(frozen=True)
class ReportSettings(Group):
    """Report"""

    run_dir: Path = setting(
        None, "a finished run, an adapted folder or a saved estimator", required=True
    )


@command(ReportSettings)
def report(settings: ReportSettings) -> None:
    """Write report.html in a run's folder: zsl report --run_dir=DIR"""
    folder = RunFolder(settings.run_dir)
    from common.apps.pages import model_page, run_page

    path = folder.path / "report.html"
    if (folder.path / CLASSES).exists() and not (folder.path / "run.json").exists():
        write_text(path, model_page(load_model(folder.path)))
    else:
        results, run_settings = folder.results(), folder.settings()
        write_text(path, run_page(folder.path, run_settings, results))
        if not (summary := folder.path / "summary.md").exists():
            write_text(summary, describe_run(run_settings, results))
    print(path)


@dataclass(frozen=True)
class TableSettings(Group):
    """Table"""

    runs: Path = setting(Path("runs"), "a folder with run folders at any depth")
    format: str = setting(
        "markdown",
        "written to stdout; bibtex has what latex cites",
        ("markdown", "csv", "latex", "bibtex"),
    )
    metrics: str = setting("", f"any of {', '.join(METRICS)}; empty is the usual ones")
    scores: str = setting("test", "which scores to show", ("test", "validation"))
    where: tuple[str, ...] = setting((), "FLAG=VALUE: keep only such runs; may be repeated")
    decimals: int = setting(1, "of the scores", at_least=0, at_most=10)
    caption: str = setting("", "for LaTeX, as plain text")
    folders: bool = setting(False, "name each row's run folders")
    interval: bool = setting(False, "add T's 95% interval over the unseen classes")
    layout: str = setting(
        "runs", "paper has methods as rows and datasets as columns", ("runs", "paper")
    )
    name: tuple[str, ...] = setting((), "paper layout: METHOD=NAME, to show; may be repeated")
    published: bool = setting(False, "paper layout: add the rows that the two papers print")
    quote: Path | None = setting(
        None, "paper layout: a CSV of method, dataset and scores, to add as quoted"
    )
    compare: bool = setting(
        False, "test each row's T and H against the best on its data, class by class"
    )


def _in_paper_layout(settings: TableSettings, runs: list[Run], validation: bool) -> str:
    if settings.folders or settings.interval or settings.compare:
        raise UserError("--layout=paper has no room for --folders, --interval or --compare")
    names = paper_layout.display_names(settings.name, {run.settings.method for run in runs})
    table = paper_layout.arrange(
        paper_layout.by_method(runs, names),
        metric_names(settings.metrics or "T,u,s,H"),
        read_quotes(settings.quote) if settings.quote else (),
        comparisons() if settings.published else (),
        validation=validation,
    )
    table = replace(table, decimals=settings.decimals, caption=settings.caption or table.caption)
    return table.render(settings.format, settings.runs.resolve().name)


@command(TableSettings)
def tabulate(settings: TableSettings) -> None:
    """Gather a folder of runs into a table: zsl tables --runs=DIR"""
    runs = having(find_runs(settings.runs), settings.where)
    validation = settings.scores == "validation"
    if not validation and untested(runs):
        note("No run has test scores, so these are validation's")
        validation = True
    if settings.layout == "paper":
        print(_in_paper_layout(settings, runs, validation))
        return
    if settings.name or settings.published or settings.quote:
        raise UserError("--name, --published and --quote need --layout=paper")
    if validation and (settings.interval or settings.compare):
        raise UserError("--interval and --compare need test scores")
    extras = tables.Extras(settings.folders, settings.interval, settings.compare)
    rows = tables.gather(runs, metric_names(settings.metrics), validation=validation, extras=extras)
    caption = settings.caption or "Per-class top-1 accuracy (%) on validation classes." * validation
    label = settings.runs.resolve().name
    print(tables.render(rows, settings.format, label, settings.decimals, caption))


@dataclass(frozen=True)
class FigureSettings(Group):
    """Figures"""

    runs: Path = setting(Path("runs"), "a run folder, or a folder with some at any depth")
    where: tuple[str, ...] = setting((), "FLAG=VALUE: keep only such runs; may be repeated")
    format: str = setting("pdf", "of each run's own figures", FIGURE_FORMATS)
    curves: bool = setting(False, "draw the runs' seen-unseen curves in one plot")
    against: str = setting(
        "", "plot --metric against this numeric flag, with its spread over seeds"
    )
    metric: str = setting("T", "for --against", tuple(METRICS))
    output: Path | None = setting(None, "the file for --curves or --against: .pdf, .svg or .png")
    overwrite: bool = setting(False, "replace --output if it exists")


@command(FigureSettings)
def draw(settings: FigureSettings) -> None:
    """Draw figures from stored results, with no training: zsl figures

    zsl figures --runs=DIR --format=pdf                       each run's own, in its folder
    zsl figures --runs=DIR --curves --output=curves.pdf       their seen-unseen curves in one
    zsl figures --runs=DIR --against=FLAG --output=plot.svg   a score against a setting
    """
    output = settings.output
    if settings.curves + bool(settings.against) != bool(settings.output):
        raise UserError("give --output together with either --curves or --against")
    if output and output.suffix.lower()[1:] not in FIGURE_FORMATS:
        raise UserError(f"--output must end in {', '.join(FIGURE_FORMATS)}")
    runs = having(find_runs(settings.runs), settings.where)
    from common.experiments import plots
    from common.reporting.figures import draw_run

    if not output:
        for run in runs:
            assert run.folder
            draw_run(run.folder.path, run.results, read_history(run.folder.path), settings.format)
            note(f"Drew the figures of {run.folder.path}")
        return
    require_new(output, settings.overwrite)
    output.parent.mkdir(parents=True, exist_ok=True)
    if settings.curves:
        plots.draw_curves(output, runs)
    else:
        plots.draw_against(output, runs, settings.against.lstrip("-"), settings.metric)
    note(f"Wrote {output}")
