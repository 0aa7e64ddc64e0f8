"""SparseCovariance on tables with missing cells."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from skfolio.optimization import MeanRisk
from skfolio.prior import EmpiricalPrior

from srclib import SparseCovariance, read_table
from srclib.covariance.gaps import _condition_wide, condition
from srclib.metrics import relative_error
from srclib.models import ar1_shape, sample_elliptical
from srclib.skfolio_adapter import SkfolioCovariance

pytestmark = pytest.mark.filterwarnings("error")


def hidden(X, share=0.2):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


SMALL = hidden(sample_elliptical(60, ar1_shape(5), random_state=0))


def test_conditioning_follows_the_textbook_formula():
    rng = np.random.default_rng(0)
    F, noise, missing = rng.normal(size=(2, 5)), rng.uniform(1, 2, 5), np.isnan(SMALL)
    S = F.T @ F + np.diag(noise)
    expected, total = SMALL.copy(), np.zeros((5, 5))
    for row, m in zip(expected, missing, strict=True):
        slopes = np.linalg.solve(S[np.ix_(~m, ~m)], S[np.ix_(~m, m)])
        row[m] = row[~m] @ slopes
        total[np.ix_(m, m)] += S[np.ix_(m, m)] - S[np.ix_(m, ~m)] @ slopes
    filled, unknown, *_ = condition(SMALL, np.linalg.inv(S))
    assert_allclose(filled, expected)
    assert_allclose(unknown, total / 60, atol=1e-12)
    filled, unknown, _ = _condition_wide(SMALL, F, noise)
    assert_allclose(filled, expected)
    assert_allclose(unknown, total.diagonal() / 60)


def test_rows_with_gaps_are_scored_on_their_cells():
    model, scores, distances = SparseCovariance().fit(SMALL), [], []
    for row in SMALL - model.location_:
        seen = ~np.isnan(row)
        S = model.covariance_[np.ix_(seen, seen)]
        scores.append(multivariate_normal(cov=S).logpdf(row[seen]))
        distances.append(row[seen] @ np.linalg.solve(S, row[seen]))
    assert model.score(SMALL) == pytest.approx(np.mean(scores))
    assert_allclose(model.mahalanobis(SMALL), distances)


def test_every_kind_of_gap_gives_the_same_estimate():
    expected, frame = SparseCovariance().fit(SMALL).covariance_, pd.DataFrame(SMALL)
    masked = np.ma.array(np.nan_to_num(SMALL, nan=999), mask=np.isnan(SMALL))
    nullable = frame.astype("Float64")
    empty_row = np.vstack([SMALL, np.full(5, np.nan)])
    for X in (masked, nullable, nullable.astype(object), empty_row):
        assert_array_equal(SparseCovariance().fit(X).covariance_, expected)
    backwards = SparseCovariance().fit(SMALL[::-1, ::-1] * 1e6).covariance_
    assert_allclose(backwards[::-1, ::-1] / 1e12, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("n", "p", "radial"),
    [
        (150, 50, "gaussian"),
        (150, 50, "cauchy"),
        (50, 100, "laplace"),
        (40, 510, "gaussian"),
    ],
)
@pytest.mark.parametrize("common", [0, 1])
def test_a_fifth_hidden_costs_little(n, p, radial, common):
    shape = (ar1_shape(p) + common) / (1 + common)
    X = sample_elliptical(n, shape, radial, random_state=0)
    whole, part = SparseCovariance().fit(X), SparseCovariance().fit(hidden(X))
    assert part.base_ == whole.base_
    assert np.linalg.eigvalsh(part.covariance_)[0] > 0
    errors = [relative_error(model.shape_matrix_, shape) for model in (whole, part)]
    assert errors[1] < 1.5 * errors[0]
    if radial != "cauchy":
        assert np.trace(part.covariance_) == pytest.approx(
            np.trace(whole.covariance_), rel=0.05
        )


def test_the_estimate_converges_for_skewed_data_and_late_starts():
    truth = ar1_shape(4, 0.8) * [1, 1, -1, 1] * np.c_[[1, 1, -1, 1]]
    sources = np.random.default_rng(0).exponential(size=(30_000, 4))
    X = hidden(sources @ np.linalg.cholesky(truth).T, 0.1)
    X[:15_000, 2:] = np.nan
    assert_allclose(SparseCovariance().fit(X).covariance_, truth, atol=0.06)


def test_a_column_with_too_few_values_is_refused_by_name():
    frame = pd.DataFrame(SMALL).add_prefix("x")
    frame.loc[2:, "x3"] = np.nan
    with pytest.raises(ValueError, match=r"fewer than 3 values.*'x3'"):
        SparseCovariance().fit(frame)


def test_skfolio_takes_gaps_and_leaves_a_constant_asset_out():
    frame = pd.DataFrame(SMALL / 100).add_prefix("x")
    expected = SparseCovariance().fit(frame).covariance_
    assert_array_equal(SkfolioCovariance().fit(frame).covariance_, expected)
    prior = EmpiricalPrior(covariance_estimator=SkfolioCovariance())
    with pytest.warns(UserWarning) as caught:
        model = MeanRisk(prior_estimator=prior).fit(frame.dropna().assign(halted=0.0))
    assert any("'halted' are constant" in str(item.message) for item in caught)
    assert model.weights_[-1] == 0 and model.weights_.sum() == pytest.approx(1)


def test_the_steps_settle_on_a_wide_panel_of_stocks():
    path = Path(__file__).parents[2] / "chapters/data/sp500_2003_prices.csv.gz"
    returns = read_table(path, returns="log").to_numpy()[:120, :150]
    returns = np.where(np.abs(returns) > 0.4, 0, returns)  # splits
    whole, part = (SparseCovariance().fit(X) for X in (returns, hidden(returns)))
    assert np.median(part.scale_ / whole.scale_) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("radial", ["gaussian", "laplace"])
def test_half_hidden_keeps_the_variances(radial):
    X = sample_elliptical(200, ar1_shape(30), radial, random_state=0)
    whole, part = (SparseCovariance().fit(rows) for rows in (X, hidden(X, 0.5)))
    assert np.mean(part.scale_ / whole.scale_) == pytest.approx(1, abs=0.07)
