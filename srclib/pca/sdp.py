"""The semidefinite relaxation of sparse PCA, with a certificate of its value."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import get_lapack_funcs, qr

from srclib._core.checks import (
    Array,
    check_choice,
    check_count,
    check_number,
    warn_unconverged,
)
from srclib._core.compiled import compiled
from srclib._core.linalg import (
    leading_eigenpairs,
    project_simplex,
    threads_for,
    top_eigenpairs,
)
from srclib._core.operator import Covariance, as_covariance
from srclib.pca.search import search
from srclib.pca.search.power import Direction

#: The largest p for each solver. ADMM then needs about 2 GB.
MAX_FEATURES = {"admm": 5000, "scs": 500}

#: Each ADMM step is lengthened by this factor, which saves a third of the steps.
OVER_RELAXATION = 1.8
# Down to this tolerance ADMM runs in single precision, which is twice as fast.
_SINGLE_TOL = 1e-4
# Eigenvectors followed beyond the current rank, so that the rank can grow.
_SPARE = 6
# ADMM steps between two looks at the gap.
_PERIOD = 5


@dataclass(frozen=True)
class SDPResult:
    """A feasible point of the relaxation, and a proof of how good it is.

    Attributes
    ----------
    matrix : ndarray of shape (p, p)
        The feasible Z.
    value : float
        Its objective.
    dual : ndarray of shape (p, p)
        The symmetric U that gives the bound.
    upper_bound : float
        No feasible matrix has a larger objective.
    n_iter : int
    converged : bool
        Whether the gap between the two is within `tol`.
    """

    matrix: Array
    value: float
    dual: Array
    upper_bound: float
    n_iter: int
    converged: bool

    @cached_property
    def vector(self) -> Array:
        """The leading unit eigenvector of `matrix`; it need not be k-sparse."""
        return leading_eigenpairs(self.matrix)[1][:, 0]


def sdp_relaxation(
    S: ArrayLike | Covariance,
    k: int,
    *,
    tol: float = 1e-3,
    solver: str = "admm",
    max_iter: int = 10_000,
) -> SDPResult:
    r"""Solve the semidefinite relaxation of the best k-sparse component.

    .. math:: \max_Z \operatorname{tr}(SZ) \quad\text{subject to}\quad
              Z \succeq 0,\ \operatorname{tr} Z = 1,\ \sum_{ij} |Z_{ij}| \le k.

    Every symmetric U bounds this maximum, and so the variance of any k-sparse unit
    vector, by :math:`\lambda_{\max}(S - U) + k \max_{ij} |U_{ij}|`. The solution need
    not have rank one, and for a weak spike it usually does not. The result's `vector`
    is the estimate of the spike.

    Parameters
    ----------
    S : symmetric array of shape (p, p), or ImplicitCovariance
        The p x p matrix is formed.
    k : int
        From 1 to p.
    tol : float, default 0.001
        Stop when `upper_bound` exceeds `value` by at most this share of the bound,
        or of the largest entry of `S` in size if that is greater.
    solver : {"admm", "scs"}, default "admm"
        "admm" takes p up to 5000. "scs" takes p up to 500, is much slower, and
        needs cvxpy, which the extra ``srclib[sdp]`` installs.
    max_iter : int, default 10000
        If it runs out there is a `ConvergenceWarning`. The matrix is feasible and
        the bound valid even then, up to rounding.

    References
    ----------
    d'Aspremont, El Ghaoui, Jordan and Lanckriet (2007), "A direct formulation for
    sparse PCA using semidefinite programming", SIAM Review 49. The splitting follows
    Vu, Cho, Lei and Rohe (2013), "Fantope projection and selection", NeurIPS 26.

    Examples
    --------
    >>> result = sdp_relaxation([[2.5, 0, 0], [0, 2, 1], [0, 1, 2]], 2, tol=1e-6)
    >>> round(result.value, 3), round(result.upper_bound, 3)
    (3.0, 3.0)
    >>> (result.vector**2).round(2)
    array([0. , 0.5, 0.5])
    """
    check_choice("solver", solver, MAX_FEATURES)
    tol = check_number("tol", tol, positive=True)
    max_iter = check_count("max_iter", max_iter)
    covariance = as_covariance(S)
    p = len(covariance)
    k = check_count("k", k, 1, p)
    if p > MAX_FEATURES[solver]:
        raise ValueError(
            f"S has p = {p:,} variables; solver={solver!r} takes at most "
            f"{MAX_FEATURES[solver]:,}. sparse_component takes any size."
        )
    scale = float(np.abs(covariance.dense()).max()) or 1.0
    bracket = _Bracket(covariance.dense() / scale, k, tol)
    solve = _solve_admm if solver == "admm" else _solve_scs
    with threads_for(p):
        n_iter = 0 if bracket.closed else solve(bracket, max_iter)
    if not bracket.closed:
        warn_unconverged(
            f"sdp_relaxation stopped after {n_iter} iterations at a relative gap of "
            f"{_gap(bracket.lower, bracket.upper):.2g}, above tol={tol:g}. The matrix "
            "is feasible and the bound valid; raise max_iter or tol."
        )
    return SDPResult(
        bracket.matrix,
        scale * bracket.lower,
        scale * bracket.dual,
        scale * max(bracket.upper, bracket.lower),
        n_iter,
        bracket.closed,
    )


def _gap(lower: float, upper: float) -> float:
    return (upper - lower) / max(abs(upper), 1)


class _Bracket:
    """The best feasible matrix and the best bound seen, whichever solver offers them.

    Entries of S are at most 1 in size.
    """

    def __init__(self, S: Array, k: int, tol: float) -> None:
        self.S, self.k, self.tol = S, k, tol
        # Start from the best single variable, and the U that leaves S - U diagonal.
        self.single = S.diagonal().argmax()
        self.matrix = np.zeros_like(S)
        self.matrix[self.single, self.single] = 1
        self.lower = float(S.diagonal().max())
        self.dual = S.copy()
        self.upper = self.lower + (k - 1) * _level_diagonal(self.dual)

    @property
    def closed(self) -> bool:
        return _gap(self.lower, self.upper) <= self.tol

    def repaired_value(self, value: float, norm: float) -> tuple[float, float]:
        """Return the share of a matrix that a feasible mixture keeps, and its value.

        The best single variable has norm 1, so enough of it brings the norm to k.
        """
        share = (self.k - 1) / max(float(norm) - 1, self.k - 1)
        return share, share * float(value) + (1 - share) * self.S.diagonal().max()

    def offer_factor(self, factor: NDArray) -> None:
        """Make F F' feasible, and keep it if it is best."""
        factor = factor.astype(float)
        factor /= np.linalg.norm(factor)
        Z = factor @ factor.T
        share, value = self.repaired_value(np.vdot(self.S, Z), np.abs(Z).sum())
        if value > self.lower:
            self.lower = float(value)
            np.multiply(Z, share, out=self.matrix)
            self.matrix[self.single, self.single] += 1 - share

    def offer_dual(self, U: Array) -> Array:
        """Keep U if its bound is best, and return the top eigenvectors of S - U."""
        U = (U + U.T) / 2
        largest = _level_diagonal(U)
        values, vectors = top_eigenpairs(self.S - U, min(_SPARE, len(U)))
        bound = float(values[0] + self.k * largest)
        if bound < self.upper:
            self.upper, self.dual = bound, U
        return vectors


