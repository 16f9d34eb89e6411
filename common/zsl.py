"""zsl: zero-shot learning from photographs, features, attributes and words."""

import importlib

from common.command_line import HELP_FLAGS, run_command
from common.errors import UserError

COMMANDS = {
    "train": "train and score a classifier",
    "predict": "classify features or photographs with it",
    "review": "sort a pile of photographs on a page that asks and learns",
    "adapt": "improve it with a few examples, or with unlabelled ones",
    "evaluate": "score it on rows that you have checked",
    "report": "write a page that shows why it errs",
    "export": "write it as one ONNX file",
    "serve": "classify with it over HTTP",
    "synthesize": "export its synthesized features",
    "embed": "turn photographs into features",
    "sweep": "run a grid of settings, or one of the papers' tables",
    "baselines": "score the closed-form baselines",
    "tables": "gather runs into Markdown, CSV or LaTeX",
    "figures": "draw runs' figures again, or several runs in one",
}


def dispatch(arguments: list[str]) -> int | None:
    if not arguments or arguments[0] in HELP_FLAGS:
        listed = (f"  zsl {name:<12}{purpose}" for name, purpose in COMMANDS.items())
        print(
            __doc__,
            "",
            *listed,
            "",
            "Each takes --help for its main flags, and --helpfull for all.",
            sep="\n",
        )
        return 0
    if arguments[0] not in COMMANDS:
        raise UserError(f"there is no command {arguments[0]!r}; there are: {', '.join(COMMANDS)}")
    return importlib.import_module(f"common.commands.{arguments[0]}").main(arguments[1:])


def main() -> None:
    run_command(dispatch)


if __name__ == "__main__":
    main()
