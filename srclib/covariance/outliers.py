"""Set aside the rows that lie beyond a gap, and clip wild cells.

Heavy tails, skew and factors stretch the data without tearing it. So the rows get a
few scores, and one test, `beyond_gap`, asks of each score whether the top rows stand
apart from the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from srclib._core.checks import Array, check_data, check_number
from srclib.covariance.centre import LONGEST, column_medians, nonzero_medians
from srclib.covariance.leverages import evaluators

Mask = NDArray[np.bool_]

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
# Limits on the effort: the trial axes, their scores in all, and the rounds. A cluster
# of under n / axes rows may hold no seed.
_AXES, _SCORES, _ROUNDS = (32, 256), 2**18, 10
# Up to this count (in a short column) or share (in a long one), large cells are
# accidents. More set the column's unit.
_LONE_CELLS, _LONE_SHARE = 3, 0.02
# A unit is at least this share of the capped root mean square. At 1, a cluster in a
# few columns would hide itself by inflating their units.
_LEAST_UNIT = 1 / 3
# A wild cell lies this many capped root mean squares out, in a row of ordinary size.
_WILD = 10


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


def _measure(X: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Return the cells in median deviations from the median, and what measures them.

    That is the medians, the deviations, the cells' capped root mean squares, and the
    factor by which a heavy tail has stretched each row. A median deviation ignores wild
    cells, but collapses when half of a column is nearly tied; a root mean square does
    the opposite, unless it is capped. Missing cells become 0, and zeros have no say.
    """
    n, p = X.shape
    if (missing := np.isnan(X)).any():
        filling = np.ma.median(np.ma.array(X, mask=missing), axis=0).filled(0)
        X = np.where(missing, filling, X)
    with np.errstate(over="ignore"):
        medians, spreads = column_medians(X)
        cells = np.subtract(X, medians, order="C")
        counts = np.count_nonzero(cells, axis=0)
        # Those spreads shrink with a column's ties and gaps, which is undone here.
        deviations = np.where(counts, spreads * np.sqrt(n / np.maximum(counts, 1)), 1)
        cells /= deviations
    np.clip(cells, -LONGEST, LONGEST, out=cells)
    # The extra 1 keeps a single column from setting the level that it is judged by.
    sizes = np.ones((n, p + 1))
    np.abs(cells, out=sizes[:, :p])
    levels = np.maximum(nonzero_medians(sizes)[0], 1)
    sizes = np.divide(cells.T, levels, order="C")
    np.square(sizes, out=sizes)
    lone = np.maximum(_LONE_SHARE * counts, np.minimum(_LONE_CELLS, counts / 12))
    first = n - 1 - int(lone.max())
    sizes.partition(first)
    top = sizes[:, first:]
    top.sort()
    np.minimum(top, top[np.arange(p), -1 - lone.astype(int), None], out=top)
    squares = sizes.sum(axis=1) / np.maximum(counts, 1)
    return cells, medians, deviations, np.sqrt(squares), levels[:, None]


def _standard_units(X: Array) -> tuple[Array, Mask]:
    """Return the columns that are not mostly ties, in their units, and the full rows.

    A row with missing cells is stretched to the length that it would have had.
    """
    Z, _, _, spreads, _ = _measure(X)
    # Among few columns, that share would let a single one decide the lengths.
    Z /= np.maximum(max(_LEAST_UNIT, Z.shape[1] ** -0.5) * spreads, 1)
    present = ~np.isnan(X)
    # In a column of mostly ties, such as an indicator, any other value looks wild.
    usable = 2 * np.count_nonzero(Z, axis=0) > np.count_nonzero(present, axis=0)
    if not usable.all():
        Z, present = Z[:, usable], present[:, usable]
    counts = np.count_nonzero(present, axis=1)
    Z *= np.sqrt(Z.shape[1] / np.maximum(counts, 1))[:, None]
    return Z, counts == Z.shape[1]


