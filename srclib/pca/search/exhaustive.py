"""The best k-sparse component, found by going through every support."""

import math

import numpy as np
from numpy.typing import ArrayLike

from srclib._core.checks import Array, check_count
from srclib._core.compiled import compiled
from srclib._core.linalg import Indices
from srclib._core.operator import Covariance, as_covariance
from srclib.pca.search.power import Direction, best_on

#: The most entries, over all k x k blocks, that a search may have to look at.
MAX_BLOCK_ENTRIES = 10**9


def exhaustive_search(S: ArrayLike | Covariance, k: int) -> Direction:
    r"""Maximise :math:`v^\top S v` over unit vectors with at most k nonzero entries.

    The maximum is that of :math:`\lambda_{\max}(S_I)` over all sets I of k variables.
    Every set is visited, so :math:`\binom pk k^2` may be at most :math:`10^9`: that
    is p up to 874 for k = 3, 198 for k = 4, 88 for k = 5 and 27 for k = 10.
    `sparse_component` takes larger problems. Of sets that tie, any one may be chosen.

    Parameters
    ----------
    S : symmetric array of shape (p, p), or ImplicitCovariance
    k : int
        From 1 to p.

    Examples
    --------
    >>> result = exhaustive_search([[2.5, 0, 0], [0, 2, 1], [0, 1, 2]], 2)
    >>> result.vector.round(2), round(result.value, 6)
    (array([0.  , 0.71, 0.71]), 3.0)
    """
    covariance = as_covariance(S)
    p = len(covariance)
    k = check_count("k", k, 1, p)
    entries = math.comb(p, k) * k * k
    if entries > MAX_BLOCK_ENTRIES:
        raise ValueError(
            f"k={k} is not allowed for p={p}: there are about "
            f"10^{math.log10(math.comb(p, k)):.1f} supports, and the limit for this k "
            f"is {MAX_BLOCK_ENTRIES // k**2:,}. sparse_component takes any size."
        )
    # Large variances come first, since good supports then tend to be met early.
    order = np.argsort(-covariance.diagonal, kind="stable")
    best = np.arange(k)
    if 1 < k < p:
        # A shift and a scale leave the answer as it is, and set the size of rounding.
        A = covariance.dense()[order[:, None], order]
        np.fill_diagonal(A, A.diagonal() - A[0, 0])
        A /= np.abs(A).max() or 1
        support, level = best.copy(), -np.inf
        while _next_above(A, level, support, *np.empty((2, k, p))):
            value = np.linalg.eigvalsh(A[support[:, None], support])[-1]
            best, level = support.copy(), max(level, value) + 1e-15 * k * k
    return best_on(covariance, np.sort(order[best]))


@compiled
def _next_above(
    A: Array, level: float, support: Indices, factor: Array, pivots: Array
) -> bool:
    """Advance `support`, in dictionary order, until its top eigenvalue reaches `level`.

    Below it, the block of ``level * I - A`` has a Cholesky factor. Supports that begin
    alike share its first rows, so the last variable takes only one comparison.
    """
    k, p = factor.shape
    for i in range(p):
        pivots[0, i] = level - A[i, i]
    depth = 0
    while True:
        j = support[depth]
        if pivots[depth, j] <= 0:
            return True
        if depth < k - 1:
            scale = 1 / math.sqrt(pivots[depth, j])
            for i in range(j + 1, p):
                entry = -A[j, i]
                for row in range(depth):
                    entry -= factor[row, j] * factor[row, i]
                factor[depth, i] = entry * scale
                pivots[depth + 1, i] = pivots[depth, i] - factor[depth, i] ** 2
            depth += 1
            continue
        while support[depth] == p - k + depth:
            if (depth := depth - 1) < 0:
                return False
        support[depth] += 1
        for later in range(depth + 1, k):
            support[later] = support[later - 1] + 1
