"""Awkward arrays and DataFrames, at the default settings of SparseCovariance."""

import warnings
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from srclib import SparseCovariance
from srclib.metrics import relative_error
from srclib.models import ar1_shape, sample_elliptical, student_radial

pytestmark = pytest.mark.filterwarnings("error")

SHAPE = ar1_shape(40)
BANDED = sample_elliptical(120, SHAPE, student_radial(4), random_state=0)
WITH_FACTOR = sample_elliptical(60, ar1_shape(80, 0.3) + 1, "laplace", random_state=0)
both_kinds = pytest.mark.parametrize("X", [BANDED, WITH_FACTOR], ids=["band", "factor"])


def covariance(X, **options):
    return SparseCovariance(**options).fit(X).covariance_


def assert_definite(X):
    model = SparseCovariance().fit(X)
    correlations = model.covariance_ / np.outer(model.scale_, model.scale_)
    assert_array_equal(model.covariance_, model.covariance_.T)
    assert np.linalg.eigvalsh(correlations)[0] > 1e-13
    assert np.isfinite(model.precision_).all()
    assert np.isfinite(model.score(X))
    return model


@both_kinds
@pytest.mark.parametrize("base", ["tyler", "sign", "sample"])
@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_scales_by_the_square(X, base, factor):
    scaled = covariance(X * factor, base=base) / factor**2
    assert_allclose(scaled, covariance(X, base=base), atol=1e-6)


@both_kinds
def test_offset_moves_only_the_centre(X):
    plain, moved = SparseCovariance().fit(X), SparseCovariance().fit(X + 1e5)
    assert_allclose(moved.covariance_, plain.covariance_, atol=1e-6)
    assert_allclose(moved.location_ - 1e5, plain.location_, atol=1e-6)


@both_kinds
def test_follows_each_column_unit_and_sign(X):
    units = np.geomspace(1e-6, 1e6, X.shape[1]) * (-1) ** np.arange(X.shape[1])
    plain, scaled = SparseCovariance().fit(X), SparseCovariance().fit(X * units)
    restored = scaled.covariance_ / np.outer(units, units)
    assert_allclose(restored, plain.covariance_, atol=1e-6)
    assert_allclose(scaled.mahalanobis(X * units), plain.mahalanobis(X), rtol=1e-5)


@both_kinds
def test_order_of_rows_and_columns_is_irrelevant(X):
    rng = np.random.default_rng(0)
    for rows in (np.argsort(X[:, 0]), rng.permutation(len(X))):
        assert_allclose(covariance(X[rows]), covariance(X), atol=1e-6)
    columns = rng.permutation(X.shape[1])
    expected = covariance(X)[np.ix_(columns, columns)]
    assert_allclose(covariance(X[:, columns]), expected, atol=1e-6)


@pytest.mark.parametrize("count", [1, 30, 300])
def test_rows_of_zeros(count):
    model = assert_definite(np.vstack([BANDED, np.zeros((count, 40))]))
    clean = SparseCovariance().fit(BANDED).shape_matrix_
    error = relative_error(model.shape_matrix_, SHAPE)
    assert error < 1.15 * relative_error(clean, SHAPE)


def test_row_at_the_exact_centre_of_symmetric_data():
    X = np.vstack([BANDED, -BANDED, np.zeros(40)]) + 3
    assert_allclose(assert_definite(X).covariance_, covariance(X[::-1]), atol=1e-6)


