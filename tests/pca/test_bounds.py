import itertools
import tracemalloc
from pathlib import Path
from unittest import mock

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from srclib import (
    ImplicitCovariance,
    exhaustive_search,
    sdp_relaxation,
    sparse_component,
)
from srclib._core.operator import DenseCovariance, as_covariance
from srclib.pca import bounds as certificate
from srclib.pca.bounds import branching, certify
from srclib.pca.bounds.branching import BranchAndBound, Budget, row_bounds
from srclib.pca.bounds.relaxation import relaxation_bounds, weighted_bound
from srclib.pca.bounds.weak_variables import WeakVariables, row_norms
from srclib.pca.search.power import best_on

DATA = Path(__file__).parents[2] / "chapters" / "data"
KINDS = [
    "noise",
    "factors",
    "repeated",
    "constant",
    "deflated",
    "indefinite",
    "negative",
    "graph",
    "blocks",
]


def make(kind, p, seed, scale=1.0):
    """Return a matrix or an implicit covariance of an awkward kind."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rng.integers(2, 12), p))
    if kind != "noise":
        X += rng.standard_normal((len(X), 2)) @ rng.standard_normal((2, p))
        X *= rng.lognormal(size=p)
    if kind == "repeated":
        X = X[:, rng.integers(1 + p // 2, size=p)] * rng.choice([-1, 1], p)
    if kind == "constant":
        X[:, rng.random(p) < 0.6] = 0
    if kind in KINDS[:4]:
        implicit = ImplicitCovariance(X * np.sqrt(scale))
        return implicit if seed % 3 else implicit.dense()
    S = X.T @ X
    if kind == "deflated":
        first = exhaustive_search(S, (p + 1) // 2)
        S -= first.value * np.outer(first.vector, first.vector)
    elif kind == "indefinite":
        S = rng.standard_normal((p, p))
    elif kind == "negative":
        S = -S
    elif kind == "graph":
        S = np.triu(rng.integers(-1, 2, (p, p)), 1)
    else:
        labels = rng.integers(3, size=p)
        S = np.eye(p) + (labels[:, None] == labels)
    return (S + S.T) * scale


def optimum(S, k):
    dense = as_covariance(S).dense()
    sets = np.array(list(itertools.combinations(range(len(dense)), k)))
    return np.linalg.eigvalsh(dense[sets[:, :, None], sets[:, None]])[:, -1].max()


def genes(name):
    X = pd.read_csv(DATA / f"{name}.csv.gz").to_numpy()[:, 1:].astype(float)
    return ImplicitCovariance(X - X.mean(axis=0), ddof=1)


@st.composite
def problems(draw):
    p = draw(st.integers(1, 14))
    kind, seed = draw(st.sampled_from(KINDS)), draw(st.integers(0, 10**6))
    scale = draw(st.sampled_from([1.0, 1e-200, 1e200]))
    return as_covariance(make(kind, p, seed, scale)), draw(st.integers(1, p))


def small_pool_and_core(k):
    """Start from a pool and a core of one variable, so that the others are weak."""
    return mock.patch.multiple(certificate, MAX_NODES=0, _FIRST_CORE=1 - 2 * k)


class Interrupted(Budget):
    """A budget that notes the proof's state wherever it could have stopped it."""

    def __init__(self):
        super().__init__()
        self.states = []

    def allows(self, entries):
        self.states.append((self.proof.best.value, self.proof.bound + self.proof.slack))
        return True


@settings(max_examples=200)
@given(problems())
def test_bound_is_valid_at_every_stopping_point_and_closes(problem):
    S, k = problem
    best, rounding = optimum(S, k), 1e-13 * np.abs(S.dense()).max() * k
    watch = Interrupted()
    with small_pool_and_core(k):
        watch.proof = certificate._Proof(S, k, best_on(S, np.arange(1)), watch)
        watch.proof.run()
    watch.allows(0)
    values, bounds = np.transpose(watch.states)
    assert (values <= best + rounding).all()
    assert (bounds >= best).all()
    assert bounds[-1] - values[-1] <= 1e3 * rounding + 1e-290


