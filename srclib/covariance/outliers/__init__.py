"""Set aside the rows that lie beyond a gap.

Heavy tails, skew and factors stretch the data without tearing it. So the rows get a
few scores, and one test, `beyond_gap`, asks of each score whether the top rows stand
apart from the others.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from srclib._core.checks import Array, check_data, check_number
from srclib.covariance.leverages import evaluators
from srclib.covariance.outliers.cells import Mask, clip_cells, standard_units
from srclib.covariance.signs import spatial_median

__all__ = ["Outliers", "clip_cells", "filter_and_clip", "find_outliers"]

# A gap under k rows spans 1 + _EVIDENCE / k interquartile ranges. One row of an
# exponential tail leaves such a gap with a chance of 3**-11.
_EVIDENCE = 10
# A narrower gap does no harm, however clear. In a length it is a factor of 2.
_LEAST_GAP = 0.3
# With less, quartiles are too rough, and rounded values alone make gaps in angles.
_FEWEST_ROWS, _FEWEST_COLUMNS = 12, 5
# Pairs and triples of like rows are common in real tables, as replicates.
_SMALLEST_CLUSTER = 4
# Keeps a sign covariance of trace p invertible when p exceeds n.
_RIDGE = 0.05
# Limits on the effort: the trial axes, their scores in all, and the rounds.
_AXES, _SCORES, _ROUNDS = (32, 256), 2**18, 10


@dataclass(frozen=True)
class Outliers:
    """The rows that `find_outliers` set aside.

    Attributes
    ----------
    reason : ndarray of str, of shape (n,)
        "far", "clustered" or "scattered"; empty for a row that is kept.
    """

    reason: NDArray[np.str_]

    @property
    def mask(self) -> Mask:
        """True for each row that is set aside."""
        return self.reason != ""


class Group(NamedTuple):
    """Rows beyond a gap, and the gap's width over the width that was needed."""

    width: float
    reason: str
    rows: Mask


def beyond_gap(scores: NDArray, most: int, fewest: int = 1) -> tuple[Array, Array]:
    """Return each series' clearest gap, over the width needed, and a score inside it.

    The gap under the top k scores may hold k/3 stragglers. All the series, which are
    the rows of `scores`, are measured by the widest of their interquartile ranges.
    """
    n = scores.shape[1]
    ranked = np.sort(scores)[:, ::-1]
    k = np.arange(fewest, most + 1)
    if not k.size:
        return np.zeros(len(scores)), ranked[:, 0]
    quarter, end = (n - k) // 4, k + k // 3
    spread = (ranked[:, k + quarter] - ranked[:, n - 1 - quarter]).max(axis=0)
    needed = np.maximum(spread * (1 + _EVIDENCE / k), _LEAST_GAP)
    widths = (ranked[:, k - 1] - ranked[:, end]) / needed
    cuts = np.empty(len(scores))
    for series, best in enumerate(widths.argmax(axis=1)):
        window = ranked[series, k[best] - 1 : end[best] + 1]
        step = np.diff(window).argmin()
        cuts[series] = (window[step] + window[step + 1]) / 2
    return widths.max(axis=1), cuts


def _top_group(scores: Array, reason: str, most: int, fewest: int = 1) -> Group:
    (width,), (cut,) = beyond_gap(scores[None], most, fewest)
    return Group(width, reason, scores > cut)


