"""Checks of arguments, with errors that name the cause and the remedy."""

import math
import warnings
from collections.abc import Collection, Iterable
from itertools import combinations_with_replacement
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

Array = NDArray[np.float64]

#: The largest p for which a dense p x p result is formed (3.2 GB).
MAX_DENSE_FEATURES = 20_000

# Relative asymmetry that single precision can leave in a symmetric product.
_ROUNDING = 1e-5
_TILE = 160


def name_columns(names: Iterable[object], most: int = 8) -> str:
    """List column names or positions for a message, cut short after `most`."""
    listed = [repr(name) if isinstance(name, str) else str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def refuse_text(frame: Any, name: str = "X") -> None:
    """Name the columns of a DataFrame that cannot be read as numbers."""
    if all(dtype.kind in "fiubc" for dtype in set(frame.dtypes)):
        return
    wrong = []
    for title, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        try:
            column.dropna().astype(float)
        except (TypeError, ValueError):
            wrong.append(title)
    if wrong:
        raise ValueError(
            f"{name} has text or dates in column(s) {name_columns(wrong)}. Drop them, "
            "or make them the index."
        )


def check_matrix(X: Any, *, name: str = "X", min_rows: int = 2) -> Array:
    """Return `X` as a dense float64 matrix, without a copy where possible.

    Masked cells and `pd.NA` become NaN.
    """
    if sparse.issparse(X):
        raise ValueError(f"{name} is sparse; pass {name}.toarray() to this function.")
    if hasattr(X, "var_names"):
        raise ValueError(f"{name} is an AnnData; pass {name}.to_df() to this function.")
    if hasattr(X, "select_dtypes"):
        refuse_text(X, name)
    values = np.asarray(X)
    if values.dtype.kind == "c":
        raise ValueError(f"{name} is complex; only real data are supported.")
    if values.dtype == object and hasattr(X, "isna"):
        values = np.where(X.isna(), np.nan, values)
    values = values.astype(np.float64, copy=False)
    if isinstance(X, np.ma.MaskedArray):
        values = np.where(X.mask, np.nan, values)
    if values.ndim != 2 or values.shape[0] < min_rows or values.shape[1] < 1:
        raise ValueError(
            f"{name} has shape {values.shape}; it must be a matrix with at least "
            f"{min_rows} row(s) and 1 column."
        )
    return values


def check_data(X: ArrayLike, *, name: str = "X", min_rows: int = 2) -> Array:
    """Like `check_matrix`, and refuse NaN and infinity."""
    values = check_matrix(X, name=name, min_rows=min_rows)
    check_finite(values, getattr(X, "columns", None), name=name)
    return values


def check_finite(
    values: Any, columns: ArrayLike | None = None, *, name: str = "X"
) -> None:
    """Refuse NaN and infinity, naming the columns that hold them."""
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(values.sum()):
            return
    if sparse.issparse(values):
        entries = values.tocoo()
        bad = np.unique(entries.col[~np.isfinite(entries.data)])
    else:
        bad = np.flatnonzero(~np.isfinite(values).all(axis=0))
    if bad.size:
        labels = bad if columns is None else np.asarray(columns)[bad]
        raise ValueError(
            f"{name} has NaN or infinity in column(s) {name_columns(labels.tolist())}. "
            "Drop those rows or columns, or impute them first."
        )


def check_symmetric(S: Any, *, name: str = "S") -> Array:
    """Return `S` as a dense float64 matrix that is symmetric to double precision."""
    if sparse.issparse(S):
        check_dense_size(max(S.shape))
        S = S.toarray()
    values = check_matrix(S, name=name, min_rows=1)
    _check_square(values, name)
    if len(values) > _TILE and _acts_symmetrically(values):
        return values
    # Small tiles keep the transposed reads in the cache.
    spans = [slice(start, start + _TILE) for start in range(0, len(values), _TILE)]
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = [
            np.abs(values[i, j] - values[j, i].T).max()
            for i, j in combinations_with_replacement(spans, 2)
        ]
    if not math.isfinite(sum(gaps)):
        check_finite(values, getattr(S, "columns", None), name=name)
    if not max(gaps):
        return values
    _check_asymmetry(values, max(gaps), name)
    symmetric = np.empty(values.shape)
    for i, j in combinations_with_replacement(spans, 2):
        symmetric[i, j] = tile = values[i, j] / 2 + values[j, i].T / 2
        symmetric[j, i] = tile.T
    return symmetric


def _acts_symmetrically(values: Array) -> bool:
    """Compare two products, which is several times faster than reading a transpose."""
    probe = np.random.default_rng(0).standard_normal(len(values))
    with np.errstate(invalid="ignore", over="ignore"):
        image = values @ probe
        return bool(np.abs(image - probe @ values).max() < 1e-14 * np.abs(image).max())


def check_sparse_symmetric(S: Any, *, name: str = "S") -> sparse.csr_array:
    """Like `check_symmetric`, for a sparse matrix, which stays sparse."""
    _check_square(S, name)
    if S.dtype.kind == "c":
        raise ValueError(f"{name} is complex; only real data are supported.")
    values = sparse.csr_array(S, dtype=np.float64)
    check_finite(values, name=name)
    if not (gap := abs(values - values.T).max()):
        return values
    _check_asymmetry(values, gap, name)
    return (values / 2 + values.T / 2).tocsr()


def _check_square(values: Any, name: str) -> None:
    """Refuse a matrix, dense or sparse, that is not square."""
    if values.ndim != 2 or values.shape[0] != values.shape[1]:
        raise ValueError(
            f"{name} has shape {values.shape}; it must be a square, symmetric matrix."
        )


def _check_asymmetry(values: Any, gap: float, name: str) -> None:
    """Refuse a largest `gap` between mirrored entries that rounding cannot explain."""
    # The diagonal nearly always settles it, without a pass over the matrix.
    if all(gap > _ROUNDING * abs(v).max() for v in (values.diagonal(), values)):
        i, j = np.unravel_index(abs(values - values.T).argmax(), values.shape)
        raise ValueError(
            f"{name} must be symmetric, but {name}[{i}, {j}] = {values[i, j]:g} "
            f"and {name}[{j}, {i}] = {values[j, i]:g}."
        )


def check_count(name: str, value: object, low: int = 1, high: int | None = None) -> int:
    """Return `value` if it is an integer from `low` to `high`."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        count = int(value)
        if count >= low and (high is None or count <= high):
            return count
    allowed = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise ValueError(f"{name}={value!r} is not allowed; use an integer {allowed}.")


def check_number(name: str, value: object, *, positive: bool = False) -> float:
    """Return `value` if it is a finite number, at least 0 or above it."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (number > 0 if positive else number >= 0):
            return number
    allowed = "above 0" if positive else "of at least 0"
    raise ValueError(f"{name}={value!r} is not allowed; use a finite number {allowed}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a `value` that is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        allowed = ", ".join(map(repr, choices))
        raise ValueError(f"{name}={value!r} is not allowed; use one of {allowed}.")


def check_flag(name: str, value: object) -> None:
    """Refuse a `value` that is not True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name}={value!r} is not allowed; use True or False.")


def check_dense_size(p: int) -> None:
    """Refuse a dense p x p result beyond `MAX_DENSE_FEATURES`."""
    if p > MAX_DENSE_FEATURES:
        raise ValueError(
            f"A dense {p:,} x {p:,} matrix takes {8e-9 * p * p:,.1f} GB; the limit is "
            f"p = {MAX_DENSE_FEATURES:,}. sparse_correlation and thresholded_tyler "
            "give sparse results without forming it."
        )


def warn_unconverged(message: str) -> None:
    """Emit scikit-learn's `ConvergenceWarning` for the caller of a solver."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import

    warnings.warn(message, ConvergenceWarning, stacklevel=3)
