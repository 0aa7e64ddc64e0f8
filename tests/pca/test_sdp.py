import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.exceptions import ConvergenceWarning

from srclib import ImplicitCovariance, exhaustive_search, models, sdp_relaxation
from srclib.pca.sdp import rank_one_search

SOLVERS = ["admm", "scs"]


def spiked_data(n, p, k, strength, seed=0):
    rng = np.random.default_rng(seed)
    spike = models.sparse_spike(p, k, random_state=rng)
    return models.sample_spiked(n, spike, strength, random_state=rng)


def spiked(n, p, k, strength, seed=0):
    X = spiked_data(n, p, k, strength, seed)
    return X.T @ X / n


def assert_certified(result, S, k):
    """Check the matrix and the bound from their definitions alone."""
    Z, U, rounding = result.matrix, result.dual, 1e-10 * np.abs(S).max()
    np.testing.assert_allclose(Z, Z.T, rtol=0, atol=1e-15)
    np.testing.assert_array_equal(U, U.T)
    assert np.linalg.eigvalsh(Z)[0] >= -1e-12
    assert np.trace(Z) == pytest.approx(1, abs=1e-12)
    assert np.abs(Z).sum() <= k * (1 + 1e-12)
    assert result.value == pytest.approx(np.vdot(S, Z), abs=rounding)
    bound = np.linalg.eigvalsh(S - U)[-1] + k * np.abs(U).max()
    assert result.upper_bound == pytest.approx(bound, abs=rounding)
    assert np.vdot(S, Z) <= bound + rounding


