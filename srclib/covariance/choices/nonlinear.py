"""Nonlinear shrinkage of a correlation matrix, with each row left out in turn.

The estimate keeps the sample's eigenvectors, and gives each the variance that a new
row would show along it (Ledoit and Péché, 2011). Chapter 18 derives the formula.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import get_lapack_funcs
from scipy.optimize import isotonic_regression

from srclib._core.checks import Array

# Below this share of the largest, an eigenvalue of a Gram matrix is rounding error.
_ROUNDING = {"float64": 1e-13, "float32": 1e-6}
# The null space is probed this far below the other eigenvalues.
_PROBE = 1e-3


def gram(Y: np.ndarray) -> Array:
    """Return the smaller of Y'Y and YY', which have the same nonzero eigenvalues."""
    return Y.T @ Y if len(Y) > Y.shape[1] else Y @ Y.T


class Spectrum:
    """The nonzero eigenvalues of Y'Y, descending, in the precision of `Y`.

    `centred` says that the rows have lost a degree of freedom to their mean.
    """

    def __init__(self, Y: Array, centred: bool = True) -> None:
        self.Y, self.centred, self._tall = Y, centred, len(Y) > Y.shape[1]
        syevd = get_lapack_funcs("syevd", [Y])
        values, basis, _ = syevd(gram(Y).T, lower=1, overwrite_a=1)
        self._rounding = _ROUNDING[Y.dtype.name] * values[-1]
        rank = np.count_nonzero(values > self._rounding)
        self.values = values[::-1][:rank]
        self._basis = np.ascontiguousarray(basis[:, ::-1][:, :rank])

    def vectors(self, count: int | None = None) -> Array:
        """Return the first `count` eigenvectors of Y'Y, in columns."""
        basis = self._basis[:, :count]
        return basis if self._tall else self.Y.T @ (basis / self.values[:count] ** 0.5)

    @cached_property
    def variances(self) -> Array:
        r"""The variance of a new row along each eigenvector, and last the null space.

        With :math:`h_i(z) = y_i^\top (Y^\top Y - z)^{-1} y_i`, Sherman and Morrison
        give :math:`h_i/(1 - h_i)` for the same form with row i left out. Just above an
        eigenvalue in the complex plane, the imaginary parts of the two weigh the
        directions near it, as the row sees them from inside and outside the sample.
        """
        (n, p), values, rank = self.Y.shape, self.values, len(self.values)
        free = 1 - self.centred / n
        # Ledoit and Wolf's bandwidth: the eigenvalues spread most when n is near p.
        width = 2 * (min(n, p) / max(n, p) ** 2) ** (1 / 3)
        ratios = values / values[:, None]
        real, imaginary = 1 - ratios, width * ratios
        resolvent = np.stack([real, imaginary]) / (free * (real**2 + imaginary**2))
        probe = max(_PROBE * values[-1], 30 * self._rounding)
        inside, outside, left_out = np.zeros(rank), np.zeros(rank), 0.0
        for start in range(0, n, 512):  # each block fits in the cache
            rows = slice(start, start + 512)
            # Each row's share of the variance along each eigenvector.
            shares = np.square(
                self.Y[rows] @ (self._basis / values**0.5)
                if self._tall
                else self._basis[rows]
            )
            real, imaginary = shares @ resolvent
            inside += imaginary.sum(axis=0, dtype=float)
            imaginary /= np.square(1 - real) + np.square(imaginary)
            outside += imaginary.sum(axis=0, dtype=float)
            if rank < p:
                complements = np.maximum(free - shares.sum(axis=1), 0)
                complements += shares @ (probe / (values + probe))
                left_out += np.sum(free / complements - 1)
        variances = values * outside / inside
        null = left_out / ((p - rank) / probe + np.sum(1 / (values + probe)))
        return isotonic_regression(
            np.append(variances, null if rank < p else variances[-1]),
            weights=np.append(np.ones(rank), max(p - rank, 1)),
            increasing=False,
        ).x

    def squared_error(self, noise: float) -> float:
        """Estimate that of the shrunk correlations, if each entry's error was `noise`.

        They are a projection of the truth, so this is a difference of squared norms.
        """
        p, d = self.Y.shape[1], self.variances
        d = np.append(d[:-1], np.full(p - len(self.values), d[-1]))
        return float(
            self.values @ self.values - p * (p - 1) * noise**2 - d @ d / d.mean() ** 2
        )

    def root(self) -> Array:
        """Return rows whose products are the shrunk correlations, off the diagonal."""
        floor = self.variances[-1]
        excess = self.variances[self.variances > floor] - floor
        root = (
            self.vectors(len(excess)).T * np.sqrt(excess, dtype=self.Y.dtype)[:, None]
        )
        root /= np.sqrt(np.einsum("ij,ij->j", root, root) + floor)
        return root

    def rescaled(self) -> "Spectrum":
        """Measure each column in units of what the others cannot predict of it.

        Shrinkage pulls towards equal variance in all directions, which suits the
        columns better in those units: it takes about 0.003 off the loss on real tables.
        """
        floor = self.variances[-1]
        variances = self.variances[self.variances > floor]
        loadings = np.square(self.vectors(len(variances)))
        outside = np.maximum(1 - loadings.sum(axis=1), 0)
        units = np.sqrt(loadings @ (floor / variances) + outside, dtype=self.Y.dtype)
        return Spectrum(self.Y * units, self.centred)
