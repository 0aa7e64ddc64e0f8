import re
from itertools import combinations, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from srclib import (
    models,
    theory,
    threshold,
    thresholded_signs,
    thresholded_tyler,
    tyler,
)
from srclib._core.linalg import unit_rows
from srclib.covariance.leverages import evaluators, weight_iterates, with_shortcut
from srclib.covariance.tyler import tyler_iterates

pytestmark = pytest.mark.filterwarnings("error")


def cauchy(n, p, seed=0):
    return models.sample_elliptical(n, models.ar1_shape(p), "cauchy", random_state=seed)


def equation_error(X, alpha, matrix):
    n, p = X.shape
    distances = np.sum(X * np.linalg.solve(matrix, X.T).T, axis=1)
    right = (p / n * (X.T / distances) @ X + alpha * np.eye(p)) / (1 + alpha)
    return np.linalg.norm(right - matrix, 2) / np.linalg.norm(matrix, 2)


@pytest.mark.parametrize(
    ("n", "p", "alpha"),
    [(40, 8, 0), (40, 8, 0.5), (20, 20, 1), (10, 40, 5), (400, 90, 0), (150, 150, 2)],
)
def test_equals_the_limit_of_the_talks_iteration(n, p, alpha):
    X = cauchy(n, p)
    limit = next(islice(tyler_iterates(X, alpha), 200, None))
    fit = tyler(X, alpha, tol=1e-11)
    assert_allclose(fit.matrix, limit, atol=1e-9 * limit.max())
    bare = limit - fit.ridge * np.eye(p)
    assert_allclose(fit.shape_matrix, p * bare / np.trace(bare), atol=1e-8)
    rows = X / np.linalg.norm(X, axis=1, keepdims=True)
    assert_allclose((rows.T * fit.weights) @ rows, bare, atol=1e-9 * limit.max())


@given(st.integers(2, 30), st.integers(1, 30), st.floats(-3, 6), st.integers(0, 99))
def test_solves_the_equation_for_any_allowed_alpha(n, p, log_margin, seed):
    X, alpha = cauchy(n, p, seed), max(0, p / n - 1) + 10**log_margin
    fit = tyler(X, alpha)
    assert fit.converged
    assert equation_error(X, alpha, fit.matrix) <= 1.01 * fit.residual + 1e-11
    assert np.trace(np.linalg.inv(fit.matrix)) == pytest.approx(p, rel=1e-4)


def test_orthogonal_rows_have_a_closed_form():
    leverage = 12 / (4 * (1 + 5))
    expected = 5 / 6 * leverage / (1 - leverage)
    assert_allclose(tyler(np.eye(4, 12), 5).weights, expected, rtol=1e-7)


@pytest.mark.parametrize(("n", "p", "alpha"), [(60, 6, 0), (60, 6, 1), (12, 30, 4)])
def test_ignores_row_scales_row_order_and_zero_rows(n, p, alpha):
    X, rng = cauchy(n, p), np.random.default_rng(1)
    scaled = X * rng.choice([1e-170, -1, 1e170], n)[:, None]
    awkward = rng.permutation(np.vstack([scaled, np.zeros((3, p))]))
    fit = tyler(awkward, alpha)
    assert_allclose(fit.matrix, tyler(X, alpha).matrix, atol=1e-7)
    assert np.array_equal(fit.weights == 0, ~awkward.any(axis=1))


@pytest.mark.parametrize("mixing", ["units", "nearly collinear"])
def test_is_affine_equivariant_without_a_ridge(mixing):
    X = cauchy(200, 7)
    A = np.diag(np.logspace(-6, 6, 7)) if mixing == "units" else 1 + 1e-4 * np.eye(7)
    back = np.linalg.solve(A.T, np.linalg.solve(A.T, tyler(X @ A).matrix).T)
    assert_allclose(back / np.trace(back), tyler(X).matrix, atol=1e-6)


