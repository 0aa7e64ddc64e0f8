"""How many components stand above the noise, whatever its variances and shapes."""

import math
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from srclib._core.checks import Array
from srclib._core.inputs import Input
from srclib._core.operator import Covariance, copy_by_columns
from srclib.pca.choices import choose_sparsity, prices
from srclib.pca.preparation import from_data
from srclib.pca.search import PRODUCTS, Searcher

# The 99% point of the Tracy-Widom law for real data.
_TRACY_WIDOM = 2.02


def _score_in_place(values: Array, zeros: int) -> None:
    """Replace each value by the mean of a standard normal over its share of the ranks.

    So many `zeros` are not stored; the scores are shifted to leave them at 0.
    """
    seen = ~np.isnan(values)
    _, places, counts = np.unique(
        np.append(values[seen], 0), return_inverse=True, return_counts=True
    )
    counts[places[-1]] += zeros - 1
    quantiles = ndtri(np.append(0, counts.cumsum()) / counts.sum())
    masses = -np.diff(np.exp(-(quantiles**2) / 2)) / math.sqrt(2 * math.pi)
    scores = masses * counts.sum() / np.maximum(counts, 1)
    values[seen] = scores[places[:-1]] - scores[places[-1]]


def _normal_scores(X: Any) -> Any:
    """Return the normal scores of each column; sparse data stay sparse."""
    if sparse.issparse(X):
        X = copy_by_columns(X)
        columns = np.split(X.data, X.indptr[1:-1])
    else:
        X = np.array(X, dtype=float, order="F")
        columns = list(X.T)
    for column in columns:
        _score_in_place(column, X.shape[0] - len(column))
    return X


def _stands_out(S: Covariance, v: Array, sizes: Array, untied: Array) -> bool:
    """Test a direction against independent variables of variance 1.

    Its variance must pass the largest eigenvalue that noise gives (Johnstone 2001). Or
    else, for its largest few loadings, the likelihood of equal correlations must pay
    the price of those variables, with odds of 10 to spare.
    """
    p, support = len(S), np.argsort(-np.abs(v))[: np.count_nonzero(v)]
    v = v[support]
    n = 1 / np.sum(v**2 / np.maximum(sizes[support], 1)) - 1
    if len(v) == 1 or n <= 2:
        return False
    # Breaking the ties at random would keep this share of the correlations.
    share, part = untied[support] @ v**2, S.restricted(support)
    roots = math.sqrt(n) + math.sqrt(p)
    edge = (roots**2 + _TRACY_WIDOM * roots * (n**-0.5 + p**-0.5) ** (1 / 3)) / n
    if 1 + share * (v @ (part @ v) - 1) > edge:
        return True
    terms = v * (2 * np.tril(part.dense()) @ v - part.diagonal * v)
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


def count_components(
    S: Covariance, sizes: Array, n: float, most: float, untied: Array | float = 1
) -> int:
    """Count the components that stand above the noise, in a covariance of n rows.

    Each is sought in what the earlier ones leave, in units in which no variable's
    noise exceeds 1. `untied` is the share of each variance that is not lost to ties.
    """
    R, p = S.scaled(S.diagonal**-0.5), len(S)
    rest, V, noise, used = R, np.empty((p, 0)), np.ones(p), np.zeros(p, bool)
    while (m := V.shape[1]) < min(sizes.max() - 1, p - 1, most):
        v = choose_sparsity(Searcher(rest), sizes).vector
        if not _stands_out(rest, v, sizes - m, np.broadcast_to(untied, p)):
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
    return m


def count_from_ranks(data: Input, most: int) -> int:
    """Count the components in the normal scores of the columns, up to `most`.

    Skewed noise gives large correlations by chance. Its normal scores do not, but they
    bend a component that has little noise into several, so the data's count limits it.
    """
    scores = Input(_normal_scores(data.values), data.rows, data.columns)
    prepared = from_data(scores, False, 16 * PRODUCTS)
    untied = np.minimum(prepared.S.diagonal, 1)
    return count_components(prepared.S, prepared.sizes, len(data.rows), most, untied)
