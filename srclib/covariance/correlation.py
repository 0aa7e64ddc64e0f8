"""Correlations: networks for data too wide for a dense matrix, and Kendall's."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.special import erfc, erfcinv

from srclib._core.checks import (
    Array,
    check_choice,
    check_data,
    check_dense_size,
    check_finite,
    check_matrix,
    check_number,
    name_columns,
)
from srclib._core.compiled import compiled
from srclib._core.inputs import unwrap
from srclib._core.linalg import mirror_lower, unit_rows
from srclib._core.progress import obeys_progress
from srclib.covariance.centre import column_medians
from srclib.covariance.thresholding import MAX_BYTES
from srclib.covariance.tiles import (
    Entries,
    Panel,
    PanelMaker,
    SparsePanel,
    Tiles,
    dense_kind,
    plain_panel,
    symmetric_array,
)

Weights = ArrayLike | str | None

# Kendall's tau visits every pair of rows.
_MOST_RANKED_ROWS = 5000


def _row_factors(weights: ArrayLike | str, n: int) -> Array:
    if isinstance(weights, str):
        check_choice("weights", weights, ["sign"])
        return np.ones(n)
    shares = np.asarray(weights, dtype=float)
    if shares.shape != (n,) or not 0 <= shares.min() <= shares.max() < np.inf:
        raise ValueError(
            f"weights must be None, 'sign', or {n} finite numbers of at least 0, one "
            f"for each row; got {np.array2string(shares, threshold=6)}."
        )
    return np.sqrt(shares)


def _dense_panels(X: Array, weights: Weights, names: Any) -> PanelMaker:
    """Return a maker of centred columns at unit length; a constant one is zero."""
    n, p = X.shape
    kind, order = dense_kind(p)
    if weights is not None:
        check_finite(X, names)
        rows = unit_rows(X, out=np.empty_like(X.T, order=order).T)
        rows *= _row_factors(weights, n)[:, None]
        return partial(plain_panel, unit_rows(rows.T, out=rows.T).T)

    def panel(chosen: Any) -> Panel:
        given = X.T[chosen]
        means = np.einsum("ij,j->i", given, np.full(n, 1 / n))
        if not np.isfinite(means).all():
            check_finite(X, names)
        constant = given[:, 0] == given[:, -1]
        constant[constant] = (given[constant] == given[constant, :1]).all(axis=1)
        means[constant] = given[constant, 0]
        columns = np.subtract(given, means[:, None], order=order)
        return kind(unit_rows(columns, out=columns), 1.0 - constant)

    return panel


def _to_unit_length(data: Array, groups: np.ndarray, count: int) -> Array:
    """Scale each group of `data` in place, without overflow; return 0 or 1 for each."""
    largest = np.zeros(count)
    np.maximum.at(largest, groups, np.abs(data))
    data /= np.where(largest > 0, largest, 1)[groups]
    data /= np.sqrt(np.maximum(np.bincount(groups, data**2, count), 1))[groups]
    return np.sign(largest)


def _sparse_panels(X: Any, weights: Weights, names: Any) -> PanelMaker:
    """Like `_dense_panels`, with each mean kept beside the stored values."""
    # A stand-in for the shape and the kind. Any other type would be copied to float64.
    check_matrix(np.broadcast_to(0j if X.dtype.kind == "c" else 0.0, X.shape))
    X, n = sparse.csr_array(X), X.shape[0]
    if not np.isfinite(X.data).all():
        check_finite(X.copy(), names)  # a sum would reorder the caller's matrix
    if weights is not None:
        X = sparse.csr_array(X, dtype=float, copy=True)
        X.sum_duplicates()
        rows = np.arange(n).repeat(np.diff(X.indptr))
        _to_unit_length(X.data, rows, n)
        X.data *= _row_factors(weights, n)[rows]

    def panel(chosen: Any) -> Panel:
        part = X[:, chosen].astype(float)
        part.sum_duplicates()
        columns, p = part.indices.astype(np.intp), part.shape[1]
        if weights is not None:
            diagonal = _to_unit_length(part.data, columns, p)
            return SparsePanel(part, diagonal, np.zeros(p))
        # The mean of a column with no zero can dwarf its spread, and would cancel it.
        full = np.bincount(columns, None, p) == n
        part.data -= (part[:1].toarray()[0] * full)[columns]
        diagonal = _to_unit_length(part.data, columns, p)
        means = part.sum(axis=0) / n
        spreads = np.sqrt(1 - n * means**2)
        part.data /= spreads[columns]
        return SparsePanel(part, diagonal, -means / spreads)

    return panel


def _significant(level: float, n: int, left: Panel, right: Panel) -> Entries:
    """Return the correlations and p-values of the pairs significant at `level`."""
    least = erfcinv(level) * np.sqrt(2 / (n - 1)) * (1 - 1e-9)
    rows, columns, r = left.above(right, least)
    squares = left.squares()
    fourth = squares.products(
        squares if right is left else right.squares(), rows, columns
    )
    variances = np.maximum(fourth / (1 + 2 * r**2), 1 / (n - 1))
    p_values = erfc(np.abs(r) / np.sqrt(2 * variances))
    found = Entries(rows, columns, np.column_stack([r, p_values]))
    return found.where(p_values <= level)


def _step_up(found: Entries, slope: float) -> int:
    """Return the largest k for which the k-th least p-value is at most k * slope."""
    ranks = np.arange(1, len(found.rows) + 1)
    return ranks[np.sort(found.values[:, 1]) <= slope * ranks].max(initial=0)


def _discoveries(tiles: Tiles, n: int, fdr: float) -> Entries:
    """Return the correlations that Benjamini and Hochberg's rule keeps."""
    slope = fdr / max(tiles.p * (tiles.p - 1) // 2, 1)
    # Only pairs below the final cut need be held, and a sample tells where it lies.
    found, pairs = tiles.sample(partial(_significant, fdr, n))
    level = min(2 * fdr * (_step_up(found, 2 * fdr / pairs) + 10) / pairs, fdr)
    while True:
        found = tiles.entries(partial(_significant, level, n), f"fdr={fdr:g}")
        if level == fdr or slope * len(found.rows) < level:
            break
        level = min(2 * slope * len(found.rows), fdr)  # the sample missed a dense block
    r, p_values = found.values.T
    return found._replace(values=r).where(p_values <= slope * _step_up(found, slope))


@obeys_progress
def sparse_correlation(
    X: Any,
    threshold: float | None = None,
    *,
    fdr: float | None = None,
    weights: ArrayLike | str | None = None,
    max_bytes: float = MAX_BYTES,
    n_jobs: int | None = -1,
    progress: bool = True,
) -> sparse.csr_array:
    r"""Return the large or the significant correlations, with a unit diagonal.

    .. math:: R_{jk} = S_{jk} / \sqrt{S_{jj} S_{kk}} \quad\text{if } |R_{jk}| > t

    The result is built in tiles and equals NumPy's in double precision. A constant
    column is named in a warning and correlates with no other.

    Parameters
    ----------
    X : array, memory map, sparse matrix or AnnData of shape (n, p)
        A sparse matrix is centred implicitly, and is never made dense as a whole.
    threshold : float, optional
        The t above. Give this or `fdr`.
    fdr : float, optional
        Keep the pairs that differ from zero at this false discovery rate; see Notes.
    weights : None, "sign" or array of shape (n,), default None
        With None, S is the sample covariance. Otherwise `X` is taken as centred and
        :math:`S = \sum_i w_i u_i u_i^\top` on its unit rows. Pass
        ``tyler(X, alpha).weights``, or "sign" for equal weights.
    max_bytes : float, default 2e9
        A larger result is refused early, from the size of a sample of it. Assembly
        takes about twice the result's size.
    n_jobs : int or None, default -1
        Workers for the tiles: threads, or those of the active joblib backend.
    progress : bool, default True
        Show a bar once the work has taken two seconds.

    Notes
    -----
    For `fdr`, let y be the centred columns at unit length. A pair gets the two-sided
    Gaussian p-value of :math:`R_{jk}` with the variance

    .. math:: \max\left\{\frac1{n-1},\;
              \frac{\sum_i y_{ij}^2 y_{ik}^2}{1 + 2R_{jk}^2}\right\},

    and the rule of Benjamini and Hochberg chooses among them. The second term keeps a
    correlation that rests on a few rows from counting, as heavy tails and rare counts
    would make it. The rows must be independent. The p-values are approximate and err
    on the safe side: with fewer than about :math:`4\ln p` rows nothing is found. If
    whole rows are heavy-tailed, ``weights="sign"`` on centred data finds far more.

    References
    ----------
    Benjamini and Hochberg (1995), "Controlling the false discovery rate". Cai and Liu
    (2016), "Large-scale multiple testing of correlations".

    Examples
    --------
    >>> X = [[1, 2, 1], [2, 4, -1], [3, 7, -1], [4, 8, 1]]
    >>> sparse_correlation(X, 0.5).toarray().round(2)
    array([[1.  , 0.98, 0.  ],
           [0.98, 1.  , 0.  ],
           [0.  , 0.  , 1.  ]])
    >>> X = np.random.default_rng(0).standard_normal((100, 50))
    >>> X[:, 7] += X[:, 3]
    >>> np.argwhere(np.triu(sparse_correlation(X, fdr=0.05).toarray(), 1))
    array([[3, 7]])
    """
    if (threshold is None) == (fdr is None):
        raise ValueError(
            f"Give one of threshold and fdr; got threshold={threshold!r}, fdr={fdr!r}."
        )
    if fdr is None:
        threshold = check_number("threshold", threshold)
    elif check_number("fdr", fdr, positive=True) >= 1:
        raise ValueError(f"fdr={fdr!r} is not allowed; use a number between 0 and 1.")
    matrix, _, names = unwrap(X)
    if sparse.issparse(matrix):
        panel = _sparse_panels(matrix, weights, names)
    else:
        matrix = check_matrix(matrix)
        panel = _dense_panels(matrix, weights, names)
    n, p = matrix.shape
    tiles = Tiles(panel, p, max_bytes, n_jobs)
    if (constant := np.flatnonzero(tiles.diagonal == 0)).size:
        labels = constant if names is None else np.asarray(names)[constant]
        warnings.warn(
            f"Column(s) {name_columns(labels.tolist())} are constant, and correlate "
            "with no other.",
            stacklevel=3,
        )
    if threshold is None:
        upper = _discoveries(tiles, n, float(fdr or 0))
    else:  # rounding can lift a 1 above 1
        upper = tiles.thresholded(threshold if threshold < 1 else 2.0)
    np.clip(upper.values, -1, 1, out=upper.values)
    return symmetric_array(upper, np.ones(p))


@compiled
def _bits(word: np.uint64) -> np.int64:
    """Count the set bits by twos, fours and eights, a form that LLVM vectorises."""
    word -= word >> 1 & np.uint64(0x5555555555555555)
    fours = np.uint64(0x3333333333333333)
    word = (word & fours) + (word >> 2 & fours)
    word = word + (word >> 4) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64(word * np.uint64(0x0101010101010101) >> 56)


@compiled
def _concordances(ranks: NDArray[np.intp]) -> Array:
    """Return the lower triangle of the sum of s sᵀ over pairs of observations.

    Here s is the sign of their difference. One word holds a variable's comparisons of
    one observation with 64 earlier ones.
    """
    (p, n), one = ranks.shape, np.uint64(1)
    total = np.zeros((p, p))
    for start in range(0, n, 64):
        size = n - start
        up, down = np.empty((p, size), np.uint64), np.empty((p, size), np.uint64)
        for j in range(p):
            below = np.zeros(n + 1, np.uint64)  # marks those of the 64 under each rank
            for i in range(min(size, 64)):
                below[ranks[j, start + i] + 1] |= one << i
            for rank in range(n):
                below[rank + 1] |= below[rank]
            for i in range(size):
                rank = ranks[j, start + i]
                earlier = (one << i) - one if i < 64 else below[n]
                up[j, i], down[j, i] = below[rank] & earlier, ~below[rank + 1] & earlier
            for k in range(j + 1):
                count = np.int64(0)
                for i in range(size):
                    count += _bits(up[j, i] & up[k, i] | down[j, i] & down[k, i])
                    count -= _bits(up[j, i] & down[k, i] | down[j, i] & up[k, i])
                total[j, k] += count
    return total


def rank_shape(X: ArrayLike) -> Array:
    r"""Return a shape of trace p from Kendall's tau and the median deviations.

    .. math:: \hat S_{jk} \propto d_j d_k \sin\left(\frac\pi2\tau_{jk}\right)

    Here :math:`d_j` is the median deviation of column j, and :math:`\tau` is
    corrected for ties (tau-b). It needs no centre, and a share of corrupted rows or
    cells moves each entry only in proportion. It need not be positive definite.

    Parameters
    ----------
    X : array of shape (n, p)
        At most 5000 rows, since the time grows as :math:`n^2p^2`. A constant column
        gets zeros.

    References
    ----------
    Öllerer and Croux (2015), "Robust high-dimensional precision matrix estimation".
    Loh and Tan (2018), "High-dimensional robust precision matrix estimation: cellwise
    corruption under ε-contamination".

    Examples
    --------
    >>> rank_shape([[1, 1], [2, 3], [3, 2]]).round(2)
    array([[1. , 0.5],
           [0.5, 1. ]])
    """
    X = check_data(X)
    n, p = X.shape
    check_dense_size(p)
    if n > _MOST_RANKED_ROWS:
        raise ValueError(
            f"X has {n:,} rows; rank_shape compares every pair, and takes at most "
            f"{_MOST_RANKED_ROWS:,}. tyler and SparseCovariance have no such limit."
        )
    deviations = unit_rows(column_medians(X)[1][None])[0] * np.sqrt(p)
    if not deviations.any():
        raise ValueError("Every column of X is constant; at least one must vary.")
    order, ranks = X.T.argsort(), np.zeros((p, n), np.intp)
    ordered = np.take_along_axis(X.T, order, 1)
    rises = ordered[:, 1:] > ordered[:, :-1]
    np.put_along_axis(ranks, order[:, 1:], rises.cumsum(axis=1), 1)
    shape = _concordances(ranks)
    untied = np.sqrt(np.maximum(shape.diagonal(), 1))
    shape *= np.pi / 2 / untied
    shape /= untied[:, None]
    np.sin(shape, out=shape)
    shape *= deviations
    shape *= deviations[:, None]
    return mirror_lower(shape)
