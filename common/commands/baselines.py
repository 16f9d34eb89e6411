"""Score the baselines under the methods' protocol: zsl baselines, or python -m common.baselines

Flags that only one baseline has, such as --svr_c, need --baselines to name it alone.
"""

from dataclasses import dataclass
from pathlib import Path

from common import command_line, presets, run
from common.errors import UserError
from common.experiments import tables
from common.methods import BASELINES
from common.reporting.summary import metric_names
from common.run.execution import MAIN_FLAGS
from common.run.folder import RunFolder
from common.settings import Group, setting


@dataclass(frozen=True)
class BaselineSettings(Group):
    """Baselines"""

    baselines: str = setting(",".join(BASELINES), "which to score")
    output_dir: str = setting("runs", "gets one run folder for each baseline")
    retrain: bool = setting(False, "fit finished baselines again, as after a change to the code")


def main(arguments: list[str]) -> None:
    groups: list[type[Group]] = [BaselineSettings, *presets.groups_of("gaussian")]
    command_line.help_if_asked(__doc__, groups, arguments, ("baselines", *MAIN_FLAGS))
    values = command_line.parse_flags([BaselineSettings], arguments, known_only=True)
    own = command_line.build(BaselineSettings, values)
    names = dict.fromkeys(name.strip() for name in own.baselines.split(","))
    if not set(names) <= set(BASELINES):
        raise UserError(f"--baselines={own.baselines} must list some of {', '.join(BASELINES)}")
    all_settings = [presets.resolve(name, arguments, BaselineSettings) for name in names]
    dataset, runs = run.load(all_settings[0]), []
    for settings in all_settings:
        run.check(settings, dataset)
    for settings in all_settings:
        folder = RunFolder(Path(own.output_dir).expanduser() / presets.folder_name(settings))
        run.execute(settings, dataset, folder, retrain=own.retrain)
        runs.append(tables.Run.of(folder))
    estimate = not len(dataset.test_unseen.labels)
    print(tables.render(tables.gather(runs, metric_names(""), validation=estimate), "markdown"))
    if estimate:
        print("\nThese are validation estimates: no test rows of unseen classes were read.")
    print(f"\nRun folders are in {own.output_dir}")


if __name__ == "__main__":
    command_line.run_command(main)
