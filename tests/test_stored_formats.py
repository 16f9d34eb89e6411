"""Folders written by earlier releases, on the problem in samples.py. Never regenerate them."""

import shutil

import numpy as np
import pytest

from afrnet_tf import AFRNetClassifier
from common import presets, run
from common.experiments import tables
from common.run.folder import RunFolder
from tests import samples
from tests.helpers import ROOT
from tests.samples import FEATURES, IS_UNSEEN, LABELS, NAMES


@pytest.fixture
def folder(tmp_path):
    return RunFolder(shutil.copytree(ROOT / "tests" / "stored" / "format-1", tmp_path / "run"))


def test_the_models_still_give_the_stored_score_and_take_new_classes(folder):
    model = AFRNetClassifier.load(folder.path)
    score = model.score(FEATURES[IS_UNSEEN], np.array(NAMES)[LABELS[IS_UNSEEN]], among="unseen")
    assert 100 * score == pytest.approx(folder.results()["zsl"]["top1"])
    assert "dodo" in model.add_classes({"dodo": [1, 0, 0, 1]}).unseen_classes_


def test_tables_still_read_it(folder):
    (row,) = tables.gather(tables.find_runs(folder.path), ["H"])
    assert row["H"].mean == folder.results()["gzsl"]["harmonic"]


def test_its_flags_and_data_are_still_recognised_as_the_same_run(folder, tmp_path):
    data = samples.write_own(tmp_path / "birds")
    settings = presets.resolve(
        "afrnet", [f"--flagfile={folder.path / 'flags.cfg'}", f"--dataset={data}"]
    )
    stored = folder.results()
    assert run.execute(settings, run.load(settings), folder) == stored
