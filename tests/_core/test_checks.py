from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import srclib
from srclib._core import checks


def test_data_becomes_float64_and_is_copied_only_if_needed():
    X = np.arange(6.0).reshape(3, 2)
    assert checks.check_data(X) is X
    for form in (X.astype(int), X.astype(np.float32), X.tolist(), pd.DataFrame(X)):
        assert_array_equal(checks.check_data(form), X, strict=True)


def test_finite_values_whose_sum_overflows_are_accepted():
    assert (checks.check_data(np.full((2, 2), 1e308)) == 1e308).all()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([1, 2], r"shape \(2,\)"),
        ([[1, 2]], "at least 2 row"),
        (np.empty((3, 0)), "1 column"),
        (np.eye(2) * 1j, "complex"),
        ([[1, np.inf], [2, -np.inf]], r"column\(s\) 1\. Drop"),
        (pd.DataFrame({"a": [1, 2], "b": [1, np.nan]}), r"column\(s\) 'b'\."),
        (np.ma.masked_equal([[1, 9], [2, 3]], 9), r"NaN.*column\(s\) 1\."),
        (pd.DataFrame({"a": [1, 2], "b": [1, None]}, dtype="Int64"), "'b'"),
        (sparse.eye_array(3), r"X\.toarray\(\)"),
        (SimpleNamespace(var_names=[]), r"X\.to_df\(\)"),
        (np.full((2, 11), np.nan), "6, 7 and 3 more"),
    ],
)
def test_bad_data_is_refused_with_its_cause(X, message):
    with pytest.raises(ValueError, match=message):
        checks.check_data(X)


@pytest.mark.parametrize("place", [(0, 1), (149, 0), (63, 64), (148, 149)])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_asymmetry_is_removed_if_rounding_and_located_otherwise(place, scale):
    S = scale * np.eye(150)
    S[place] = 1e-7 * scale
    assert_allclose(checks.check_symmetric(S), (S + S.T) / 2)
    assert S[place[::-1]] == 0
    S[place] = 1e-3 * scale
    with pytest.raises(ValueError, match=rf"S\[{min(place)}, {max(place)}\]"):
        checks.check_symmetric(S)


@pytest.mark.parametrize("error", [1e-9, 1, np.nan, np.inf])
def test_one_wrong_entry_of_a_large_matrix_is_noticed(error):
    S = np.cov(np.random.default_rng(1).standard_normal((400, 20)))
    assert checks.check_symmetric(S) is S
    S[7, 300] += error
    if error < 1:
        symmetric = checks.check_symmetric(S)
        assert_array_equal(symmetric, symmetric.T)
    else:
        with pytest.raises(ValueError, match="300"):
            checks.check_symmetric(S)


def test_a_matrix_that_is_not_square_is_refused():
    with pytest.raises(ValueError, match="square"):
        checks.check_symmetric(np.ones((2, 3)))


def test_allowed_values_come_back_as_python_numbers():
    assert repr(checks.check_count("k", np.int32(5), 5, 5)) == "5"
    assert repr(checks.check_number("t", np.float32(0))) == "0.0"


@pytest.mark.parametrize("value", [0, 6, 2.0, True, "2", None])
def test_a_bad_count_is_named_with_its_range(value):
    with pytest.raises(ValueError, match=f"k={value!r} .* from 1 to 5"):
        checks.check_count("k", value, 1, 5)


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, True, "2", None])
def test_a_bad_number_is_named_with_its_range(value):
    with pytest.raises(ValueError, match=f"t={value!r} .* above 0"):
        checks.check_number("t", value, positive=True)


@pytest.mark.parametrize("value", ["c", None, ["a"]])
def test_a_bad_choice_lists_the_good_ones(value):
    with pytest.raises(ValueError, match="one of 'a', 'b'"):
        checks.check_choice("rule", value, {"a": 1, "b": 2})


def test_the_dense_limit_is_inclusive_and_gives_the_size():
    checks.check_dense_size(checks.MAX_DENSE_FEATURES)
    with pytest.raises(ValueError, match=r"80\.0 GB.*sparse_correlation"):
        checks.check_dense_size(100_000)


def test_a_convergence_warning_points_at_the_solvers_caller():
    def solver():
        checks.warn_unconverged("stopped")

    with pytest.warns(ConvergenceWarning, match="stopped") as caught:
        solver()
    assert caught[0].lineno > solver.__code__.co_firstlineno + 1
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "call",
    [
        lambda X: srclib.SparsePCA().fit(X),
        lambda X: srclib.SparseCovariance().fit(X),
        lambda X: srclib.sparse_correlation(X, 0.5),
        lambda X: srclib.find_outliers(X),
    ],
)
def test_columns_of_text_and_dates_are_named(call):
    X = pd.DataFrame(np.random.default_rng(0).standard_normal((30, 3)), None, [*"abc"])
    X = X.assign(kind="tumour", day=pd.Timestamp(2020, 1, 1), c=X.c.astype(object))
    with pytest.raises(ValueError, match=r"column\(s\) 'kind', 'day'\. Drop"):
        call(X)
