import dataclasses

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.svm import SVR

from afrnet_tf.config import PrototypeSettings
from afrnet_tf.prototypes import fit_prototypes
from afrnet_tf.selection import select_dimensions
from afrnet_tf.svr import choose_svr, fit_svr
from common.data.dataset import TrainingSet
from common.data.splits import Folds
from common.features import scaling, steps
from common.features.semantics import fit_kernel_ridge, pca, rbf_kernel
from common.methods.eszsl import Problem
from common.methods.search import coordinate_search
from common.methods.settings import EszslSettings
from common.settings import FitSettings, ProtocolSettings
from tests.samples import FEATURES, IS_TRAIN, LABELS, SEMANTICS

TRAIN = TrainingSet(FEATURES[IS_TRAIN], LABELS[IS_TRAIN], SEMANTICS)
MEANS = np.array([TRAIN.features[TRAIN.labels == label].mean(axis=0) for label in TRAIN.seen])
SVR_SETTINGS = PrototypeSettings(svr_c=3.0, svr_epsilon=0.05, svr_gamma=0.5, svr_components=3)
RIDGE = FitSettings(ridge_gamma=0.5, ridge_penalty=0.2, error_whitening=0.7)


def test_svr_stage_equals_plain_fits_of_each_dimension():
    reduced = PCA(3).fit_transform(SEMANTICS.astype(float))
    seen = reduced[TRAIN.seen]
    gamma = 0.5 / (2 * pdist(seen, "sqeuclidean").sum() / len(seen) ** 2)
    spread = np.sqrt(MEANS.var(axis=0).mean())
    expected = [
        SVR(C=3 * spread, epsilon=0.05 * spread, gamma=gamma).fit(seen, column).predict(reduced)
        for column in MEANS.T
    ]
    predicted = fit_svr(SEMANTICS, TRAIN.seen, MEANS, SVR_SETTINGS)(SEMANTICS)
    np.testing.assert_allclose(predicted, np.transpose(expected), atol=0.01)


def test_a_given_pca_size_is_not_reduced_again(monkeypatch):
    """Only the first principal axis matters here, so a search prefers it alone."""
    monkeypatch.setattr("afrnet_tf.svr.PCA_SIZES", (1,))
    semantics = np.random.default_rng(0).normal(size=(30, 12)).astype(np.float32)
    semantics[:, 0] *= 4
    labels = np.arange(30)
    train = TrainingSet(np.sin(pca(semantics, 1)(semantics) / 2), labels, semantics)
    folds = Folds(train, ProtocolSettings(), 2)
    assert choose_svr(folds, PrototypeSettings(svr_spectrum=1)).svr_components == 1
    assert choose_svr(folds, PrototypeSettings(semantic_components=8)).svr_components == 8


def test_selection_by_absolute_and_by_relative_error():
    means = np.array([[0.0, 0, 0, 5], [10, 0.2, 2, 5]])
    predicted = means + np.array([1, 0.1, 0.5, 0])
    assert select_dimensions(predicted, means, 0.5, relative=False).tolist() == [1, 3]
    assert select_dimensions(predicted, means, 0.5, relative=True).tolist() == [0, 2]


@pytest.mark.parametrize(("selection", "width"), [("absolute", 5), ("held_out", 5), ("none", 10)])
def test_prototypes_lie_in_the_transformed_space(selection, width):
    fitted = fit_prototypes(
        TRAIN, dataclasses.replace(SVR_SETTINGS, selection=selection, svr_c=100.0)
    )
    prototypes = fitted.predict(fitted.prepare(SEMANTICS[TRAIN.seen]))
    assert prototypes.shape == (9, width)
    np.testing.assert_allclose(prototypes, fitted.transform(MEANS), atol=0.06)


def test_pca_stops_at_the_rank():
    wide = np.random.default_rng(0).random((6, 40), np.float32)
    reduced = pca(wide, 200)(wide)
    assert reduced.shape == (6, 5)
    np.testing.assert_allclose(pdist(reduced), pdist(wide), rtol=1e-4)


def test_minmax_maps_a_constant_feature_to_zero():
    scale = scaling.fit_minmax(np.array([[1.0, 7], [3, 7]], np.float32))
    np.testing.assert_array_equal(
        scale(np.array([[1, 7], [2, 9], [3, 7]])), [[0, 0], [0.5, 0], [1, 0]]
    )


@pytest.mark.parametrize("class_span", [True, False])
def test_whitening_gives_the_mahalanobis_distances_between_means(class_span):
    deviations = TRAIN.features - MEANS[np.searchsorted(TRAIN.seen, TRAIN.labels)]
    covariance = np.cov(deviations.T, bias=True)
    shrunk = 0.7 * covariance + 0.3 * np.trace(covariance) / 10 * np.eye(10)
    whitened = scaling.fit_whitening(scaling.ClassMoments.of(TRAIN), 0.3, class_span)(MEANS)
    assert whitened.shape[1] == (8 if class_span else 10)
    expected = pdist(MEANS, "mahalanobis", VI=np.linalg.inv(shrunk))
    np.testing.assert_allclose(pdist(whitened), expected, rtol=1e-4)


