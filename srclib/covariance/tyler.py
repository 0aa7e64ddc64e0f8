"""Tyler's estimator of shape: plain, regularized and thresholded, and its limit.

There is a solution unless a proper subspace of dimension d holds m of the n rows with
alpha <= mp/(nd) - 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import cholesky, qr, solve_triangular
from scipy.linalg.blas import dger
from scipy.linalg.lapack import spotrf

from srclib._core.checks import (
    Array,
    check_choice,
    check_count,
    check_data,
    check_dense_size,
    check_matrix,
    check_number,
    warn_unconverged,
)
from srclib._core.linalg import mirror_lower, unit_rows
from srclib._core.progress import obeys_progress
from srclib.covariance.leverages import lower_scatter, weight_iterates
from srclib.covariance.thresholding import MAX_BYTES, RULES
from srclib.covariance.tiles import thresholded_gram

# Log-weights that have moved this far are a sign that there is no solution.
_RUNAWAY = 10.0
# A unit row this near to a subspace lies in it. A solution that rested on less would
# have a condition number beyond double precision.
_IN_SUBSPACE = 1e-6
# An alpha that differs from a bound by rounding alone is on it.
_TIE = 1e-12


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
        rows = np.einsum("ij,i->ij", self.directions, np.sqrt(scale * self.weights))
        return mirror_lower(lower_scatter(rows, ridge))


def _directions(X: ArrayLike) -> tuple[Array, np.ndarray]:
    """Return the unit rows, and mark those that are not zero."""
    with np.errstate(invalid="ignore"):
        directions = unit_rows(check_matrix(X))
    if np.isnan(directions[:, 0]).any():  # a bad cell spoils its whole row
        check_data(X)
    nonzero = directions[:, 0] != 0
    nonzero[~nonzero] = directions[~nonzero].any(axis=1)
    if not nonzero.any():
        raise ValueError("X has only rows of zeros, which have no direction.")
    return directions, nonzero


class Subspace(NamedTuple):
    """A subspace, known by its dimension and the count of rows that lie in it."""

    n_rows: int
    dimension: int

    def alpha_bound(self, n: int, p: int) -> float:
        """Return the value that alpha must exceed for these rows."""
        return self.n_rows * p / (n * self.dimension) - 1


def _to_blame(rows: Array, log_weights: Array, alpha: float) -> Subspace | None:
    """Return the most crowded subspace of the heaviest rows, if it rules `alpha` out.

    When no solution exists, the weights of the rows to blame grow fastest.
    """
    n, p = rows.shape
    rest = unit_rows(rows[np.argsort(-log_weights, kind="stable")])
    if p > n:
        rest = np.ascontiguousarray(qr(rest.T, mode="raw", overwrite_a=True)[1].T)
    subspaces = []
    for dimension in range(1, min(n, p - 1) + 1):
        direction = rest[0] / np.linalg.norm(rest[0])
        rest = rest[1:]
        if len(rest):
            along = np.einsum("ij,j->i", rest, direction)
            rest = dger(-1.0, direction, along, a=rest.T, overwrite_a=1).T
            outside = np.einsum("ij,ij->i", rest, rest) > _IN_SUBSPACE**2
            rest = rest if outside.all() else rest[outside]
        subspaces.append(Subspace(n - len(rest), dimension))
        if not len(rest):
            break
    worst = max(subspaces, key=lambda space: space.alpha_bound(n, p), default=None)
    return worst if worst and worst.alpha_bound(n, p) >= alpha - _TIE else None


def _well_conditioned(rows: Array) -> Array | Subspace:
    """Change coordinates if that saves digits; at alpha = 0 no weight changes."""
    n, p = rows.shape
    sample = rows[:: max(1, n // (10 * p))].astype(np.float32)
    factor, failed = spotrf(lower_scatter(sample), lower=1)
    if not failed and factor.diagonal().min() > 0.01 * factor.diagonal().max():
        return rows
    basis, triangle, _ = qr(unit_rows(rows.T).T, mode="economic", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > _IN_SUBSPACE)
    if rank < p:
        return Subspace(n, int(rank))
    return np.ascontiguousarray(basis)


def _solve(
    rows: Array, alpha: float, tol: float, max_iter: int
) -> tuple[Array, list[float]] | Subspace:
    """Return log-weights and all residuals, or rows that rule a solution out."""
    n, p = rows.shape
    if p / n - 1 >= alpha - _TIE:
        return Subspace(n, n)
    if not alpha:
        prepared = _well_conditioned(rows)
        if isinstance(prepared, Subspace):
            return prepared
        rows = prepared

    residuals: list[float] = []
    start = log_weights = np.zeros(n)
    reach = _RUNAWAY
    for point in islice(weight_iterates(rows, alpha, tol), max_iter):
        log_weights = point.log_weights
        if not residuals:
            start = log_weights
        residuals.append(float(point.residual))
        if point.residual <= tol:
            return log_weights, residuals
        travelled = np.abs(log_weights - start).max()
        if travelled > reach:
            if subspace := _to_blame(rows, log_weights, alpha):
                return subspace
            reach = travelled + _RUNAWAY / 2
    return _to_blame(rows, log_weights, alpha) or (log_weights, residuals or [np.inf])


def _no_solution(rows: Array, alpha: float, subspace: Subspace) -> ValueError:
    """Return the error that names the rows to blame, and an alpha that would do."""
    n, p = rows.shape
    # A denser subspace may hide behind this one, so try the alpha that is offered.
    while True:
        bound = subspace.alpha_bound(n, p)
        enough = float(f"{1.1 * bound + 0.1:.3g}")
        outcome = _solve(rows, enough, tol=1e-6, max_iter=500)
        if not isinstance(outcome, Subspace):
            break
        subspace = outcome
    return ValueError(
        f"alpha={alpha:g} gives Tyler's equation no unique solution: "
        f"{subspace.n_rows} of the {n} nonzero rows lie in a subspace of dimension "
        f"{subspace.dimension}, out of {p}. alpha must exceed {bound:.6g}; "
        f"alpha={enough:g} would do."
    )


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
    directions, nonzero = _directions(X)
    rows = np.ascontiguousarray(directions if nonzero.all() else directions[nonzero])
    outcome = _solve(rows, alpha, tol, max_iter)
    if isinstance(outcome, Subspace):
        raise _no_solution(rows, alpha, outcome)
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
    directions, nonzero = _directions(X)
    rows = directions[nonzero]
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
    return thresholded_gram(tyler(X, alpha).factor, 1, t, rule, max_bytes, n_jobs)


@obeys_progress
def thresholded_signs(
    X: ArrayLike, t: float, *, progress: bool = True
) -> sparse.csr_array:
    r"""Return the thresholded spatial-sign covariance, as a sparse array.

    .. math:: \tau_t\left(\frac pn\sum_i u_i u_i^\top\right),
              \qquad u_i = \frac{x_i}{\|x_i\|}

    It is the limit of `thresholded_tyler` as `alpha` grows, and is built in tiles in
    the same way. It understates a factor that holds a sizeable share of the trace,
    and need not be positive definite.

    Parameters
    ----------
    X : array of shape (n, p)
        Taken as centred. Rows of zeros are left out, also from n.
    t : float
        The hard threshold for the entries off the diagonal.
    progress : bool, default True
        Show a bar once the work has taken two seconds.

    References
    ----------
    Visuri, Koivunen and Oja (2000), "Sign and rank covariance matrices".

    Examples
    --------
    >>> thresholded_signs([[3, 4], [0, 1]], 0.5).toarray().round(2)
    array([[0.36, 0.  ],
           [0.  , 1.64]])
    """
    t = check_number("t", t)
    signs, nonzero = _directions(X)
    scale = signs.shape[1] / np.count_nonzero(nonzero)
    return thresholded_gram(signs, scale, t, "hard", MAX_BYTES, -1)
