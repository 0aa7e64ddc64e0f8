"""The default estimates the covariance of the rows' law, whatever that law is."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import datasets

from srclib import SparseCovariance, rivals
from srclib.metrics import relative_error
from srclib.models import ar1_shape, sample_elliptical, student_radial

# Each draws numbers of variance 1.
LAWS = {
    "gaussian": lambda rng, n: rng.standard_normal(n),
    "coin": lambda rng, n: 2.0 * (rng.random(n) < 0.5),
    "rare": lambda rng, n: (rng.random(n) < 0.05) / np.sqrt(0.05 * 0.95),
    "count": lambda rng, n: rng.poisson(0.1, n) / np.sqrt(0.1),
    "rating": lambda rng, n: rng.integers(1, 6, n) / np.sqrt(2),
    "skewed": lambda rng, n: rng.exponential(size=n),
    "lognormal": lambda rng, n: (
        rng.lognormal(0, 0.6, n) / np.sqrt(np.exp(0.72) - np.exp(0.36))
    ),
    "zeros": lambda rng, n: rng.standard_normal(n) * (rng.random(n) < 0.25) * 2,
    "student": lambda rng, n: rng.standard_t(6, n) / np.sqrt(1.5),
}


def correlations(matrix):
    return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))


@given(
    st.lists(st.sampled_from(sorted(LAWS)), min_size=1, max_size=6),
    st.sampled_from([0, 0.5, 0.9]),
    st.booleans(),
    st.integers(0, 1000),
)
def test_the_estimate_is_near_the_truth_under_many_laws(names, rho, regimes, seed):
    rng, n = np.random.default_rng(seed), 20_000
    sources = np.column_stack([LAWS[name](rng, n) for name in names])
    truth = ar1_shape(len(names), rho)
    X = sources @ np.linalg.cholesky(truth).T
    if regimes:  # a tenth of the rows have another mean
        X += 3 * (rng.random((n, 1)) < 0.1)
        truth = truth + 9 * 0.1 * 0.9
    assert relative_error(SparseCovariance().fit(X).covariance_, truth) < 0.1


@pytest.mark.filterwarnings("error")
def test_discrete_and_skewed_columns():
    rng = np.random.default_rng(0)
    for X in (rng.random((5000, 20)) < 0.05, rng.poisson(0.1, (1000, 10))):
        R = correlations(SparseCovariance().fit(X).covariance_)
        assert np.abs(R - np.eye(len(R))).max() < 4 / np.sqrt(len(X))
    coin = rng.random(100_000) < 0.5
    coins = np.column_stack([coin, coin ^ (rng.random(100_000) < 0.45)])
    assert correlations(SparseCovariance().fit(coins).covariance_)[
        0, 1
    ] == pytest.approx(0.1, abs=0.01)
    skewed = np.column_stack([rng.normal(size=100_000), rng.lognormal(size=100_000)])
    for X in (skewed, skewed[:, 1:]):
        assert_allclose(SparseCovariance().fit(X).scale_, X.std(axis=0, ddof=1))
    few = SparseCovariance().fit([[0.0], [0], [0], [1], [1]])
    assert few.covariance_[0, 0] == pytest.approx(0.3)


@pytest.mark.parametrize("base", ["tyler", "sign"])
def test_a_named_base_that_the_data_contradict_gets_a_warning(base):
    X = np.random.default_rng(0).random((2000, 20)) < 0.05
    with pytest.warns(UserWarning, match="elliptical.*contradicts that: its"):
        assert SparseCovariance(base=base).fit(X).base_ == base


@pytest.mark.parametrize("radial", ["laplace", "cauchy", student_radial(3)])
def test_tyler_is_chosen_for_heavy_elliptical_rows(radial):
    for seed in range(15):
        model = SparseCovariance()
        model.fit_root(sample_elliptical(100, ar1_shape(60), radial, random_state=seed))
        assert model.base_ == "tyler" and model.heavy_tails_


def test_a_crisis_stays_in_the_covariance():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((250, 80)) + 0.5 * rng.standard_normal((250, 1))
    X[:20] = 2 * X[:20] + 5 * rng.standard_normal((20, 1))
    model = SparseCovariance().fit(X)
    assert model.base_ == "sample" and "does not suit" in model.base_reason_
    assert model.covariance_.mean() == pytest.approx(X.mean(axis=1).var(), rel=0.07)


def test_a_weak_common_factor_is_kept():
    truth = 0.95 * np.eye(200) + 0.05
    X = sample_elliptical(100, truth, random_state=2)
    assert SparseCovariance().fit(X).covariance_.sum() > 0.75 * truth.sum()


def test_an_index_is_tracked_by_its_constituents():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((250, 50)) + rng.standard_normal((250, 1))
    X = np.column_stack([X, X.mean(axis=1) + 0.02 * rng.standard_normal(250)])
    weights = np.append(np.full(50, 1 / 50), -1)
    assert (
        1 / 2 < weights @ SparseCovariance().fit(X).covariance_ @ weights / 0.02**2 < 2
    )


@pytest.mark.filterwarnings("ignore:X is constant", "ignore:A few cells")
@pytest.mark.parametrize("name", ["wine", "breast_cancer", "digits"])
def test_real_tables_keep_their_variances(name):
    X = getattr(datasets, f"load_{name}")().data
    model = SparseCovariance().fit(X)
    varying = ~model.constant_
    assert_allclose(model.scale_[varying], X.std(axis=0, ddof=1)[varying])
    assert model.heavy_tails_ == (name == "breast_cancer")


def mean_excess_loss(draw, n, repetitions=30):
    """Return the default's held-out loss less that of Ledoit and Wolf, on average."""
    excess = []
    for rng in map(np.random.default_rng, range(repetitions)):
        train, test = draw(rng, n), draw(rng, 200)
        ours, theirs = (
            rivals.gaussian_loss(
                model.fit(train).covariance_, test - train.mean(axis=0)
            )
            for model in (SparseCovariance(), rivals.LinearShrinkage())
        )
        excess.append(ours - theirs)
    return np.median(excess)