@both_kinds
def test_a_repeated_row_counts_as_often_as_it_occurs(X):
    repeated = np.vstack([X, np.tile(X[7], (len(X) // 2, 1))])
    assert_allclose(assert_definite(repeated).scale_, repeated.std(axis=0, ddof=1))


def test_rows_that_are_equal_by_chance_all_count():
    X = np.random.default_rng(0).binomial(4, 0.5, (3000, 3))
    assert_allclose(assert_definite(X).covariance_, np.eye(3), atol=0.1)


@pytest.mark.parametrize("shape", [(100, 5), (2000, 3), (100, 40), (30, 90)])
def test_singular_data(shape):
    X = np.random.default_rng(0).standard_normal(shape)
    named = pytest.warns(UserWarning, match="deficient rank")
    with named if shape[0] > shape[1] else nullcontext():
        assert_definite(X - X.mean(axis=1, keepdims=True))
        twins = assert_definite(np.column_stack([X, X[:, 0]]))
    assert twins.covariance_[0, -1] > 0.9 * twins.covariance_[0, 0]


@pytest.mark.parametrize("shape", [(10, 60), (2, 5), (3, 1), (4, 300), (301, 149)])
def test_few_rows_and_large_determinants(shape):
    assert_definite(1e3 * np.random.default_rng(0).standard_normal(shape))


def test_constant_column_is_named_and_changes_nothing_else():
    frame = pd.DataFrame(WITH_FACTOR).add_prefix("x").assign(flat=0.1)
    with pytest.warns(UserWarning, match="constant in column.*'flat'"):
        model = assert_definite(frame)
    assert_allclose(model.covariance_[:-1, :-1], covariance(WITH_FACTOR), atol=1e-6)
    assert not model.covariance_[-1, :-1].any()
    assert model.n_factors_ == 1 and model.factors_[0, -1] == 0
    assert model.location_[-1] == 0.1


@pytest.mark.parametrize("shape", [(2000, 1), (2000, 2), (2000, 5), (300, 100)])
def test_mostly_exact_zeros(shape):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape) * (rng.random(shape) < 0.4)
    assert np.mean(assert_definite(X).scale_ ** 2) == pytest.approx(0.4, rel=0.2)


@pytest.mark.parametrize("p", [3, 30])
def test_rare_indicator_among_gaussian_columns(p):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal((2000, p)), rng.random(2000) < 0.1])
    assert_allclose(assert_definite(X).scale_, X.std(axis=0), rtol=0.15)


@pytest.mark.parametrize("shape", [(1000, 1), (1000, 3), (400, 50), (40, 400)])
def test_gaussian_variance_is_recovered(shape):
    X = 3 * np.random.default_rng(0).standard_normal(shape)
    assert covariance(X).diagonal().mean() == pytest.approx(9, rel=0.06)


@pytest.mark.parametrize("df", [4, 5])
@pytest.mark.parametrize("p", [2, 5, 20])
def test_student_covariance_is_recovered_with_its_scale(df, p):
    X = sample_elliptical(4000, ar1_shape(p), student_radial(df), random_state=p)
    assert relative_error(covariance(X), ar1_shape(p) * df / (df - 2)) < 0.15
    independent = np.random.default_rng(p).standard_t(df, (4000, p))
    assert relative_error(covariance(independent), np.cov(independent.T)) < 0.15


@both_kinds
def test_with_the_filter_one_wild_cell_or_row_changes_little(X):
    for place in [(3, 5), 3]:
        spoiled = X.copy()
        spoiled[place] *= 1e170
        with pytest.warns(UserWarning, match="The filter set aside"):
            estimate = covariance(spoiled, filter_outliers=True)
        assert relative_error(estimate, covariance(X)) < 0.25


@pytest.mark.filterwarnings("ignore:A few cells")
@pytest.mark.parametrize("gap", [0, np.nan])
def test_tyler_is_not_upset_by_a_row_whose_squares_overflow(gap):
    spoiled = BANDED.copy()
    spoiled[3] *= 1e170
    spoiled[2:5, 0] += gap
    assert relative_error(covariance(spoiled), covariance(BANDED)) < 0.25


@pytest.mark.parametrize(
    ("base", "effect"), [("auto", "includes"), ("tyler", "discounts")]
)
def test_a_cell_that_decides_a_variance_is_named(base, effect):
    frame = pd.DataFrame(BANDED).add_prefix("x").add_prefix("day", axis=0)
    frame.loc["day3", "x7"] = 500
    with pytest.warns(UserWarning) as caught:
        SparseCovariance(base=base).fit(frame)
    assert f"row day3, column 'x7'. The estimate {effect}" in str(caught[-1].message)


def test_infinity_is_refused_by_name():
    frame = pd.DataFrame(BANDED).add_prefix("x")
    frame.loc[3, "x7"] = np.inf
    with pytest.raises(ValueError, match=r"infinity in column\(s\) 'x7'"):
        SparseCovariance().fit(frame)


def test_sparse_data_are_told_how_to_convert():
    with pytest.raises(TypeError, match="toarray"):
        SparseCovariance().fit(sparse.csr_array(BANDED))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": -0.1}, r"threshold=-0.1 .* at least 0"),
        ({"threshold": "cv"}, r"threshold='cv' .* 'auto' or a number"),
        ({"n_factors": 60}, r"n_factors=60 .* from 0 to 59"),
        ({"n_factors": 1.5}, r"n_factors=1.5 .* integer"),
        ({"shrinkage": 2}, r"shrinkage=2 .* from 0 to 1"),
        ({"base": "tyler", "alpha": 0.1}, r"alpha=0.1 .* must exceed"),
        ({"base": "mcd"}, r"base='mcd' .* 'tyler', 'sample', 'sign'"),
        ({"rule": "firm"}, r"rule='firm' .* 'auto', 'hard'"),
        ({"filter_outliers": "no"}, r"filter_outliers='no' .* True or False"),
    ],
)
def test_bad_options_are_named(options, message):
    model = SparseCovariance(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(WITH_FACTOR)
    with pytest.raises(ValueError, match="not fitted"):
        model.score(WITH_FACTOR)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones((1, 4)), "X has 1 sample.*at least 2 rows"),
        (np.ones((5, 0)), "0 feature"),
        (np.ones((5, 4)), "Every column of X is constant"),
        (BANDED * 1e200, "rescale"),
        (np.zeros((2, 20_001)), r"3\.2 GB.*sparse_correlation"),
    ],
)
def test_unusable_data_are_refused(X, message):
    with pytest.raises(ValueError, match=message):
        SparseCovariance().fit(X)


