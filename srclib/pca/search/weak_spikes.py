"""Two methods for one spike that is too weak for the diagonal and for PCA."""

import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from srclib._core.checks import Array, check_count, check_number
from srclib._core.compiled import compiled
from srclib._core.linalg import Array32, lanczos, top_eigenpairs
from srclib._core.operator import Covariance, as_covariance
from srclib._core.progress import obeys_progress, progress_bar
from srclib.pca.diagonal import noise_variance
from srclib.pca.search.power import (
    CovarianceMinusNoise,
    Direction,
    best_on,
    largest_entries,
    truncated_power,
)

# Beyond this p, a matrix that is not stored is thresholded to about this many entries.
_WIDE, _MOST_ENTRIES = 6000, 10**7


@obeys_progress
def covariance_thresholding(
    S: ArrayLike | Covariance,
    n_samples: int,
    k: int,
    *,
    refine: bool = False,
    progress: bool = True,
) -> Direction:
    r"""Estimate a k-sparse spike from the top eigenvector of the thresholded `S`.

    This is the method of Krauthgamer, Nadler and Vilenchik (2015), in the form of
    Deshpande and Montanari (2016). Every entry of
    :math:`S - \hat\sigma^2 I` is soft-thresholded at

    .. math:: t = 1.5\,\hat\sigma^2/\sqrt n,

    with :math:`\hat\sigma^2` from `noise_variance`. The k largest entries of the top
    eigenvector give the support, and PCA on the support gives the loadings.

    Parameters
    ----------
    S : symmetric array of shape (p, p), or ImplicitCovariance
        For an implicit matrix beyond p = 6000, t rises if it must to leave about ten
        million entries.
    n_samples : int
        The number n of observations behind `S`.
    k : int
        From 1 to p.
    refine : bool, default False
        Go on from the eigenvector with truncated power steps on
        :math:`S - \hat\sigma^2 I`.
    progress : bool, default True
        Show a bar once the work has taken two seconds.

    Examples
    --------
    >>> v = np.array([0.6, 0, 0, -0.8, 0])
    >>> covariance_thresholding(np.eye(5) + np.outer(v, v), 100, 2).vector
    array([-0.6,  0. ,  0. ,  0.8,  0. ])
    """
    S = as_covariance(S)
    k = check_count("k", k, 1, len(S))
    noise = noise_variance(S, n_samples)
    t, p = 1.5 * noise / math.sqrt(n_samples), len(S)
    if p > _WIDE and S.entry_cost:
        sample = S.block(np.random.default_rng(0).permutation(p)[:2000])
        sizes = np.abs(sample[np.triu_indices_from(sample, 1)])
        t = max(t, np.quantile(sizes, max(1 - _MOST_ENTRIES / p**2, 0)))
    vector = _top_eigenvector(S, noise, t)
    if not refine:
        return best_on(S, largest_entries(vector, k))
    runs = truncated_power(
        CovarianceMinusNoise(S, noise), vector[None], k, max_iter=100
    )
    return best_on(S, runs.supports[0])


def _top_eigenvector(S: Covariance, noise: float, t: float) -> Array:
    """Return that of S - noise I after soft thresholding, which is done in strips."""
    # Entries that must be computed take half the time in single precision.
    (source, unit), height = (S.single, 256) if S.entry_cost else ((S, 1.0), 32)
    p, t, parts = len(S), t / unit, []
    room = np.empty(height * p), np.empty(height * p, np.uint32)
    for start in progress_bar(range(0, p, height), "thresholding"):
        rows = source.rows(np.arange(start, min(start + height, p)))
        counts = np.empty(len(rows), np.int32)
        size = _threshold_upper(np.ascontiguousarray(rows), start, t, *room, counts)
        parts.append((room[0][:size].copy(), room[1][:size].copy(), counts))
    values, columns, counts = map(np.hstack, zip(*parts, strict=True))
    ends, diagonal = np.append(0, counts).cumsum(), (S.diagonal - noise) / unit
    diagonal -= diagonal.clip(-t, t)
    if not values.size:
        return S.diagonal
    if p < 200:  # where a dense eigensolver is faster
        matrix = np.diag(diagonal)  # it reads the lower triangle
        matrix[columns, np.arange(p).repeat(counts)] = values
        return top_eigenpairs(matrix)[1][:, 0]
    multiply = partial(_symmetric_product, values, columns, ends, diagonal)
    return lanczos(multiply, p, tol=1e-8)[1][:, 0]


