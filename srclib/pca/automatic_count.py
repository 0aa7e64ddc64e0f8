"""How many components stand above the noise, whatever its variances and shapes."""

import math
from collections.abc import Iterator
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from srclib._core.checks import Array
from srclib._core.compiled import compiled
from srclib._core.inputs import Input
from srclib._core.linalg import Indices, lanczos
from srclib._core.operator import Covariance, copy_by_columns
from srclib.pca.automatic_k import prices, settle
from srclib.pca.preparation import from_data
from srclib.pca.search import PRODUCTS, Searcher
from srclib.pca.search.power import best_on, largest_entries, truncated_power

# The 99% point of the Tracy-Widom law for real data.
_TRACY_WIDOM = 2.02
# The starts of the search for a weak block, and the multiplications spent on choosing
# them: a few seconds.
_STARTS, _PRODUCT_LIMIT = 128, 2**37


def _normal_scores(X: Any) -> Any:
    """Replace each value by the mean of a standard normal over its share of the ranks.

    The scores of sparse data are shifted to leave the zeros as they are.
    """

    @cache
    def integrals(n: int) -> Array:
        return -n * np.exp(-(ndtri(np.arange(n + 1) / n) ** 2) / 2) / math.tau**0.5

    if sparse.issparse(X):
        X = copy_by_columns(X)
        X.eliminate_zeros()
        columns = np.split(X.data, X.indptr[1:-1])
    else:
        X = np.array(X, dtype=float, order="F")
        columns = list(X.T)
    for column in columns:
        order, zeros = column.argsort(), X.shape[0] - len(column)
        order = order[: len(order) - np.count_nonzero(np.isnan(column))]
        _score_ties(column, order, zeros, integrals(len(order) + zeros))
    return X


@compiled
def _score_ties(column: Array, order: Indices, zeros: int, integrals: Array) -> None:
    """Score each run of equal values in place; so many `zeros` are not stored."""
    shift, negatives = 0.0, 0
    if zeros:
        for i in order:
            negatives += column[i] < 0
        shift = (integrals[negatives + zeros] - integrals[negatives]) / zeros
    start = 0
    for stop in range(1, len(order) + 1):
        if stop == len(order) or column[order[stop]] != column[order[start]]:
            skip = zeros if start >= negatives else 0
            mean = (integrals[stop + skip] - integrals[start + skip]) / (stop - start)
            for i in range(start, stop):
                column[order[i]] = mean - shift
            start = stop


def _stands_out(S: Covariance, sizes: Array, untied: Array | float, v: Array) -> bool:
    """Test a direction against independent variables of variance 1.

    Its variance must pass the largest eigenvalue that noise gives (Johnstone 2001). Or
    else, for its largest few loadings, the likelihood of equal correlations must pay
    the price of those variables, with odds of 10 to spare.
    """
    p, n = len(S), 1 / np.sum(v**2 / np.maximum(sizes, 1)) - 1
    if (k := np.count_nonzero(v)) == 1 or n <= 2:
        return False
    # Breaking the ties at random would keep this share of the correlations.
    share, roots = np.sum(untied * v**2), math.sqrt(n) + math.sqrt(p)
    edge = (roots**2 + _TRACY_WIDOM * roots * (n**-0.5 + p**-0.5) ** (1 / 3)) / n
    if 1 + share * (v @ (S @ v) - 1) > edge:
        return True
    support = np.argsort(-np.abs(v))[: min(k, 256)]  # more would pass the first test
    v, block = v[support], S.block(support)
    terms = v * (2 * np.tril(block) @ v - block.diagonal() * v)
    values = 1 + share * np.maximum(terms.cumsum() / np.cumsum(v**2) - 1, 0)[1:]
    ks = np.arange(2, len(v) + 1)
    others = np.maximum(ks - values, 1e-300) / (ks - 1)
    evidence = -(n - 2) * (np.log(values) + (ks - 1) * np.log(others))
    return bool(np.any(evidence > prices(p).cumsum()[ks - 1] + 2 * math.log(10)))