def test_leave_one_out_errors_equal_refits_and_set_the_error_metric():
    seen, centred = SEMANTICS[TRAIN.seen], MEANS - MEANS.mean(axis=0)
    kernel, errors = rbf_kernel(seen, 0.5)(seen) + 1, []
    for rest in ~np.eye(9, dtype=bool):
        dual = np.linalg.solve(kernel[rest][:, rest] + 0.1 * np.eye(8), centred[rest])
        errors.append((centred[~rest] - kernel[~rest][:, rest] @ dual)[0])
    errors = np.array(errors)
    np.testing.assert_allclose(
        fit_kernel_ridge(seen, MEANS, RIDGE).leave_one_out_errors, errors, atol=1e-3
    )
    metric = scaling.error_metric(MEANS, seen, RIDGE)
    expected = np.linalg.inv(np.eye(10) + 0.7 * errors.T @ errors / 9)
    np.testing.assert_allclose(metric @ metric.T, expected, atol=1e-3)


def test_eszsl_equals_its_closed_form():
    settings = EszslSettings(
        scaling="none",
        normalisation="none",
        rotate_semantics=False,
        feature_penalty=0.5,
        semantic_penalty=0.2,
    )
    x, s, y = TRAIN.features, SEMANTICS[TRAIN.seen], TRAIN.labels[:, None] == TRAIN.seen
    s = s / np.linalg.norm(s, axis=1, keepdims=True)
    left = np.linalg.inv(x.T @ x + 0.5 * (x**2).sum() / 10 * np.eye(10))
    right = np.linalg.inv(s.T @ s + 0.2 * (s**2).sum() / 9 * np.eye(4))
    solved = Problem(TRAIN, settings).solve(settings).weights.T
    np.testing.assert_allclose(solved, left @ x.T @ y @ s @ right, atol=1e-5)


@pytest.mark.parametrize("root", [True, False])
def test_every_step_computes_the_same_in_keras(root):
    chain = steps.Chain(
        steps.UnitLength(root),
        steps.Select(np.array([1, 4, 7])),
        steps.Rescale(np.array([1.0, 2, 3]), np.array([0.0, 1, 0])),
        rbf_kernel(FEATURES[:5, :3] / 4, 0.4),
        steps.Affine(FEATURES[:5, :2], FEATURES[5, :2]),
    )
    rows = np.vstack([FEATURES[:9], np.zeros((1, 10), np.float32)])
    np.testing.assert_allclose(chain.model(10, "chain")(rows), chain(rows), atol=1e-4)


def test_search_finds_the_best_and_never_tries_a_given_value():
    tried = []

    def score(candidate):
        tried.append(candidate.ridge_gamma)
        return -abs(candidate.shrinkage - 0.5)

    grid = {"ridge_gamma": (1.0, 2.0), "shrinkage": (0.1, 0.6, 0.9)}
    assert coordinate_search(FitSettings(ridge_gamma=7.0), grid, score).shrinkage == 0.6
    assert tried == [7.0] * 3


def test_principal_axes_do_not_depend_on_the_signs_that_lapack_gives(monkeypatch):
    rows = np.random.default_rng(0).random((12, 7), np.float32)

    def flipped(matrix, **options):
        left, values, right = svd(matrix, **options)
        signs = (-1) ** np.arange(len(values), dtype=values.dtype)
        return left * signs, values, right * signs[:, None]

    before, svd = pca(rows, 5)(rows), np.linalg.svd
    monkeypatch.setattr(np.linalg, "svd", flipped)
    np.testing.assert_array_equal(pca(rows, 5)(rows), before)


def test_on_standardised_features_their_units_do_not_decide_the_selection():
    def selected(units, normalisation):
        rows = np.hstack([FEATURES[IS_TRAIN] * units, np.full((IS_TRAIN.sum(), 1), 0.1)])
        train = TrainingSet(rows.astype(np.float32), LABELS[IS_TRAIN], SEMANTICS)
        svr = {"svr_c": 1.0, "svr_epsilon": 0.01, "svr_gamma": 0.3, "svr_components": 4}
        transform = fit_prototypes(train, PrototypeSettings(normalisation, **svr)).transform
        return next(s.columns for s in transform.steps if isinstance(s, steps.Select)).tolist()

    units = np.repeat([1000.0, 0.001], 5)
    assert selected(units, "standard") == selected(1, "standard")
    assert min(selected(units, "none")) >= 5
    rows = np.array([[1, 0.1], [3, 0.1], [5, 0.1]], np.float32)
    expected = [[-(1.5**0.5), 0], [0, 0], [1.5**0.5, 0]]
    np.testing.assert_allclose(scaling.fit_standardisation(rows)(rows), expected, atol=1e-6)


@pytest.mark.parametrize(("peak", "found"), [(0.001, 0.001), (0.3, 0.3), (100, 90)])
def test_an_open_ended_search_goes_past_its_grid_as_far_as_it_gains(peak, found):
    def score(candidate):
        return -abs(np.log(candidate.ridge_gamma / peak))

    grid = {"ridge_gamma": (0.3, 0.1, 1.0)}
    assert coordinate_search(FitSettings(), grid, score).ridge_gamma == found