@settings(max_examples=60)
@given(problems(), st.integers(0, 12), st.sampled_from([0, 10**6]))
def test_result_is_feasible_and_bounded_under_any_limit(problem, max_nodes, entries):
    S, k = problem
    with mock.patch.object(certificate, "_EXHAUSTIVE_ENTRIES", entries):
        result = sparse_component(S, k, max_nodes=max_nodes)
    rounding = 1e-12 * np.abs(S.dense()).max()
    assert np.count_nonzero(result.vector) <= k
    assert np.linalg.norm(result.vector) == pytest.approx(1)
    assert abs(result.vector @ (S @ result.vector) - result.value) <= rounding
    assert result.upper_bound >= max(optimum(S, k), result.value)
    assert result.n_nodes <= max_nodes


@settings(max_examples=100)
@given(problems(), st.integers(1, 14))
def test_row_bounds_and_weak_variables_hold_at_every_size(problem, size):
    S, k = problem
    dense = S.dense()
    slack = 1e-12 * np.abs(dense).max() + 1e-300
    exact = np.array([optimum(S, m) for m in range(1, k + 1)])
    assert (row_bounds(dense, k, slack, Budget()) + slack >= exact).all()
    core = np.arange(min(size, len(S)))
    inner = [optimum(S.block(core), min(m, len(core))) for m in range(1, k + 1)]
    weak = WeakVariables(S.diagonal, row_norms(S, k, Budget()), 0.0).without(core)
    bound = weak.bound(np.array(inner))
    assert bound + slack >= exact[-1]
    levels = weak.levels(bound + 100 * slack)
    assert levels is not None
    assert weak.bound(levels) <= bound + 101 * slack


@settings(max_examples=40)
@given(problems(), st.integers(0, 10**6))
def test_semidefinite_bound_holds_for_any_weights_and_at_every_step(problem, seed):
    S, k = problem
    dense, best, rng = S.dense(), optimum(S, k), np.random.default_rng(seed)
    size = np.abs(dense).max()
    U, d = size * rng.standard_normal(dense.shape), rng.random(len(S)) * np.sqrt(size)
    assert weighted_bound(dense, k, U, d)[0] >= best
    if k > 1:
        bounds = itertools.islice(relaxation_bounds(dense, k, best, Budget()), 3)
        assert all(bound >= best - 1e-14 * size for bound in bounds)


def test_semidefinite_bound_reaches_that_of_cvxpy_and_beats_equal_weights():
    S, k = np.cov(np.random.default_rng(0).standard_normal((16, 16))), 5
    # The dual of the bound: the matrix of sizes is at most k times its diagonal.
    Z, sizes = cp.Variable((16, 16), PSD=True), cp.Variable((16, 16), symmetric=True)
    limits = [cp.trace(Z) == 1, cp.abs(Z) <= sizes, k * cp.diag(cp.diag(Z)) >> sizes]
    exact = cp.Problem(cp.Maximize(cp.trace(S @ Z)), limits).solve(cp.CLARABEL)
    bounds = relaxation_bounds(S, k, optimum(S, k), Budget())
    assert min(itertools.islice(bounds, 30)) == pytest.approx(exact, rel=1e-3)
    assert exact < 0.995 * sdp_relaxation(S, k).value


@pytest.mark.slow
def test_semidefinite_bound_narrows_the_gap_where_signs_conflict():
    S = np.cov(np.random.default_rng(0).standard_normal((300, 300)).T)
    result = sparse_component(S, 50, max_nodes=2000)
    assert np.linalg.eigvalsh(S)[-1] > 1.27 * result.value
    assert result.gap < 0.14


def test_row_bound_is_exact_for_rank_one():
    u = np.array([3.0, -2.5, 2, 1, -0.5, 0.1])
    assert row_bounds(np.outer(u, u), 3, 1e-12, Budget())[-1] == pytest.approx(
        19.25, rel=1e-4
    )


