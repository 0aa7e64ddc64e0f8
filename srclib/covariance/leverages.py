r"""The iteration that gives every row the same leverage, as Tyler's equation asks.

With :math:`\Sigma = \sum_i w_i u_i u_i^\top + \rho I`, the leverage of row i is
:math:`h_i = w_i u_i^\top \Sigma^{-1} u_i`. The log-weights minimise the convex function
:math:`\ln\det\Sigma - h^* \sum_i \ln w_i`, whose gradient is :math:`h_i - h^*`, with
:math:`h^* = p / (n(1 + \alpha))`. Every product goes through SciPy's BLAS: NumPy brings
a second pool of threads, and the two slow each other when alternated.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from scipy.linalg.blas import dgemv, dnrm2, dsyrk, sgemm, ssymv, strmm
from scipy.linalg.lapack import dposv, slauum

from srclib._core.checks import Array
from srclib._core.threads import ONE_THREAD

_ANDERSON_DEPTH = 8
# Keeps an extrapolated log-weight from overflowing.
_LONGEST_STEP = 4.0
# Single precision halves a step of this many operations. In a smaller one it saves
# nothing, and its rounding would make a loose solution depend on the order of the rows.
_SINGLE_OPERATIONS = 2e6
# From here on, one step in double precision and `with_shortcut` finish the work.
_SINGLE_RESIDUAL = 4e-4
# Threads slow down the rank update of a matrix this narrow and this tall.
_NARROW, _TALL = 80, 2000


class Leverages(NamedTuple):
    """The values h and 1 - h, ln det Σ up to a constant, and the derivative of h."""

    values: Array
    complements: Array
    log_determinant: float
    #: Maps a change of the log-weights to that of h, to first order.
    derivative: Callable[[Array], Array]


#: Maps weights to leverages, or to None if Σ is singular at this precision.
Evaluator = Callable[[Array], Leverages | None]


def _squared_lengths(rows: NDArray) -> NDArray:
    return np.einsum("ij,ij->i", rows, rows)


def lower_scatter(rows: NDArray, ridge: float = 0) -> NDArray:
    """Return the lower triangle of ``rows.T @ rows``, plus a ridge."""
    n, p = rows.shape
    with ONE_THREAD if p <= _NARROW and n > _TALL else nullcontext():
        scatter = get_blas_funcs("syrk", (rows,))(1.0, rows.T, lower=1)
    scatter.flat[:: p + 1] += ridge
    return scatter


def _from_scatter(rows: NDArray, ridge: float, weights: Array) -> Leverages | None:
    potrf, trtri = get_lapack_funcs(("potrf", "trtri"), (rows,))
    Z = np.einsum("ij,i->ij", rows, np.sqrt(weights, dtype=rows.dtype))
    factor, failed = potrf(lower_scatter(Z, ridge), lower=1, clean=0, overwrite_a=1)
    if failed:
        return None
    log_determinant = 2 * np.log(factor.diagonal(), dtype=float).sum()
    whitener, _ = trtri(factor, lower=1, overwrite_c=1)
    Z = get_blas_funcs("trmm", (Z,))(1.0, whitener, Z.T, lower=1, overwrite_b=1)
    values = _squared_lengths(Z.T).astype(float, copy=False)
    Z = Z.astype(np.float32, copy=False)

    def derivative(move: Array) -> Array:
        work = Z * move.astype(np.float32)
        change = sgemm(2.0, work, Z, trans_b=1)
        change.flat[:: len(Z) + 1] /= 2  # a triangle then gives the quadratic forms
        work[:] = Z
        work = strmm(1.0, change, work, lower=1, overwrite_b=1)
        return values * move - np.einsum("ij,ij->j", work, Z)

    return Leverages(values, 1 - values, log_determinant, derivative)


def _from_gram(cosines: NDArray, ridge: float, weights: Array) -> Leverages | None:
    # With M = UUᵀ + diag(ρ/w), Woodbury's identity gives 1 - hᵢ = (ρ/wᵢ)(M⁻¹)ᵢᵢ.
    # The diagonal of M's factor is handled apart, so that a small h keeps its digits.
    potrf, trtri = get_lapack_funcs(("potrf", "trtri"), (cosines,))
    diagonal = np.diag_indices(len(cosines))
    loads = ridge / weights
    matrix = cosines.copy(order="F")
    matrix[diagonal] = 1 + loads
    factor, failed = potrf(matrix, lower=1, clean=0, overwrite_a=1)
    if failed:
        return None
    pivots = factor[diagonal]
    factor[diagonal] = 0
    unexplained = 1 - _squared_lengths(factor).astype(float)
    if (unexplained + loads).min() <= 0:
        return None
    factor[diagonal] = pivots
    inverse, _ = trtri(factor, lower=1, overwrite_c=1)
    inverse[diagonal] = 0
    later = loads * _squared_lengths(inverse.T)
    values = unexplained / (unexplained + loads) - later
    complements = loads / (unexplained + loads) + later

    @cache
    def couplings() -> NDArray:
        """The squares of the hat matrix off its diagonal, from M⁻¹."""
        inverse[diagonal] = 1 / pivots
        scaled = np.empty_like(inverse, np.float32)
        np.multiply(inverse, np.sqrt(loads), out=scaled)
        hat, _ = slauum(scaled, lower=1, overwrite_c=1)
        hat[diagonal] = 0
        return np.square(hat, out=hat)

    def derivative(move: Array) -> Array:
        return values * complements * move - ssymv(1.0, couplings(), move, lower=1)

    log_determinant = np.log1p(unexplained / loads).sum()
    return Leverages(values, complements, log_determinant, derivative)


def evaluators(rows: Array, ridge: float) -> Callable[[DTypeLike], Evaluator]:
    """Return a maker of evaluators by precision, on the cheaper side: n x n or p x p.

    `rows` must be in C order, and of unit length if `ridge` is above 0.
    """
    n, p = rows.shape
    method: Callable[..., Leverages | None] = _from_scatter
    data = rows
    if ridge and n < 1.5 * p:
        method, data = _from_gram, dsyrk(1.0, rows.T, trans=1, lower=1)
    return lambda dtype: partial(method, data.astype(dtype, copy=False), ridge)


def with_shortcut(evaluate: Evaluator, tol: float) -> Evaluator:
    """Return an evaluator that goes on to first order where that is good to `tol`/10.

    A change of at most d in each log-weight leaves a relative error below 4d² in h.
    The change is small, so single precision is enough for it. This saves a quarter of
    the time of a solution.
    """
    known: Leverages | None = None
    origin = np.empty(0)

    def shortcut(weights: Array) -> Leverages | None:
        nonlocal known, origin
        if (
            known is None
            or 40 * np.square(move := np.log(weights / origin)).max() > tol
        ):
            known = None  # frees its matrices
            known, origin = evaluate(weights), weights
            return known
        change = known.derivative(move)
        rise = np.einsum("i,i", known.values + change / 2, move)
        return known._replace(
            values=known.values + change,
            complements=known.complements - change,
            log_determinant=known.log_determinant + rise,
        )

    return shortcut


class Iterate(NamedTuple):
    """Log-weights, the largest of |h/h* - 1| there, and two ways to go on."""

    log_weights: Array
    residual: float
    objective: float
    logit_step: Array
    leverages: Array


class _Anderson:
    """Mixes the latest steps so as to cancel what they predict of the next one."""

    def __init__(self, n: int) -> None:
        self.step_changes, self.end_changes = np.empty((2, _ANDERSON_DEPTH, n))
        self.count = 0

    def learn(self, move: Array, change: Array) -> None:
        """Note that a move of the log-weights changed the step by `change`."""
        if size := dnrm2(change):
            slot = self.count % _ANDERSON_DEPTH
            np.divide(change, size, out=self.step_changes[slot])
            np.divide(move + change, size, out=self.end_changes[slot])
            self.count += 1

    def move(self, step: Array) -> Array:
        if self.count:
            changes = self.step_changes[: self.count].T
            products = dsyrk(1.0, changes, trans=1)
            products.flat[:: len(products) + 1] += 1e-10  # keeps the system definite
            mixture = dposv(products, dgemv(1.0, changes, step, trans=1))[1]
            step = dgemv(-1.0, self.end_changes[: self.count].T, mixture, 1.0, step)
        return step * (_LONGEST_STEP / max(np.abs(step).max(), _LONGEST_STEP))


def _common_step(share: float, alpha: float) -> float:
    """Return the step for all log-weights together, when rows outnumber columns.

    The leverages then sum to a `share` of p that barely responds to one weight, and
    must reach 1/(1 + alpha): match the odds of that share. At alpha = 0 it is always
    1, and the scale is free. The floor keeps rounding out of the ratio. Without this
    step, a small alpha takes hundreds of iterations.
    """
    if not alpha:
        return 0.0
    floor = 1e-4
    slack = max(1 - share, 0) + floor
    return np.log(slack / (alpha + floor * (1 + alpha)) / share)


def weight_iterates(rows: Array, alpha: float, tol: float) -> Iterator[Iterate]:
    """Yield points of descending objective, until the residual is at most `tol`.

    It also stops if rounding leaves no step to take. The last point is always
    evaluated to double precision, unless the caller stops first.
    """
    n, p = rows.shape
    target = p / (n * (1 + alpha))
    odds = target / (1 - target)
    evaluator = evaluators(rows, alpha / (1 + alpha))
    history = _Anderson(n)

    def visit(evaluate: Evaluator, log_weights: Array) -> Iterate | None:
        found = evaluate(np.exp(log_weights))
        if found is None or not (least := found.values.min()) > 0:
            return None
        # Each weight's own optimum, were the others to stay where they are.
        step = np.log(odds * np.maximum(found.complements, 1e-16) / found.values)
        if n > p:
            step += _common_step(found.values.sum() / p, alpha) - step.sum() / n
        residual = max(found.values.max() / target - 1, 1 - least / target)
        objective = found.log_determinant - target * log_weights.sum()
        return Iterate(log_weights, residual, objective, step, found.values)

    def advance(evaluate: Evaluator, point: Iterate, noise: float) -> Iterate | None:
        move = history.move(point.logit_step)
        new = visit(evaluate, point.log_weights + move)
        if new is None or new.objective > point.objective + noise * min(n, p):
            history.count = 0
            return None
        history.learn(move, new.logit_step - point.logit_step)
        return new

    start = log_weights = np.full(n, np.log(odds))
    if n * p * min(n, p) > _SINGLE_OPERATIONS and odds > 1e-12:
        single = evaluator(np.float32)
        point = visit(single, log_weights)
        for _ in range(2 * _ANDERSON_DEPTH):
            if point is None:
                break
            log_weights = point.log_weights
            if point.residual < max(tol, _SINGLE_RESIDUAL):
                log_weights = log_weights + history.move(point.logit_step)
                break
            yield point
            point = advance(single, point, 1e-6)
        del single

    double = with_shortcut(evaluator(np.float64), tol)
    point = visit(double, log_weights) or visit(double, start)
    while point is not None:
        yield point
        if point.residual <= tol:
            return
        # The talk's step, w h*/h, never raises the objective.
        point = advance(double, point, 1e-12) or visit(
            double, point.log_weights - np.log(point.leverages / target)
        )