def _level_diagonal(U: Array) -> float:
    """Give U its best diagonal, the largest other entry in size, and return that."""
    np.fill_diagonal(U, 0)
    largest = float(max(U.max(), -U.min()))
    np.fill_diagonal(U, largest)
    return largest


def _solve_scs(bracket: _Bracket, max_iter: int) -> int:
    try:
        import cvxpy as cp
    except ImportError as error:
        message = "solver='scs' needs cvxpy: install it, or use solver='admm'."
        raise ImportError(message) from error
    S, k = bracket.S, bracket.k
    Z = cp.Variable(S.shape, symmetric=True)
    semidefinite, sparse = Z >> 0, cp.sum(cp.abs(Z)) <= k
    constraints = [cp.trace(Z) == 1, semidefinite, sparse]
    problem = cp.Problem(cp.Maximize(cp.trace(S @ Z)), constraints)
    # SCS stops on its own residuals, which do not bound the gap: tighten until they do.
    n_iter, eps = 0, bracket.tol
    while n_iter < max_iter and not bracket.closed:
        eps /= 10
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            try:
                problem.solve(cp.SCS, eps=eps, max_iters=max_iter - n_iter)
            except cp.SolverError:
                return max_iter
        n_iter += max(problem.solver_stats.num_iters or 0, 1)
        if Z.value is None:  # stopped so early that SCS has no point to give
            break
        bracket.offer_factor(_simplex_factor(*np.linalg.eigh(Z.value)))
        # At the optimum S - U + (the multiplier of Z >> 0) is a multiple of I.
        U, price = S + semidefinite.dual_value, abs(sparse.dual_value)
        bracket.offer_dual(np.clip(U, -price, price))
    return n_iter


