import numpy as np
import pytest

from srclib import (
    ImplicitCovariance,
    covariance_thresholding,
    frontier,
    message_passing,
    metrics,
    models,
)
from srclib.pca.search import weak_spikes


def sample(n, p, k, strength):
    spike = models.sparse_spike(p, k, random_state=0)
    return models.sample_spiked(n, spike, strength, random_state=1), spike


@pytest.mark.parametrize("p", [60, 300])
def test_thresholding_equals_a_plain_transcription(p):
    X, _ = sample(200, p, 12, 1.5)
    S = X.T @ X / 200
    noise = np.median(S.diagonal())
    A = S - noise * np.eye(p)
    kept = np.sign(A) * np.maximum(np.abs(A) - 1.5 * noise / np.sqrt(200), 0)
    expected = np.sort(np.argsort(np.abs(np.linalg.eigh(kept)[1][:, -1]))[-12:])
    for source in S, np.asfortranarray(S), 1e-60 * S, ImplicitCovariance(X):
        found = covariance_thresholding(source, 200, 12)
        assert np.flatnonzero(found.vector).tolist() == expected.tolist()


def test_refining_raises_the_variance_and_the_recovery():
    X, spike = sample(600, 600, 18, 1.2)
    plain, refined = (
        covariance_thresholding(ImplicitCovariance(X), 600, 18, refine=refine)
        for refine in (False, True)
    )
    assert refined.value > plain.value
    shares = [metrics.support_recovery(c.vector, spike) for c in (plain, refined)]
    assert shares[0] < shares[1]


def test_tiles_give_the_same_answer_without_the_matrix(monkeypatch):
    X, spike = sample(150, 700, 10, 4)
    expected = covariance_thresholding(X.T @ X / 150, 150, 10).vector
    monkeypatch.setattr(weak_spikes, "_WIDE", 500)
    monkeypatch.setattr(ImplicitCovariance, "_formed", None)
    found = covariance_thresholding(ImplicitCovariance(X), 150, 10)
    np.testing.assert_allclose(found.vector, expected, atol=1e-9)
    monkeypatch.setattr(weak_spikes, "_MOST_ENTRIES", 5000)
    raised = covariance_thresholding(ImplicitCovariance(X), 150, 10)
    assert metrics.support_recovery(raised.vector, spike) >= 0.9


@pytest.mark.parametrize("p", [5, 300])
@pytest.mark.parametrize("refine", [False, True])
def test_nothing_above_the_threshold_still_gives_a_unit_vector(p, refine):
    found = covariance_thresholding(np.eye(p), 50, 3, refine=refine)
    assert found.value == pytest.approx(1)
    assert np.linalg.norm(found.vector) == pytest.approx(1)


def test_message_passing_follows_state_evolution():
    n, p, k, strength = 1000, 500, 20, 0.8
    steps, overlaps = [1, 3, 12], []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        spike = models.sparse_spike(p, k, random_state=rng)
        S = ImplicitCovariance(
            models.sample_spiked(n, spike, strength, random_state=rng)
        )
        known = int(spike.argmax())
        runs = [message_passing(S, n, k, strength, known, n_iter=t) for t in steps]
        overlaps.append(np.array(runs) @ spike)
    predicted = frontier.state_evolution(n, p, k, strength)[steps]
    # Runs take off at different steps, which flattens the mean where it is steep.
    assert (np.abs(np.mean(overlaps, axis=0) - predicted) < [0.02, 0.12, 0.05]).all()


def test_a_true_seed_gives_the_signs_at_any_scale():
    spike = models.sparse_spike(200, 8, random_state=0)
    X = 1e20 * models.sample_spiked(400, spike, 2, random_state=1)
    means = message_passing(X.T @ X / 400, 400, 8, 2, int(spike.argmin()))
    np.testing.assert_allclose(means, -spike, atol=0.02)


@pytest.mark.parametrize("strength", [1e-3, 1, 1e6])
def test_message_passing_stays_finite_far_from_its_model(strength):
    X = np.random.default_rng(0).standard_cauchy((40, 200))
    means = message_passing(ImplicitCovariance(X), 40, 10, strength, 0)
    assert np.abs(means).max() <= 1 / np.sqrt(10) + 1e-6


def test_message_passing_refuses_a_seed_that_is_no_variable():
    with pytest.raises(ValueError, match=r"seed=3 .* from 0 to 2"):
        message_passing(np.eye(3), 10, 2, 1, 3)
