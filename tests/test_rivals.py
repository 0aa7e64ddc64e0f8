import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.covariance import EmpiricalCovariance

from srclib import threshold
from srclib.models import sample_elliptical
from srclib.rivals import (
    POET,
    QIS,
    LinearShrinkage,
    cross_validated_level,
    entry_errors,
    gaussian_loss,
    permutation_threshold,
    scorable,
    split_losses,
)
from srclib.shapes import block_shape

SHAPE = block_shape(100)
X = sample_elliptical(100, SHAPE, random_state=0)
Y = X / np.linalg.norm(X, axis=0)


def test_entry_errors_are_standard_errors_of_the_products():
    products = 100 * Y[:, :, None] * Y[:, None, :]
    assert_allclose(entry_errors(Y), products.std(axis=0) / 10)


@pytest.mark.parametrize("rule", ["hard", "soft", "scad"])
def test_binned_cross_validation_matches_the_plain_loop(rule):
    levels = np.arange(0, 6, 0.1)
    loss = np.zeros(len(levels))
    for fold in range(5):
        held, rest = Y[fold::5], np.delete(Y, np.s_[fold::5], axis=0)
        train, test = rest.T @ rest / 0.8, held.T @ held / 0.2
        loss += [
            np.sum((threshold(train, z / 80**0.5, rule) - test) ** 2) for z in levels
        ]
    level = cross_validated_level(Y, 0.1, rule)
    assert level == pytest.approx(levels[loss.argmin()], abs=0.11)


def test_permutation_threshold_keeps_the_stated_share_of_false_entries():
    t = permutation_threshold(Y, false_share=0.2, random_state=0)
    kept = np.triu(np.abs(Y.T @ Y) > t, 1)
    assert np.mean(SHAPE[kept] == 0) == pytest.approx(0.2, abs=0.07)


@pytest.mark.parametrize("estimator", [LinearShrinkage(), QIS(), POET()])
@pytest.mark.parametrize("n", [3, 40, 100])
def test_estimators_keep_variances_follow_units_and_are_definite(estimator, n):
    rows, units = X[:n, :60], np.geomspace(0.01, 100, 60)
    plain = estimator.fit(rows).covariance_
    assert_allclose(plain.diagonal(), rows.var(axis=0, ddof=1))
    moved = estimator.fit(7 + rows * units).covariance_
    assert_allclose(moved / np.outer(units, units), plain, atol=1e-6)
    assert np.linalg.eigvalsh(plain)[0] > 0
    with pytest.raises(ValueError, match="constant in column 1"):
        estimator.fit(rows * (np.arange(60) != 1))


def test_linear_shrinkage_matches_its_formula():
    Z = stats.zscore(X)
    R = Z.T @ Z / 100
    noise = np.mean([np.sum((np.outer(z, z) - R) ** 2) for z in Z]) / 100
    share = noise / np.sum((R - np.eye(100)) ** 2)
    fitted = LinearShrinkage().fit(stats.zscore(X, ddof=1)).covariance_
    assert_allclose(fitted, (1 - share) * R + share * np.eye(100), atol=1e-12)


@pytest.mark.parametrize("n", [100, 600])
def test_qis_finds_the_true_variance_along_each_eigenvector(n):
    truth = block_shape(200, 4)
    rows = sample_elliptical(n, truth, random_state=0)
    vectors = np.linalg.eigh(np.corrcoef(rows.T))[1]
    fitted = QIS().fit(stats.zscore(rows, ddof=1)).covariance_
    found, oracle = (
        np.diag(vectors.T @ A @ vectors).reshape(4, -1).mean(axis=1)
        for A in (fitted, truth)
    )
    assert_allclose(found, oracle, rtol=0.1)


def test_poet_without_factors_is_soft_thresholding():
    Z = stats.zscore(X[:, :20], ddof=1)
    expected = threshold(
        Z.T @ Z / 99, (20**-0.5 + (np.log(20) / 100) ** 0.5) / 2, "soft"
    )
    assert_allclose(POET(0).fit(Z).covariance_, expected, atol=1e-12)


def test_poet_recovers_a_factor_model():
    rng = np.random.default_rng(0)
    F = rng.standard_normal((3, 80))
    rows = rng.standard_normal((2000, 3)) @ F + rng.standard_normal((2000, 80))
    model, truth = POET().fit(rows), F.T @ F + np.eye(80)
    assert model.n_factors_ == 3
    assert np.linalg.norm(model.covariance_ - truth) < 0.1 * np.linalg.norm(truth)


def test_gaussian_loss_is_the_log_density_per_variable():
    density = stats.multivariate_normal(cov=SHAPE).logpdf(X).mean() / 100
    assert gaussian_loss(SHAPE, X) == pytest.approx(-density - np.log(2 * np.pi) / 2)
    assert gaussian_loss(np.ones((100, 100)), X) == np.inf


def test_split_losses_score_only_unseen_rows():
    table = np.c_[X[:, :3], np.ones(100)]
    found = split_losses(
        table, {"S": EmpiricalCovariance()}, 30, np.random.default_rng(1)
    )
    train, test = np.split(np.random.default_rng(1).permutation(X[:, :3]), [30])
    expected = gaussian_loss(np.cov(train.T, ddof=0), test - train.mean(axis=0))
    assert found == {"S": pytest.approx(expected)}


def test_scorable_drops_text_ties_gaps_copies_and_dependent_columns():
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"])
    frame = frame.assign(total=frame.a + frame.b, name="x", tied=frame.a.clip(1))
    frame = frame.assign(gaps=frame.a.where(frame.a > 0))
    frame.loc[0, "b"] = np.nan
    assert_allclose(scorable(pd.concat([frame, frame])), X[1:, :2])
