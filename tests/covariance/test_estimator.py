"""SparseCovariance against oracles, and inside the libraries that use it."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.covariance import EmpiricalCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from srclib import SparseCovariance, threshold, tyler
from srclib.metrics import lre, relative_error
from srclib.models import ar1_shape, sample_elliptical

DATA = Path(__file__).parents[2] / "chapters" / "data"
SHAPE = ar1_shape(60)
CAUCHY = 4 + sample_elliptical(150, SHAPE, "cauchy", random_state=0)
GAUSSIAN = sample_elliptical(150, SHAPE, random_state=0)
WITH_FACTOR = sample_elliptical(200, ar1_shape(60, 0.4) + 1, random_state=0)


@parametrize_with_checks([SparseCovariance(), SparseCovariance(base="sample")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_column_names_are_kept_and_checked():
    check_dataframe_column_names_consistency("SparseCovariance", SparseCovariance())
    frame = pd.DataFrame(CAUCHY).add_prefix("x")
    assert_array_equal(SparseCovariance().fit(frame).feature_names_in_, frame.columns)


@pytest.mark.parametrize("n_factors", [0, 2])
def test_without_a_threshold_the_sample_base_is_the_sample_covariance(n_factors):
    model = SparseCovariance(base="sample", threshold=0, n_factors=n_factors)
    model.fit(GAUSSIAN)
    plain = EmpiricalCovariance().fit(GAUSSIAN)
    assert_allclose(model.covariance_, plain.covariance_, atol=1e-12)
    assert_allclose(model.precision_, plain.precision_, atol=1e-9)
    assert_allclose(model.mahalanobis(CAUCHY), plain.mahalanobis(CAUCHY))
    law = multivariate_normal(plain.location_, plain.covariance_)
    assert model.score(GAUSSIAN) == pytest.approx(law.logpdf(GAUSSIAN).mean())


@pytest.mark.parametrize("rule", ["hard", "soft", "scad"])
def test_sparse_part_is_the_thresholded_correlation_matrix(rule):
    model = SparseCovariance(base="sample", threshold=0.2, rule=rule).fit(GAUSSIAN)
    units = np.outer(GAUSSIAN.std(axis=0), GAUSSIAN.std(axis=0))
    expected = threshold(np.corrcoef(GAUSSIAN.T), 0.2, rule) * units
    assert_allclose(model.sparse_part_.toarray(), expected, atol=1e-12)
    assert model.sparse_part_.nnz == np.count_nonzero(expected)
    assert (model.threshold_, model.rule_, model.alpha_) == (0.2, rule, None)


def test_parts_add_up_when_no_repair_is_needed():
    X = sample_elliptical(400, np.eye(40) + 1, "laplace", random_state=0)
    model = SparseCovariance(shrinkage=0).fit(X)
    assert model.factors_.shape == (1, 40) and model.rule_ == "scad"
    parts = model.factors_.T @ model.factors_ + model.sparse_part_
    assert_allclose(model.covariance_, parts, atol=1e-12)
    assert_allclose(model.scale_**2, model.covariance_.diagonal())
    assert np.trace(model.shape_matrix_) == pytest.approx(40)


def test_refitting_gives_the_same_answer_and_a_fresh_precision():
    model = SparseCovariance().fit(WITH_FACTOR)
    first = model.covariance_
    assert_allclose(model.precision_ @ first, np.eye(60), atol=1e-9)
    model.fit(CAUCHY)
    assert_allclose(model.precision_ @ model.covariance_, np.eye(60), atol=1e-9)
    assert_array_equal(model.fit(WITH_FACTOR).covariance_, first)


def test_angular_score_is_a_density_on_the_circle():
    model = SparseCovariance(base="tyler").fit(CAUCHY[:, :2])
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    scores = [model.score([model.location_ + u]) for u in circle]
    assert 2 * np.pi * np.mean(np.exp(scores)) == pytest.approx(1)
    stretched = model.location_ + circle * np.geomspace(1e-3, 1e200, 60)[:, None]
    assert model.score(stretched) == pytest.approx(np.mean(scores))
    with pytest.raises(ValueError, match="no direction"):
        model.score([model.location_])


def test_grid_search_in_a_pipeline_is_not_upset_by_cauchy_tails():
    pipeline = make_pipeline(
        RobustScaler(), SparseCovariance(base="tyler", rule="soft")
    )
    grid = {"sparsecovariance__threshold": [0, 0.15, 0.9]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(CAUCHY)
    assert search.best_params_ == {"sparsecovariance__threshold": 0.15}


@pytest.mark.parametrize(("n", "p"), [(200, 100), (100, 200)])
@pytest.mark.parametrize(("radial", "allowed"), [("cauchy", 0.15), ("gaussian", 0.1)])
def test_close_to_an_estimator_told_the_centre_and_threshold(n, p, radial, allowed):
    shape = ar1_shape(p)
    ours, told = [], []
    for seed in range(5):
        X = sample_elliptical(n, shape, radial, random_state=seed)
        model = SparseCovariance().fit(X + 7)
        assert model.n_factors_ == 0
        ours.append(relative_error(model.shape_matrix_, shape))
        S = tyler(X, 10).shape_matrix if radial == "cauchy" else X.T @ X / n
        levels = np.arange(2, 3.6, 0.25) / np.sqrt(n)
        told.append([relative_error(threshold(S, t), shape) for t in levels])
    assert lre(ours) < min(map(lre, np.transpose(told))) + allowed


def test_sign_base_matches_tyler_on_wide_data():
    X = sample_elliptical(50, ar1_shape(200), "cauchy", random_state=0)
    sign, default = SparseCovariance(base="sign").fit(X), SparseCovariance().fit(X)
    assert sign.alpha_ is None and default.alpha_ > 200 / 50 - 1
    errors = [relative_error(m.shape_matrix_, ar1_shape(200)) for m in (sign, default)]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)


def filtered(X):
    with pytest.warns(UserWarning, match=r"set aside \d+ of \d+ rows and clipped \d+"):
        return SparseCovariance(filter_outliers=True).fit(X)


def test_outliers_are_set_aside_only_on_request():
    X = GAUSSIAN.copy()
    X[:15] = 3 * (-1) ** np.arange(60) + 0.1 * X[:15]
    X = np.vstack([X, X[0]])
    model = filtered(X)
    assert np.flatnonzero(model.outliers_).tolist() == [*range(15), 150]
    assert_allclose(model.covariance_, SparseCovariance().fit(X[15:150]).covariance_)
    plain = SparseCovariance().fit(X)
    assert not plain.outliers_.any() and not plain.n_clipped_
    assert_allclose(plain.scale_, X.std(axis=0, ddof=1))


@pytest.mark.parametrize("radial", ["gaussian", "cauchy"])
def test_the_filter_removes_the_harm_of_a_cluster(radial):
    shape, clean, spoiled = ar1_shape(100), [], []
    for seed in range(3):
        X = sample_elliptical(200, shape, radial, random_state=seed)
        clean.append(relative_error(SparseCovariance().fit(X).shape_matrix_, shape))
        X[:20] = 1 + 0.1 * np.random.default_rng(seed).standard_normal((20, 100))
        spoiled.append(relative_error(filtered(X).shape_matrix_, shape))
    assert lre(spoiled) < lre(clean) + 0.15


def test_the_filter_takes_far_cells_in_one_column_for_that_columns_own_scale():
    X = sample_elliptical(150, ar1_shape(100), random_state=0)
    X[:15, 7] = 35 * (-1) ** np.arange(15)  # the other cells are now nearly tied
    model = SparseCovariance(filter_outliers=True).fit(X)
    assert not model.outliers_.any()
    assert_allclose(model.scale_, X.std(axis=0, ddof=1))


def test_wild_cells_do_not_hide_a_cluster():
    X = sample_elliptical(150, ar1_shape(100), random_state=0)
    X[:15] = 1 + 0.1 * X[:15]
    X[np.arange(15), np.arange(15)] = 40
    assert filtered(X).outliers_[:15].all()


def test_data_of_rank_one_give_a_definite_estimate():
    X = np.outer(np.random.default_rng(0).standard_normal(40), (-1) ** np.arange(12))
    with pytest.warns(UserWarning, match="deficient rank, 1 for 12"):
        assert np.linalg.eigvalsh(SparseCovariance().fit(X).covariance_)[0] > 0


def test_the_conventions_of_scikit_learn():
    model, peer = SparseCovariance().fit(CAUCHY), EmpiricalCovariance()
    peer.covariance_, peer.location_ = model.covariance_, model.location_
    peer.store_precision = False
    assert model.score(GAUSSIAN) == pytest.approx(peer.score(GAUSSIAN))
    assert_allclose(model.get_precision(), peer.get_precision(), atol=1e-9)
    assert model.error_norm(SHAPE, "spectral") == peer.error_norm(SHAPE, "spectral")


def test_a_known_centre_is_not_estimated():
    options = {"assume_centered": True, "threshold": 0, "n_factors": 0}
    model = SparseCovariance(**options).fit(GAUSSIAN + 1)
    peer = EmpiricalCovariance(assume_centered=True).fit(GAUSSIAN + 1)
    assert_allclose(model.covariance_, peer.covariance_, atol=1e-9)
    robust = SparseCovariance(assume_centered=True).fit(CAUCHY - 4)
    assert robust.base_ == "tyler" and not robust.location_.any()
    assert relative_error(robust.shape_matrix_, SHAPE) < 0.4


def test_the_display_computes_nothing():
    model = SparseCovariance().fit(GAUSSIAN)
    assert "covariance_" in model._repr_html_()
    assert not {"precision_", "_factor"} & set(vars(model))


def test_a_share_mixes_the_two_estimates():
    sparse, mixed, dense = (
        SparseCovariance(threshold=0.2, **options).fit(GAUSSIAN)
        for options in ({}, {"shrinkage": 0.3}, {"shrinkage": 1})
    )
    assert (sparse.shrinkage_, mixed.shrinkage_) == (0, 0.3)
    expected = 0.7 * sparse.covariance_ + 0.3 * dense.covariance_
    assert_allclose(mixed.covariance_, expected, atol=1e-12)


def test_the_root_forms_no_matrix_until_one_is_read():
    model = SparseCovariance()
    root = model.fit_root(GAUSSIAN[:30])
    assert "covariance_" not in vars(model)
    assert_allclose(root.T @ root, np.cov(GAUSSIAN[:30].T), atol=1e-12)
    assert_array_equal(model.covariance_, clone(model).fit(GAUSSIAN[:30]).covariance_)
    root = model.set_params(n_factors=2).fit_root(GAUSSIAN)
    assert model.n_factors_ == 2
    assert_allclose(root.T @ root, model.covariance_, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "common", "twin"), [(40, 0, 1), (40, 1, 1), (60, 0, 1e-4)]
)
def test_memory_stays_within_three_matrices(n, common, twin):
    X = sample_elliptical(n, ar1_shape(1200) + common, random_state=0)
    X[1] = (1 - twin) * X[0] + twin * X[1]  # a near copy calls for double precision
    tracemalloc.start()
    model = SparseCovariance().fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 8 * 1200**2
    assert np.linalg.eigvalsh(model.covariance_)[0] > 0


@pytest.mark.slow
def test_lda_on_the_tumours():
    genes = pd.read_csv(DATA / "khan.csv.gz")
    classes = genes.pop("tumour")
    lda = LinearDiscriminantAnalysis("lsqr", covariance_estimator=SparseCovariance())
    lda.fit(genes[:63], classes[:63])
    assert lda.score(genes[63:], classes[63:]) >= 0.9
