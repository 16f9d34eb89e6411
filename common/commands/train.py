"""Train and score a method: zsl train, or python -m common.train [--dataset=AWA2] [flags]

With --method=NAME, --helpfull lists that method's flags.
"""

from dataclasses import dataclass

from common import run
from common.command_line import parse_flags, run_command
from common.methods import METHODS
from common.settings import Group, setting


@dataclass(frozen=True)
class MethodChoice(Group):
    """Method"""

    method: str = setting("auto", f"{', '.join(METHODS)}, or a plug-in's name or module")


def main(arguments: list[str]) -> None:
    method = parse_flags([MethodChoice], arguments, known_only=True)["method"]
    run.main(method, __doc__, arguments, MethodChoice)


if __name__ == "__main__":
    run_command(main)
