import numpy as np
import pytest
from scipy import sparse
from scipy.stats import norm, truncnorm

from srclib import SparseCovariance, SparsePCA, models
from srclib.pca.automatic_count import _normal_scores


def planted(m, seed, heavy, n=200, p=100):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * np.exp(rng.uniform(-0.7, 0.7, p))
    X[:, : 8 * m] += np.repeat(rng.standard_normal((n, m)), 8, axis=1)
    return X * rng.standard_cauchy((n, 1)) if heavy else X


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("heavy", [False, True])
@pytest.mark.parametrize(
    ("n", "p", "draws", "rate"),
    [
        (200, 100, 6, 1),
        pytest.param(200, 100, 42, 0.95, marks=pytest.mark.slow),
        # Here the long-run rate is 95%, and 60 draws have a standard error of 3%.
        pytest.param(60, 40, 60, 0.9, marks=pytest.mark.slow),
    ],
)
def test_planted_components_are_counted_in_unequal_noise(n, p, draws, rate, heavy):
    covariance = SparseCovariance() if heavy else None
    model = SparsePCA("auto", n_nonzero=1, covariance=covariance, max_nodes=0)
    right = [
        model.fit(planted(seed % 6, seed, heavy, n, p)).n_components_ == seed % 6
        for seed in range(draws)
    ]
    assert np.mean(right) >= rate


@pytest.mark.slow
def test_a_spike_too_weak_for_the_top_eigenvalue_is_counted():
    spike = models.sparse_spike(600, 4, random_state=0)
    X = models.sample_spiked(100, spike, 5, random_state=0)
    assert np.linalg.eigvalsh(np.corrcoef(X.T))[-1] < (1 + 6**0.5) ** 2 + 0.5
    assert SparsePCA("auto").fit(X).n_nonzero_.tolist() == [4]


def test_a_dense_spike_is_counted_as_soon_as_the_top_eigenvalue_shows_it():
    X = models.sample_spiked(100, np.full(400, 0.05), 5, random_state=0)
    assert SparsePCA("auto", n_nonzero=1).fit(X).n_components_ == 1


def test_normal_scores_are_the_means_of_a_normal_over_each_share_of_the_ranks():
    X = np.array([[3, -1, 0, 0, 3, 7, 0, np.nan]]).T
    edges = norm.ppf(np.array([0, 1, 4, 6, 7]) / 7)
    means = truncnorm.mean(edges[:-1], edges[1:])[[2, 0, 1, 1, 2, 3, 1]]
    np.testing.assert_allclose(_normal_scores(X)[:, 0], [*means, np.nan])
    stored = _normal_scores(sparse.csr_array(X[:-1])).toarray()[:, 0]
    np.testing.assert_allclose(stored, means - means[2])


@pytest.mark.parametrize("options", [{}, {"orthogonal": True}, {"n_nonzero": 3}])
def test_a_fit_with_no_component_is_empty_and_says_so(options):
    X = planted(0, 0, False)
    with pytest.warns(UserWarning, match="No component stands above the noise"):
        model = SparsePCA("auto", **options).fit(X)
    assert model.components_.shape == (0, 100)
    assert model.upper_bound_.shape == model.get_feature_names_out().shape == (0,)
    np.testing.assert_allclose(
        model.inverse_transform(model.transform(X)), np.tile(X.mean(axis=0), (200, 1))
    )
    X[0, 0] = np.nan
    assert model.transform(X).shape == (200, 0)
    assert model.score(X) == 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.exponential(size=shape),
        lambda rng, shape: rng.lognormal(size=shape),
        lambda rng, shape: rng.poisson(0.05, shape),
    ],
)
def test_skewed_noise_has_no_component(draw):
    X = draw(np.random.default_rng(0), (40, 600))
    assert SparsePCA("auto").fit(X).n_components_ == 0


@pytest.mark.slow
def test_many_rows_do_not_count_unequal_loadings_twice():
    rng = np.random.default_rng(0)
    loadings = np.kron(np.eye(3, 5), np.ones(8)) * rng.uniform(0.3, 2, 40)
    X = rng.standard_normal((20_000, 40)) * np.exp(rng.uniform(-0.7, 0.7, 40))
    X += rng.standard_normal((20_000, 3)) @ loadings
    assert SparsePCA("auto", n_nonzero=1).fit(X).n_components_ == 3


@pytest.mark.filterwarnings("ignore:A few cells")
def test_counts_give_the_same_number_dense_sparse_and_with_gaps():
    rng = np.random.default_rng(0)
    X = rng.poisson(np.exp(planted(2, 0, False, 600, 60) - 1)).astype(float)
    gappy = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    for data in X, sparse.csr_array(X), gappy:
        assert SparsePCA("auto", n_nonzero=8).fit(data).n_components_ == 2


def test_neither_ranks_nor_gaps_add_components_where_the_noise_is_small():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 2)) @ rng.standard_normal((2, 80))
    X += 0.1 * rng.standard_normal(X.shape)
    for data in X, np.where(rng.random(X.shape) < 0.2, np.nan, X):
        assert SparsePCA("auto", n_nonzero=5).fit(data).n_components_ == 2
