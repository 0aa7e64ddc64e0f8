"""Correlations as a few factors plus a thresholded residual (Fan et al., 2013).

Chapter 16 derives the count of factors and the repair, and chapter 11 the threshold.
A symmetric matrix is held as its lower triangle, in Fortran order, with zeros above.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, get_blas_funcs, get_lapack_funcs
from scipy.ndimage import gaussian_filter1d
from scipy.special import betaincinv

from srclib._core.checks import Array
from srclib._core.linalg import project_simplex
from srclib.covariance.choices.nonlinear import Spectrum
from srclib.covariance.thresholding import shrink

# Matrices are worked through in strips of this many columns, which fit in the cache.
_STRIP = 64
_ABOVE = np.triu(np.ones((_STRIP, _STRIP)), 1).astype(np.float32)

_MOST_FACTORS = 30
# Significant correlations that a factor must remove from the average variable, and
# that a group of factors must remove between them if a clear gap follows it.
_PRICE, _GROUP_PRICE = 6, 3
# A gap in the log eigenvalues is clear if it exceeds the next two together by this.
# Without it, one planted count in six is missed.
_GAP = 0.4
# Thresholding copes unaided if no variable is significantly correlated with more than
# this share of the others, and those correlations make up this share of the eigenvalue.
# Without these, a block of correlated variables passes for a factor.
_NEIGHBOURS, _CAPTURED = 0.4, 0.7

# In units of the noise: the histogram's bins, its blur, and the top threshold.
_BIN, _BLUR, _HIGHEST = 0.1, 0.3, 6
# Risks within this share of the least count as equal to it.
_SLACK = 0.05
# A hard threshold under the first removes little noise, and may tie with a far better
# one; so it must win by the second factor.
_USEFUL, _HANDICAP = 2, 1.5

# A matrix with no eigenvalue below the first is not repaired. Eigenvalues from the
# second are never raised, and none is left below the third.
_SOUND, _SAFE, _LEAST = 0.1, 0.5, 1e-6


class Split(NamedTuple):
    """Correlations as ``loadings.T @ loadings + R * outer(scale, scale)``."""

    loadings: Array
    scale: Array
    #: Rows whose Gram matrix is the residual's correlation matrix R.
    rest: Array


def split_factors(spectrum: Spectrum, count: int) -> Split:
    """Remove `count` factors from the correlations."""
    Y, (n, p) = spectrum.Y, spectrum.Y.shape
    if not (count := min(count, len(spectrum.values), p - 1)):
        return Split(Y[:0], np.ones(p, Y.dtype), Y)
    values, vectors = spectrum.values[:count], spectrum.vectors(count)
    # Noise adds this much to a large eigenvalue; that part belongs to the residual.
    inflation = np.minimum(_mean_below(values, p) * (1 + p / n), values)
    rest = np.dot(Y @ vectors * (np.sqrt(inflation / values) - 1), vectors.T)
    rest += Y
    scale = np.sqrt(np.maximum(np.einsum("ij,ij->j", rest, rest), _LEAST))
    rest /= scale
    return Split((vectors * np.sqrt(values - inflation)).T, scale, rest)


def _mean_below(top_values: Array, p: int) -> float:
    return max(p - float(top_values.sum()), 1e-12) / (p - len(top_values))


def _strips(Y: Array) -> Iterator[tuple[slice, slice, Array]]:
    """Yield each pair's entry of Y'Y once, in strips with zeros in other places."""
    for start in range(0, Y.shape[1], _STRIP):
        rows, columns = slice(start, start + _STRIP), slice(start, None)
        strip = Y[:, rows].T @ Y[:, columns]
        strip[:, :_STRIP] *= _ABOVE[: len(strip), : len(strip)]
        yield rows, columns, strip


def _most_factors(n: int, p: int) -> int:
    return max(min(_MOST_FACTORS, n // 2 - 2, p // 4), 0)


def _noise_edge(n: int, p: int) -> float:
    """Return the largest eigenvalue that independent columns give."""
    return (1 + (p / n) ** 0.5) ** 2


def factors_above_noise(spectrum: Spectrum, margin: float = 1) -> int:
    """Count the eigenvalues that independent columns would not reach (Horn, 1965)."""
    above = spectrum.values > margin * _noise_edge(*spectrum.Y.shape)
    return min(int(above.sum()), _most_factors(*spectrum.Y.shape))


def survey(split: Split, vectors: Array) -> tuple[int, Array]:
    """Count significant correlations; find the variance along each vector from them.

    A correlation is significant if chance gives a variable only two as large. The
    variance is 0 unless they form small neighbourhoods.
    """
    (n, p), m = split.rest.shape, len(split.loadings)
    # Under independence 1 - r^2 has a beta law. Taking a factor out leaves
    # correlations of order 1/p, however large n is.
    level = np.sqrt(1 - betaincinv(max(n - m - 2, 1) / 2, 0.5, min(2 / p, 1)))
    scaled = (vectors * split.scale[:, None]).astype(np.float32)
    neighbours, images = np.ones(p, dtype=int), scaled / 2
    for rows, columns, strip in _strips(split.rest.astype(np.float32)):
        large = np.abs(strip) > float(max(level, 2 / p))
        neighbours[rows] += large.sum(axis=1, dtype=np.uint16)
        neighbours[columns] += large.sum(axis=0, dtype=np.uint8)
        images[rows] += (strip * large) @ scaled[columns]
    small = neighbours.max() <= _NEIGHBOURS * p
    return int(neighbours.sum()), 2 * small * np.einsum("ij,ij->j", scaled, images)


def factors_needed(spectrum: Spectrum) -> int:
    """Take factors for as long as they make the residual much sparser."""
    n, p = spectrum.Y.shape
    most = min(_most_factors(n, p), len(spectrum.values))
    values, vectors = np.append(spectrum.values, np.zeros(3)), spectrum.vectors(most)
    gaps = -np.diff(np.log(np.maximum(values, 1e-6)))
    best, (count, local) = 0, survey(split_factors(spectrum, 0), vectors)
    for m in range(1, most + 1):
        edge = _mean_below(values[:m], p) * _noise_edge(n, p)
        if values[m - 1] < edge or local[m - 1] > _CAPTURED * values[m - 1]:
            break
        clear = gaps[m - 1] > gaps[m] + gaps[m + 1] + _GAP
        allowed = count - p * (_GROUP_PRICE if clear else _PRICE * (m - best))
        if allowed >= p:
            found = survey(split_factors(spectrum, m), vectors)
            if found[0] <= allowed:
                best, (count, local) = m, found
    return best


def correlation_noise(Y: Array, fitted: int = 0) -> float:
    """Return the standard deviation of a correlation of `Y` whose true value is 0.

    `Y` has unit columns. The centre and each factor count as one `fitted` degree of
    freedom.
    """
    (n, p), squares = Y.shape, np.square(Y)
    # The mean of sum_k y_ki^2 y_kj^2 over all pairs: 1/n if the rows weigh the same.
    pairs = np.square(squares.sum(axis=1)).sum() - np.einsum("ij,ij", squares, squares)
    variance = max(pairs / max(p * (p - 1), 1), 1 / n)
    return float(np.sqrt(min(variance * n / max(n - fitted, 1), 1)))


def estimated_risk(Y: Array, noise: float, rule: str) -> tuple[Array, Array]:
    r"""Return thresholds for Y'Y, and Stein's estimate of the squared error of each.

    For a rule :math:`\eta` and noise :math:`\sigma`, an entry r off the diagonal adds
    :math:`(\eta(r) - r)^2 + \sigma^2(1 - r^2)(2\eta'(r) - 1)`. The entries are
    blurred a little, so that the jump of the hard rule counts too.
    """
    p, width, bins = Y.shape[1], _BIN * noise, round(4 * _HIGHEST / _BIN)
    counts = np.zeros(bins + 1)
    for _, _, strip in _strips((Y / width**0.5).astype(np.float32)):
        sizes = np.minimum(np.abs(strip, out=strip), bins, out=strip).astype(int)
        counts += 2 * np.bincount(sizes.ravel(), minlength=bins + 1)
    counts[0] -= counts.sum() - p * (p - 1)  # the strips' zeros
    counts = gaussian_filter1d(counts, _BLUR / _BIN)
    grid = np.linspace(0, width * (bins + 1), bins + 2)
    edges = grid[: np.flatnonzero(counts).max(initial=0) + 2]
    middles = edges[1:] - width / 2
    t = grid[: round(_HIGHEST / _BIN) + 1, None]
    slopes = np.diff(shrink(edges, t, rule)) / width
    variances = noise**2 * (np.maximum(1 - middles**2, 0) + _BLUR**2)
    terms = (shrink(middles, t, rule) - middles) ** 2 + variances * (2 * slopes - 1)
    return t.ravel(), terms @ counts[: len(middles)]


def choose_threshold(Y: Array, noise: float, rule: str) -> tuple[float, float]:
    """Return the lowest threshold whose risk is near the least, and its risk.

    It leans low because lost entries add up in the spectral norm, while noise cancels.
    """
    thresholds, risks = estimated_risk(Y, noise, rule)
    low = (rule == "hard") & (thresholds < (_USEFUL - _BIN / 2) * noise)
    scores = np.where(low, _HANDICAP * risks, risks)
    chosen = np.argmax(scores <= scores.min() + _SLACK * max(scores.min(), 0))
    return float(thresholds[chosen]), float(risks[chosen])


def threshold_residual(split: Split, t: float, rule: str) -> Array:
    """Return the residual's correlations, thresholded."""
    T = np.eye(len(split.scale), dtype=split.rest.dtype, order="F")
    for rows, columns, strip in _strips(split.rest):
        T.T[rows, columns] += shrink(strip, t, rule)
    return T