@pytest.mark.parametrize("kind", KINDS)
def test_tree_proves_true_levels_and_refutes_false_ones(kind):
    S = as_covariance(make(kind, 18, 1)).dense()
    best = exhaustive_search(S, 5).value
    tree = BranchAndBound(S, -np.inf, 1e-10, Budget())
    assert tree.prove(5, best + 1e-3) == best + 1e-3
    assert tree.prove(5, best - 1e-3) == pytest.approx(best, abs=1e-9)
    assert tree.value == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_poor_start_is_repaired_when_the_best_variables_have_small_variances(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((200, 400)) * np.linspace(1.2, 0.9, 400)
    X[:, -3:] = 0.8 * X[:, -1:] + 0.1 * X[:, -3:] + 0.3 * rng.standard_normal((200, 1))
    S = ImplicitCovariance(X)
    result = certify(S, 3, best_on(S, np.arange(3)), max_nodes=10_000)
    assert result.value == pytest.approx(exhaustive_search(S, 3).value)
    assert result.gap < 1e-10


@pytest.mark.parametrize(
    ("name", "best"),
    [("khan", {10: 14.9385, 20: 22.1475}), ("nci60", {10: 42.3091, 20: 61.4994})],
)
@pytest.mark.slow
def test_gap_closes_on_all_genes(name, best):
    S = genes(name)
    for k, value in best.items():
        result = sparse_component(S, k, max_nodes=1000)
        assert result.value == pytest.approx(value, abs=1e-4)
        assert result.gap < 1e-10


@pytest.mark.slow
def test_matrix_and_implicit_covariance_agree():
    S = ImplicitCovariance(genes("khan").X[:, :600], ddof=1)
    first, second = (sparse_component(M, 12, max_nodes=2000) for M in (S, S.dense()))
    np.testing.assert_allclose(first.vector, second.vector, atol=1e-9)
    assert first.upper_bound == pytest.approx(second.upper_bound, rel=1e-10)


@pytest.mark.parametrize("shape", [(20, 300), (300, 20), (600, 700)])
def test_all_variables_give_pca(shape):
    S = ImplicitCovariance(np.random.default_rng(0).standard_normal(shape))
    result = sparse_component(S, len(S))
    assert result.upper_bound == pytest.approx(np.linalg.eigvalsh(S.dense())[-1])
    assert result.gap < 1e-9


def test_more_nodes_give_a_lower_bound_and_the_same_one_on_every_run():
    S = np.cov(np.random.default_rng(0).standard_normal((60, 60)))
    bounds = [
        sparse_component(S, 12, max_nodes=n).upper_bound for n in (0, 30, 900, 900)
    ]
    assert bounds[0] > bounds[1] > bounds[2] == bounds[3]


@pytest.mark.slow
def test_time_limit_lifts_the_default_limit_on_nodes(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(branching, "time", mock.Mock(perf_counter=lambda: next(ticks)))
    S = DenseCovariance(np.cov(np.random.default_rng(0).standard_normal((60, 60))))
    result = sparse_component(S, 15, time_limit=3000)
    assert 3000 <= next(ticks) <= 3010
    assert result.n_nodes > branching.MAX_NODES
    assert result.upper_bound < sparse_component(S, 15).upper_bound


def test_wide_data_is_certified_without_the_matrix():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 30_000))
    X[:, :16] += 1.5 * rng.standard_normal((100, 1))
    S = ImplicitCovariance(X)
    start = best_on(S, np.arange(16))
    tracemalloc.start()
    result = certify(S, 16, start)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.gap < 1e-10
    assert peak < X.nbytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k=0"),
        ({"k": 4}, "k=4"),
        ({"k": 2, "max_nodes": -1}, "max_nodes=-1"),
        ({"k": 2, "max_nodes": 1.5}, "max_nodes=1.5"),
        ({"k": 2, "time_limit": -1}, "time_limit=-1"),
        ({"k": 2, "time_limit": np.nan}, "time_limit=nan"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sparse_component(np.eye(3), **options)
