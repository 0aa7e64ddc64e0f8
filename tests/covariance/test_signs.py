import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from srclib import models, threshold, thresholded_signs, thresholded_tyler
from srclib.covariance.signs import rank_shape, spatial_median


def cauchy(n, p):
    return models.sample_elliptical(n, models.ar1_shape(p), "cauchy", random_state=0)


def test_spatial_median_minimises_the_summed_distance():
    X = cauchy(60, 4) + 0.5

    def total(centre):
        return np.linalg.norm(X - centre, axis=1).sum()

    best = optimize.minimize(total, np.zeros(4)).fun
    assert total(spatial_median(X)) == pytest.approx(best, rel=1e-5)


def test_spatial_median_can_be_a_row():
    X = np.vstack([np.zeros((6, 3)), cauchy(5, 3)])
    assert_allclose(spatial_median(X), 0, atol=1e-4)


@pytest.mark.parametrize("p", [8, 700])
def test_thresholded_signs_is_its_formula_and_tylers_limit(p):
    X = cauchy(40, p)
    U = X / np.linalg.norm(X, axis=1, keepdims=True)
    expected = threshold(p / 40 * U.T @ U, 0.4)
    rescaled = np.vstack([X * np.logspace(-170, 170, 40)[:, None], np.zeros(p)])
    assert_allclose(thresholded_signs(rescaled, 0.4).toarray(), expected, atol=1e-12)
    assert_allclose(thresholded_tyler(X, 1e9, 0.4).toarray(), expected, atol=1e-6)


@pytest.mark.parametrize("n", [2, 30, 31, 700])
def test_rank_shape_has_scipys_tau(n):
    X = cauchy(n, 5) if n == 2 else cauchy(n, 5).round(1)
    tau = [[stats.kendalltau(a, b).statistic for a in X.T] for b in X.T]
    shape = rank_shape(X)
    scale = np.sqrt(shape.diagonal())
    assert np.trace(shape) == pytest.approx(5)
    assert_allclose(shape / np.outer(scale, scale), np.sin(np.pi / 2 * np.array(tau)))


def test_rank_shape_estimates_an_elliptical_shape_about_any_centre():
    scale = np.sqrt([0.5, 1, 1.5])
    shape = models.ar1_shape(3) * np.outer(scale, scale)
    X = models.sample_elliptical(3000, shape, "cauchy", random_state=0)
    assert_allclose(rank_shape(1e-200 * (X + 9)), shape, atol=0.12)


def test_rank_shape_gives_a_constant_column_zeros():
    assert_allclose(rank_shape([[1, 5], [2, 5], [4, 5]]), [[2, 0], [0, 0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: thresholded_signs(np.zeros((3, 2)), 0.1), "zeros"),
        (lambda: thresholded_signs(np.eye(2), -1), "t=-1"),
        (lambda: rank_shape(np.ones((3, 2))), "constant"),
        (lambda: rank_shape(np.ones((5001, 2))), "5,001 rows"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
