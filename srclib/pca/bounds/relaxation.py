"""A semidefinite bound on k-sparse variance, for covariances whose signs conflict.

If U has a zero diagonal and abs(U[i, j]) <= d[i] d[j], then every k-sparse x has
x' U x <= (k - 1) sum(d**2 x**2). So the top eigenvalue of S - U + (k - 1) diag(d**2)
bounds the k-sparse variance. With equal d this is the dual of `sdp_relaxation`.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from srclib._core.checks import Array
from srclib._core.linalg import top_eigenpairs
from srclib.pca.bounds.branching import NODE_ENTRIES, Budget
from srclib.pca.sdp import OVER_RELAXATION, LowRankProjection

# ADMM steps from one bound to the next.
_STEPS = 10
# In units of what sparsity adds to a variance. From 3 to 10 the bounds differ little.
_PENALTY = 5
# The rank of the solution can be in the hundreds; with few spares it grows too slowly.
_SPARE = 32


def step_cost(p: int, rank: int = _SPARE) -> float:
    """Return the work of one step, in the matrix entries that `Budget` counts."""
    return 2 * NODE_ENTRIES + p * p * (2 + rank / 32) + rank**2 * (p + rank) / 16


def weighted_bound(S: Array, k: int, U: NDArray, d: NDArray) -> tuple[float, Array]:
    """Return the bound for `d` and the nearest allowed `U`, and its eigenvector."""
    limits = np.outer(d.astype(float), d)
    M = S - np.clip((U + U.T) / 2, -limits, limits)
    np.fill_diagonal(M, S.diagonal() + (k - 1) * limits.diagonal())
    values, vectors = top_eigenpairs(M)
    return float(values[0] + 1e-12 * np.abs(M).sum(axis=1).max()), vectors


def relaxation_bounds(
    S: Array, k: int, value: float, budget: Budget
) -> Iterator[float]:
    """Yield bounds without end, while ADMM improves U and d; k is at least 2.

    `value` is a variance that has been reached. The bounds need not always fall.
    """
    p, shift = len(S), S.diagonal().mean()
    budget.spend(step_cost(p))
    A = S - shift * np.eye(p)
    unit = _PENALTY * (max(value - shift, np.abs(A).max()) or 1)
    A /= unit
    rough = A.astype(np.float32)
    d = np.full(p, (2 * _PENALTY * (k - 1)) ** -0.5, np.float32)
    # Z is semidefinite of trace 1, Y is its sparse copy, and U the multiplier of Z = Y.
    Y, U = np.zeros((2, p, p), np.float32)
    projection = LowRankProjection(weighted_bound(A, k, A, d)[1], np.float32, _SPARE)
    while True:
        for _ in range(_STEPS):
            budget.spend(step_cost(p, projection.basis.shape[1]))
            M = Y + rough - U
            M.flat[:: p + 1] += (k - 1) * d * d
            factor = projection.factor(M)
            Y += OVER_RELAXATION * (factor @ factor.T - Y) + U
            d = _reweight(d, Y, (k - 1) * np.vecdot(factor, factor), k)
            limits = np.outer(d, d)
            U = np.clip(Y, -limits, limits)
            np.fill_diagonal(U, 0)
            Y -= U
        bound, vector = weighted_bound(A, k, U, d)
        projection.widen(vector)
        yield shift + unit * bound


def _reweight(d: NDArray, Y: NDArray, allowed: NDArray, k: int) -> NDArray:
    """Take a Newton step towards the d at which each row of Y has its `allowed` size.

    Only the parts of the entries above d[i] d[j] count, weighted by d[j] / d[i].
    """
    excess = np.maximum(np.abs(Y) - np.outer(d, d), 0)
    np.fill_diagonal(excess, 0)
    curvature = 2 * np.sign(excess) @ (d * d) + allowed + 2 * ((k - 1) * d) ** 2
    return np.maximum(d + (excess @ d - allowed * d) / curvature, d / 2)