def clip_cells(X: Array) -> Array:
    """Give the usual size to each cell that is wild for its column and its row.

    A heavy tail stretches a whole row, which is left alone, and so is a column in
    which large cells are common. NaN passes through.
    """
    cells, medians, deviations, spreads, levels = _measure(X)
    usual = np.maximum(spreads, 1) * levels
    wild = np.abs(cells) > _WILD * usual
    if not wild.any():
        return X
    # Left at the limit, such cells would still contradict an elliptical law.
    with np.errstate(over="ignore"):
        pulled = medians + np.copysign(usual, cells) * deviations
    return np.where(wild, pulled, X)


def spatial_median(X: Array) -> Array:
    """Return the point nearest the rows in summed distance, by Weiszfeld's iteration.

    The rows must be roughly centred and of moderate size. The result is good to a
    thousandth of their harmonic mean distance.
    """
    squares = np.einsum("ij,ij->i", X, X)
    centre, distances = np.zeros(X.shape[1]), squares
    least = 1e-12 * (np.median(squares) or 1)
    for _ in range(100):
        weights = np.maximum(distances, least) ** -0.5
        step = weights @ X / weights.sum() - centre
        centre += step
        if np.linalg.norm(step) * weights.mean() < 1e-3:
            break
        distances = squares - 2 * (X @ centre) + centre @ centre
    return centre


def beyond_gap(scores: NDArray, most: int, fewest: int = 1) -> tuple[Array, Array]:
    """Return each series' clearest gap, over the width needed, and a score inside it.

    The gap under the top k scores may hold k/3 stragglers. All the series, which are
    the rows of `scores`, are measured by the widest of their interquartile ranges. The
    score is infinite where the gap is too narrow.
    """
    n, k = scores.shape[1], np.arange(fewest, most + 1)
    cuts = np.full(len(scores), np.inf)
    if not k.size:
        return np.zeros(len(scores)), cuts
    ranked = np.sort(scores).T[::-1].copy()
    quarter, end = (n - k) // 4, k + k // 3
    spread = (ranked[k + quarter] - ranked[n - 1 - quarter]).max(axis=1)
    needed = np.maximum(spread * (1 + _EVIDENCE / k), _LEAST_GAP)
    widths = (ranked[k - 1] - ranked[end]) / needed[:, None]
    clearest = widths.max(axis=0)
    for series in np.flatnonzero(clearest > 1):
        best = widths[:, series].argmax()
        window = ranked[k[best] - 1 : end[best] + 1, series]
        step = (window[:-1] - window[1:]).argmax()
        cuts[series] = (window[step] + window[step + 1]) / 2
    return clearest, cuts


def _top_rows(scores: Array, most: int, fewest: int = 1) -> Mask:
    return scores > beyond_gap(scores[None], most, fewest)[1]


