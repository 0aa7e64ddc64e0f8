import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag

from srclib import ImplicitCovariance
from srclib._core.operator import as_covariance
from srclib.pca.constrained import orthogonal_components, positive_component
from srclib.pca.search import Searcher


def sample_covariance(p, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((12, p))
    X += rng.standard_normal((12, 2)) @ rng.standard_normal((2, p)) * (seed % 3) / 2
    return X.T @ X / 12


def positive_optimum(S, k):
    """The best vector is the top eigenvector of the block on its own support."""
    best = -np.inf
    for size in range(1, k + 1):
        sets = np.array(list(itertools.combinations(range(len(S)), size)))
        values, vectors = np.linalg.eigh(S[sets[:, :, None], sets[:, None]])
        one_sign = np.abs(np.sign(vectors[:, :, -1]).sum(axis=1)) == size
        best = values[one_sign, -1].max(initial=best)
    return best


def orthogonal_optimum_of_pairs(S, m):
    """Orthogonal vectors with two entries each share both variables, or none."""
    sets = [c for size in (1, 2) for c in itertools.combinations(range(len(S)), size)]
    spectra = {c: np.linalg.eigvalsh(S[np.ix_(c, c)])[::-1] for c in sets}
    return max(
        sum(spectra[c][: choice.count(c)].sum() for c in set(choice))
        for choice in itertools.combinations_with_replacement(sets, m)
        if len(set().union(*choice)) == sum(map(len, set(choice)))
        and all(choice.count(c) <= len(c) for c in choice)
    )


def fit_orthogonal(S, counts):
    """Return the loadings, the trace and its bound, after checking the constraints."""
    S = as_covariance(S)
    found = orthogonal_components(S, counts)
    V = np.array([component.vector for component in found])
    values = [component.value for component in found]
    np.testing.assert_allclose(V @ V.T, np.eye(len(V)), atol=1e-10)
    assert (np.count_nonzero(V, axis=1) <= counts).all()
    rounding = 1e-12 * S.diagonal.max()
    np.testing.assert_allclose(values, np.diag(V @ (S @ V.T)), atol=rounding)
    return V, sum(values), sum(component.upper_bound for component in found)


@pytest.mark.parametrize("seed", range(24))
def test_positive_component_equals_exhaustive_search(seed):
    S, k = sample_covariance(10, seed), 2 + seed % 5
    found, best = (
        positive_component(Searcher(as_covariance(S)), k),
        positive_optimum(S, k),
    )
    assert found.vector.min() >= 0
    assert np.count_nonzero(found.vector) <= k
    assert found.vector @ S @ found.vector == pytest.approx(best)
    assert found.value == pytest.approx(best)
    assert found.upper_bound >= best


@settings(max_examples=40)
@given(st.integers(1, 8), st.integers(0, 10**6), st.sampled_from([0, None]), st.data())
def test_positive_bound_holds_with_ties_and_at_any_scale(p, seed, max_nodes, data):
    k, scale = data.draw(st.integers(1, p)), data.draw(st.sampled_from([1e-150, 1e150]))
    X = np.random.default_rng(seed).integers(-1, 2, (3, p))
    S = scale * (X.T @ X)
    found = positive_component(Searcher(as_covariance(S)), k, max_nodes=max_nodes)
    assert found.vector.min() >= 0
    assert np.linalg.norm(found.vector) == pytest.approx(1)
    assert (
        found.value
        <= positive_optimum(S, k) * (1 + 1e-12)
        <= found.upper_bound * (1 + 1e-12)
    )


@pytest.mark.parametrize("p", [300, 4000])
def test_a_positive_block_is_proved_best_beside_a_stronger_one_of_mixed_signs(p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, p))
    X[:, :8] += 2.4 * rng.standard_normal((200, 1)) * np.tile([1, -1], 4)
    X[:, 8:16] += 2 * rng.standard_normal((200, 1))
    found = positive_component(Searcher(ImplicitCovariance(X)), 8)
    assert np.flatnonzero(found.vector).tolist() == list(range(8, 16))
    assert found.gap < (1e-9 if p < 3000 else 1)


def test_a_positive_block_is_found_among_equal_variances():
    rng = np.random.default_rng(6)
    X = rng.standard_normal((150, 2500))
    X[:, :10] += rng.standard_normal((150, 1)) * np.tile([1, -1], 5)
    X[:, 100:110] += 0.9 * rng.standard_normal((150, 1))
    searcher = Searcher(ImplicitCovariance(X / np.linalg.norm(X, axis=0)))
    found = positive_component(searcher, 10, max_nodes=0)
    assert np.flatnonzero(found.vector).tolist() == list(range(100, 110))


@pytest.mark.parametrize("seed", range(6))
def test_orthogonal_components_equal_exhaustive_search(seed):
    S, m = sample_covariance(6, seed), 2 + seed % 3
    _, trace, bound = fit_orthogonal(S, [2] * m)
    best = orthogonal_optimum_of_pairs(S, m)
    assert trace == pytest.approx(best)
    assert bound >= best


def test_without_sparsity_orthogonal_components_are_pca():
    S = sample_covariance(7, 1)
    V, trace, bound = fit_orthogonal(S, [7] * 3)
    np.testing.assert_allclose(
        np.abs(V @ np.linalg.eigh(S)[1][:, :3:-1]), np.eye(3), atol=1e-4
    )
    assert bound == pytest.approx(trace)


def test_separate_blocks_are_proved_best_and_come_in_order():
    blocks = [strength * np.ones((4, 4)) for strength in (1, 3, 2)]
    V, trace, bound = fit_orthogonal(
        np.eye(30) + block_diag(*blocks, np.zeros((18, 18))), [4] * 3
    )
    assert [np.flatnonzero(v)[0] for v in V] == [4, 8, 0]
    assert trace == pytest.approx(27)
    assert bound == pytest.approx(27)


def test_a_variable_moves_to_the_component_that_needs_it_more():
    # The best pair is (0, 1), which leaves variables 2 and 3 without a partner.
    S = np.eye(40)
    S[[0, 0, 1], [1, 2, 3]] = S[[1, 2, 3], [0, 0, 1]] = 0.5, 0.45, 0.45
    assert fit_orthogonal(S, [2, 2])[1] == pytest.approx(2.9)


def test_supports_overlap_where_that_is_best():
    axes = np.array([[1, 1, 1, 0, 0, 0], [0, 1, -1, 1, 0, 0]]) / np.sqrt(3)
    V, trace, _ = fit_orthogonal(axes.T * [3, 2] @ axes, [3, 3])
    assert trace == pytest.approx(5)
    np.testing.assert_allclose(np.abs(V), np.abs(axes), atol=1e-3)


@pytest.mark.parametrize(
    "S", [np.zeros((4, 4)), np.ones((4, 4)), np.eye(4), 1e150 * sample_covariance(4, 0)]
)
def test_a_full_set_of_orthogonal_components_takes_the_whole_trace(S):
    _, trace, bound = fit_orthogonal(S, [1, 3, 2, 3])
    assert trace == pytest.approx(S.trace())
    assert bound == pytest.approx(S.trace())


def test_orthogonal_components_of_wide_data_keep_their_counts():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 4000))
    X[:, :6] += 2 * rng.standard_normal((60, 1))
    X[:, 6:9] += 4 * rng.standard_normal((60, 1))
    V, trace, bound = fit_orthogonal(ImplicitCovariance(X), [6, 3])
    assert V[1, 6:9].all()
    assert V[0, :6].all()
    assert trace < bound
