"""How many nonzero loadings: chosen from the data, or traced along a path."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from srclib._core.checks import Array, check_count
from srclib._core.linalg import Indices
from srclib._core.operator import Covariance, as_covariance
from srclib._core.progress import obeys_progress, progress_bar
from srclib.pca.bounds import certify
from srclib.pca.search import Searcher
from srclib.pca.search.power import Direction, best_on, largest_entries

#: The share of a dense component's variance that its sparse version keeps.
KEPT_SHARE = 0.8


def prices(p: int) -> Array:
    """Return what the first, second, ... variable must add to twice the log-likelihood.

    That is the cost of naming it, and 2 for its loading.
    """
    return 2 * np.log(p / np.arange(1, p + 1)) + 2


def _is_dense(z_squares: Array, left_out: Indices, n: float) -> bool:
    """Say whether the variables with the least evidence are more than noise.

    Too many of them must lie beyond |z| = 1: by three standard errors, and by more than
    a slightly wrong spread would give.
    """
    if len(z_squares) - len(left_out) > n:
        # So large a support cannot be told from a dense one: use all the evidence.
        weak = z_squares[np.union1d(np.flatnonzero(z_squares < 9), left_out)]
        by_chance, too_wide = 0.32, 0.45
    else:
        # Below |z| = 2, the faint members of a true support hardly intrude.
        weak = z_squares[z_squares < 4]
        by_chance, too_wide = 0.285, 1 / 3
    count = len(weak)
    level = max(by_chance * count + 1.4 * math.sqrt(count), too_wide * count)
    return bool(np.sum(weak > 1) > level)


def _count_associated(S: Covariance, n: Array, v: Array, image: Array) -> int:
    """Count the variables that covary significantly with the score along `v`.

    `image` holds those covariances. If the others covary with the score too, count only
    those that carry `KEPT_SHARE` of it.
    """
    unit = S.diagonal.max() or 1
    variances, image = S.diagonal / unit, image / unit
    # Each variable is compared with the score without it, so none vouches for itself.
    shared = image - v * variances
    spread = v @ image - v * (image + shared)
    usable = spread > 1e-6 * (v @ image)  # `image` has single precision
    explained = np.divide(shared**2, spread, out=np.zeros(len(v)), where=usable)
    # A quiet variable adds little variance however well it correlates, so it has to
    # stand out from the typical noise as well as from its own.
    residual = np.maximum(variances - explained, 1e-15)
    evidence = n * np.log1p(explained / np.maximum(residual, np.median(residual)))
    order = np.argsort(-evidence)
    costs, surcharge = prices(len(v)), math.log(n.mean()) - 2
    k = int(np.cumsum(evidence[order] - costs).argmax()) + 1
    # At ln n for a loading, as in BIC, hardly any noise gets in. That price is used
    # unless the typical variable barely pays it, so that many true ones would be lost.
    if evidence[order[(k - 1) // 2]] > 1.7 * (costs[k - 1] + surcharge):
        k = int(np.cumsum(evidence[order] - costs - surcharge).argmax()) + 1
    if _is_dense(n * np.log1p(explained / residual), order[k:], n.mean()):
        # Less what chance adds, these sum to the dense component's variance.
        shares = np.sort(explained - residual / n)[::-1].cumsum()
        return min(k, int(np.argmax(shares >= KEPT_SHARE * shares[-1])) + 1)
    return k


def settle(searcher: Searcher, n: Array, v: Array) -> Direction:
    """Count the associated variables, refit with that many, and repeat."""
    S, seen = searcher.S, set[int]()
    for _ in range(8):
        image = searcher.signal.image(v)
        if (k := _count_associated(S, n, v, image)) in seen:
            break
        seen.add(k)
        found = best_on(S, largest_entries(image if k > 1 else S.diagonal, k))
        v = found.vector
    return found


def choose_sparsity(searcher: Searcher, sizes: Array) -> Direction:
    """Return a component with as many variables as the data can vouch for.

    One candidate grows from a sparse search and one from PCA. The likelihood of a
    single spike, less the price of its variables, decides between them. `sizes` holds
    the number of rows behind each variable's covariances.
    """
    S, n, p = searcher.S, round(sizes.mean()), len(searcher.S)
    noise = max(float(np.median(S.diagonal)), 1e-15 * S.diagonal.max()) or 1

    def merit(found: Direction) -> float:
        ratio, k = max(found.value / noise, 1), np.count_nonzero(found.vector)
        return n * (ratio - 1 - math.log(ratio)) - prices(p)[:k].sum()

    # Efficient methods find weak spikes with up to about sqrt(n) variables.
    sparse = searcher.run(min(max(math.isqrt(n), 2), max(p // 2, 1))).vector
    starts = sparse, searcher.leading()
    return max((settle(searcher, sizes, start) for start in starts), key=merit)


@obeys_progress
def sparse_path(
    S: ArrayLike | Covariance,
    ks: Iterable[int],
    *,
    max_nodes: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    r"""Trace the trade-off between sparsity and variance for one component.

    For each k, `search` seeks :math:`\max v^\top S v` over the k-sparse unit vectors,
    also starting from the answer for the previous k.

    Parameters
    ----------
    S : symmetric array of shape (p, p), or ImplicitCovariance
    ks : iterable of int
        Each from 1 to p.
    max_nodes : int, optional
        The work allowed for each bound, as in `sparse_component`.
    progress : bool, default True
        Show a bar once the work has taken two seconds.

    Returns
    -------
    DataFrame
        Indexed by k in ascending order, with columns "variance", which never falls,
        "upper_bound", and "support", the positions of the nonzero loadings.

    Examples
    --------
    >>> sparse_path([[2.5, 0, 0], [0, 2, 1], [0, 1, 2]], [1, 2]).round(6)
       variance  upper_bound support
    k
    1       2.5          2.5     [0]
    2       3.0          3.0  [1, 2]
    """
    S = as_covariance(S)
    counts = sorted({check_count("k", k, 1, len(S)) for k in ks})
    searcher, rows, last = Searcher(S), [], None
    for k in progress_bar(counts, "path"):
        found = searcher.run(k, start=None if last is None else last.vector)
        best = last if last is not None and last.value > found.value else found
        last = certify(S, k, best, max_nodes=max_nodes)
        rows.append((last.value, last.upper_bound, np.flatnonzero(last.vector)))
    columns = ["variance", "upper_bound", "support"]
    return pd.DataFrame(rows, pd.Index(counts, name="k"), columns)
