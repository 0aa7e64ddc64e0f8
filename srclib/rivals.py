"""The methods that the book compares `SparseCovariance` with, and a loss to judge them.

The three estimators work on correlations and keep the sample variances, so that no
column's unit matters. The three choices of threshold take weighted, centred rows Y
whose columns have unit length, so that Y'Y holds the correlations.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import cholesky, qr, solve_triangular
from sklearn.base import BaseEstimator, clone
from sklearn.covariance import ledoit_wolf

from srclib._core.checks import Array, check_count, check_data
from srclib.covariance.thresholding import shrink

# Bins for entries in standard errors; the thresholds tried are their first edges.
_EDGES = np.linspace(0, 25, 251)
_LEVELS = _EDGES[:61, None]


def _unit_diagonal(matrix: Array) -> Array:
    deviations = np.sqrt(matrix.diagonal())
    return matrix / np.outer(deviations, deviations)


class _OnCorrelations(BaseEstimator):
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Set `location_` and `covariance_` from `X`, of shape (n, p)."""
        X = check_data(X, min_rows=3)
        if (constant := np.flatnonzero(np.ptp(X, axis=0) == 0)).size:
            raise ValueError(f"X is constant in column {constant[0]}; drop it.")
        self.location_, scale = X.mean(axis=0), X.std(axis=0, ddof=1)
        correlations = _unit_diagonal(self._estimate((X - self.location_) / scale))
        self.covariance_ = correlations * np.outer(scale, scale)
        return self

    def _estimate(self, Z: Array) -> Array:
        raise NotImplementedError


class LinearShrinkage(_OnCorrelations):
    """Ledoit and Wolf's (2004) shrinkage towards the identity, of the correlations.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((10, 30))
    >>> bool(np.linalg.eigvalsh(LinearShrinkage().fit(X).covariance_)[0] > 0)
    True
    """

    def _estimate(self, Z: Array) -> Array:
        return ledoit_wolf(Z)[0]


class QIS(_OnCorrelations):
    """Ledoit and Wolf's (2022) quadratic-inverse shrinkage, of the correlations.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((100, 200))
    >>> bool(np.linalg.cond(QIS().fit(X).covariance_) < 4)
    True
    """

    def _estimate(self, Z: Array) -> Array:
        n, p = len(Z) - 1, Z.shape[1]
        values, vectors = np.linalg.eigh(Z.T @ Z / n)
        inverses = 1 / values[values > 1e-13 * values[-1]]
        rank = len(inverses)
        c = p / (n if rank == p else rank)
        bandwidth = (min(c, 1 / c) ** 2 / p) ** 0.35
        # The real and imaginary parts are the paper's shrinker and its conjugate.
        poles = inverses[:, None] * (1 + 1j * bandwidth)
        smoothed = (inverses[:, None] / (poles - inverses)).mean(axis=0)
        if rank == p:
            shrunk = 1 / (inverses * np.abs(1 - c + c * smoothed) ** 2)
        else:
            null = np.full(p - rank, 1 / ((c - 1) * inverses.mean()))
            shrunk = np.append(null, 1 / (inverses * np.abs(smoothed) ** 2))
        return (vectors * shrunk) @ vectors.T