def _closeness(cosines: NDArray, lengths: Array) -> NDArray:
    """Return Fisher's z of the cosines of the rows with each axis, in place."""
    n = len(lengths)
    error = np.sqrt(n) / np.sum(1 / lengths)  # the standard error of the centre
    # Lengths count in units of that error, within the range of single precision.
    lengths = np.clip(lengths / error, 1e-15, 1e15).astype(np.float32)
    across = np.abs(1 - cosines**2) * lengths**2 + 1
    along = np.multiply(cosines, lengths, out=cosines)
    # A cluster drags the centre along its own axis; a median drags far less.
    along -= np.partition(along, n // 2)[:, [n // 2]]
    # Rows about as near to the centre as its error all point along that error.
    along *= 1 - np.minimum(1.5 / lengths, 1) ** 2
    along /= np.sqrt(across, out=across)
    # This is arcsinh|along|, which NumPy itself does not vectorise on most processors.
    np.square(along, out=across)
    across += 1
    np.abs(along, out=along)
    along += np.sqrt(across, out=across)
    return np.log(along, out=along)


def _clusters(signs: NDArray, lengths: Array, most: int) -> list[Mask]:
    """Return the groups close to an axis through some row, the clearest first."""
    n = len(signs)
    seeds = np.argsort(lengths)[:: -(-n // np.clip(_SCORES // n, *_AXES))]
    # Cubes pull a seed to the middle of its cluster, and leave a lone seed alone.
    cosines = signs[seeds] @ signs.T
    axes = (cosines**2 * cosines) @ signs
    axes /= np.sqrt(np.einsum("ij,ij->i", axes, axes))[:, None]
    scores = _closeness(np.matmul(axes, signs.T, out=cosines), lengths)
    others = scores.copy()
    others[np.arange(len(seeds)), seeds] = 0  # a seed is no evidence for its own axis
    widths, cuts = beyond_gap(others, most, _SMALLEST_CLUSTER - 1)
    found = np.argsort(-widths, kind="stable")[: np.count_nonzero(widths > 1)]
    # What lies along one column is that column's own ties or skew.
    found = found[np.max(axes[found] ** 2, axis=1) <= 0.5]
    return list(scores[found] > cuts[found, None])


def _surprise(signs: Array) -> Array:
    """Return each row's distance in the sign covariance of the other rows."""
    n, p = signs.shape
    fit = evaluators(signs, _RIDGE)(np.float64)(np.full(n, p / n))
    assert fit is not None  # the ridge keeps the matrix definite
    distances = fit.values / fit.complements  # by Sherman and Morrison
    return distances / np.median(distances)


def _groups(Z: Array, complete: Mask, most: int) -> Iterator[tuple[str, list[Mask]]]:
    """Yield each reason, with the groups that lie beyond a gap; `Z` is overwritten."""
    Z -= spatial_median(Z)
    lengths = np.sqrt(np.einsum("ij,ij->i", Z, Z)) + 1e-100
    yield "far", [_top_rows(np.log10(lengths), most)]
    # A tight cluster can capture the centre, and then has no direction to show.
    yield "clustered", [_top_rows(-np.log10(lengths), most, _SMALLEST_CLUSTER)]
    if Z.shape[1] < _FEWEST_COLUMNS:
        return
    Z /= lengths[:, None]
    yield "clustered", _clusters(Z.astype(np.float32), lengths, most)
    # A row with missing cells would seem to lack the correlations.
    if (count := complete.sum()) >= _FEWEST_ROWS:
        rows = complete.copy()
        signs = Z if complete.all() else Z[complete]
        rows[complete] = _top_rows(_surprise(signs), most * count // len(Z))
        yield "scattered", [rows]


def _reasons(X: Array, max_share: float) -> NDArray[np.str_]:
    """Run the filter on data that may have NaN in their missing cells."""
    n = len(X)
    most = max(int(np.ceil(max_share * n - 1e-9)) - 1, 0)
    reason, sizes = np.full(n, "", dtype="<U9"), np.zeros(n, dtype=int)
    Z, complete = _standard_units(X)
    moved = Z.any(axis=1)  # a row of medians has no direction
    for _ in range(_ROUNDS):
        kept = np.flatnonzero(moved & (reason == ""))
        if len(kept) < _FEWEST_ROWS:
            break
        # One group distorts the later scores, so those wait for a new round.
        scores = _groups(Z[kept], complete[kept], min(most, len(kept) // 2))
        minorities = (
            (name, [g for g in found if 0 < 2 * g.sum() <= len(g)])
            for name, found in scores
        )
        name, groups = next((pair for pair in minorities if pair[1]), ("", []))
        if not groups:
            break
        for group in groups:
            rows = kept[group]
            if sizes[rows].any():
                continue
            if np.count_nonzero(sizes) + len(rows) > most:
                # The data are a mixture: groups of like size are its other parts.
                reason[(len(rows) <= 2 * sizes) & (sizes <= 2 * len(rows))] = ""
                return reason
            reason[rows], sizes[rows] = name, len(rows)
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

    The first score with a gap decides, and all starts again, for at most ten rounds. A
    factor or a long tail leaves no gap, and is kept. A round takes time of order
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
