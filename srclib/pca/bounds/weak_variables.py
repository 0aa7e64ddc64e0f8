"""What weak variables can add to a sparse component, so that a search can skip them.

Chapter 15 proves the two bounds: a variable adds no more than its covariances allow,
and, in a semidefinite matrix, no more than its own variance.
"""

from dataclasses import dataclass

import numpy as np

from srclib._core.checks import Array
from srclib._core.linalg import Indices
from srclib._core.operator import Covariance
from srclib.pca.bounds.branching import Budget, largest

# Rows are read 4 MB at a time.
_TILE_ENTRIES = 2**19


def row_norms(S: Covariance, k: int, budget: Budget) -> Array:
    """Return the length of each row's m largest off-diagonal entries, for m below k.

    The shape is (k, p).
    """
    p = len(S)
    norms = np.zeros((k, p))
    count = min(k, p) - 1
    height = max(16, _TILE_ENTRIES // p)
    for start in range(0, p if count else 0, height):
        tile = np.arange(start, min(start + height, p))
        budget.spend(0)
        sizes = np.abs(S.rows(tile))
        sizes[tile - start, tile] = 0
        descending = np.sort(largest(sizes, count))[:, ::-1]
        # Squares would overflow or vanish at extreme scales.
        norms[1 : count + 1, tile] = np.hypot.accumulate(descending, axis=1).T
    norms[count + 1 :] = norms[count]
    return norms


def bordered(bound: float, norms: Array, variances: Array) -> Array:
    """Return the top eigenvalue of each matrix [[bound, norm], [norm, variance]]."""
    return bound / 2 + variances / 2 + np.hypot(bound / 2 - variances / 2, norms)


@dataclass(frozen=True)
class WeakVariables:
    """The variables outside the core that branch and bound works on.

    Those in the pool have `variances` and row `norms` within it. Those outside the
    pool have a variance of at most `outside`.
    """

    variances: Array
    norms: Array
    outside: float

    def without(self, core: Indices) -> "WeakVariables":
        """Return the variables that are left when `core` is taken out."""
        rest = np.delete(np.arange(len(self.variances)), core)
        return WeakVariables(self.variances[rest], self.norms[:, rest], self.outside)

    def bound(self, core_bounds: Array) -> float:
        """Bound the k-sparse variance, from the core's bounds at sizes 1 to k."""
        bound = self.variances.max(initial=core_bounds[0])
        for core_bound, norms in zip(core_bounds[1:], self.norms[1:], strict=True):
            least = max(core_bound, bound + self.outside)
            bound = bordered(bound, norms, self.variances).max(initial=least)
        return float(bound)

    def levels(self, level: float) -> Array | None:
        """Invert `bound`: the core's bounds that would give `level`, if any would."""
        levels = [level]
        for norms in self.norms[:0:-1]:
            room = levels[-1] - self.variances
            if (room <= 0).any():
                return None
            levels.append(levels[-1] - (norms / room * norms).max(initial=self.outside))
        return None if (self.variances > levels[-1]).any() else np.array(levels[::-1])
