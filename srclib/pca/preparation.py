"""From a user's data or matrix to the covariance that the solvers see."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from srclib._core.checks import Array, check_matrix
from srclib._core.inputs import Input, unwrap
from srclib._core.linalg import Indices
from srclib._core.operator import (
    Covariance,
    ImplicitCovariance,
    as_covariance,
    as_dense,
    copy_by_columns,
    sample_covariance,
)
from srclib.pca.gaps import has_gaps, pairwise_covariance, shared_rows


@dataclass(frozen=True)
class Prepared:
    """A covariance of the columns that vary, and how it was centred and scaled."""

    S: Covariance
    #: The number of rows behind each variable's covariances, which gaps lower.
    sizes: Array
    #: The positions, among all columns, of those in `S`.
    kept: Indices
    mean: Array
    scale: Array
    #: The fitted covariance estimator, if `S` came from one.
    estimator: Any = None


def _some(kept: Indices) -> Indices:
    if not kept.size:
        raise ValueError("Every column of X is constant; at least one must vary.")
    return kept


def _ranges(X: Any) -> Array:
    """Return each column's largest value less its least."""
    if not sparse.issparse(X):
        return np.fmax.reduce(X).astype(float) - np.fmin.reduce(X)
    return as_dense(X.max(axis=0) - X.min(axis=0)).ravel()


def _varying_columns(X: Any) -> Indices:
    """Return the positions of the columns that are not constant."""
    n, p = X.shape
    if sparse.issparse(X):
        return _some(np.flatnonzero(_ranges(X)))
    # Three rows clear nearly every column of measurements, without a pass over them.
    first, middle, last = X[[0, n // 2, n - 1]]
    suspects = np.flatnonzero(~(np.abs(first - middle) + np.abs(first - last) > 0))
    ranges = _ranges(X[:, suspects]) if 16 * len(suspects) < p else _ranges(X)[suspects]
    return _some(np.delete(np.arange(p), suspects[~(ranges > 0)]))


def from_data(data: Input, standardize: bool, products: float) -> Prepared:
    """Prepare the sample covariance, with divisor n - 1, for so many `products`."""
    X = copy_by_columns(data.values) if sparse.issparse(data.values) else data.values
    n, p = X.shape
    mean = data.sums / n
    if np.isnan(mean).any() and has_gaps(X):
        matrix, mean = pairwise_covariance(X, data.columns)
        kept = _varying_columns(X)
        return from_matrix(matrix, shared_rows(X), mean, kept, standardize)
    kept, scale = _varying_columns(X), np.ones(p)
    # Dividing by the ranges comes first, so that no square overflows or vanishes.
    if standardize:
        scale[kept] = _ranges(X)[kept]
    with np.errstate(over="ignore", invalid="ignore"):
        S = sample_covariance(X, kept, mean, 1 / scale[kept], products)
    if not np.isfinite(S.diagonal.max()):
        raise ValueError("X has values whose squares overflow; scale it down.")
    if S.diagonal.max() < np.finfo(float).tiny:
        raise ValueError("X has values whose squares underflow; scale it up.")
    prepared = Prepared(S, np.full(len(kept), float(n)), kept, mean, scale)
    return _standardized(prepared) if standardize else prepared


def from_estimator(
    estimator: Any, X: Any, data: Input, standardize: bool, products: float
) -> Prepared:
    """Fit a covariance estimator to `X`, and prepare its estimate."""
    if not hasattr(estimator, "fit_root"):
        estimator.fit(unwrap(X)[0], None)
        mean = np.asarray(estimator.location_, dtype=float)
        sizes, kept = shared_rows(data.values), _varying_columns(data.values)
        prepared = from_matrix(estimator.covariance_, sizes, mean, kept, standardize)
        return replace(prepared, estimator=estimator)
    root = check_matrix(estimator.fit_root(X), min_rows=1)
    kept = _some(np.flatnonzero(root.any(axis=0)))
    S = ImplicitCovariance(root[:, kept] * np.sqrt(len(root))).for_products(products)
    sizes, scale = shared_rows(data.values)[kept], np.ones(root.shape[1])
    prepared = Prepared(S, sizes, kept, estimator.location_, scale, estimator)
    return _standardized(prepared) if standardize else prepared


def from_matrix(
    matrix: Any, sizes: Array, mean: Array, varying: Indices, standardize: bool
) -> Prepared:
    """Prepare a covariance matrix; columns outside `varying` are left out."""
    S = as_covariance(matrix, name="covariance")
    variances = S.diagonal
    if variances.min() < -1e-12 * variances.max():
        raise ValueError(
            f"covariance has {variances.min():g} on its diagonal; a variance must be "
            "at least 0."
        )
    kept = _some(varying[variances[varying] > 0])
    S = S.restricted(kept) if len(kept) < len(S) else S
    prepared = Prepared(S, sizes[kept], kept, mean, np.ones(len(mean)))
    return _standardized(prepared) if standardize else prepared


def _standardized(prepared: Prepared) -> Prepared:
    deviations, scale = np.sqrt(prepared.S.diagonal), prepared.scale.copy()
    scale[prepared.kept] *= deviations
    return replace(prepared, S=prepared.S.scaled(1 / deviations), scale=scale)