def _unexplained(R: Covariance, V: Array) -> Array:
    """Return each variable's variance after regression on the scores without it.

    The columns of `V` give the scores. No variable's own noise can be larger.
    """
    images = R @ V
    shared = images - V * R.diagonal[:, None]
    spreads = V.T @ images - V[:, :, None] * images[:, None]
    spreads -= shared[:, :, None] * V[:, None]
    slopes = np.linalg.solve(spreads + 1e-9 * np.eye(V.shape[1]), shared[..., None])
    return np.clip(R.diagonal - np.vecdot(shared, slopes[..., 0]), 1e-6, 1)


def _candidates(S: Covariance, sizes: Array) -> Iterator[Array]:
    """Yield a sparse version of PCA, what takes a search to find, and PCA itself."""
    searcher, p = Searcher(S), len(S)
    yield settle(searcher, sizes, searcher.leading()).vector
    # The variances are alike, so start where the correlations have the longest tail.
    # On weak blocks that finds as many as `Searcher.run`, in a fifth of the time.
    A, tails = searcher.signal, np.zeros(p)
    affordable = max(_PRODUCT_LIMIT // max(A.S.product_cost, 1), _STARTS)
    columns = np.argsort(-S.diagonal, kind="stable")[:affordable]
    for strip in np.array_split(columns, 1 + len(columns) // _STARTS):
        squares = np.square(A.rows(strip))
        tails[strip] = np.vecdot(squares, squares)
    starts = A.rows(largest_entries(tails, min(_STARTS, p)))
    # Efficient methods find weak spikes with up to about sqrt(n) variables.
    k = max(min(math.isqrt(round(sizes.mean())), p // 2), 2)
    yield best_on(S, truncated_power(A, starts, k).best(1).supports[0]).vector
    yield lanczos(A.image, p, tol=0.01)[1][:, 0]


def count_components(
    S: Covariance, sizes: Array, n: float, most: float, untied: Array | float = 1
) -> int:
    """Count the components that stand above the noise, in a covariance of n rows.

    Each is sought in what the earlier ones leave, in units in which no variable's
    noise exceeds 1. `untied` is the share of each variance that is not lost to ties.
    """
    R, p = S.scaled(S.diagonal**-0.5), len(S)
    rest, V, noise, used = R, np.empty((p, 0)), np.ones(p), np.zeros(p, bool)
    most = math.ceil(min(sizes.max() - 1, p - 1, most))
    for m in range(most):
        stands_out = partial(_stands_out, rest, sizes - m, untied)
        if (v := next(filter(stands_out, _candidates(rest, sizes)), None)) is None:
            return m
        if m + 1 == most:
            break
        V = np.column_stack([V, v / np.sqrt(noise)])
        noise = _unexplained(R, V) * sizes / np.maximum(sizes - m - 1, 1)
        used |= (v != 0) | (-sizes * np.log(noise) > 2 * math.log(p))
        # Gaps turn their share of the explained variance into errors of estimation.
        noise += (1 - sizes / n) * np.maximum(1 - noise, 0)
        # Refitting all together undoes any mixing of one component with another.
        whitened, V = R.scaled(noise**-0.5), np.zeros(V.shape)
        V[used] = whitened.eigenpairs(m + 1, np.flatnonzero(used))[1]
        rest = reduce(Covariance.deflated, V.T, whitened)
        V /= np.sqrt(noise)[:, None]
    return most


def count_from_ranks(data: Input, most: int) -> int:
    """Count the components in the normal scores of the columns, up to `most`.

    Skewed noise gives large correlations by chance. Its normal scores do not, but they
    bend a component that has little noise into several, so the data's count limits it.
    """
    scores = Input(_normal_scores(data.values), data.rows, data.columns)
    prepared = from_data(scores, False, PRODUCTS)
    untied = np.minimum(prepared.S.diagonal, 1)
    return count_components(prepared.S, prepared.sizes, len(data.rows), most, untied)
