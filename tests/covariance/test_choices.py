"""The steps of SparseCovariance, each against its own oracle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import t as student

from srclib import SparseCovariance, threshold
from srclib.covariance.centre import robust_centre
from srclib.covariance.choices.bases import radial_moment
from srclib.covariance.choices.nonlinear import Spectrum
from srclib.covariance.choices.second_stage import folds
from srclib.covariance.choices.structured import (
    choose_threshold,
    correlation_noise,
    estimated_risk,
    factors_needed,
    mix,
    repair,
    split_factors,
    survey,
    threshold_residual,
)
from srclib.models import ar1_shape, sample_elliptical, sample_spiked, sparse_spike
from srclib.shapes import block_shape


def unit_columns(X):
    centred = X - X.mean(axis=0)
    return centred / np.linalg.norm(centred, axis=0)


def count_factors(X):
    return factors_needed(Spectrum(unit_columns(X)))


def test_centre_solves_its_equations():
    X = 2 + sample_elliptical(200, ar1_shape(50), "cauchy", random_state=0)
    location, scale = robust_centre(X)
    Z = (X - location) / scale
    squares = (Z**2).sum(axis=1)
    weights = 1 / np.maximum(squares, np.sort(squares)[10])
    assert_allclose(np.average(Z, 0, weights), 0, atol=1e-3)
    spreads = np.average(Z**2, 0, weights)
    assert_allclose(spreads, spreads.mean(), rtol=5e-3)
    assert np.median(squares) == pytest.approx(50, rel=0.01)
    assert np.linalg.norm(location - 2) < np.linalg.norm(np.median(X, axis=0) - 2) / 2


def test_radial_moment_is_the_mean_unless_the_tail_is_too_heavy():
    values = np.linspace(1, 2, 100)
    assert radial_moment(values) == pytest.approx(1.5)
    values[-1] = np.inf
    assert radial_moment(values) == pytest.approx((148 + 10 * values[-10]) / 100)


@pytest.mark.parametrize(("n", "p"), [(50, 200), (100, 50), (200, 200), (2000, 30)])
def test_sparse_models_have_no_factor(n, p):
    for seed in range(5):
        for shape in (ar1_shape(p), block_shape(p, 5), np.eye(p)):
            assert count_factors(sample_elliptical(n, shape, random_state=seed)) == 0
        spike = sparse_spike(p, 5, random_state=seed)
        assert count_factors(sample_spiked(n, spike, 10, random_state=seed)) == 0


@pytest.mark.parametrize(("n", "p"), [(50, 200), (200, 100), (1000, 60)])
@pytest.mark.parametrize("m", [1, 3, 6])
def test_planted_factors_are_counted(n, p, m):
    for rng in map(np.random.default_rng, range(3)):
        common = rng.standard_normal((n, m)) @ rng.standard_normal((m, p))
        noise = sample_elliptical(n, ar1_shape(p, 0.5), random_state=rng)
        assert count_factors(common + noise) == m


@pytest.mark.parametrize("shape", [(20, 150), (50, 20)])
def test_factors_and_residual_add_up(shape):
    Y = unit_columns(np.random.default_rng(0).standard_normal(shape))
    split = split_factors(Spectrum(Y), 3)
    residual = threshold_residual(split, 0, "hard")
    assert_allclose(mix(residual, split, Y[:0]), np.tril(Y.T @ Y), atol=1e-12)


def test_the_survey_counts_and_weighs_the_significant_correlations():
    Y = unit_columns(sample_elliptical(80, ar1_shape(150), random_state=0))
    spectrum, t = Spectrum(Y), student.isf(1 / 150, 78)
    kept, V = threshold(Y.T @ Y, t / np.sqrt(78 + t**2)), spectrum.vectors(4)
    count, variances = survey(split_factors(spectrum, 0), V)
    assert count == np.count_nonzero(kept)
    assert_allclose(variances, np.diag(V.T @ kept @ V), rtol=1e-5)


@pytest.mark.parametrize("radial", ["gaussian", "laplace"])
def test_noise_matches_the_spread_of_null_correlations(radial):
    Y = unit_columns(sample_elliptical(300, np.eye(150), radial, random_state=0))
    spread = (Y.T @ Y)[np.triu_indices(150, 1)].std()
    assert correlation_noise(Y, 1) == pytest.approx(spread, rel=0.03)


@pytest.mark.parametrize("rule", ["hard", "soft", "scad"])
def test_estimated_risk_follows_the_true_error(rule):
    shape = ar1_shape(200)
    Y = unit_columns(sample_elliptical(200, shape, random_state=0))
    R, noise = Y.T @ Y, correlation_noise(Y, 1)
    thresholds, risks = estimated_risk(Y, noise, rule)
    errors = np.array(
        [np.sum((threshold(R, t, rule) - shape) ** 2) for t in thresholds]
    )
    assert_allclose(risks, errors, rtol=0.35)
    assert np.count_nonzero(np.diff(np.sign(np.diff(risks)))) == 1
    chosen = np.searchsorted(thresholds, choose_threshold(Y, noise, rule)[0])
    assert errors[chosen] < 1.2 * errors.min()


def test_hard_threshold_keeps_weak_correlations_that_are_everywhere():
    Y = unit_columns(sample_elliptical(200, block_shape(60, 60, 0.12), random_state=0))
    assert choose_threshold(Y, correlation_noise(Y, 1), "hard")[0] < 0.05


@given(st.integers(3, 30), st.integers(2, 30), st.floats(0, 1), st.integers(0, 1))
def test_repair_gives_a_definite_correlation_matrix(n, p, t, count):
    Y = unit_columns(sample_elliptical(n, ar1_shape(p, 0.9), random_state=n))
    split = split_factors(Spectrum(Y), count)
    T = threshold_residual(split, t, "hard")
    repaired = repair(T, split.rest)
    assert_allclose(repaired.diagonal(), 1)
    assert np.linalg.eigvalsh(repaired)[0] > 1e-7


@pytest.mark.parametrize(("n", "rho"), [(5, 0.999), (100, 0.7)])
def test_repair_in_single_precision_is_definite_and_hardly_differs(n, rho):
    Y = unit_columns(sample_elliptical(n, ar1_shape(200, rho), random_state=0))
    T = threshold_residual(split_factors(Spectrum(Y), 0), 0.3, "hard")
    single, double = (repair(T.copy("F"), Y.astype(kind)) for kind in "fd")
    assert np.linalg.eigvalsh(single)[0] > 1e-6
    assert_allclose(single, double, atol=2e-3 if n == 5 else 1e-5)


def test_repair_keeps_separate_blocks_and_real_collinearity():
    R = np.eye(30)
    R[:5, :5] = 0.05
    R[:3, :3] = ar1_shape(3, 0.8)
    R[3:5, 3:5] = ar1_shape(2, 0.999)
    T = threshold(R, 0.7)
    assert np.linalg.eigvalsh(T)[0] < 0
    model = SparseCovariance(threshold=0.7, n_factors=0, assume_centered=True)
    repaired = model.fit(np.sqrt(30) * np.linalg.cholesky(R).T).covariance_
    assert np.linalg.eigvalsh(repaired[:3, :3])[0] > 0.05
    assert_allclose(repaired[3:], T[3:], atol=1e-12)


@pytest.mark.parametrize(("n", "p"), [(400, 100), (150, 150), (80, 200)])
@pytest.mark.parametrize("radial", ["gaussian", "laplace"])
def test_shrunk_eigenvalues_are_the_true_variances_along_the_vectors(n, p, radial):
    X = sample_elliptical(n, ar1_shape(p, 0.5), radial, random_state=0)
    spectrum = Spectrum((X - X.mean(axis=0)) / np.sqrt(n))
    values, vectors = spectrum.values, spectrum.vectors()
    truth = np.einsum("ij,ij->j", vectors, ar1_shape(p, 0.5) @ vectors) * np.mean(X**2)
    shrunk = spectrum.variances[:-1]
    # A common factor is of no account: the diagonal is restored afterwards.
    assert np.log(shrunk / truth).std() < min(0.25, np.log(values / truth).std() / 3)


@given(st.integers(2, 30), st.integers(1, 30))
def test_the_dense_estimate_is_a_definite_correlation_matrix(n, p):
    Y = unit_columns(sample_elliptical(n, ar1_shape(p), random_state=n))
    assert np.square(Spectrum(Y).rescaled().root()).sum(axis=0).max() < 1


@pytest.mark.parametrize(("n", "p"), [(400, 100), (100, 200)])
def test_the_dense_estimate_knows_its_squared_error(n, p):
    Y = unit_columns(sample_elliptical(n, ar1_shape(p), random_state=0))
    spectrum = Spectrum(Y)
    root = spectrum.root()
    error = 2 * np.sum(np.tril(root.T @ root - ar1_shape(p), -1) ** 2)
    estimate = spectrum.squared_error(correlation_noise(Y, 1))
    assert estimate == pytest.approx(error, rel=0.25)


def test_folds_ignore_order_and_keep_copies_together():
    Y = np.random.default_rng(0).standard_normal((23, 4))
    Y[1] = Y[0]
    marks = np.array(list(folds(Y)))
    assert_array_equal(marks.sum(axis=0), 1)
    assert_array_equal(marks[:, 0], marks[:, 1])
    assert_array_equal(list(folds(Y[::-1])), marks[:, ::-1])