def repair(T: Array, rest: Array) -> Array:
    """Raise, in place, the eigenvalues that thresholding has made too small.

    An eigenvalue's floor is the variance that the rows `rest` show along its
    eigenvector, so variables that really are almost collinear stay so. The diagonal
    stays 1. The work is done in the precision of `rest`.
    """
    work = T.astype(rest.dtype, order="F")
    np.fill_diagonal(work, 1 - _SOUND)
    if not get_lapack_funcs("potrf", [work])(work, lower=1, overwrite_a=1, clean=0)[1]:
        return T
    work = T.astype(rest.dtype, copy=False)
    # The faster solver needs two more matrices, so large ones must be of half the size.
    driver = "evd" if rest.itemsize == 4 or len(T) <= 1000 else "evr"
    values, vectors = eigh(work, driver=driver, overwrite_a=True, check_finite=False)
    seen = np.square(rest @ vectors[:, : np.searchsorted(values, _SAFE)]).sum(axis=0)
    floors = np.full(len(T), max(_LEAST, 30 * np.finfo(rest.dtype).eps * values[-1]))
    floors[: len(seen)] = np.clip(seen, floors[0], _SAFE)
    # The nearest eigenvalues that reach their floors and have the same sum.
    vectors *= np.sqrt(floors + project_simplex(values - floors, len(T) - floors.sum()))
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    syrk, room = get_blas_funcs("syrk", [vectors]), T if driver == "evr" else None
    T[:] = syrk(1, vectors, c=room, lower=1, overwrite_c=1)
    return T


def mix(
    T: Array, split: Split, dense: Array, share: float = 0, ridge: float = 0
) -> Array:
    """Turn the residual `T`, in place, into a blend of whole correlation matrices.

    The dense estimate, given by its `Spectrum.root`, gets the `share`, and the
    identity gets the part `ridge` of that.
    """
    T *= (1 - share) * split.scale
    T *= split.scale[:, None]
    syrk = get_blas_funcs("syrk", [T])
    for weight, root in (1 - share, split.loadings), (share * (1 - ridge), dense):
        if weight and len(root):
            syrk(weight, root.T, beta=1, c=T, lower=1, overwrite_c=1)
    np.fill_diagonal(T, 1)
    return T