class POET(_OnCorrelations):
    r"""Fan, Liao and Mincheva's (2013) factors plus a soft-thresholded residual.

    The threshold is :math:`C(1/\sqrt p + \sqrt{\ln p/n})`. C rises from a half in
    steps of a quarter until the residual correlations have no eigenvalue below 0.05.

    Parameters
    ----------
    n_factors : int, optional
        By default from 1 to 8, and at most p/4, by Bai and Ng's (2002) criterion.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((200, 2)) @ rng.standard_normal((2, 60))
    >>> POET().fit(X + rng.standard_normal(X.shape)).n_factors_
    2
    """

    def __init__(self, n_factors: int | None = None) -> None:
        self.n_factors = n_factors

    def _eigenpairs(self, Z: Array, S: Array) -> tuple[Array, Array]:
        """Return the eigenvalues of `S`, ascending, and enough top eigenvectors."""
        if len(Z) >= len(S):
            return np.linalg.eigh(S)
        values, scores = np.linalg.eigh(Z @ Z.T / len(Z))
        vectors = Z.T @ scores[:, -max(8, self.n_factors or 0) :]
        return values, vectors / np.maximum(np.linalg.norm(vectors, axis=0), 1e-300)

    def _estimate(self, Z: Array) -> Array:
        n, p = Z.shape
        S = Z.T @ Z / n
        most = min(n - 2, p - 1)
        if self.n_factors is not None:
            self.n_factors_ = check_count("n_factors", self.n_factors, 0, most)
        values, vectors = self._eigenpairs(Z, S)
        if self.n_factors is None:
            counts = np.arange(min(1, most), min(8, max(p // 4, 1), most) + 1)
            left = np.log(values.cumsum()[-1 - counts])
            penalty = (1 / n + 1 / p) * np.log(min(n, p))
            self.n_factors_ = int(counts[np.argmin(left + counts * penalty)])
        top = np.arange(-self.n_factors_, 0)
        common = (vectors[:, top] * values[top]) @ vectors[:, top].T
        residual, scale = _unit_diagonal(S - common), np.sqrt((S - common).diagonal())
        for constant in np.arange(0.5, 9, 0.25):
            t = constant * (p**-0.5 + np.sqrt(np.log(p) / n))
            kept = shrink(residual, t, "soft")
            np.fill_diagonal(kept, 1)
            if _root(kept - 0.05 * np.eye(p)) is not None:
                break
        return common + kept * np.outer(scale, scale)


def _root(matrix: Array) -> Array | None:
    try:
        return cholesky(matrix, lower=True)
    except np.linalg.LinAlgError:
        return None


def gaussian_loss(covariance: Array, centred: Array) -> float:
    r"""Return the mean of :math:`(x^\top C^{-1}x + \ln\det C)/(2p)` over rows x.

    Whatever the law of the rows, their covariance has the least expected loss. A
    `covariance` C that is not positive definite has an infinite one.

    Examples
    --------
    >>> gaussian_loss(np.eye(2), np.array([[1.0, -1.0]]))
    0.5
    """
    if (root := _root(covariance)) is None:
        return np.inf
    white = solve_triangular(root, centred.T, lower=True)
    return float(np.square(white).mean() / 2 + np.log(root.diagonal()).mean())


def split_losses(
    X: Array, estimators: Mapping[str, Any], n: int, rng: np.random.Generator
) -> dict[str, float]:
    """Fit each estimator to `n` random rows; return its `gaussian_loss` on the others.

    Columns that are constant in those `n` rows are left out. All the estimators share
    one centre, the mean of those rows.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((2000, 3))
    >>> round(split_losses(X, {"QIS": QIS()}, 1000, rng)["QIS"], 1)
    0.5
    """
    rows = rng.permutation(X)
    n = check_count("n", n, 3, len(X) - 1)
    train, test = np.split(rows[:, np.ptp(rows[:n], axis=0) > 0], [n])
    centred = test - train.mean(axis=0)
    return {
        name: gaussian_loss(clone(estimator).fit(train).covariance_, centred)
        for name, estimator in estimators.items()
    }


def scorable(table: ArrayLike) -> Array:
    """Return the part of a table on which `gaussian_loss` has a finite minimum.

    It keeps the numeric columns that are over 90% complete and less than half tied,
    and then the distinct, complete rows. In a tall table it drops each column that
    the earlier ones determine.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((10, 2))
    >>> scorable(np.column_stack([X, X.sum(axis=1), np.ones(10)])).shape
    (10, 2)
    """
    frame = pd.DataFrame(table).select_dtypes("number")
    frame = frame.loc[:, frame.isna().mean() < 0.1].dropna()
    ties = np.array([column.value_counts().max() for _, column in frame.items()])
    X = frame.loc[:, ties < len(frame) / 2].drop_duplicates().to_numpy(float)
    if len(X) <= X.shape[1]:
        return X
    unexplained = qr((X - X.mean(axis=0)) / X.std(axis=0), mode="r")[0].diagonal()
    return X[:, np.abs(unexplained) > 1e-5 * np.sqrt(len(X))]


def entry_errors(Y: Array) -> Array:
    """Return Cai and Liu's standard error for each entry of Y'Y.

    Examples
    --------
    >>> Y = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) / 2
    >>> float(entry_errors(Y)[0, 1])
    0.5
    """
    squares = np.square(Y)
    return np.sqrt(np.maximum(squares.T @ squares - (Y.T @ Y) ** 2 / len(Y), 1e-300))


def cross_validated_level(
    Y: Array, errors: float | Array, rule: str, *, folds: int = 5
) -> float:
    """Return the multiple of `errors` that best predicts held-out rows' products.

    The loss is the squared error off the diagonal. Row i is in fold i mod `folds`.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((200, 20))
    >>> X[:, 1] += X[:, 0]  # one true correlation, of 0.7
    >>> Y = X / np.linalg.norm(X, axis=0)
    >>> 2 < cross_validated_level(Y, 200**-0.5, "hard") <= 6
    True
    """
    n, p = Y.shape
    pairs = np.triu_indices(p, 1)
    whole, errors = (Y.T @ Y)[pairs], np.broadcast_to(errors, (p, p))[pairs]
    kept = shrink((_EDGES[1:] + _EDGES[:-1]) / 2, _LEVELS, rule)
    loss = np.zeros(len(kept))
    for fold in range(folds):
        held = Y[fold::folds]
        share, part = len(held) / n, (held.T @ held)[pairs]
        train, test = (whole - part) / (1 - share), part / share
        unit = errors / np.sqrt(1 - share)  # fewer rows, more noise
        bins = np.minimum(np.abs(train) / unit / _EDGES[1], len(kept.T) - 1).astype(int)
        loss += kept**2 @ np.bincount(bins, unit**2, len(kept.T))
        loss -= 2 * kept @ np.bincount(bins, unit * np.sign(train) * test, len(kept.T))
    return float(_LEVELS[loss.argmin(), 0])


def permutation_threshold(
    Y: Array,
    *,
    false_share: float = 0.1,
    random_state: int | np.random.Generator | None = None,
) -> float:
    """Return the lowest threshold that keeps at most `false_share` of chance entries.

    Shuffling each column on its own shows how many entries chance would give.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((200, 20))
    >>> X[:, 1] += X[:, 0]  # one true correlation, of 0.7
    >>> Y = X / np.linalg.norm(X, axis=0)
    >>> 0.1 < permutation_threshold(Y, random_state=0) < 0.3
    True
    """
    pairs = np.triu_indices(Y.shape[1], 1)
    shuffled = np.random.default_rng(random_state).permuted(Y, axis=0)
    real, null = (np.sort(np.abs(A.T @ A)[pairs]) for A in (Y, shuffled))
    false = len(null) - np.searchsorted(null, real, side="right")
    kept = np.arange(len(real))[::-1]
    return float(real[np.append(false[:-1] <= false_share * kept[:-1], True).argmax()])
