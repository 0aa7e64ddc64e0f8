"""The truncated power iteration, from many starts at once."""

from copy import copy
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from srclib._core.checks import Array
from srclib._core.linalg import Array32, Indices
from srclib._core.operator import Covariance

# Smaller entries, relative to the largest, would give slow subnormal products.
_NEGLIGIBLE = 1e-18
# A run ends when a step adds less than this share to its value, or, if it lags
# behind a goal, less than the second.
_LEAST_GAIN, _LEAST_GAIN_BEHIND = 1e-4, 0.1


@dataclass(frozen=True)
class Direction:
    r"""A sparse unit vector and the variance along it.

    Attributes
    ----------
    vector : ndarray of shape (p,)
        Its largest entry in size is positive.
    value : float
        :math:`v^\top S v`.
    """

    vector: Array
    value: float


def best_on(S: Covariance, support: Indices) -> Direction:
    """Return the unit vector of largest variance that is zero outside `support`."""
    values, vectors = S.eigenpairs(1, support)
    vector = np.zeros(len(S))
    vector[support] = vectors[:, 0]
    return Direction(vector, float(values[0]))


def largest_entries(vectors: NDArray, k: int) -> Indices:
    """Return the sorted positions of the k largest entries in size, row by row."""
    return np.sort(np.argpartition(np.abs(vectors), -k)[..., -k:])


class CovarianceMinusNoise:
    """The matrix (S - noise I) / unit, in single precision, applied to rows.

    Single precision is twice as fast and only ever chooses supports: `best_on`
    computes what is reported.
    """

    def __init__(self, S: Covariance, noise: float) -> None:
        self.S, self.unit = S.single
        self.noise = float(noise / self.unit)
        self.diagonal = ((S.diagonal - noise) / self.unit).astype(np.float32)

    def restricted(self, indices: Indices) -> "CovarianceMinusNoise":
        """Return the block on the sorted `indices`, in the same units."""
        if len(indices) == len(self.diagonal):
            return self
        part = copy(self)
        part.S, part.diagonal = self.S.restricted(indices), self.diagonal[indices]
        return part

    def rows(self, indices: Indices) -> Array32:
        """Return the given rows."""
        rows = self.S.rows(indices).astype(np.float32, copy=False)
        rows[np.arange(len(indices)), indices] = self.diagonal[indices]
        return rows

    def image(self, vector: Array) -> Array:
        """Multiply a vector by S itself, in its own units."""
        return (self.S @ vector.astype(np.float32)).astype(float) * self.unit

    def times(self, vectors: Array32) -> Array32:
        """Multiply each row of `vectors`."""
        products = (self.S @ vectors.T).T.astype(np.float32, copy=False)
        products -= self.noise * vectors
        return products

    def times_sparse(self, supports: Indices, loadings: Array32) -> Array32:
        """Multiply the vectors whose nonzero entries are `loadings`, at `supports`."""
        products = self.S.times_sparse(supports, loadings)
        products[np.arange(len(supports))[:, None], supports] -= self.noise * loadings
        return products.astype(np.float32, copy=False)


@dataclass(frozen=True)
class Runs:
    """Where each run of the iteration ended, in the order of the starts."""

    supports: Indices
    loadings: Array32
    #: In the units of `CovarianceMinusNoise`.
    values: Array32

    def __add__(self, other: "Runs") -> "Runs":
        return Runs(
            np.vstack([self.supports, other.supports]),
            np.vstack([self.loadings, other.loadings]),
            np.hstack([self.values, other.values]),
        )

    def best(self, count: int) -> "Runs":
        """Return the best runs that differ in support, the best of all first."""
        distinct: dict[bytes, int] = {}
        for i in np.argsort(-self.values, kind="stable").tolist():
            distinct.setdefault(self.supports[i].tobytes(), i)
            if len(distinct) == count:
                break
        kept = list(distinct.values())
        return Runs(self.supports[kept], self.loadings[kept], self.values[kept])

    def vectors(self, p: int) -> Array32:
        """Return the ends as dense rows."""
        vectors = np.zeros((len(self.values), p), np.float32)
        np.put_along_axis(vectors, self.supports, self.loadings, 1)
        return vectors


def _truncate(vectors: NDArray, k: int) -> tuple[Indices, Array32]:
    supports = largest_entries(vectors, k)
    loadings = vectors[np.arange(len(vectors))[:, None], supports]
    loadings[~loadings.any(axis=1)] = 1
    loadings /= np.abs(loadings).max(axis=1, keepdims=True)
    loadings[np.abs(loadings) < _NEGLIGIBLE] = 0
    loadings /= np.sqrt(np.einsum("ij,ij->i", loadings, loadings))[:, None]
    return supports, loadings.astype(np.float32, copy=False)


def truncated_power(
    A: CovarianceMinusNoise,
    starts: NDArray,
    k: int,
    *,
    goal: float = np.inf,
    lead: float = -np.inf,
    max_iter: int = 20,
) -> Runs:
    """From each row of `starts`, keep k entries and multiply by `A`, again and again.

    A run ends at its best point, once its value stops rising. Runs that reach the
    same support go on as one. Once a run has passed `goal`, or an earlier run's
    value `lead` has, those still below it must rise quickly to go on.
    """
    supports, loadings = _truncate(starts, k)
    ends = Runs(supports, loadings, np.full(len(starts), -np.inf, np.float32))
    active, leaders = np.arange(len(starts)), np.arange(len(starts))
    for _ in range(max_iter):
        products = A.times_sparse(supports, loadings)
        values = (products[np.arange(len(active))[:, None], supports] * loadings).sum(1)
        gains = values - ends.values[active]
        better = gains > 0
        ends.supports[active[better]] = supports[better]
        ends.loadings[active[better]] = loadings[better]
        ends.values[active[better]] = values[better]
        behind = (values < goal) & (max(ends.values.max(), lead) > goal)
        least = np.where(behind, _LEAST_GAIN_BEHIND, _LEAST_GAIN)
        rising = gains > least * np.abs(values)
        if not rising.any():
            break
        supports, loadings = _truncate(products[rising], k)
        active = active[rising]
        # The best run on a support leads the others.
        keys, first = [support.tobytes() for support in supports], dict[bytes, int]()
        heads = np.empty(len(keys), np.intp)
        for i in np.argsort(-values[rising], kind="stable").tolist():
            heads[i] = first.setdefault(keys[i], i)
        leaders[active] = active[heads]
        leaders = leaders[leaders]
        kept = heads == np.arange(len(heads))
        supports, loadings, active = supports[kept], loadings[kept], active[kept]
    return Runs(ends.supports[leaders], ends.loadings[leaders], ends.values[leaders])