@pytest.mark.parametrize("n", [3, 5, 10, 30])
@pytest.mark.parametrize("p", [4, 20])
def test_small_tables_are_as_good_as_by_linear_shrinkage(n, p):
    def draw(rng, n):
        return sample_elliptical(n, ar1_shape(p, 0.5), random_state=rng)

    assert mean_excess_loss(draw, n, 15) < 0.05


@pytest.mark.filterwarnings("ignore:A few cells", "ignore:X has deficient")
def test_nearly_constant_and_nearly_collinear_columns():
    def draw(rng, n):
        X = sample_elliptical(n, ar1_shape(12, 0.5), random_state=rng)
        X[:, 0] = (np.arange(n) % 40 == 0) + 1e-3 * X[:, 0]
        X[:, 1] = X[:, 2] + 1e-3 * X[:, 1]
        return X

    assert mean_excess_loss(draw, 40, 15) < 0


def test_a_sum_of_many_columns_is_not_thresholded_away():
    X = np.random.default_rng(0).standard_normal((1000, 31))
    X[:, 30] = X[:, :30].sum(axis=1) + 0.1 * X[:, 30]
    weights = np.append(np.ones(30), -1)
    variance = weights @ SparseCovariance().fit(X).covariance_ @ weights
    assert 1 / 2 < variance / 0.1**2 < 2


def test_one_column_outside_the_model_is_found_among_many():
    X = sample_elliptical(4000, ar1_shape(100), student_radial(6), random_state=0)
    X[:, 7] = np.random.default_rng(1).standard_normal(4000)
    model = SparseCovariance()
    model.fit_root(X)
    assert "variances differ" in model.base_reason_ and model.base_reason_[-2] == "7"


def test_a_small_sparse_matrix_is_mostly_left_unblended():
    draws = (sample_elliptical(100, ar1_shape(50), random_state=s) for s in range(20))
    assert np.mean([SparseCovariance().fit(X).shrinkage_ == 0 for X in draws]) > 0.6
