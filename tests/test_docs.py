import re
import shlex

import pytest

from common import presets
from common.experiments import grid
from tests.helpers import ROOT, command

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_own_data_page_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, variables = (ROOT / "docs" / "own-data.md").read_text("utf-8"), {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, variables)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            command(*shlex.split(line)[2:])
    assert variables["accuracy"] > 0.8
    assert (tmp_path / "predictions.csv").read_text().startswith("row,class,score\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    text = page.read_text("utf-8").replace("\\\n", " ")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()
    for method, flags in re.findall(r"^python -m (baae|afrnet)_tf\.main(.*)", text, re.MULTILINE):
        given = [
            flag
            for flag in shlex.split(flags, comments=True)
            if not flag.startswith(("--output_dir", "--help"))
        ]
        assert presets.resolve(method, given).method == method
    for flags in re.findall(r"^python -m common\.sweep(.*)", text, re.MULTILINE):
        assert grid.plan("", shlex.split(flags, comments=True))[1]
