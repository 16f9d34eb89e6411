"""Which rows to ask about, regrouping classes, and sorting files into folders."""

import dataclasses

import numpy as np
import pytest

from common import Classifier, zsl
from common.classifier import questions
from common.classifier.classes import blank, regrouped
from common.classifier.names import Names
from common.features.scaling import onto_sphere
from tests.helpers import GaussianClassifier
from tests.samples import FEATURES, IS_UNSEEN, LABELS, NAMES, SEMANTICS

quick = pytest.mark.quick


def clusters(*sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).normal(0, 0.05, (len(labels), 8))
    return np.float32(np.eye(8)[labels] + noise), labels


@quick
@pytest.mark.parametrize("sample", [2000, 60])
def test_questions_go_to_the_large_groups_that_have_no_label(sample, monkeypatch):
    monkeypatch.setattr(questions, "SAMPLE_ROWS", sample)
    rows, labels = clusters(40, 40, 30, 15, 1)
    model = Classifier.from_examples(rows[[0, 1, 40, 41]], labels[[0, 1, 40, 41]])
    assert labels[model.questions(rows, 2)].tolist() == [2, 3]
    assert sorted(model.questions(rows, 999)) == sorted({*range(126)} - {0, 1, 40, 41})
    assert not len(model.questions(rows[:2], 5)) + len(model.questions(rows[:0], 5))


@quick
def test_each_question_removes_the_most_doubt_weighted_variance():
    rows = np.random.default_rng(1).normal(size=(12, 3)).astype(np.float32)
    model, doubts = Classifier.from_examples(rows[:2], ["a", "b"]), np.linspace(0.1, 1, 10)
    points = onto_sphere(rows[2:])(rows).astype(float)
    kernel, known, weights = np.exp(1.5 * (points @ points.T - 1)), [0, 1], np.r_[0, 0, doubts]

    def variance_left(given):
        inverse = np.linalg.inv(kernel[np.ix_(given, given)] + 0.1 * np.eye(len(given)))
        return weights @ np.diag(kernel - kernel[:, given] @ inverse @ kernel[given])

    for _ in range(4):
        known.append(min({*range(12)} - {*known}, key=lambda row: variance_left([*known, row])))
        weights[known[-1]] = 0
    assert (
        questions.most_telling(model.model, rows, np.arange(2, 12), doubts, 4).tolist() == known[2:]
    )


def test_merged_names_both_count_and_the_result_is_saved(tmp_path):
    names, vectors = ("a", "b", "c", "d"), np.eye(4, dtype=np.float32)
    model = blank(names, 4)
    model = dataclasses.replace(model, named=Names(names, vectors, 0 * vectors, 20.0, 0.0))
    merged = Classifier(regrouped(model, {"a": "x", "b": "b", "c": "x"}))
    expected = [[0, 20], [20, 0], [0, 20], [0, 0]]
    assert (merged.classes_.tolist(), merged.decision_function(vectors).tolist()) == (
        ["b", "x"],
        expected,
    )
    merged.save(tmp_path)
    assert Classifier.load(tmp_path).decision_function(vectors).tolist() == expected


def test_a_methods_classes_are_regrouped_too():
    described, labels = dict(zip(NAMES, SEMANTICS, strict=True)), np.array(NAMES)[LABELS]
    model = (
        GaussianClassifier().fit(FEATURES[~IS_UNSEEN], labels[~IS_UNSEEN], described).classifier_
    )
    removed, merged, target = (
        model.unseen_classes_[0],
        model.unseen_classes_[1],
        labels[~IS_UNSEEN][0],
    )
    becomes = {name: name for name in NAMES if name != removed} | {merged: target}
    before, after = model.predict(FEATURES), Classifier(regrouped(model.model, becomes))
    assert merged in before
    assert (after.predict(FEATURES) == np.where(before == merged, target, before))[
        before != removed
    ].all()
    assert {removed, merged}.isdisjoint(after.with_examples(FEATURES[:2], [target] * 2).classes_)


def test_predict_prints_the_rows_to_label(tmp_path, capsys):
    rows, labels = clusters(5, 5, 20)
    Classifier.from_examples(rows[[0, 5]], labels[[0, 5]]).save(tmp_path / "model")
    np.save(tmp_path / "x.npy", rows)
    zsl.dispatch(
        ["predict", f"--run_dir={tmp_path}/model", f"--features={tmp_path}/x.npy", "--ask=1"]
    )
    assert labels[int(capsys.readouterr().out)] == 2
