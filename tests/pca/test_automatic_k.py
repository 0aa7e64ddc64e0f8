from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from srclib import SparsePCA, metrics, models, search
from srclib.pca.automatic_k import sparse_path
from srclib.pca.search.exhaustive import exhaustive_search

DATA = Path(__file__).parents[2] / "chapters" / "data"


@pytest.mark.parametrize(
    ("n", "p", "k", "strength", "slack"),
    [
        (10_000, 5, 3, 1, 0),
        (10_000, 5, 5, 1, 0),
        (1000, 50, 40, 5, 1),
        (200, 1000, 3, 4, 1),
        (200, 1000, 20, 10, 1),
        (50, 600, 100, 400, 5),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_automatic_count_finds_the_true_one(n, p, k, strength, slack, seed):
    spike = models.sparse_spike(p, k, random_state=seed)
    model = SparsePCA().fit(models.sample_spiked(n, spike, strength, random_state=seed))
    assert abs(model.n_nonzero_[0] - k) <= slack
    assert metrics.overlap(model.components_[0], spike) > 0.9


def test_automatic_count_differs_between_components():
    spikes = np.zeros((2, 300))
    spikes[0, :4], spikes[1, 100:125] = 1 / 2, 1 / 5
    X = models.sample_spiked(400, spikes, [16, 8], random_state=0)
    assert SparsePCA(2).fit(X).n_nonzero_.tolist() == [4, 25]


@pytest.mark.slow
def test_automatic_count_keeps_a_spike_too_weak_for_pca():
    spike = models.sparse_spike(800, 18, random_state=0)
    model = SparsePCA().fit(models.sample_spiked(800, spike, 0.95, random_state=1))
    assert metrics.overlap(model.components_[0], spike) > 0.7


def test_a_large_faint_support_is_not_taken_for_a_dense_component():
    spike = models.sparse_spike(100, 60, random_state=0)
    draws = (models.sample_spiked(300, spike, 4, random_state=s) for s in range(1, 7))
    assert np.mean([SparsePCA(max_nodes=0).fit(X).n_nonzero_ for X in draws]) > 50


def test_noise_gets_hardly_any_variables():
    X = np.random.default_rng(0).standard_normal((100, 300))
    assert SparsePCA().fit(X).n_nonzero_[0] <= 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["khan", "nci60"])
def test_on_genes_k_is_stable_and_keeps_its_share_of_held_out_variance(name):
    X = pd.read_csv(DATA / f"{name}.csv.gz", index_col=0).to_numpy()
    (k,) = SparsePCA(max_nodes=0).fit(X).n_nonzero_
    kept = dense = 0
    for held in np.array_split(np.random.default_rng(0).permutation(len(X)), 5):
        rest = np.delete(X, held, axis=0)
        model = SparsePCA(max_nodes=0).fit(rest)
        assert model.n_nonzero_[0] == pytest.approx(k, rel=0.25)
        kept += model.score(X[held])
        dense += SparsePCA(n_nonzero=X.shape[1]).fit(rest).score(X[held])
    assert kept / dense == pytest.approx(0.8, abs=0.1)


def test_a_dense_component_keeps_the_variables_that_carry_most_of_it():
    spike = np.random.default_rng(0).standard_normal(300)
    spike /= np.linalg.norm(spike)
    expected = np.searchsorted(np.sort(spike**2)[::-1].cumsum(), 0.8) + 1
    for n in (100, 1000):
        model = SparsePCA().fit(models.sample_spiked(n, spike, 50, random_state=0))
        assert model.n_nonzero_[0] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("standardize", [False, True])
def test_the_order_of_the_columns_does_not_matter_even_for_noise(standardize):
    rng = np.random.default_rng(0)
    X, order = rng.standard_normal((60, 200)), rng.permutation(200)
    model = SparsePCA(2, standardize=standardize, max_nodes=0)
    expected = np.abs(model.fit(X).components_[:, order])
    np.testing.assert_allclose(abs(model.fit(X[:, order]).components_), expected)


@pytest.mark.parametrize("seed", range(4))
def test_automatic_components_come_by_variance_with_bounds_for_that_order(seed):
    spikes = np.zeros((2, 200))
    spikes[0, :5], spikes[1, 5:45] = 5**-0.5, 40**-0.5
    X = models.sample_spiked(100, spikes, [9, 9], random_state=seed)
    model, S = SparsePCA(3, max_nodes=0).fit(X), np.cov(X.T)
    assert (np.diff(model.explained_variance_) <= 0).all()
    for j, v in enumerate(model.components_):
        assert model.explained_variance_[j] == pytest.approx(v @ S @ v)
        assert model.upper_bound_[j] >= search(S, model.n_nonzero_[j]).value - 1e-9
        S = S - np.outer(S @ v, S @ v) / (v @ S @ v)


def test_path_is_sorted_rises_and_brackets_the_optimum():
    X = np.random.default_rng(0).standard_normal((15, 20))
    S = X.T @ X / 15
    path = sparse_path(S, [20, 3, 1, 7, 3, 6])
    assert path.index.tolist() == [1, 3, 6, 7, 20]
    assert path["variance"].is_monotonic_increasing
    for k, row in path.iterrows():
        best = exhaustive_search(S, k).value
        assert row["variance"] == pytest.approx(best)
        assert row["upper_bound"] >= best - 1e-12
        assert len(row["support"]) == k
