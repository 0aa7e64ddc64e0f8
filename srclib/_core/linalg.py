"""Linear algebra shared by the solvers."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh
from scipy.linalg.blas import dsymv
from scipy.linalg.lapack import dsyevr
from scipy.sparse.linalg import LinearOperator, eigsh

from srclib._core.checks import Array
from srclib._core.threads import ONE_THREAD

Indices = NDArray[np.intp]
Array32 = NDArray[np.float32]

# Below this order a dense eigensolver beats Lanczos.
_LANCZOS_ORDER = 250
_SAFE_SQUARES = (1e-200, 1e200)


def fix_signs(vectors: Array) -> Array:
    """Flip a vector, or each column, so that its largest entry in size is positive."""
    columns = vectors.reshape(len(vectors), -1)
    largest = columns[np.abs(columns).argmax(axis=0), np.arange(columns.shape[1])]
    return np.where(largest < 0, -1.0, 1.0) * vectors + 0.0


def threads_for(order: int) -> AbstractContextManager:
    """Keep SciPy's threads asleep for a matrix too small to repay waking them.

    NumPy has a pool of its own, which keeps the cores busy after each product.
    """
    return ONE_THREAD if 32 < order < 700 else nullcontext()


def lanczos(
    multiply: Callable[[Array], Array],
    p: int,
    m: int = 1,
    which: str = "LA",
    tol: float = 1e-10,
) -> tuple[Array, Array]:
    """Return m extreme eigenpairs, descending, of a matrix known by its products."""
    start = np.random.default_rng(0).standard_normal(p)
    # ARPACK's tolerance turns absolute for small eigenvalues, so bring them near 1.
    if not (scale := np.abs(multiply(start)).max()):
        return np.zeros(m), np.eye(p, m)
    scaled = LinearOperator((p, p), lambda v: multiply(v) / scale, dtype=float)
    with threads_for(p):
        values, vectors = eigsh(scaled, m, which=which, v0=start, tol=tol)
    return scale * values[::-1], fix_signs(vectors[:, ::-1])


def _symmetric_product(S: Array) -> Callable[[Array], Array]:
    # One triangle is read, in SciPy's BLAS like the rest of ARPACK's work.
    return partial(dsymv, 1, np.asfortranarray(S.T if S.flags.c_contiguous else S))


def top_eigenpairs(S: Array, m: int = 1) -> tuple[Array, Array]:
    """Return the m largest eigenvalues of `S`, descending, and their column vectors.

    LAPACK computes them, so the values can be used in a bound.
    """
    p = len(S)
    with threads_for(p):
        # Called directly, since SciPy's checks take longer than a small block does.
        values, vectors, found, _, failed = dsyevr(
            S, lower=1, range="I", il=p - m + 1, iu=p
        )
        values = values[:found]
        if failed or found != m:  # bisection can fail on tightly clustered eigenvalues
            values, vectors = eigh(S, driver="evd", check_finite=False)
    return values[::-1][:m], fix_signs(vectors[:, ::-1][:, :m])


def leading_eigenpairs(S: Array, m: int = 1) -> tuple[Array, Array]:
    """Like `top_eigenpairs`, by Lanczos where that is faster; not for bounds."""
    if len(S) < max(_LANCZOS_ORDER, 30 * m):
        return top_eigenpairs(S, m)
    return lanczos(_symmetric_product(S), len(S), m)


def spectral_norm(S: Array) -> float:
    """Return the largest eigenvalue in size of a symmetric matrix."""
    if len(S) < _LANCZOS_ORDER:
        return float(np.abs(np.linalg.eigvalsh(S)).max())
    # The error of an eigenvalue is about the square of this residual.
    return float(abs(lanczos(_symmetric_product(S), len(S), 1, "LM", 1e-7)[0][0]))


def project_simplex(values: Array, total: float = 1.0) -> Array:
    """Return the nearest vector whose entries are at least 0 and sum to `total`."""
    shifted = values - values.max()  # keeps the differences of large values accurate
    descending = np.sort(shifted)[::-1]
    level = np.max((descending.cumsum() - total) / np.arange(1, len(values) + 1))
    return np.maximum(shifted - level, 0)


def mirror_lower(matrix: Array, strip: int = 64) -> Array:
    """Complete, in place, a symmetric matrix whose upper triangle is still zero."""
    diagonal = matrix.diagonal().copy()
    for i in range(0, len(matrix), strip):
        matrix[i : i + strip, i:] += matrix[i:, i : i + strip].T
    np.fill_diagonal(matrix, diagonal)
    return matrix.T


def unit_rows(X: Array, out: Array | None = None) -> Array:
    """Scale the rows to unit length, whatever their size; zero rows stay zero."""
    with np.errstate(over="ignore", under="ignore"):
        squares = np.einsum("ij,ij->i", X, X)
    extreme = (squares < _SAFE_SQUARES[0]) | (squares > _SAFE_SQUARES[1])
    squares[extreme] = 1
    rows = np.multiply(X, (1 / np.sqrt(squares))[:, None], out=out)
    for i in np.flatnonzero(extreme):
        if largest := np.abs(rows[i]).max():
            rows[i] /= largest
            rows[i] /= np.linalg.norm(rows[i])
    return rows


def condition_on_factors(Z: Array, B: Array, noise: Array) -> tuple[Array, Array]:
    """Replace each NaN in centred rows by its expectation under B'B + diag(noise).

    Also return, for each row, the covariance of its factors given its other cells.
    """
    gaps, weighted = np.isnan(Z), B / noise
    seen = (~gaps).astype(float)
    precisions = np.tile(np.eye(len(B)), (len(Z), 1, 1))
    for k, row in enumerate(weighted):
        precisions[:, k] += seen @ (row * B).T
    covariances = np.linalg.inv(precisions).astype(np.float64, copy=False)
    scores = np.einsum("ijk,ik->ij", covariances, np.where(gaps, 0, Z) @ weighted.T)
    return np.where(gaps, scores @ B, Z), covariances
