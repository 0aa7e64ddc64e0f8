"""Sparse PCA that starts from the diagonal: thresholding it, and two refinements."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import norm

from srclib._core.checks import (
    Array,
    check_choice,
    check_count,
    check_number,
    warn_unconverged,
)
from srclib._core.linalg import Indices, fix_signs
from srclib._core.operator import Covariance, as_covariance

Count = int | Literal["auto"]

# With this many rows for each variable, the noise eigenvalues lie close together.
_TALL = 10
# Eigenvalues below this share of the largest are rounding errors.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class SelectedComponents:
    r"""Principal components on a set of variables that a threshold selected.

    Attributes
    ----------
    vectors : ndarray of shape (p, m)
        Orthonormal columns, zero outside `support`.
    values : ndarray of shape (m,)
        The variance :math:`v^\top S v` of each column, descending.
    support : ndarray of int
        The selected variables, ascending.
    noise_variance : float
        The :math:`\sigma^2` in the thresholds.
    n_iter : int
        The number of times that S was multiplied by the vectors.
    """

    vectors: Array
    values: Array
    support: Indices
    noise_variance: float
    n_iter: int = 0


def noise_variance(S: ArrayLike | Covariance, n_samples: int) -> float:
    r"""Estimate the noise level :math:`\sigma^2` of a spiked covariance.

    It is the median of the :math:`S_{ii}`, which needs the spikes to touch fewer than
    half of the variables. From :math:`n \ge 10p` it is the mean of the eigenvalues
    below the noise edge, which needs only that there be at most p/2 spikes. Variables
    of zero variance are left out.

    Parameters
    ----------
    S : symmetric array of shape (p, p), or ImplicitCovariance
    n_samples : int
        The number n of observations behind `S`.

    Examples
    --------
    >>> noise_variance(np.diag([9, 2, 2]), 20)
    2.0
    """
    S, n = _check(S, n_samples)
    variances = np.sort(S.diagonal[S.diagonal > 0])
    if not (p := len(variances)):
        return 0.0
    if n < _TALL * p:
        return float(variances[(p - 1) // 2] + variances[p // 2]) / 2
    spectrum = np.linalg.eigvalsh(S.block(np.flatnonzero(S.diagonal > 0)))
    spectrum = np.maximum(spectrum, _ROUNDING * spectrum[-1])
    edge = spectrum[(p - 1) // 2] * (1 + np.sqrt(p / n) + _deviation(n, p)) ** 2
    return float(spectrum[spectrum <= edge].mean())


def diagonal_thresholding(
    S: ArrayLike | Covariance,
    n_samples: int,
    *,
    n_components: Count = 1,
    noise: float | None = None,
) -> SelectedComponents:
    r"""Run PCA on the variables whose variance stands out (Johnstone and Lu 2009).

    .. math:: I = \{i : S_{ii} > t\}, \qquad t = \sigma^2(1 + 2\sqrt{\ln p/n})

    If I has fewer members than there are components, the largest variances fill it.
    The variables must share one unit; the diagonal of a correlation matrix says
    nothing.

    Parameters
    ----------
    S : symmetric array of shape (p, p), or ImplicitCovariance
        An implicit one is formed only if :math:`n \ge 10p`.
    n_samples : int
        The number n of observations behind `S`.
    n_components : int or "auto", default 1
        "auto" counts the eigenvalues of :math:`S_I` above the noise edge
        :math:`t(1 + \sqrt{|I|/n})^2`. There may be none. If the noise differs
        between variables, as it does between genes, there may be up to n.
    noise : float, optional
        :math:`\sigma^2`; by default, `noise_variance` estimates it.

    Examples
    --------
    >>> S = np.eye(50)
    >>> S[:2, :2] += [[4, 0.4], [0.4, 0.04]]
    >>> diagonal_thresholding(S, 400).support
    array([0])
    """
    S, n = _check(S, n_samples)
    if noise is None:
        noise = noise_variance(S, n)
    else:
        noise = check_number("noise", noise, positive=True)
    cut = noise * (1 + np.sqrt(2) * _deviation(n, len(S)))
    kept = np.flatnonzero(S.diagonal > cut)
    if isinstance(n_components, str):
        check_choice("n_components", n_components, ["auto"])
        # Selection lifts the variances of noise to the cut, but not its correlations.
        m = _count_above(S, kept, cut * (1 + np.sqrt(len(kept) / n)) ** 2)
    else:
        m = check_count("n_components", n_components, 1, len(S))
        if len(kept) < m:
            kept = np.sort(np.argsort(-S.diagonal, kind="stable")[:m])
    return _block_pca(S, kept, m, noise)


def two_step(
    S: ArrayLike | Covariance,
    n_samples: int,
    *,
    n_components: Count = 1,
    noise: float | None = None,
) -> SelectedComponents:
    r"""Add the variables that covary with the diagonal's components; run PCA again.

    This is the estimator of Birnbaum, Johnstone, Nadler and Paul (2013). For each
    eigenpair :math:`(\ell, w)` of `diagonal_thresholding`, it adds the variables with

    .. math:: |(Sw)_i| > \sqrt{2\sigma^2\ell\ln p/n}.

    It finds a spike only if the diagonal sees some part of it.

    Parameters
    ----------
    S, n_samples, n_components, noise
        As for `diagonal_thresholding`.

    Examples
    --------
    >>> S = np.eye(50)
    >>> S[:2, :2] += [[4, 0.4], [0.4, 0.04]]
    >>> two_step(S, 400).support
    array([0, 1])
    """
    S, n = _check(S, n_samples)
    start = diagonal_thresholding(S, n, n_components=n_components, noise=noise)
    if not start.values.size:
        return start
    noise = start.noise_variance
    found = _stands_out(S @ start.vectors, start.values, n, noise)
    found[start.support] = True
    kept = np.flatnonzero(found.any(axis=1))
    return _block_pca(S, kept, len(start.values), noise, n_iter=1)


def iterative_thresholding(
    S: ArrayLike | Covariance,
    n_samples: int,
    *,
    n_components: Count = 1,
    noise: float | None = None,
    tol: float = 1e-6,
    max_iter: int = 500,
) -> SelectedComponents:
    r"""Run the iteration of Ma (2013) from the diagonal's components.

    Each step multiplies the vectors by S, sets to zero the entries with

    .. math:: |(Sv)_i| \le \sqrt{2\sigma^2 (v^\top S v)\ln p/n}

    in each column, and orthonormalises. The limit depends on the start, and it
    estimates the span of the spikes: spikes of equal strength can come out mixed.

    Parameters
    ----------
    S, n_samples, n_components, noise
        As for `diagonal_thresholding`.
    tol : float, default 1e-6
        Stop when the squared sines of the angles between successive spans total less.
    max_iter : int, default 500

    Examples
    --------
    >>> S = np.eye(50)
    >>> S[:2, :2] += [[4, 0.4], [0.4, 0.04]]
    >>> iterative_thresholding(S, 400).vectors[:3, 0].round(2)
    array([1. , 0.1, 0. ])
    """
    S, n = _check(S, n_samples)
    tol = check_number("tol", tol, positive=True)
    max_iter = check_count("max_iter", max_iter)
    start = diagonal_thresholding(S, n, n_components=n_components, noise=noise)
    vectors, support, m = start.vectors, start.support, len(start.values)
    if not m:
        return start
    for n_iter in range(1, max_iter + 1):
        product = S @ vectors
        values = np.vecdot(vectors.T, product.T)
        kept = _stands_out(product, values, n, start.noise_variance)
        # A column that would vanish stays as it is.
        product = np.where(kept.any(axis=0), product * kept, vectors)
        rows = np.flatnonzero(product.any(axis=1))
        rows = rows if len(rows) >= m else support
        basis = _orthonormal(product[rows])
        change = m - np.square(basis.T @ vectors[rows]).sum()
        if change < tol or n_iter == max_iter:
            break
        vectors, support = _embed(basis, rows, len(S)), rows
    if change >= tol:
        warn_unconverged(
            f"iterative_thresholding stopped at max_iter={max_iter} with a change of "
            f"{change:.1e}, above tol={tol:g}."
        )
    order = np.argsort(-values, kind="stable")
    vectors = _embed(fix_signs(vectors[support][:, order]), support, len(S))
    return SelectedComponents(
        vectors, values[order], support, start.noise_variance, n_iter
    )


def _check(S: ArrayLike | Covariance, n_samples: int) -> tuple[Covariance, int]:
    S, n = as_covariance(S), check_count("n_samples", n_samples)
    lowest = S.diagonal.min()
    if lowest < 0 and -lowest > _ROUNDING * S.diagonal.max():
        raise ValueError(f"S has {lowest:g} on its diagonal; variances must be >= 0.")
    # For tall data the matrix is far smaller than X, and the noise level needs it.
    return (S.for_products(math.inf) if n >= _TALL * len(S) else S), n


def _deviation(n: int, p: int) -> float:
    """Return about the largest of p Gaussian variables of variance 1/n."""
    return math.sqrt(2 * math.log(p) / n)


def _stands_out(product: Array, values: Array, n: int, noise: float) -> Array:
    # Given the scores Xw, a noise variable's (Sw)_i has variance noise * value / n.
    spread = np.sqrt(noise) * np.sqrt(np.maximum(values, 0))
    return np.abs(product) > spread * _deviation(n, len(product))


def _orthonormal(columns: Array) -> Array:
    if columns.shape[1] > 1:  # for one, QR would take a third of a small problem's time
        return np.linalg.qr(columns)[0]
    return columns / norm(columns[:, 0], check_finite=False)  # safe from overflow


def _count_above(S: Covariance, kept: Indices, edge: float) -> int:
    count = asked = 0
    while count == asked < len(kept):
        asked = min(2 * asked + 4, len(kept))
        count = int(np.sum(S.eigenpairs(asked, kept)[0] > edge))
    return count


def _block_pca(
    S: Covariance, kept: Indices, m: int, noise: float, n_iter: int = 0
) -> SelectedComponents:
    values, basis = S.eigenpairs(m, kept) if m else (np.empty(0), np.empty((1, 0)))
    return SelectedComponents(_embed(basis, kept, len(S)), values, kept, noise, n_iter)


def _embed(basis: Array, support: Indices, p: int) -> Array:
    vectors = np.zeros((p, basis.shape[1]))
    vectors[support] = basis
    return vectors