class LowRankProjection:
    """Project slowly changing matrices on the semidefinite ones of trace 1.

    Only the top eigenpairs count. They are followed from call to call in `basis`, so
    each result is feasible, but nearest only as the matrices settle.
    """

    def __init__(self, start: Array, dtype: type, spare: int = _SPARE) -> None:
        self.rng, self.spare = np.random.default_rng(0), spare
        self.basis: NDArray = start.astype(dtype)
        self.eigh = get_lapack_funcs("sygvd", (self.basis,))
        self.widen(self.rng.standard_normal((len(start), spare)))

    def widen(self, vectors: NDArray) -> None:
        """Follow these columns too."""
        columns = np.hstack([self.basis, vectors], dtype=self.basis.dtype)
        self.basis = qr(columns, mode="economic", check_finite=False)[0]

    def factor(self, M: NDArray) -> NDArray:
        """Return F such that F F' is the projection of `M`."""
        rows = np.ascontiguousarray(self.basis.T)
        images = rows @ M
        residuals = images - images @ rows.T @ rows
        _follow(rows, images, residuals, residuals @ M)
        values, rotation, _ = self.eigh(rows @ images.T, rows @ rows.T)
        vectors = (rotation.T @ rows).T
        factor = _simplex_factor(values, vectors)
        wanted = min(len(M), factor.shape[1] + self.spare)
        self.basis = vectors[:, -wanted:]
        if len(values) < wanted:
            extra = self.rng.standard_normal((len(M), wanted - len(values)), M.dtype)
            self.widen(M @ extra)
        return factor


@compiled
def _follow(rows: NDArray, images: NDArray, residuals: NDArray, moved: NDArray) -> None:
    """Move each row to the top eigenvector in the plane of it and its residual.

    `images` and `moved` are the matrix times `rows` and times `residuals`.
    """
    # Residuals can be parallel, or only rounding, so all the steps together stay short.
    floor = 1e-30
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            floor += residuals[i, j] ** 2 + 1e-8 * images[i, j] ** 2
    for i in range(len(rows)):
        own, square, other = 0.0, 1e-30, 0.0
        for j in range(rows.shape[1]):
            own += rows[i, j] * images[i, j]
            square += residuals[i, j] ** 2
            other += residuals[i, j] * moved[i, j]
        half = abs(own - other / square) / 2
        step = 1 / max(half + math.sqrt(half * half + square), math.sqrt(floor))
        for j in range(rows.shape[1]):
            rows[i, j] += step * residuals[i, j]
            images[i, j] += step * moved[i, j]


def _simplex_factor(values: NDArray, vectors: NDArray) -> NDArray:
    """Return F such that F F' is the nearest semidefinite matrix of trace 1.

    The eigenvalues ascend.
    """
    weights = project_simplex(values)
    rank = np.count_nonzero(weights)
    return vectors[:, -rank:] * np.sqrt(weights[-rank:], dtype=vectors.dtype)


