"""Covariances and scores of rows with missing cells, which are NaN.

Whether a cell is missing is assumed to say nothing about the values in its row.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from srclib._core.checks import MAX_DENSE_FEATURES, Array, name_columns
from srclib._core.linalg import Indices, condition_on_factors, mirror_lower
from srclib._core.operator import Covariance

# A correlation from fewer rows often passes 0.6 by chance, and a search would pick it.
_FEWEST_ROWS = 10


def has_gaps(X: Any) -> bool:
    """Say whether `X` holds NaN; a sparse matrix may not."""
    if not sparse.issparse(X):
        return bool(np.isnan(X).any())
    if np.isnan(X.data).any():
        raise ValueError("X is sparse and holds NaN; pass X.toarray() to allow gaps.")
    return False


def shared_rows(X: Any) -> Array:
    """Return, for each column, the mean number of rows that it shares with another."""
    if not has_gaps(X):
        return np.full(X.shape[1], float(X.shape[0]))
    seen = ~np.isnan(X)
    return np.maximum(seen.mean(axis=1) @ seen, 2)


def pairwise_covariance(X: NDArray, names: NDArray) -> tuple[Array, Array]:
    """Return a covariance, which may be indefinite, and the columns' means.

    A variance uses all the values of its column, and a correlation all the rows that
    its two columns share. It is 0 if they share too few.
    """
    (n, p), seen = X.shape, (~np.isnan(X)).astype(float)
    counts, fewest = seen.sum(axis=0), max(min(_FEWEST_ROWS, n // 2), 2)
    if (counts < fewest).any():
        raise ValueError(
            f"Column(s) {name_columns(names[counts < fewest].tolist())} have too few "
            f"values; each needs at least {fewest}. Drop them."
        )
    if p > MAX_DENSE_FEATURES:
        raise ValueError(
            f"With gaps the sample covariance is formed, so X may have at most "
            f"{MAX_DENSE_FEATURES:,} columns, not {p:,}. Keep the most variable ones, "
            "or use covariance=SparseCovariance()."
        )
    mean = np.nansum(X, axis=0, dtype=float) / counts
    Z = np.where(seen, X - mean, 0)
    largest = np.abs(Z).max(axis=0)
    Z /= np.where(largest > 0, largest, 1)  # so that no square overflows or vanishes
    squares = Z * Z
    deviations = largest * np.sqrt(squares.sum(axis=0) / (counts - 1))
    matrix = np.zeros((p, p))
    for start in range(0, p, 256):
        strip, before = slice(start, start + 256), slice(start + 256)
        norms = squares[:, strip].T @ seen[:, before]
        norms *= seen[:, strip].T @ squares[:, before]
        if 2 * counts.min() - n < fewest:
            norms[seen[:, strip].T @ seen[:, before] < fewest] = 0
        norms[norms == 0] = np.inf
        correlations = Z[:, strip].T @ Z[:, before] / np.sqrt(norms, out=norms)
        correlations *= np.outer(deviations[strip], deviations[before])
        correlations[:, strip] = np.tril(correlations[:, strip])
        matrix[strip, before] = correlations
    return mirror_lower(matrix).T, mean


def pairwise_moments(Z: Array) -> Array:
    """Return the mean of each product of two columns, over the rows that have both."""
    seen = (~np.isnan(Z)).astype(float)
    filled = np.where(seen, Z, 0)
    return filled.T @ filled / np.maximum(seen.T @ seen, 1)


@dataclass(frozen=True)
class GapFiller:
    """Predicts missing cells from the rest of their row.

    The model is x = B t + e, with uncorrelated unit scores t and independent errors e.
    """

    #: B transposed, of shape (m, number of variables).
    loadings: Array
    #: The variance of each error.
    noise: Array

    @classmethod
    def fit(cls, S: Covariance, V: Array, used: Indices) -> Self:
        """Regress the variables `used` on the scores of the rows of `V`."""
        V, part = V[:, used], S.restricted(used)
        images = (part @ V.T).T
        values, basis = np.linalg.eigh(images @ V.T)
        real = values > 1e-12 * values.max(initial=0)
        loadings = (basis[:, real] / np.sqrt(values[real])).T @ images
        # A variable that is a score by itself has no error; the floor keeps it finite.
        noise = part.diagonal - np.square(loadings).sum(axis=0)
        return cls(loadings, np.maximum(noise, 1e-6 * part.diagonal))

    def fill(self, Z: Array) -> Array:
        """Replace each NaN in the centred rows by its expectation under the model."""
        return condition_on_factors(Z, self.loadings, self.noise)[0]