def _closeness(cosines: NDArray, lengths: Array) -> NDArray:
    """Return Fisher's z of the cosines of the rows with each axis."""
    n = len(lengths)
    error = np.sqrt(n) / np.sum(1 / lengths)  # the standard error of the centre
    along = cosines * lengths
    across = np.sqrt(np.abs(1 - cosines**2) * lengths**2 + error**2)
    # A cluster drags the centre along its own axis; a median drags far less.
    along -= np.sort(along)[:, [n // 2]]
    # Rows about as near to the centre as its error all point along that error.
    along *= 1 - np.minimum(1.5 * error / lengths, 1) ** 2
    along /= across
    return np.arcsinh(np.abs(along, out=along), out=along)


def _clusters(signs: Array, lengths: Array, most: int) -> list[Group]:
    """Return the groups that lie close to an axis, with trial axes from the rows."""
    n = len(signs)
    seeds = np.argsort(lengths)[:: -(-n // np.clip(_SCORES // n, *_AXES))]
    single = signs.astype(np.float32)
    cosines = single[seeds] @ single.T
    # Cubes pull a seed to the middle of its cluster, and leave a lone seed alone.
    axes = (cosines * cosines * cosines) @ single
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    scores = _closeness(axes @ single.T, lengths)
    others = scores.copy()
    others[np.arange(len(seeds)), seeds] = 0  # a seed is no evidence for its own axis
    widths, cuts = beyond_gap(others, most, _SMALLEST_CLUSTER - 1)
    # What lies along one column is that column's own ties or skew.
    widths[np.max(axes**2, axis=1) > 0.5] = 0
    found = np.flatnonzero(widths > 1)
    return [Group(widths[j], "clustered", scores[j] > cuts[j]) for j in found]


def _surprise(signs: Array) -> Array:
    """Return each row's distance in the sign covariance of the other rows."""
    n, p = signs.shape
    fit = evaluators(signs, _RIDGE)(np.float64)(np.full(n, p / n))
    assert fit is not None  # the ridge keeps the matrix definite
    distances = fit.values / fit.complements  # by Sherman and Morrison
    return distances / np.median(distances)


def _groups(Z: Array, complete: Mask, most: int) -> list[Group]:
    """Return the groups beyond a gap, the clearest first; `Z` is overwritten."""
    Z -= spatial_median(Z)
    lengths = np.sqrt(np.einsum("ij,ij->i", Z, Z)) + 1e-100
    groups = [
        _top_group(np.log10(lengths), "far", most),
        # A tight cluster can capture the centre, and then has no direction to show.
        _top_group(-np.log10(lengths), "clustered", most, _SMALLEST_CLUSTER),
    ]
    if Z.shape[1] >= _FEWEST_COLUMNS:
        Z /= lengths[:, None]
        groups += _clusters(Z, lengths, most)
        # A row with missing cells would seem to lack the correlations.
        if (count := complete.sum()) >= _FEWEST_ROWS:
            surprise = _surprise(Z if complete.all() else Z[complete])
            group = _top_group(surprise, "scattered", most * count // len(Z))
            rows = complete.copy()
            rows[complete] = group.rows
            groups.append(group._replace(rows=rows))
    minorities = [g for g in groups if g.width > 1 and g.rows.mean() <= 0.5]
    return sorted(minorities, key=lambda group: -group.width)


def _reasons(X: Array, max_share: float) -> NDArray[np.str_]:
    """Run the filter on data that may have NaN in their missing cells."""
    n = len(X)
    most = max(int(np.ceil(max_share * n - 1e-9)) - 1, 0)
    reason, sizes = np.full(n, "", dtype="<U9"), np.zeros(n, dtype=int)
    Z, complete = standard_units(X)
    moved = Z.any(axis=1)  # a row of medians has no direction
    for _ in range(_ROUNDS):
        kept = np.flatnonzero(moved & (reason == ""))
        if len(kept) < _FEWEST_ROWS:
            break
        groups = _groups(Z[kept], complete[kept], min(most, len(kept) // 2))
        if not groups:
            break
        # One group distorts the other kinds of score, so those wait for a new round.
        for group in (g for g in groups if g.reason == groups[0].reason):
            rows = kept[group.rows]
            if sizes[rows].any():
                continue
            if np.count_nonzero(sizes) + len(rows) > most:
                # The data are a mixture: groups of like size are its other parts.
                reason[(len(rows) <= 2 * sizes) & (sizes <= 2 * len(rows))] = ""
                return reason
            reason[rows], sizes[rows] = group.reason, len(rows)
    return reason


def find_outliers(X: ArrayLike, *, max_share: float = 1 / 3) -> Outliers:
    r"""Find the rows that do not belong with the rest, also when p exceeds n.

    The columns are put in robust units, and each row is split into a length
    :math:`r_i` and a direction :math:`u_i` from the spatial median. The top k rows by
    some score are set aside if a gap under them, with at most k/3 rows in it, is wider
    than 0.3 and than 1 + 10/k interquartile ranges of the other rows. The scores are:

    - "far": :math:`\log_{10} r_i`.
    - "clustered": :math:`\operatorname{artanh}|v^\top u_i|`, for axes v through the
      rows, and :math:`-\log_{10} r_i`. A cluster has at least four rows.
    - "scattered": :math:`u_i^\top(S_{-i} + \rho I)^{-1}u_i` over its median, where
      :math:`S_{-i}` is the sign covariance of the other rows.

    The clearest gap goes first, and all starts again, for at most ten rounds. A factor
    or a long tail leaves no gap, and is kept. A round takes time of order
    :math:`np\min(n, p)`. Nothing is random, and nothing depends on the order of the
    rows or on the origin and unit of a column.

    Parameters
    ----------
    X : array of shape (n, p)
        It need not be centred. With fewer than 12 rows none is set aside. A column
        with one value in half of the rows or more is ignored.
    max_share : float, default 1/3
        Fewer than this share of the rows are set aside; at most 0.5. If the tests ask
        for more, the data are taken for a mixture, and parts of like size are kept.

    Returns
    -------
    Outliers

    Notes
    -----
    No error bound is guaranteed. Outliers that leave no gap are missed, as is a
    cluster along a single column. With fewer than 5 columns only lengths are judged,
    and with about 10 a cluster needs some 20 rows. A small class that lies far from all
    the others cannot be told from outliers.

    References
    ----------
    Rényi (1953), "On the theory of order statistics", for the law of the gaps.
    Diakonikolas et al. (2017), "Being robust (in high dimensions) can be practical",
    for filters that look along a few directions.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((60, 200))
    >>> X[:6] = 1 + 0.1 * X[:6]
    >>> np.flatnonzero(find_outliers(X).mask)
    array([0, 1, 2, 3, 4, 5])
    """
    X = check_data(X, min_rows=1)
    if check_number("max_share", max_share) > 0.5:
        raise ValueError(f"max_share={max_share!r} is not allowed; use 0 to 0.5.")
    return Outliers(_reasons(X, max_share))


def filter_and_clip(X: Array) -> tuple[Array, Mask, int]:
    """Return the rows to fit, those set aside, and the count of clipped cells.

    NaN marks a missing cell, and passes through.
    """
    clipped = clip_cells(X)
    cut = np.abs(clipped - X) > 0
    # One wild cell in each of its rows could hide a cluster.
    judged = np.where(cut, np.nan, X) if cut.any() else X
    aside = _reasons(judged, 1 / 3) != ""
    return clipped[~aside] if aside.any() else clipped, aside, int(cut[~aside].sum())