def _solve_admm(bracket: _Bracket, max_iter: int) -> int:
    """Split Z (semidefinite, trace 1) from its copy Y (off-diagonal sum k - 1).

    The multiplier of Z = Y is U = penalty * W.
    """
    # The bracket checks every offer in double precision.
    dtype: type = np.float32 if bracket.tol >= _SINGLE_TOL else np.float64
    S: NDArray = bracket.S.astype(dtype, order="C")
    top, start = leading_eigenpairs(bracket.S)
    projection, k = LowRankProjection(start, dtype), bracket.k
    penalty = float(max(top[0] - S.diagonal().mean(), bracket.dual[0, 0]))
    Z, Y, W = np.zeros((3, *S.shape), dtype)
    level, pull, M = 0.0, S / penalty, S / penalty
    for n_iter in range(1, max_iter + 1):
        factor = projection.factor(M)
        np.matmul(factor, factor.T.copy(), out=Z)  # faster than a symmetric product
        level = _sparse_step(Z, Y, W, pull, M, k - 1, level)
        if n_iter % _PERIOD and n_iter < max_iter:
            continue
        value = bracket.repaired_value(np.vdot(S, Z), np.abs(Z, out=M).sum())[1]
        np.subtract(pull, W, out=M)
        price, basis = (k - 1) * penalty * level, projection.basis
        # This is at most the true bound, so it says when computing that is worthwhile.
        estimate = penalty * np.linalg.eigvalsh(basis.T @ M @ basis)[-1] + price
        gap = _gap(max(value, bracket.lower), min(estimate, bracket.upper))
        if gap <= bracket.tol or n_iter == max_iter:
            bracket.offer_factor(factor)
            projection.widen(bracket.offer_dual(penalty * W.astype(float)))
            if bracket.closed:
                break
        # Raise the penalty if infeasibility makes up two thirds of the gap, else lower
        # it; aiming at a half takes an eighth more steps.
        # ADMM converges if the changes have a finite product, so they must fade.
        lagrangian = penalty * np.vdot(M, Z) + price
        ratio = max(lagrangian - value, 1e-15) / max(estimate - lagrangian, 1e-15)
        limit = 1 + 0.5 / (1 + n_iter / 200) ** 2
        change = float(min(max((ratio / 2) ** 0.25, 1 / limit), limit))
        penalty, level = penalty * change, level / change
        W /= change
        np.divide(S, penalty, out=pull)
        M /= change
        M += Y
    return n_iter


@compiled
def _sparse_step(
    Z: NDArray, Y: NDArray, W: NDArray, pull: NDArray, M: NDArray, total: int, t: float
) -> float:
    """Update Y, W and the next matrix to project, M; return the soft threshold.

    The threshold leaves off-diagonal sizes that sum to `total`, and W is what it
    removes. Newton's method finds it to 1% from the last one, `t`; that is exact at a
    fixed point of ADMM.
    """
    p, real = len(Z), Z.dtype.type
    for i in range(p):
        for j in range(p):
            Y[i, j] += real(OVER_RELAXATION) * (Z[i, j] - Y[i, j]) + W[i, j]
            M[i, j] = abs(Y[i, j])
        M[i, i] = 0
    for _ in range(30):
        last, excess, count = real(t), 0.0, 0.0
        for i in range(p):
            row_excess = row_count = real(0)
            for j in range(p):
                above = real(M[i, j] > last)
                row_excess += above * M[i, j]
                row_count += above
            excess, count = excess + row_excess, count + row_count
        t = max(excess - total, 0) / max(count, 1)
        if abs(t - last) <= 0.01 * t:
            break
    for i in range(p):
        for j in range(p):
            removed = real(min(M[i, j], real(t)))
            W[i, j] = removed if Y[i, j] > 0 else -removed
            Y[i, j] -= W[i, j]
            M[i, j] = pull[i, j] + Y[i, j] - W[i, j]
    return t


def rank_one_search(S: Array, k: int) -> Direction:
    r"""Seek the best unit vector w with :math:`\|w\|_1^2 \le k`, for a semidefinite S.

    These w give the feasible matrices :math:`ww^\top` of `sdp_relaxation`. From the
    result of `search`, each step multiplies by `S` and soft-thresholds just enough.
    """
    best = search(S, k)
    while True:
        image = S @ best.vector
        sizes, threshold = np.abs(image) / (np.abs(image).max() or 1), 1.0
        for step in 0.5 ** np.arange(1, 31):  # the ratio of the norms falls with it
            kept = np.maximum(sizes - (threshold - step), 0)
            threshold -= step * (kept.sum() ** 2 <= k * (kept @ kept))
        w = np.copysign(np.maximum(sizes - threshold, 0), image)
        w /= np.linalg.norm(w) or 1
        if (value := float(w @ S @ w)) <= (1 + 1e-6) * best.value:
            return best
        best = Direction(w, value)
