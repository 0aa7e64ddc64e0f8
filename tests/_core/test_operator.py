import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import srclib
from srclib import ImplicitCovariance
from srclib._core.operator import as_covariance, copy_by_columns, sample_covariance


def assert_same(covariance, S, rng):
    p, atol = len(S), 1e-10
    indices = rng.permutation(p)[: rng.integers(1, p + 1)]
    block, m = S[np.ix_(indices, indices)], int(rng.integers(1, len(indices) + 1))
    assert_allclose(covariance.diagonal, S.diagonal(), atol=atol)
    assert_allclose(covariance.dense(), S, atol=atol)
    assert_allclose(covariance.for_products(np.inf).dense(), S, atol=atol)
    assert_allclose(covariance.rows(indices), S[indices], atol=atol)
    assert_allclose(covariance.block(indices), block, atol=atol)
    for factor in rng.standard_normal(p), np.eye(p)[:, [0, -1]], np.zeros(p):
        assert_allclose(covariance @ factor, S @ factor, atol=atol, strict=True)
    loadings = rng.standard_normal((3, len(indices)))
    products = covariance.times_sparse(np.tile(indices, (3, 1)), loadings)
    assert_allclose(products, loadings @ S[indices], atol=atol)
    values, vectors = covariance.eigenpairs(m, indices)
    assert_allclose(values, np.linalg.eigvalsh(block)[::-1][:m], atol=atol)
    assert_allclose(block @ vectors, vectors * values, atol=1e-7)
    assert_allclose(vectors.T @ vectors, np.eye(m), atol=atol)
    top = np.linalg.eigvalsh(S)[-1]
    assert covariance.largest_eigenvalue() == pytest.approx(top, abs=atol)
    single, unit = covariance.single
    assert_allclose(unit * single.dense(), S, atol=1e-4)


@pytest.mark.parametrize("kind", range(6))
@settings(max_examples=15)
@given(st.integers(3, 12), st.integers(1, 90), st.integers(0, 999))
def test_every_way_to_hold_a_covariance_agrees_with_the_matrix(kind, n, p, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * (rng.random((n, p)) < 0.7)
    mean, everything = X.mean(axis=0), np.arange(p)
    S = (X - mean).T @ (X - mean) / (n - 1)
    covariance = [
        as_covariance(S),
        as_covariance(sparse.coo_array(S)),
        ImplicitCovariance(X - mean, 1),
        ImplicitCovariance(sparse.csr_matrix(X - mean), 1),
        sample_covariance(X, everything, mean, np.ones(p), 1),
        sample_covariance(
            copy_by_columns(sparse.csr_array(X)), everything, mean, np.ones(p), 0
        ),
    ][kind]
    assert_same(covariance, S, rng)
    factors, v = rng.uniform(0.5, 2, p), rng.standard_normal(p)
    if v @ S @ v > 1e-6:
        S, covariance = S - np.outer(S @ v, S @ v) / (v @ S @ v), covariance.deflated(v)
        assert_same(covariance, S, rng)
    assert_same(covariance.scaled(factors), S * np.outer(factors, factors), rng)


@pytest.mark.parametrize(
    "solve",
    [
        lambda S: srclib.search(S, 4).vector,
        lambda S: srclib.sparse_component(S, 4).value,
        lambda S: srclib.sparse_path(S, [2, 4])["variance"],
        lambda S: srclib.exhaustive_search(S, 3).vector,
        lambda S: srclib.sdp_relaxation(S, 4).value,
        lambda S: srclib.covariance_thresholding(S, 100, 4, refine=True).vector,
        lambda S: srclib.message_passing(S, 100, 4, 3, 0),
        lambda S: srclib.iterative_thresholding(S, 100).vectors,
        lambda S: srclib.two_step(S, 100).vectors,
        lambda S: srclib.threshold(S, 0.5),
    ],
)
def test_solvers_take_the_result_of_sparse_correlation(solve):
    X = srclib.models.sample_spiked(100, (np.arange(40) < 4) / 2, 6, random_state=0)
    S = srclib.sparse_correlation(X, 0.2)
    assert_allclose(solve(S), solve(S.toarray()), atol=1e-5)


def test_a_sparse_matrix_too_large_to_form_is_searched_as_it_is():
    block = sparse.coo_array(np.ones((4, 4)) + np.eye(4))
    S = sparse.block_diag([sparse.eye_array(30_000), block], format="csr")
    assert srclib.search(S, 4).value == pytest.approx(5)
    assert as_covariance(S).eigenpairs(1)[0] == pytest.approx(5)


@pytest.mark.parametrize(
    ("S", "message"),
    [
        ([[1, 0.5], [0, 1]], r"symmetric, but S\[0, 1\] = 0.5"),
        ([[1, 0], [0, np.nan]], r"NaN or infinity in column\(s\) 1"),
        ([[1, 0, 0], [0, 1, 0]], "square"),
    ],
)
def test_a_bad_sparse_matrix_is_refused(S, message):
    with pytest.raises(ValueError, match=message):
        as_covariance(sparse.csr_array(S))


def test_a_block_too_large_to_form_has_the_singular_vectors():
    rng = np.random.default_rng(0)
    X, indices = rng.standard_normal((5, 50_000)), rng.permutation(50_000)[:30_000]
    S = ImplicitCovariance(X)
    values, vectors = S.eigenpairs(2, indices)
    _, singular, right = np.linalg.svd(X[:, indices], full_matrices=False)
    assert_allclose(values, singular[:2] ** 2 / 5)
    assert_allclose(np.abs(right[:2] @ vectors), np.eye(2), atol=1e-9)
    assert np.shares_memory(S.X, X)
    with pytest.raises(ValueError, match="GB"):
        S.dense()


@pytest.mark.parametrize(
    ("X", "ddof", "message"),
    [
        ([[1, np.nan], [1, 2]], 0, r"NaN or infinity in column\(s\) 1"),
        ([[1, 1e200], [1, 2]], 0, "overflow"),
        ([[1, 2]], 0, "at least 2 row"),
        ([[1, 2], [3, 4]], 2, "ddof=2"),
    ],
)
def test_bad_data_is_refused(X, ddof, message):
    with pytest.raises(ValueError, match=message):
        ImplicitCovariance(X, ddof)
