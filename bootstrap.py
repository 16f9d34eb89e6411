"""Set up .venv beside this file, then run something in it. Needs only Python 3.11 or later.

python3 bootstrap.py run [flags]   train and score BAAE, on DIGITS unless the flags say otherwise
python3 bootstrap.py test [args]   run the tests
python3 bootstrap.py lint          run ruff and mypy
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = str(ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin") / "python")
# Each task's extras, and the modules that it runs. Arguments go to the last.
TASKS = {
    "run": ("", ["baae_tf.main"]),
    "test": ("[test,ray]", ["pytest --numprocesses=2"]),
    "lint": ("[test,ray]", ["ruff check", "ruff format --check", "mypy"]),
}


def install(extras: str) -> None:
    digest = hashlib.sha256((ROOT / "setup.py").read_bytes() + f"{ROOT}{extras}".encode())
    stamp = ENVIRONMENT / f"installed-{digest.hexdigest()[:12]}"
    if not stamp.exists():
        print(f"Installing into {ENVIRONMENT}; this takes a few minutes, once", file=sys.stderr)
        venv.create(ENVIRONMENT, with_pip=True)
        pip = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".{extras}"]
        subprocess.run(pip, cwd=ROOT, check=True)
        stamp.touch()


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0] not in TASKS:
        sys.exit(__doc__)
    task = arguments[0]
    extras, modules = TASKS[task]
    commands = [[PYTHON, "-m", *module.split()] for module in modules]
    commands[-1] += arguments[1:]
    try:
        install(extras)
        for command in commands:
            subprocess.run(command, cwd=None if task == "run" else ROOT, check=True)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main(sys.argv[1:])