def test_rotates_with_the_data():
    X, Q = cauchy(10, 15), np.linalg.qr(cauchy(15, 15))[0]
    assert_allclose(tyler(X @ Q, 2).matrix, Q.T @ tyler(X, 2).matrix @ Q, atol=1e-7)


@pytest.mark.parametrize(("n", "p"), [(90, 60), (150, 150), (30, 60)])
def test_repeated_rows_work_down_to_their_bound(n, p):
    X = cauchy(n, p)
    X[: n // 3] = X[0]
    bound = p / 3 - 1
    assert equation_error(X, bound + 0.01, tyler(X, bound + 0.01).matrix) < 1e-8
    with pytest.raises(ValueError, match=f"{n // 3} of the {n} .* exceed {bound:g};"):
        tyler(X, bound)


def exhaustive_bound(X):
    n, p = X.shape
    subsets = (X[list(s)] for m in range(1, n + 1) for s in combinations(range(n), m))
    ranks = ((len(rows), np.linalg.matrix_rank(rows)) for rows in subsets)
    return max(m * p / (n * d) - 1 for m, d in ranks if d < p)


@given(st.integers(3, 7), st.integers(2, 5), st.floats(0, 3), st.integers(0, 999))
def test_exists_exactly_when_exhaustive_search_says_so(n, p, alpha, seed):
    X = np.random.default_rng(seed).choice([-1.0, 0, 0, 1], (n, p))
    X[~X.any(axis=1), 0] = 1
    bound = exhaustive_bound(X)
    if alpha > bound + 1e-3:
        assert equation_error(X, alpha, tyler(X, alpha).matrix) < 2e-8
    elif alpha < bound - 1e-3:
        with pytest.raises(ValueError, match="no unique solution") as error:
            tyler(X, alpha)
        offered = float(re.search(r"alpha=(\S+) would do", str(error.value))[1])
        assert offered > bound
        assert tyler(X, offered).converged


def test_centring_raises_the_bound():
    X = cauchy(21, 60)
    with pytest.raises(
        ValueError, match=r"dimension 20, out of 60\. alpha must exceed 2;"
    ):
        tyler(X - X.mean(axis=0), 1.9)


def test_the_objective_never_rises_on_hard_data():
    X = cauchy(60, 20)
    X[:25] = X[0] + 1e-3 * np.random.default_rng(0).standard_normal((25, 20))
    points = list(islice(weight_iterates(unit_rows(X), 0.1, 1e-8), 200))
    assert points[-1].residual <= 1e-8
    condition_number = np.exp(points[-1].log_weights).sum() / (0.1 / 1.1)
    rounding = 10 * np.finfo(float).eps * condition_number
    assert np.diff([point.objective for point in points]).max() < rounding


def test_a_slow_problem_warns_and_is_not_called_unsolvable():
    with pytest.warns(ConvergenceWarning, match="after 2 steps"):
        assert not tyler(cauchy(30, 10), max_iter=2).converged


@pytest.mark.parametrize(
    ("X", "alpha", "message"),
    [
        (np.eye(3), -1, "alpha=-1"),
        (np.ones((1, 3)), 9, r"shape \(1, 3\)"),
        (np.zeros((4, 2)), 1, "only rows of zeros"),
        ([[1, np.nan], [1, 2]], 1, r"column\(s\) 1"),
        (np.eye(3, 9), 2, "must exceed 2;"),
    ],
)
def test_bad_input_is_named(X, alpha, message):
    with pytest.raises(ValueError, match=message):
        tyler(X, alpha)


def test_wide_data_is_solved_but_its_dense_matrix_is_refused():
    fit = tyler(np.random.default_rng(0).standard_normal((5, 30_000)), 1e4)
    assert fit.converged
    with pytest.raises(ValueError, match=r"7\.2 GB.*sparse_correlation"):
        _ = fit.matrix


@pytest.mark.parametrize("rule", ["hard", "soft", "scad"])
@pytest.mark.parametrize("p", [20, 700])
def test_thresholded_tyler_is_the_thresholded_shape(p, rule):
    X = cauchy(50, p)
    result = thresholded_tyler(X, 30, 0.35, rule=rule)
    assert isinstance(result, sparse.csr_array)
    expected = threshold(tyler(X, 30).shape_matrix, 0.35, rule)
    assert_allclose(result.toarray(), expected, atol=1e-12)
    assert result.nnz == np.count_nonzero(expected) > p


def test_the_constant_r_is_where_the_weights_gather():
    n, p, alpha = 300, 600, 2
    shape = models.ar1_shape(p)
    X = models.sample_elliptical(n, shape, random_state=0)
    observed = p / np.sum(X * np.linalg.solve(tyler(X, alpha).matrix, X.T).T, axis=1)
    r = theory.tyler_weight_constant(np.linalg.eigvalsh(shape), n, alpha)
    assert observed.mean() == pytest.approx(r, rel=0.02)


def test_the_convergence_constant_is_its_definition():
    X = cauchy(10, 25)
    rows = np.sqrt(25) * X / np.linalg.norm(X, axis=1, keepdims=True)
    expected = np.linalg.norm(rows.T @ rows / 10, 2)
    assert theory.tyler_convergence_constant(X) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("n", "p", "ridge"), [(2500, 8, 0), (50, 20, 0.5), (40, 40, 0.9), (20, 90, 0.01)]
)
@pytest.mark.parametrize("tol", [1e-4, 1e-8])
def test_the_shortcut_is_good_to_a_tenth_of_the_tolerance(n, p, ridge, tol):
    rng = np.random.default_rng(0)
    exact = evaluators(unit_rows(cauchy(n, p)), ridge)(np.float64)
    weights, shortcut = rng.lognormal(size=n), with_shortcut(exact, tol)
    first = shortcut(weights)
    moved = weights * np.exp(0.99 * np.sqrt(tol / 40) * rng.choice([-1, 1], n))
    found, expected = shortcut(moved), exact(moved)
    assert found.derivative is first.derivative  # no new factorisation
    assert_allclose(found.values, expected.values, rtol=tol / 10)
    assert found.log_determinant == pytest.approx(expected.log_determinant, abs=tol)


