"""The covariance that every sparse PCA solver works on.

It is held as a matrix or as rows of data, dense or sparse, less what has been deflated.
Only this module knows which, and only `_is_worth_forming` chooses between them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.linalg.blas import dsyrk

from srclib._core.checks import (
    Array,
    check_count,
    check_dense_size,
    check_finite,
    check_matrix,
    check_sparse_symmetric,
    check_symmetric,
)
from srclib._core.linalg import (
    Indices,
    fix_signs,
    lanczos,
    leading_eigenpairs,
    mirror_lower,
    top_eigenpairs,
)

# A multiplication in a sparse product takes as long as about this many dense ones.
_SPARSE_COST = 16
# A p x p matrix up to this order is small beside the memory of any machine.
_SMALL_ORDER = 2048


class Covariance(ABC):
    """What the sparse PCA solvers ask of a p x p covariance.

    Attributes
    ----------
    diagonal : ndarray of shape (p,)
    """

    diagonal: Array
    # Whether it is semidefinite by construction.
    semidefinite: bool
    # The multiplications in one product, and in one entry of `rows` or `block`.
    product_cost: int
    entry_cost: int

    def __len__(self) -> int:
        return len(self.diagonal)

    def __matmul__(self, vectors: NDArray) -> Array:
        """Multiply a vector or a matrix of columns."""
        used = np.flatnonzero(vectors if vectors.ndim == 1 else vectors.any(axis=1))
        rows = used if 16 * len(used) < len(self) else slice(None)
        return self._combine(vectors[rows].T, rows).T

    @abstractmethod
    def _combine(self, weights: NDArray, indices: Indices | slice) -> NDArray:
        """Return ``weights @ S[indices]``."""

    @abstractmethod
    def rows(self, indices: Indices) -> Array:
        """Return the given rows, of shape (len(indices), p)."""

    @abstractmethod
    def restricted(self, indices: Indices) -> "Covariance":
        """Return the covariance of the given variables."""

    @abstractmethod
    def dense(self) -> Array:
        """Return the whole matrix, which the caller must not change."""

    @abstractmethod
    def scaled(self, factors: Array) -> "Covariance":
        """Return the covariance after each variable is multiplied by its factor."""

    @abstractmethod
    def _to_single(self) -> tuple["Covariance", float]: ...

    @cached_property
    def single(self) -> tuple["Covariance", float]:
        """The covariance over a unit, in single precision; and that unit."""
        return self._to_single()

    def block(self, indices: Indices) -> Array:
        """Return the principal submatrix on `indices`."""
        return self.restricted(indices).dense()

    def times_sparse(self, supports: Indices, loadings: NDArray) -> NDArray:
        """Multiply the row vectors that have `loadings` at `supports`."""
        is_used = np.bincount(supports.ravel(), minlength=len(self)) > 0
        used = np.flatnonzero(is_used)
        weights = _sparse_rows((is_used.cumsum() - 1)[supports], loadings, len(used))
        return self._combine(weights, used)

    def for_products(self, count: float) -> "Covariance":
        """Return the same covariance, held in the best way for so many products."""
        return self

    def deflated(self, v: Array) -> "Covariance":
        """Return the covariance that is left after regression on the score of `v`."""
        image = self @ v
        if (variance := float(v @ image)) <= 0:
            return self
        return self._without(v, image, variance)

    def _without(self, v: Array, image: Array, variance: float) -> "Covariance":
        return _MinusLowRank(self, image[None] / np.sqrt(variance))

    def eigenpairs(self, m: int, indices: Indices | None = None) -> tuple[Array, Array]:
        """Return the top m eigenpairs of the matrix, or of its block on `indices`."""
        part = self if indices is None else self.restricted(indices)
        # Lanczos takes a few dozen products for each pair.
        if len(part) <= 30 * m or not (S := part.for_products(30 * m)).entry_cost:
            return leading_eigenpairs(part.dense(), m)
        return lanczos(S.__matmul__, len(S), m)

    @property
    def gram_order(self) -> int:
        """The order of the matrix that `largest_eigenvalue` decomposes."""
        return len(self)

    def largest_eigenvalue(self) -> float:
        """Return the top eigenvalue from LAPACK, so that it can serve as a bound."""
        return float(top_eigenpairs(self.dense())[0][0])


class DenseCovariance(Covariance):
    """A covariance held as a symmetric matrix."""

    def __init__(self, matrix: NDArray, semidefinite: bool = False) -> None:
        self.matrix, self.diagonal = matrix, matrix.diagonal()
        self.semidefinite = semidefinite
        self.product_cost, self.entry_cost = _product_cost(matrix), 0

    def _combine(self, weights: NDArray, indices: Indices | slice) -> NDArray:
        whole = isinstance(indices, slice)
        return weights @ (self.matrix if whole else self.matrix[indices])

    def times_sparse(self, supports: Indices, loadings: NDArray) -> NDArray:
        return as_dense(_sparse_rows(supports, loadings, len(self)) @ self.matrix)

    def rows(self, indices: Indices) -> Array:
        return as_dense(self.matrix[indices])

    def restricted(self, indices: Indices) -> Covariance:
        block = self.matrix[indices[:, None], indices]
        return DenseCovariance(block, self.semidefinite)

    def dense(self) -> Array:
        return self.matrix

    def scaled(self, factors: Array) -> Covariance:
        matrix = np.outer(factors, factors)
        matrix *= self.matrix
        return DenseCovariance(matrix, self.semidefinite)

    def _to_single(self) -> tuple[Covariance, float]:
        entries = self.diagonal if self.semidefinite else self.matrix
        unit = float(max(entries.max(), -entries.min())) or 1
        return type(self)(_single(self.matrix, unit), self.semidefinite), unit


class _SparseMatrix(DenseCovariance):
    """A covariance held as a symmetric CSR array."""

    def __init__(self, matrix: Any, semidefinite: bool = False) -> None:
        super().__init__(matrix, semidefinite)
        self.entry_cost = 1

    def restricted(self, indices: Indices) -> Covariance:
        return _SparseMatrix(self.matrix[indices][:, indices])

    def dense(self) -> Array:
        check_dense_size(len(self))
        return as_dense(self.matrix)

    def scaled(self, factors: Array) -> Covariance:
        return _SparseMatrix(sparse.csr_array(self.matrix * factors * factors[:, None]))

    def for_products(self, count: float) -> Covariance:
        worth = _is_worth_forming(self.matrix, count)
        return DenseCovariance(self.dense()) if worth else self


class _Rows(Covariance):
    """The matrix ``X.T @ X / divisor``, for a dense or CSC array `X`."""

    def __init__(self, data: Any, divisor: float, diagonal: Array) -> None:
        self.data, self.divisor, self.diagonal = data, divisor, diagonal
        self.semidefinite = True
        self.product_cost, self.entry_cost = _product_cost(data), data.shape[0]

    @property
    def X(self) -> Any:
        return self.data

    def _columns(self, indices: Indices) -> Any:
        return self.data[:, indices]

    def _combine(self, weights: NDArray, indices: Indices | slice) -> NDArray:
        columns = self.X if isinstance(indices, slice) else self._columns(indices)
        return (as_dense(weights @ columns.T) / self.divisor) @ self.X

    def rows(self, indices: Indices) -> Array:
        return (as_dense(self._columns(indices)).T / self.divisor) @ self.X

    def restricted(self, indices: Indices) -> Covariance:
        return _Rows(self._columns(indices), self.divisor, self.diagonal[indices])

    def dense(self) -> Array:
        return self._formed.matrix

    @cached_property
    def _formed(self) -> DenseCovariance:
        check_dense_size(len(self))
        matrix = _gram(self.X) if sparse.issparse(self.X) else self.X.T @ self.X
        matrix /= self.divisor
        return DenseCovariance(
            matrix.astype(self.X.dtype, copy=False), semidefinite=True
        )

    def scaled(self, factors: Array) -> Covariance:
        X = self.X
        if sparse.issparse(X):
            values = np.repeat(factors, np.diff(X.indptr))
            values *= X.data
            X = _with_values(X, values)
        else:
            X = X * factors
        return _Rows(X, self.divisor, self.diagonal * factors * factors)

    def _to_single(self) -> tuple[Covariance, float]:
        unit = float(self.diagonal.max()) or 1
        X = _single(self.X, np.sqrt(unit * self.divisor))
        return _Rows(X, 1, self.diagonal / unit), unit

    def for_products(self, count: float) -> Covariance:
        return self._formed if _is_worth_forming(self.data, count) else self

    def _without(self, v: Array, image: Array, variance: float) -> Covariance:
        if sparse.issparse(self.X):
            return super()._without(v, image, variance)
        # Dense residuals cost only a pass, and keep their n x n Gram matrix at hand.
        fitted = np.outer(self.X @ v, image / variance)
        X = np.subtract(self.X, fitted, out=fitted)
        return _Rows(X, self.divisor, _sums_of_squares(X) / self.divisor)

    @property
    def gram_order(self) -> int:
        return len(self) if sparse.issparse(self.data) else min(self.data.shape)

    def largest_eigenvalue(self) -> float:
        if self.gram_order == len(self):
            return super().largest_eigenvalue()
        return float(top_eigenpairs(self.X @ self.X.T)[0][0] / self.divisor)

    def eigenpairs(self, m: int, indices: Indices | None = None) -> tuple[Array, Array]:
        n, size = self.data.shape[0], len(self if indices is None else indices)
        if size <= n or sparse.issparse(self.data):
            return super().eigenpairs(m, indices)
        # A large block is read in parts, so that X is not copied whole.
        splits = [] if indices is None else np.array_split(indices, 1 + size // 8192)

        def parts() -> Iterable[Array]:
            return map(self._columns, splits) if splits else [self.X]

        gram = reduce(np.add, (part @ part.T for part in parts()))
        values, left = leading_eigenpairs(gram, min(m, n))
        vectors = np.vstack([part.T @ left for part in parts()])
        # QR normalises, and completes the basis where the rank is below m.
        padding = m - len(values)
        if padding:
            values = np.pad(values, (0, padding))
            vectors = np.pad(vectors, ((0, 0), (0, padding)))
        return values / self.divisor, fix_signs(np.linalg.qr(vectors)[0])


class _UncentredRows(_Rows):
    """Dense data whose rows `X` are ``(data - mean) * factors``.

    Most fits read only a few columns in double precision, so `X` is made on demand.
    """

    def __init__(self, data: NDArray, mean: Array, factors: Array) -> None:
        self.mean, self.factors = mean, factors
        squares, self.rough = np.zeros(len(mean)), np.empty(data.shape, np.float32)
        for rows, strip in _strips(data, mean, factors):
            squares += _sums_of_squares(strip)
            self.rough[rows] = strip
        super().__init__(data, len(data) - 1, squares / (len(data) - 1))

    @cached_property
    def X(self) -> Array:
        ((_, X),) = _strips(self.data, self.mean, self.factors, len(self.data))
        return X

    def _columns(self, indices: Indices) -> Array:
        return (self.data[:, indices] - self.mean[indices]) * self.factors[indices]

    def scaled(self, factors: Array) -> Covariance:
        with np.errstate(over="ignore"):
            return _UncentredRows(self.data, self.mean, self.factors * factors)

    def _to_single(self) -> tuple[Covariance, float]:
        if not 1e-12 < (unit := float(self.diagonal.max())) < 1e12:
            return super()._to_single()  # the squares would leave its range
        return _Rows(self.rough, self.divisor * unit, self.diagonal / unit), unit


class ImplicitCovariance(_Rows):
    r"""The matrix :math:`S = X^\top X / (n - \mathrm{ddof})`, held as the rows `X`.

    Pass it to a sparse PCA solver in place of `S` when p is large. The matrix is formed
    only where that is faster, and it takes at most 34 MB or no more room than `X`.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, p)
        Taken as centred. A float64 array or memory map is not copied.
    ddof : int, default 0
        Use 1 if the column means were subtracted.

    Examples
    --------
    >>> S = ImplicitCovariance([[1.0, 2.0], [-1.0, 0.0]])
    >>> S.diagonal, S @ np.ones(2)
    (array([1., 2.]), array([2., 3.]))
    """

    def __init__(self, X: ArrayLike, ddof: int = 0) -> None:
        rows = copy_by_columns(X) if sparse.issparse(X) else check_matrix(X)
        n = rows.shape[0]
        divisor = n - check_count("ddof", ddof, 0, n - 1)
        super().__init__(rows, divisor, np.empty(rows.shape[1]))
        with np.errstate(over="ignore", invalid="ignore"):
            held = self.for_products(0)  # a narrow matrix is formed in any case
        self.diagonal = (
            _sums_of_squares(rows) / divisor if held is self else held.diagonal
        )
        if not np.isfinite(self.diagonal.max()):
            check_finite(rows, getattr(X, "columns", None))
            raise ValueError("X has values whose squares overflow; scale it down.")


class _MinusLowRank(Covariance):
    """The covariance ``whole - removed.T @ removed``: centred, or deflated."""

    def __init__(self, whole: Covariance, removed: NDArray) -> None:
        self.whole, self.removed = whole, removed
        self.diagonal = np.maximum(whole.diagonal - _sums_of_squares(removed), 0)
        self.semidefinite = whole.semidefinite
        self.product_cost, self.entry_cost = whole.product_cost, whole.entry_cost

    def _combine(self, weights: NDArray, indices: Indices | slice) -> NDArray:
        products = self.whole._combine(weights, indices)
        products -= weights @ self.removed[:, indices].T @ self.removed
        return products

    def times_sparse(self, supports: Indices, loadings: NDArray) -> NDArray:
        products = self.whole.times_sparse(supports, loadings)
        scores = np.einsum("rmk,mk->mr", self.removed[:, supports], loadings)
        products -= scores @ self.removed
        return products

    def rows(self, indices: Indices) -> Array:
        return self.whole.rows(indices) - self.removed[:, indices].T @ self.removed

    def restricted(self, indices: Indices) -> Covariance:
        return _MinusLowRank(self.whole.restricted(indices), self.removed[:, indices])

    def dense(self) -> Array:
        return self._matrix

    @cached_property
    def _matrix(self) -> Array:
        return self.whole.dense() - self.removed.T @ self.removed

    def scaled(self, factors: Array) -> Covariance:
        return _MinusLowRank(self.whole.scaled(factors), self.removed * factors)

    def _to_single(self) -> tuple[Covariance, float]:
        largest = float(self.diagonal.max())
        if largest < 1e-3 * self.whole.diagonal.max():
            # So little is left that the subtraction needs double precision.
            unit = max(largest, 1e-16 * self.whole.diagonal.max())
            return self.scaled(np.full(len(self), unit**-0.5)), unit
        whole, unit = self.whole.single
        return _MinusLowRank(whole, _single(self.removed, np.sqrt(unit))), unit

    def for_products(self, count: float) -> Covariance:
        whole = self.whole.for_products(count)
        return self if whole is self.whole else _MinusLowRank(whole, self.removed)

    def _without(self, v: Array, image: Array, variance: float) -> Covariance:
        removed = np.vstack([self.removed, image / np.sqrt(variance)])
        return _MinusLowRank(self.whole, removed)


def as_covariance(S: ArrayLike | Covariance, *, name: str = "S") -> Covariance:
    """Check and wrap a dense or sparse matrix; a `Covariance` passes through."""
    if isinstance(S, Covariance):
        return S
    if sparse.issparse(S):
        return _SparseMatrix(check_sparse_symmetric(S, name=name))
    return DenseCovariance(check_symmetric(S, name=name))


def sample_covariance(
    X: Any, kept: Indices, mean: Array, factors: Array, products: float
) -> Covariance:
    """Return the covariance of ``X[:, kept] * factors``, held for so many `products`.

    `X` is finite, with column means `mean`. A sparse `X` stays sparse; it must come
    from `copy_by_columns`, and is overwritten.
    """
    n, p = X.shape
    if sparse.issparse(X):
        return _centre_sparse(X, kept, mean, factors).for_products(products)
    X, mean = (X, mean) if len(kept) == p else (X[:, kept], mean[kept])
    if _is_worth_forming(X, products):
        matrix = _gram(X, mean, factors)
        matrix /= n - 1
        return DenseCovariance(matrix, semidefinite=True)
    return _UncentredRows(X, mean, factors)


def as_dense(X: Any) -> NDArray:
    """Return a dense or sparse array as a dense one."""
    return X.toarray() if sparse.issparse(X) else X


def _is_worth_forming(X: Any, products: float) -> bool:
    """Say whether the p x p matrix would be small, and repay the cost of forming it."""
    n, p = X.shape
    small = p <= 4 * n and p * p <= max(_SMALL_ORDER**2, X.size)
    # One large product does about 32 times more operations a second than many small.
    return small and (p <= 64 or n * p * p <= 32 * products * _product_cost(X))


def _product_cost(X: Any) -> int:
    return X.size * (_SPARSE_COST if sparse.issparse(X) else 1)


def _strips(
    X: Any, mean: Array | float, factors: Array | float, least: int = 4
) -> Iterator[tuple[slice, Array]]:
    """Yield ``(X - mean) * factors`` in strips of rows that stay in the cache."""
    n, p = X.shape
    buffer = np.empty((min(max(2**16 // p, least), n), p))
    X = X.tocsr() if sparse.issparse(X) and n > len(buffer) else X
    scaled = np.any(factors != 1)
    for start in range(0, n, len(buffer)):
        part = as_dense(X[rows := slice(start, start + len(buffer))])
        strip = np.subtract(part, mean, out=buffer[: len(part)])
        yield rows, np.multiply(strip, factors, out=strip) if scaled else strip


def _gram(X: Any, mean: Array | float = 0, factors: Array | float = 1) -> Array:
    """Return the Gram matrix of ``(X - mean) * factors``."""
    gram = np.zeros((X.shape[1],) * 2, order="F")
    for _, strip in _strips(X, mean, factors, least=512):
        gram = dsyrk(1, strip.T, 1, gram, lower=1, overwrite_c=1)
    return mirror_lower(gram)


def _centre_sparse(X: Any, kept: Indices, mean: Array, factors: Array) -> Covariance:
    n, p = X.shape
    mean = mean.copy()
    # Subtracting the mean's square later is accurate only for a column with a zero.
    # A full column can be centred at once, and a constant one then vanishes.
    for j in np.flatnonzero(np.diff(X.indptr) == n):
        X.data[X.indptr[j] : X.indptr[j + 1]] -= mean[j]
        mean[j] = 0
    X.eliminate_zeros()
    ends = X.indptr[np.append(kept, p)]
    X, mean = sparse.csc_array((X.data, X.indices, ends), (n, len(kept))), mean[kept]
    if (factors != 1).any():
        X.data *= np.repeat(factors, np.diff(ends))
        mean *= factors
    uncentred = _Rows(X, n - 1, _sums_of_squares(X) / (n - 1))
    return _MinusLowRank(uncentred, mean[None] * np.sqrt(n / (n - 1)))


def copy_by_columns(X: Any) -> sparse.csc_array:
    """Return a float64 copy of a sparse matrix, stored by columns."""
    if X.dtype.kind == "c":
        raise ValueError("X is complex; only real data are supported.")
    columns = sparse.csc_array(X.tocsc(copy=True))
    columns.data = columns.data.astype(np.float64, copy=False)
    columns.sum_duplicates()
    return columns


def _sums_of_squares(X: Any) -> Array:
    if sparse.issparse(X):
        return np.array(
            [column @ column for column in np.split(X.data, X.indptr[1:-1])]
        )
    return np.einsum("ij,ij->j", X, X)


def _sparse_rows(supports: Indices, loadings: NDArray, p: int) -> sparse.csr_array:
    m, k = supports.shape
    entries = loadings.ravel(), supports.ravel(), np.arange(m + 1) * k
    return sparse.csr_array(entries, shape=(m, p))


def _with_values(X: Any, values: NDArray) -> Any:
    return type(X)((values, X.indices, X.indptr), X.shape)


def _single(X: Any, divisor: float) -> Any:
    if sparse.issparse(X):
        return _with_values(X, _single(X.data, divisor))
    result = np.empty(X.shape, np.float32)
    return np.multiply(X, 1 / divisor, out=result, casting="same_kind")