@pytest.mark.parametrize("base", ["tyler", "sample"])
@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float64])
@pytest.mark.parametrize("order", ["C", "F"])
def test_storage_is_irrelevant_and_input_unchanged(base, dtype, order):
    whole = np.round(100 * BANDED)
    X = np.array(whole, dtype=dtype, order=order)
    X.flags.writeable = False
    assert_array_equal(covariance(X, base=base), covariance(whole, base=base))


@pytest.mark.filterwarnings("ignore:X is constant", "ignore:X has def", "ignore:A few")
@given(
    arrays(
        float,
        st.tuples(st.integers(2, 30), st.integers(1, 12)),
        elements=st.integers(-3, 3).map(float) | st.floats(1e-3, 1e3),
    )
)
def test_any_table_that_varies_gives_a_definite_estimate(X):
    X[:, 0] += np.arange(len(X))
    if np.ptp(X, axis=0).any():
        assert_definite(X)


@pytest.mark.parametrize("seed", range(18))
def test_small_discrete_tables_with_gaps_under_any_options(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(8, 30), rng.integers(2, 12)
    levels = np.eye(p) if seed % 2 else rng.poisson(0.5, (p, p)) * 1.0
    X = levels[rng.integers(p, size=n)]
    X[0] += 1
    X[4:][rng.random((n - 4, p)) < 0.15] = np.nan
    base = ["auto", "tyler", "sign"][seed % 3]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = SparseCovariance(base=base, assume_centered=not seed % 5).fit(X)
    assert np.isfinite(model.precision_).all()
    assert np.linalg.eigvalsh(model.covariance_)[0] > 0