@pytest.mark.parametrize(
    ("n", "p", "k", "strength"), [(40, 14, 3, 4), (6, 16, 5, 0.5), (30, 12, 2, 0)]
)
def test_the_solvers_agree_and_bound_exhaustive_search(n, p, k, strength):
    S = spiked(n, p, k, strength)
    admm, scs = (sdp_relaxation(S, k, tol=1e-5, solver=solver) for solver in SOLVERS)
    for result in (admm, scs):
        assert_certified(result, S, k)
        assert result.converged
        assert result.upper_bound - result.value <= 1e-5 * result.upper_bound
        assert result.upper_bound >= exhaustive_search(S, k).value
    assert admm.value == pytest.approx(scs.value, rel=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_population_spike_is_recovered(solver):
    spike = models.sparse_spike(15, 4, random_state=0)
    result = sdp_relaxation(
        np.eye(15) + 2 * np.outer(spike, spike), 4, tol=1e-6, solver=solver
    )
    assert result.value == pytest.approx(3, rel=1e-6)
    assert abs(result.vector @ spike) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_extreme_sparsities_give_one_variable_and_pca(solver):
    S = spiked(20, 8, 3, 1)
    assert sdp_relaxation(S, 1, solver=solver).value == pytest.approx(S.max())
    pca = sdp_relaxation(S, 8, tol=1e-6, solver=solver)
    assert pca.value == pytest.approx(np.linalg.eigvalsh(S)[-1], rel=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("max_iter", [1, 2, 7])
def test_an_early_stop_warns_and_is_still_certified(solver, max_iter):
    S = spiked(8, 20, 4, 0.5)
    with pytest.warns(ConvergenceWarning, match="relative gap"):
        result = sdp_relaxation(S, 4, tol=1e-8, solver=solver, max_iter=max_iter)
    assert not result.converged
    assert result.n_iter == max_iter
    assert_certified(result, S, 4)
    assert result.upper_bound >= exhaustive_search(S, 4).value


@given(arrays(float, (7, 7), elements=st.integers(-3, 3)), st.integers(1, 7))
def test_indefinite_matrices_with_ties_are_solved(entries, k):
    S = entries + entries.T
    result = sdp_relaxation(S, k)
    assert result.converged
    assert_certified(result, S, k)
    assert result.upper_bound >= exhaustive_search(S, k).value - 1e-9


def test_a_solution_of_high_rank_is_reached():
    S = spiked(20, 120, 27, 0.5)
    result = sdp_relaxation(S, 27)
    assert result.converged
    assert_certified(result, S, 27)
    assert np.sum(np.linalg.eigvalsh(result.matrix) > 0.01) > 5


@pytest.mark.parametrize("p", [3, 12, 40])
@pytest.mark.parametrize("kind", ["noise", "negative", "equal", "repeated"])
def test_single_and_double_precision_bracket_the_same_value(kind, p):
    S = spiked(10, p, 2, 0)
    if kind == "repeated":
        S = S[np.ix_(np.arange(p) // 3, np.arange(p) // 3)]
    S = {"negative": -S, "equal": np.eye(p) - 1 / p}.get(kind, S)
    k = 2 + p // 8
    single, double = (sdp_relaxation(S, k, tol=tol) for tol in (1e-4, 9e-5))
    assert_certified(single, S, k)
    assert single.value <= double.upper_bound + 1e-12
    assert double.value <= single.upper_bound + 1e-12


@pytest.mark.parametrize(("p", "k"), [(30, 5), (45, 6)])
def test_blocks_of_equal_variables_converge(p, k):
    labels = np.random.default_rng(k - 2).integers(3, size=p)
    result = sdp_relaxation(np.eye(p) + (labels[:, None] == labels), k, max_iter=200)
    assert result.value == pytest.approx(1 + k, rel=1e-3)


def test_a_block_that_pca_misses_is_found():
    S = np.eye(300)
    S[:297, :297] += 0.05
    S[297:, 297:] += 1
    result = sdp_relaxation(S, 3)
    assert result.value == pytest.approx(4, rel=1e-3)
    assert np.sum(result.vector[297:] ** 2) > 0.99


def test_columns_in_very_different_units_converge():
    X = spiked_data(30, 25, 5, 2) * np.logspace(-6, 6, 25)
    result = sdp_relaxation(X.T @ X, 5, tol=1e-6)
    assert result.converged
    assert_certified(result, X.T @ X, 5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_changes_only_the_values(solver, scale):
    S = spiked(30, 10, 3, 2)
    plain, scaled = (sdp_relaxation(M, 3, solver=solver) for M in (S, scale * S))
    np.testing.assert_allclose(scaled.matrix, plain.matrix, atol=1e-4)
    assert scaled.upper_bound / scale == pytest.approx(plain.upper_bound, rel=1e-4)


def test_permuting_and_flipping_variables_carries_over():
    S, rng = spiked(40, 20, 4, 3), np.random.default_rng(1)
    P = np.eye(20)[rng.permutation(20)] * rng.choice([-1, 1], 20)
    plain, moved = (sdp_relaxation(M, 4, tol=1e-8) for M in (S, P @ S @ P.T))
    np.testing.assert_allclose(moved.matrix, P @ plain.matrix @ P.T, atol=1e-3)


def test_an_implicit_covariance_and_a_read_only_matrix_give_the_same():
    X = spiked_data(15, 30, 4, 3)
    S = X.T @ X / 15
    S.flags.writeable = False
    implicit, dense = sdp_relaxation(ImplicitCovariance(X), 4), sdp_relaxation(S, 4)
    np.testing.assert_allclose(implicit.matrix, dense.matrix, atol=1e-8)


@pytest.mark.parametrize("S", [np.zeros((3, 3)), np.eye(3), -np.eye(3), [[2.0]]])
def test_a_diagonal_matrix_needs_no_iteration(S):
    result = sdp_relaxation(S, len(S))
    assert result.n_iter == 0
    assert result.value == result.upper_bound == np.diagonal(S).max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 4}, "k=4 .* from 1 to 3"),
        ({"tol": 0}, "tol=0"),
        ({"max_iter": 0}, "max_iter=0"),
        ({"solver": "mosek"}, "solver='mosek' .* 'admm', 'scs'"),
        ({"S": [[1, 2], [0, 1]]}, "must be symmetric"),
        ({"S": ImplicitCovariance(np.ones((2, 50_000)))}, "at most 5,000"),
        ({"S": np.eye(501), "solver": "scs"}, "at most 500"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sdp_relaxation(**{"S": np.eye(3), "k": 2, **options})


def test_without_cvxpy_the_error_gives_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    with pytest.raises(ImportError, match="solver='admm'"):
        sdp_relaxation(spiked(20, 5, 2, 1), 2, solver="scs")


@pytest.mark.parametrize(
    "S", [spiked(6, 20, 4, 0), np.ones((9, 9)), np.eye(9), np.zeros((9, 9))]
)
@pytest.mark.parametrize("k", [1, 4])
def test_the_rank_one_search_is_feasible_and_lies_between_sparse_pca_and_the_relaxation(
    S, k
):
    result = rank_one_search(S, k)
    assert result.vector @ result.vector == pytest.approx(1)
    assert np.abs(result.vector).sum() ** 2 <= k + 1e-9
    assert result.value == pytest.approx(result.vector @ S @ result.vector)
    assert result.value >= exhaustive_search(S, k).value - 1e-9
    assert result.value <= sdp_relaxation(S, k).upper_bound + 1e-9


def test_the_rank_one_search_reaches_the_relaxation_when_that_has_rank_one():
    S = spiked(60, 30, 5, 4)
    relaxed = sdp_relaxation(S, 5, tol=1e-7)
    assert np.linalg.eigvalsh(relaxed.matrix)[-1] > 0.9999
    assert relaxed.value > 1.001 * exhaustive_search(S, 5).value
    assert rank_one_search(S, 5).value == pytest.approx(relaxed.value, rel=1e-5)
