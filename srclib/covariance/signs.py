"""Estimates of shape from signs and ranks, which need no iteration over matrices."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from srclib._core.checks import Array, check_data, check_dense_size
from srclib._core.linalg import unit_rows
from srclib.covariance.centre import column_medians

_TOLERANCE = 1e-3
_MOST_STEPS = 100
# Kendall's tau visits every pair of rows, in blocks of about this many entries.
_MOST_RANKED_ROWS = 5000
_BLOCK_ENTRIES = 2**18


def spatial_median(X: Array) -> Array:
    """Return the point nearest the rows in summed distance, by Weiszfeld's iteration.

    The rows must be roughly centred and of moderate size. The result is good to a
    thousandth of their harmonic mean distance.
    """
    squares = np.einsum("ij,ij->i", X, X)
    centre, distances = np.zeros(X.shape[1]), squares
    least = 1e-12 * (np.median(squares) or 1)
    for _ in range(_MOST_STEPS):
        weights = np.maximum(distances, least) ** -0.5
        step = weights @ X / weights.sum() - centre
        centre += step
        if np.linalg.norm(step) * weights.mean() < _TOLERANCE:
            break
        distances = squares - 2 * (X @ centre) + centre @ centre
    return centre


def _concordances(X: Array) -> Array:
    """Return the sum over pairs of rows of s sᵀ, where s is their difference's sign."""
    n, p = X.shape
    total = np.zeros((p, p))
    # Row i meets row i + k, round a circle; at k = n/2 every pair would meet twice.
    # Ranks, and sums of signs, are small integers, and so exact in single precision.
    ranks = rankdata(X, "dense", axis=0).astype(np.float32, order="C")
    twice = np.vstack([ranks, ranks])
    step = max(_BLOCK_ENTRIES // (n * p), 1)
    for first in range(1, n // 2 + 1, step):
        lags = range(first, min(first + step, n // 2 + 1))
        signs = np.empty((len(lags), n, p), np.float32)
        for block, k in zip(signs, lags, strict=True):
            np.subtract(ranks, twice[k : k + n], out=block)
            if 2 * k == n:
                block[k:] = 0
        stacked = np.clip(signs, -1, 1, out=signs).reshape(-1, p)
        total += stacked.T @ stacked
    return total


def rank_shape(X: ArrayLike) -> Array:
    r"""Return a shape of trace p from Kendall's tau and the median deviations.

    .. math:: \hat S_{jk} \propto d_j d_k \sin\left(\frac\pi2\tau_{jk}\right)

    Here :math:`d_j` is the median deviation of column j, and :math:`\tau` is
    corrected for ties (tau-b). It needs no centre, and a share of corrupted rows or
    cells moves each entry only in proportion. It need not be positive definite.

    Parameters
    ----------
    X : array of shape (n, p)
        At most 5000 rows, since the time grows as :math:`n^2p^2`. A constant column
        gets zeros.

    References
    ----------
    Öllerer and Croux (2015), "Robust high-dimensional precision matrix estimation".
    Loh and Tan (2018), "High-dimensional robust precision matrix estimation: cellwise
    corruption under ε-contamination".

    Examples
    --------
    >>> rank_shape([[1, 1], [2, 3], [3, 2]]).round(2)
    array([[1. , 0.5],
           [0.5, 1. ]])
    """
    X = check_data(X)
    n, p = X.shape
    check_dense_size(p)
    if n > _MOST_RANKED_ROWS:
        raise ValueError(
            f"X has {n:,} rows; rank_shape compares every pair, and takes at most "
            f"{_MOST_RANKED_ROWS:,}. tyler and SparseCovariance have no such limit."
        )
    deviations = unit_rows(column_medians(X)[1][None])[0] * np.sqrt(p)
    if not deviations.any():
        raise ValueError("Every column of X is constant; at least one must vary.")
    counts = _concordances(X)
    untied = np.sqrt(np.maximum(counts.diagonal(), 1))
    tau = counts / np.outer(untied, untied)
    return np.sin(np.pi / 2 * tau) * np.outer(deviations, deviations)
