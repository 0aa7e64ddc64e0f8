"""Tyler's estimator of shape, plain, regularized and thresholded."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import cholesky, solve_triangular

from srclib._core.checks import (
    Array,
    check_choice,
    check_count,
    check_data,
    check_dense_size,
    check_number,
    warn_unconverged,
)
from srclib._core.linalg import mirror_lower, unit_rows
from srclib._core.progress import obeys_progress
from srclib.covariance.thresholding import MAX_BYTES, RULES
from srclib.covariance.tyler.leverages import lower_scatter
from srclib.covariance.tyler.weights import Subspace, no_solution, solve_weights


@dataclass(frozen=True)
class TylerResult:
    r"""A solution :math:`\hat\Sigma = \sum_i w_i u_i u_i^\top + \rho I` of `tyler`.

    Attributes
    ----------
    weights : ndarray of shape (n,)
        The :math:`w_i`; 0 for a row of zeros.
    directions : ndarray of shape (n, p)
        The unit rows :math:`u_i`.
    ridge : float
        :math:`\rho = \alpha / (1 + \alpha)`.
    residuals : tuple of float
        At each step, the largest of :math:`|h_i/h^* - 1|`. This bounds the relative
        error in the fixed-point equation, in the spectral norm, to first order.
    converged : bool
    """

    weights: Array = field(repr=False)
    directions: Array = field(repr=False)
    ridge: float
    residuals: tuple[float, ...] = field(repr=False)
    converged: bool

    @property
    def n_iter(self) -> int:
        """The number of steps."""
        return len(self.residuals)

    @property
    def residual(self) -> float:
        """The last of the residuals."""
        return self.residuals[-1]

    @property
    def factor(self) -> Array:
        r"""The n x p matrix Y for which :math:`Y^\top Y` is `shape_matrix`."""
        shares = self.weights / self.weights.sum()
        return self.directions * np.sqrt(self.directions.shape[1] * shares)[:, None]

    @cached_property
    def shape_matrix(self) -> Array:
        """The estimate of shape: the ridge removed, and the trace set to p."""
        return self._scatter(self.directions.shape[1] / self.weights.sum(), 0)

    @cached_property
    def matrix(self) -> Array:
        """The fixed point itself, which has trace 1 when alpha is 0."""
        return self._scatter(1, self.ridge)

    def _scatter(self, scale: float, ridge: float) -> Array:
        check_dense_size(self.directions.shape[1])
        return mirror_lower(lower_scatter(self.directions, scale * self.weights, ridge))


def _directions(X: ArrayLike) -> tuple[Array, Array, np.ndarray]:
    directions = np.ascontiguousarray(unit_rows(check_data(X)))
    nonzero = np.einsum("ij,ij->i", directions, directions) > 0
    if not nonzero.any():
        raise ValueError("X has only rows of zeros, which have no direction.")
    return directions, directions if nonzero.all() else directions[nonzero], nonzero


def tyler(
    X: ArrayLike, alpha: float = 0.0, *, tol: float = 1e-8, max_iter: int = 500
) -> TylerResult:
    r"""Solve for Tyler's estimator of shape, regularized if `alpha` is above 0.

    .. math:: \hat\Sigma = \frac{1}{1+\alpha}\,\frac pn \sum_i
              \frac{x_i x_i^\top}{x_i^\top \hat\Sigma^{-1} x_i}
              + \frac{\alpha}{1+\alpha} I

    The solver works on the n weights, and forms no p x p matrix for wide data until
    `matrix` or `shape_matrix` is read. Rows of zeros are left out, also from n.

    Parameters
    ----------
    X : array of shape (n, p)
        Taken as centred. Only the direction of each row matters.
    alpha : float, default 0
        It must exceed p/n - 1, and more if rows repeat or crowd into a subspace
        (to within an angle of 1e-6).
    tol : float, default 1e-8
        Bound on the residual; see `TylerResult`.
    max_iter : int, default 500

    Raises
    ------
    ValueError
        If there is no solution. The message gives an `alpha` that has one.

    References
    ----------
    Tyler (1987), "A distribution-free M-estimator of multivariate scatter". Sun, Babu
    and Palomar (2014), "Regularized Tyler's scatter estimator: existence, uniqueness,
    and algorithms".

    Examples
    --------
    >>> from srclib.models import ar1_shape, sample_elliptical
    >>> X = sample_elliptical(5000, ar1_shape(2), "cauchy", random_state=0)
    >>> tyler(X).shape_matrix.round(1)
    array([[1. , 0.7],
           [0.7, 1. ]])
    """
    alpha, tol = check_number("alpha", alpha), check_number("tol", tol, positive=True)
    max_iter = check_count("max_iter", max_iter)
    directions, rows, nonzero = _directions(X)
    outcome = solve_weights(rows, alpha, tol, max_iter)
    if isinstance(outcome, Subspace):
        raise no_solution(rows, alpha, outcome)
    log_weights, residuals = outcome
    converged = residuals[-1] <= tol
    if not converged:
        warn_unconverged(
            f"tyler stopped after {len(residuals)} steps at a residual of "
            f"{residuals[-1]:.1e}, above tol={tol:g}. Raise max_iter or alpha."
        )
    weights = np.zeros(len(directions))
    weights[nonzero] = np.exp(log_weights)
    if not alpha:
        weights /= weights.sum()
    ridge = alpha / (1 + alpha)
    return TylerResult(weights, directions, ridge, tuple(residuals), converged)


def tyler_iterates(X: ArrayLike, alpha: float = 0.0) -> Iterator[Array]:
    r"""Yield the matrices of the talk's iteration, from the identity, without end.

    Each is the right side of the equation in `tyler` at the one before, scaled to
    trace 1 when `alpha` is 0. It is here to be read and compared with; it does not
    check that a solution exists.

    Examples
    --------
    >>> from itertools import islice
    >>> X = np.random.default_rng(0).standard_normal((20, 3))
    >>> *_, last = islice(tyler_iterates(X, 1), 50)
    >>> np.allclose(last, tyler(X, 1).matrix)
    True
    """
    alpha = check_number("alpha", alpha)
    _, rows, _ = _directions(X)
    n, p = rows.shape
    check_dense_size(p)
    matrix = np.eye(p) if alpha else np.eye(p) / p
    while True:
        yield matrix
        whitened = solve_triangular(cholesky(matrix, lower=True), rows.T, lower=True)
        weighted = rows / np.linalg.norm(whitened, axis=0)[:, None]
        matrix = (p / n * (weighted.T @ weighted) + alpha * np.eye(p)) / (1 + alpha)
        if not alpha:
            matrix /= np.trace(matrix)


@obeys_progress
def thresholded_tyler(
    X: ArrayLike,
    alpha: float,
    t: float,
    *,
    rule: str = "hard",
    max_bytes: float = MAX_BYTES,
    n_jobs: int | None = -1,
    progress: bool = True,
) -> sparse.csr_array:
    r"""Return the talk's estimator of a sparse shape matrix, as a sparse array.

    .. math:: \hat S_p = \tau_t\left(p\,\frac{\hat\Sigma(\alpha) - \rho I}
              {\operatorname{tr}(\hat\Sigma(\alpha) - \rho I)}\right),
              \qquad \rho = \frac{\alpha}{1+\alpha}

    It is built in tiles, so no dense p x p matrix is formed. It need not be positive
    definite. `SparseCovariance` chooses the centre, `alpha` and `t` from the data.

    Parameters
    ----------
    X : array of shape (n, p)
        Taken as centred.
    alpha : float
        As in `tyler`.
    t, rule
        As in `threshold`.
    max_bytes, n_jobs
        As in `sparse_correlation`.
    progress : bool, default True
        Show a bar once the work has taken two seconds.

    References
    ----------
    Goes, Lerman and Nadler (2020), "Robust sparse covariance estimation by
    thresholding Tyler's M-estimator".

    Examples
    --------
    >>> from srclib.models import ar1_shape, sample_elliptical
    >>> X = sample_elliptical(5000, ar1_shape(3, 0.4), "cauchy", random_state=0)
    >>> thresholded_tyler(X, 0.1, 0.3).toarray().round(1)
    array([[1. , 0.4, 0. ],
           [0.4, 1. , 0.4],
           [0. , 0.4, 1. ]])
    """
    check_choice("rule", rule, RULES)
    t = check_number("t", t)
    factor = tyler(X, alpha).factor
    from srclib.covariance.tiles import thresholded_gram  # loads Numba

    return thresholded_gram(factor, 1, t, rule, max_bytes, n_jobs)
