import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats

from srclib import (
    models,
    rank_shape,
    sparse_correlation,
    threshold,
    thresholded_tyler,
    tyler,
)


def normal(n, p, seed=0):
    return np.random.default_rng(seed).standard_normal((n, p))


def assert_matches(result, correlations, t):
    expected = threshold(correlations, t)
    assert result.dtype == np.float64
    assert result.nnz == np.count_nonzero(expected)
    assert np.abs(result.toarray() - expected).max() < 1e-13


@given(st.integers(3, 40), st.integers(2, 600), st.floats(0, 0.99), st.integers(0, 99))
def test_equals_numpy(n, p, t, seed):
    X = normal(n, p, seed)
    assert_matches(sparse_correlation(X, t), np.corrcoef(X.T), t)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_equals_numpy_across_panels_from_a_memory_map(tmp_path, n_jobs):
    np.save(tmp_path / "X.npy", normal(30, 2200))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    result = sparse_correlation(X, 0.5, n_jobs=n_jobs)
    assert_matches(result, np.corrcoef(X.T), 0.5)
    assert (result != result.T).nnz == 0
    assert (result.diagonal() == 1).all()
    assert result.has_canonical_format


@pytest.mark.parametrize("n", [200, 1100])
def test_entries_within_single_precision_of_the_threshold_are_right(n):
    X = normal(n, 600)
    correlations = np.corrcoef(X.T)
    for size in np.sort(np.abs(correlations[0]))[-6:-1]:
        for t in (size - 1e-11, size + 1e-11):
            assert_matches(sparse_correlation(X, t), correlations, t)


def test_units_and_offsets_do_not_matter():
    X = normal(40, 9)
    moved = (X + 1e5) * np.logspace(-170, 170, 9)
    expected = sparse_correlation(X, 0.1).toarray()
    assert_allclose(sparse_correlation(moved, 0.1).toarray(), expected, atol=1e-9)


