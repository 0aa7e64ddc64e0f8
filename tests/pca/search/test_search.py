import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from srclib import ImplicitCovariance, metrics, models
from srclib._core.operator import DenseCovariance
from srclib.pca.search import search
from srclib.pca.search.exhaustive import exhaustive_search
from srclib.pca.search.power import CovarianceMinusNoise, truncated_power

DATA = Path(__file__).parents[3] / "chapters" / "data"
BEST_KNOWN = {
    "khan": {10: 14.9384, 20: 22.1475, 50: 38.0355},
    "nci60": {10: 42.3091, 20: 61.4994, 50: 109.7918},
}


def spiked(n, p, k, strength, seed=0):
    rng = np.random.default_rng(seed)
    spike = models.sparse_spike(p, k, random_state=rng)
    return models.sample_spiked(n, spike, strength, random_state=rng), spike


@pytest.mark.slow
@pytest.mark.parametrize("name", BEST_KNOWN)
def test_reaches_the_best_known_variances_on_genes(name):
    X = pd.read_csv(DATA / f"{name}.csv.gz", index_col=0).to_numpy()
    S = ImplicitCovariance(X - X.mean(axis=0), ddof=1)
    for k, best in BEST_KNOWN[name].items():
        assert search(S, k).value > best - 1e-4


@given(st.integers(0, 10**6), st.integers(5, 60), st.integers(4, 6))
def test_is_feasible_and_close_to_exhaustive_search(seed, n, k):
    X = np.random.default_rng(seed).standard_normal((n, 24))
    S = X.T @ X / n
    found, best = search(S, k), exhaustive_search(S, k).value
    assert np.count_nonzero(found.vector) <= k
    assert np.linalg.norm(found.vector) == pytest.approx(1)
    assert found.value == pytest.approx(found.vector @ S @ found.vector)
    assert 0.98 * best <= found.value <= best + 1e-12


@pytest.mark.parametrize("factored", [False, True])
def test_batched_iteration_equals_the_plain_one(factored):
    X, _ = spiked(80, 300, 6, 3)
    S = X.T @ X / 80
    A = CovarianceMinusNoise(
        ImplicitCovariance(X) if factored else DenseCovariance(S), 0.0
    )
    plain = []
    for v in S[:40].copy():
        alone = truncated_power(A, v[None], 6, max_iter=3).supports[0]
        for _ in range(3):
            v[np.argsort(np.abs(v))[:-6]] = 0
            support, v = np.flatnonzero(v).tolist(), S @ v
        assert alone.tolist() == support
        plain.append(support)
    # Runs that meet go on as one, so a run may end where another would.
    together = truncated_power(A, S[:40], 6, max_iter=3).supports.tolist()
    assert all(support in plain for support in together)


@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
def test_matrix_and_data_agree_at_any_scale(scale):
    X, spike = spiked(100, 400, 8, 6)
    from_data = search(ImplicitCovariance(X * scale), 8)
    from_matrix = search(X.T @ X / 100 * scale**2, 8)
    assert metrics.support_recovery(from_data.vector, spike) == 1
    np.testing.assert_allclose(from_data.vector, from_matrix.vector, atol=1e-9)


def test_loud_decoys_do_not_hide_a_quiet_correlated_block():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 2000))
    X[:, :100] = 1.5 * X[:, :100]
    X[:, :10] += 0.7 * rng.standard_normal((200, 1))
    X[:, -10:] = 0.2 * X[:, -10:] + 0.97 * rng.standard_normal((200, 1))
    assert np.flatnonzero(search(ImplicitCovariance(X), 10).vector).min() == 1990


@pytest.mark.parametrize("seed", range(4))
def test_finds_the_stronger_of_two_blocks_in_standardised_data(seed):
    spikes = np.kron(np.eye(2, 100), np.ones(10) / np.sqrt(10))
    X = models.sample_spiked(200, spikes, [5, 9], random_state=seed)
    found = search(ImplicitCovariance(X / X.std(axis=0)), 10)
    assert metrics.support_recovery(found.vector, spikes[1]) == 1


@pytest.mark.slow
def test_a_clear_loud_spike_seldom_hides_a_stronger_quiet_block():
    found = []
    for rng in map(np.random.default_rng, range(10)):
        X = rng.standard_normal((500, 6000))
        X[:, :10] += 0.75 * rng.standard_normal((500, 1))
        X[:, -10:] = 0.2 * X[:, -10:] + 0.97 * rng.standard_normal((500, 1))
        found.append(search(ImplicitCovariance(X), 10).vector[-10:].all())
    assert np.mean(found) >= 0.9


@pytest.mark.slow
def test_finds_most_of_a_spike_too_weak_for_pca():
    draws = [spiked(800, 800, 20, 0.95, seed) for seed in range(4)]
    shares = [
        metrics.support_recovery(search(ImplicitCovariance(X), 20).vector, spike)
        for X, spike in draws
    ]
    assert np.mean(shares) > 0.7


@pytest.mark.parametrize(
    ("S", "best"),
    [
        (np.zeros((40, 40)), 0),
        (np.eye(40), 1),
        (np.ones((40, 40)), 5),
        (-np.eye(40) - np.ones((40, 40)), -1),
        (np.ones((40, 40)) - np.eye(40), 4),
    ],
)
def test_degenerate_and_indefinite_matrices(S, best):
    assert search(S, 5).value == pytest.approx(best, abs=1e-12)


def test_no_exchange_of_one_variable_improves_the_result():
    X, _ = spiked(30, 60, 5, 0)
    S = X.T @ X / 30
    found = search(S, 5)
    support = set(np.flatnonzero(found.vector))
    for leaving, entering in itertools.product(support, set(range(60)) - support):
        other = list(support - {leaving} | {entering})
        assert np.linalg.eigvalsh(S[np.ix_(other, other)])[-1] <= found.value + 1e-12


def test_refuses_k_above_p():
    with pytest.raises(ValueError, match=r"k=4 .* from 1 to 3"):
        search(np.eye(3), 4)


def test_starts_from_message_passing_never_lose():
    X = np.random.default_rng(0).standard_normal((60, 80))
    S = X.T @ X / 60
    passed = search(S, 9, pass_messages=True)
    assert np.count_nonzero(passed.vector) == 9
    assert passed.value == pytest.approx(passed.vector @ S @ passed.vector)
    assert passed.value >= search(S, 9).value