@compiled
def _threshold_upper(
    rows: Array, start: int, t: float, values: Array, columns: NDArray, counts: NDArray
) -> int:
    """List what survives above the diagonal, in rows numbered from `start`."""
    size = 0
    for i in range(len(rows)):
        before = size
        for j in range(start + i + 1, rows.shape[1]):
            # Writing every entry is faster than a branch that cannot be predicted.
            values[size], columns[size] = rows[i, j] - math.copysign(t, rows[i, j]), j
            size += abs(rows[i, j]) > t
        counts[i] = size - before
    return size


@compiled
def _symmetric_product(
    values: Array, columns: NDArray, ends: NDArray, diagonal: Array, v: Array
) -> Array:
    """Multiply by those entries, their mirror images and the diagonal."""
    image = np.zeros(len(v))
    for i in range(len(v)):
        row, places = values[ends[i] : ends[i + 1]], columns[ends[i] : ends[i + 1]]
        total, own = diagonal[i] * v[i], v[i]
        for entry in range(len(row)):
            value, j = row[entry], places[entry]
            total += value * v[j]
            image[j] += value * own
        image[i] += total
    return image


@obeys_progress
def message_passing(
    S: ArrayLike | Covariance,
    n_samples: int,
    k: int,
    strength: float,
    seed: int,
    *,
    n_iter: int = 24,
    progress: bool = True,
) -> Array:
    r"""Estimate a flat k-sparse spike, given one variable that belongs to it.

    The model is :math:`v = s/\sqrt k` with k signs :math:`s_j = \pm 1`, and the seed's
    sign is +1. Each step multiplies the posterior means of the signs by `S`, removes
    the echo of the step before, and applies Bayes's rule to each variable:

    .. math:: m_j = P(s_j \ne 0 \mid h_j)\tanh h_j.

    Lesieur, Krzakala and Zdeborová (2015) study this iteration without a seed. From
    a seed outside the support the result is usually noise.

    Parameters
    ----------
    S : symmetric array of shape (p, p), or ImplicitCovariance
    n_samples : int
        The number n of observations behind `S`.
    k : int
        From 1 to p.
    strength : float
        :math:`\lambda/\sigma^2`.
    seed : int
        The position of the known variable.
    n_iter : int, default 24
    progress : bool, default True
        Show a bar once the work has taken two seconds.

    Returns
    -------
    ndarray of shape (p,)
        :math:`m/\sqrt k`, which approximates the posterior mean of v. It is dense,
        and the less is known, the shorter it is.

    Examples
    --------
    >>> v = np.array([1, -1, 1, 1, 0, 0, 0, 0, 0, 0]) / 2
    >>> message_passing(np.eye(10) + np.outer(v, v), 500, 4, 1, seed=0)[:5].round(1)
    array([ 0.5, -0.5,  0.5,  0.5,  0. ])
    """
    S = as_covariance(S)
    k = check_count("k", k, 1, len(S))
    strength = check_number("strength", strength, positive=True)
    seed = check_count("seed", seed, 0, len(S) - 1)
    n_iter = check_count("n_iter", n_iter)
    if not (noise := noise_variance(S, n_samples)):
        raise ValueError("S has only zeros on its diagonal; it must be a covariance.")
    A, rate = CovarianceMinusNoise(S, noise), int(n_samples) / k
    variances = A.diagonal / A.noise
    signs = np.eye(1, len(S), seed, np.float32)[0]
    # What the last step's own noise sends back: Onsager's correction, less 1 - q.
    echo = np.zeros_like(signs)
    for _ in progress_bar(range(n_iter), desc="message passing"):
        q = float(signs @ signs) / k
        gain = strength / (1 + strength * q)
        field = A.times(signs) / A.noise - (1 - q) * echo
        echo = gain * (field + signs)
        field = gain * rate * (field - variances * signs)
        means = np.tanh(field)
        # ln cosh h = |h| - ln(1 + |tanh h|)
        log_odds = np.abs(field) - np.log1p(np.abs(means))
        signs = _membership(log_odds + gain * rate / 2 * variances, k) * means
        signs[seed] = 1
    return signs.astype(float) / np.sqrt(k)


def _membership(log_odds: Array32, k: int) -> Array32:
    """Shift the log odds so that the probabilities total k; return those."""
    log_odds -= np.partition(log_odds, -k)[-k]
    odds = np.exp(log_odds.clip(-30, 30))  # neither overflows nor becomes subnormal
    for _ in range(3):  # Newton's method on the logarithm of the total
        chances = odds / (1 + odds)
        total = float(chances.sum())
        spread = max(total - float(chances @ chances), 1e-3)
        odds *= math.exp(min(max(math.log(k / total) * total / spread, -4), 4))
    return odds / (1 + odds)