@pytest.mark.parametrize(
    ("n", "p", "alpha"), [(3000, 30, 0), (150, 150, 10), (90, 400, 4)]
)
def test_the_reported_residual_is_the_true_one(n, p, alpha):
    fit = tyler(cauchy(n, p), alpha)
    solved = np.linalg.solve(fit.matrix, fit.directions.T)
    leverages = fit.weights * np.sum(fit.directions * solved.T, axis=1)
    residual = np.abs(leverages * n * (1 + alpha) / p - 1).max()
    assert residual == pytest.approx(fit.residual, abs=1e-9)
    assert residual < 1.1e-8


@pytest.mark.parametrize("p", [8, 700])
def test_thresholded_signs_is_its_formula_and_tylers_limit(p):
    X = cauchy(40, p)
    U = X / np.linalg.norm(X, axis=1, keepdims=True)
    expected = threshold(p / 40 * U.T @ U, 0.4)
    rescaled = np.vstack([X * np.logspace(-170, 170, 40)[:, None], np.zeros(p)])
    assert_allclose(thresholded_signs(rescaled, 0.4).toarray(), expected, atol=1e-12)
    assert_allclose(thresholded_tyler(X, 1e9, 0.4).toarray(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("X", "t", "message"),
    [
        (np.zeros((3, 2)), 1, "zeros"),
        (np.eye(2), -1, "t=-1"),
        ([[1, np.inf], [1, 2]], 1, "infinity"),
    ],
)
def test_thresholded_signs_names_bad_input(X, t, message):
    with pytest.raises(ValueError, match=message):
        thresholded_signs(X, t)