@pytest.mark.parametrize("weights", [None, "sign"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_cell_in_any_panel_is_named(bad, weights):
    X = normal(5, 700)
    X[2, [3, 650]] = bad
    with pytest.raises(ValueError, match=r"column\(s\) 3, 650"):
        sparse_correlation(X, 0.5, weights=weights, n_jobs=2)


def test_a_threshold_of_one_leaves_the_diagonal():
    X = np.repeat(normal(7, 40), 2, axis=1)
    assert np.array_equal(sparse_correlation(X, 1).toarray(), np.eye(80))


def test_a_constant_column_is_named_and_left_alone():
    X = pd.DataFrame(normal(20, 3), columns=list("abc")).assign(b=0.1)
    with pytest.warns(UserWarning, match="'b' are constant"):
        assert sparse_correlation(X, 0).toarray()[1].tolist() == [0, 1, 0]


@pytest.mark.parametrize("kind", ["tyler", "sign"])
def test_weights_give_the_correlations_of_that_shape(kind):
    X = normal(30, 40) * np.random.default_rng(1).standard_cauchy((30, 1))
    fit = tyler(X, 2)
    shape = fit.shape_matrix if kind == "tyler" else fit.directions.T @ fit.directions
    scales = np.sqrt(shape.diagonal())
    result = sparse_correlation(
        X, 0.2, weights=fit.weights if kind == "tyler" else kind
    )
    assert_matches(result, shape / np.outer(scales, scales), 0.2)


@pytest.mark.parametrize("weights", ["tyler", [1, 2], [1, -1, 1], [1, np.nan, 1]])
def test_bad_weights_are_named(weights):
    with pytest.raises(ValueError, match="weights"):
        sparse_correlation(normal(3, 4), 0.5, weights=weights)


def test_a_low_threshold_is_refused_with_the_size():
    with pytest.raises(ValueError, match=r"1e\+10 entries, or 120 GB.*Raise"):
        sparse_correlation(normal(10, 100_000), 0)


def test_a_large_result_that_no_sample_foretold_is_refused_too():
    with pytest.raises(ValueError, match="max_bytes"):
        sparse_correlation(normal(10, 2100), 0.1, max_bytes=1e5)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_the_refusal_comes_before_a_memory_cap_is_hit():
    program = """
import resource, numpy as np
from srclib import models, rank_shape, sparse_correlation
X = np.random.default_rng(0).standard_normal((20, 10_000))
sparse_correlation(X[:, :600], 0.9)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 500_000_000,) * 2)
sparse_correlation(X, 0.01)
"""
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True
    )
    assert "ValueError: The threshold 0.01 keeps about" in run.stderr
    assert " GB, which is more than this process has" in run.stderr


def test_memory_follows_the_data_not_the_square_of_p():
    X = normal(50, 12_000)
    thresholded_tyler(X[:, :600], 500, 0.6)  # compiling takes memory too
    tracemalloc.start()
    result = thresholded_tyler(X, 500, 0.6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.shape == (12_000, 12_000)
    assert peak < 8 * 12_000**2 / 25


def counts(n, p, rate, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.poisson(rate * rng.lognormal(size=p) * rng.gamma(4, 0.25, (n, 1)))
    X[0] += 1  # no column is constant
    return X


@pytest.mark.parametrize("rate", [0.02, 1])
@pytest.mark.parametrize(
    "options",
    [{"threshold": 0.2345}, {"fdr": 0.1}, {"threshold": 0.2345, "weights": "sign"}],
)
def test_sparse_data_give_the_dense_result(rate, options):
    X = counts(150, 600, rate)
    X[:, 1], X[5] = X[:, 0] + X[:, X.sum(axis=0).argmax()], 0
    expected = sparse_correlation(X, **options)
    found = sparse_correlation(sparse.csr_array(X), **options)
    assert found.nnz == expected.nnz > 600
    assert abs(found - expected).max() < 1e-12


@pytest.mark.parametrize(
    "kind", [sparse.csc_matrix, sparse.coo_array, sparse.lil_array]
)
def test_sparse_data_in_any_format_unit_or_offset(kind):
    X = counts(40, 6, 0.5).astype(float)
    expected = np.corrcoef(X.T)
    X[:, 0] += 1e9
    stored = kind(X)
    before = stored.copy()
    assert_allclose(sparse_correlation(stored, 0).toarray(), expected, atol=1e-12)
    assert (stored != before).nnz == 0
    scaled = kind(X * 2.0 ** np.linspace(-600, 600, 6))
    assert_allclose(sparse_correlation(scaled, 0).toarray(), expected, atol=1e-12)


def test_anndata_lends_its_gene_names_to_the_messages():
    X = counts(20, 4, 1).astype(np.float32)
    X[:, 1], X[:, 3] = 0, 0.1
    cells = SimpleNamespace(
        X=sparse.csr_matrix(X), var_names=list("abcd"), obs_names=[]
    )
    with pytest.warns(UserWarning, match="'b', 'd' are constant"):
        assert sparse_correlation(cells, 0).nnz == 6
    X[2, 2] = np.inf
    cells.X = sparse.csr_matrix(X)
    with pytest.raises(ValueError, match=r"infinity in column\(s\) 'c'"):
        sparse_correlation(cells, 0)


@pytest.mark.parametrize("weights", [None, "sign"])
def test_repeated_cells_are_summed_and_the_input_is_only_read(weights):
    X = sparse.csr_array(counts(30, 8, 0.5).astype(np.float32))
    parts = X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr
    for part in parts:
        part.flags.writeable = False
    found = sparse_correlation(sparse.csr_array(parts, X.shape), 0, weights=weights)
    assert abs(found - sparse_correlation(X, 0, weights=weights)).max() < 1e-14


def test_sparse_data_are_never_made_dense():
    rng = np.random.default_rng(0)
    X = sparse.random_array((100_000, 600), density=0.002, random_state=rng).tocsr()
    sparse_correlation(X, 0.5)  # compiling takes memory too
    tracemalloc.start()
    sparse_correlation(X, fdr=0.05)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 100_000 * 600 / 10


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_sparse_data_of_any_type_are_not_made_dense(dtype):
    X = sparse.csr_array(sparse.eye_array(100_000, 600), dtype=dtype)
    sparse_correlation(X[:600], 0.5)  # loading the compiled loops takes memory too
    tracemalloc.start()
    sparse_correlation(X, 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 100_000 * 600 / 10


def plain_discoveries(X, fdr):
    n, p = X.shape
    Y = stats.zscore(X) / np.sqrt(n)
    upper = np.triu_indices(p, 1)
    r, fourth = (Y.T @ Y)[upper], (Y.T**2 @ Y**2)[upper]
    z = r / np.sqrt(np.maximum(fourth / (1 + 2 * r**2), 1 / (n - 1)))
    kept = stats.false_discovery_control(2 * stats.norm.sf(np.abs(z))) <= fdr
    result = np.eye(p)
    result[upper] = result[upper[::-1]] = r * kept
    return result


def with_blocks(noise, strength):
    """Mix the last 20 columns into 20 blocks of 5; all other pairs are uncorrelated."""
    X = noise[:, :-20].astype(float)
    X[:, :100] += strength * np.repeat(noise[:, -20:], 5, axis=1)
    return X


@pytest.mark.parametrize("fdr", [0.001, 0.05, 0.6])
@pytest.mark.parametrize("p", [130, 800])
def test_fdr_is_benjamini_and_hochbergs_rule(p, fdr):
    X = with_blocks(normal(100, p), 0.9)
    assert_matches(sparse_correlation(X, fdr=fdr), plain_discoveries(X, fdr), 0)


def test_fdr_finds_a_dense_block_that_the_sample_misses(monkeypatch):
    def sample(tiles, select):
        return select(tiles.panels[0], tiles.panels[0]), 175 * 174 // 2

    monkeypatch.setattr("srclib.covariance.tiles.Tiles.sample", sample)
    X = normal(60, 700)
    X[:, 512:] += normal(60, 1, seed=1)
    assert_matches(sparse_correlation(X, fdr=0.05), plain_discoveries(X, 0.05), 0)


NOISE = {
    "gaussian": lambda rng, size: rng.standard_normal(size),
    "student": lambda rng, size: rng.standard_t(3, size),
    "lognormal": lambda rng, size: rng.lognormal(size=size),
    "elliptical": lambda rng, size: (
        rng.standard_normal(size) / np.sqrt(rng.chisquare(5, (size[0], 1)))
    ),
    "counts": lambda rng, size: rng.permuted(counts(*size, 0.3, rng), axis=0),
}


@pytest.mark.parametrize("law", NOISE)
def test_the_false_discovery_rate_holds(law):
    rng = np.random.default_rng(0)
    shares, alarms, found = [], [], []
    for _ in range(30):
        noise = NOISE[law](rng, (200, 180))
        alarms.append(sparse_correlation(noise, fdr=0.1).nnz > 180)
        network = sparse_correlation(with_blocks(noise, 1), fdr=0.1)
        i, j = sparse.triu(network, 1).nonzero()
        true = (i // 5 == j // 5) & (j < 100)
        shares.append(np.sum(~true) / max(len(true), 1))
        found.append(true.sum() / 200)
    assert np.mean(shares) < 0.11
    assert np.mean(alarms) <= 0.2
    assert np.mean(found) > (0.99 if law == "gaussian" else 0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one of threshold and fdr"),
        ({"threshold": 0.5, "fdr": 0.05}, "one of threshold and fdr"),
        ({"fdr": 0}, "fdr=0"),
        ({"fdr": 5}, "fdr=5"),
        ({"fdr": 0.9, "max_bytes": 10}, "fdr=0.9 keeps.*lower fdr"),
    ],
)
def test_bad_rates_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sparse_correlation(normal(30, 4), **options)


def test_fdr_on_a_single_column():
    assert sparse_correlation(normal(5, 1), fdr=0.05).toarray().tolist() == [[1]]


def cauchy(n, p):
    return models.sample_elliptical(n, models.ar1_shape(p), "cauchy", random_state=0)


@pytest.mark.parametrize("n", [2, 30, 31, 1100])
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


@pytest.mark.parametrize(("n", "message"), [(3, "constant"), (5001, "5,001 rows")])
def test_rank_shape_names_bad_input(n, message):
    with pytest.raises(ValueError, match=message):
        rank_shape(np.ones((n, 2)))
