"""The unregularized estimates that `SparseCovariance` starts from, and their tests.

Tyler's estimate assumes that a row is a direction times an independent length.
Chapter 18 derives each test from that.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import spotrf, spotri
from scipy.special import chdtri, gammaln, stdtrit

from srclib._core.checks import Array, name_columns
from srclib._core.linalg import mirror_lower, unit_rows
from srclib.covariance.centre import LONGEST, has_direction, robust_centre
from srclib.covariance.choices.nonlinear import gram
from srclib.covariance.tyler import tyler

# Far below the sampling error of any weight.
_TOLERANCE = 1e-3
# Tyler's alpha in units of p/n. It keeps every leverage below a quarter.
_ALPHA = 4
# Roughly, the most often that each test may reject an elliptical law. With a floor on
# that level, a bias that lasts is found in the end under any tails.
_LEVEL, _LEAST_LEVEL = 1e-3, 1e-15
# This many rows are enough to find the null law of `length_dependence`.
_NULL_ROWS = 300


class Base(NamedTuple):
    """A centre, standard deviations, and Y for which Y'Y holds the correlations."""

    kind: str
    location: Array
    scale: Array
    Y: Array
    #: For a robust base, each row's length before weighting; 0 if Y leaves it out.
    lengths: Array = np.empty(0)
    alpha: float | None = None


def _squares(A: np.ndarray, axis: int) -> Array:
    """Return the sums of squares along an axis."""
    return np.einsum("ij,ij->" + "ji"[axis], A, A)


def _squared_norm(A: Array) -> float:
    return float(_squares(A, 1).sum(dtype=float))


def unit_columns(Z: Array) -> tuple[Array, Array]:
    """Scale the columns to unit length, in place, and return their lengths too."""
    lengths = np.sqrt(_squares(Z, 0))
    Z *= 1 / np.where(lengths > 0, lengths, 1)
    return Z, lengths


def sample_base(X: Array, ddof: int = 0, centred: bool = True) -> Base:
    """Return the mean and the sample covariance, with divisor n - `ddof`."""
    location = X.mean(axis=0) * centred
    Z = X - location
    Y = unit_rows(Z.T).T  # whatever the size of a wild cell
    lengths = np.einsum("ij,ij->j", Y, Z)
    return Base("sample", location, lengths / np.sqrt(len(X) - ddof), Y)


def robust_base(
    X: Array, kind: str = "tyler", alpha: float | None = None, centred: bool = True
) -> Base:
    """Return Tyler's estimate or the spatial signs', in robust units and to scale."""
    location, scale = robust_centre(X if centred else np.vstack([X, -X]))
    location *= centred
    Z = X - location
    Z /= scale
    np.clip(Z, -LONGEST, LONGEST, out=Z)
    usable = has_direction(Z)
    rows = Z if usable.all() else Z[usable]
    if len(rows) < 2 or ((rows[-1] == rows[0]).all() and (rows == rows[0]).all()):
        rows, usable[:] = Z, True
    Y, alpha = (unit_rows(rows), None) if kind == "sign" else _tyler_rows(rows, alpha)
    Y, spreads = unit_columns(Y)
    # The weights can erase a column of mostly ties, which `contradiction` reports.
    spreads = np.maximum(spreads, 1e-3 * spreads.max())
    (n, p), squares = Z.shape, np.square(Z, out=Z) @ spreads**-2
    size = radial_moment(squares / p) * n / (n - centred)
    lengths = np.sqrt(squares + 1 / LONGEST) * usable
    return Base(kind, location, scale * spreads * np.sqrt(size), Y, lengths, alpha)


def _tyler_rows(rows: Array, alpha: float | None) -> tuple[Array, float]:
    if alpha is None:
        n, p = rows.shape
        alpha = _ALPHA * p / n
        try:
            return tyler(rows, alpha, tol=_TOLERANCE).factor, alpha
        except ValueError:
            # Rows crowd into a subspace. If m lie in d dimensions then this is at
            # least mp/(nd), so it has a solution whatever the subspace.
            alpha = p / n * float(np.linalg.norm(unit_rows(rows), 2)) ** 2
    return tyler(rows, alpha, tol=_TOLERANCE).factor, alpha


def radial_moment(squares: Array) -> float:
    r"""Return the mean of `squares`, with their tail held to a power law.

    With k about :math:`\sqrt n`, the j-th largest counts for at most k/j times the
    k-th largest. That is the tail at which the mean ceases to exist, so a law with a
    covariance is hardly touched, and one without still gets a steady scale.
    """
    values = np.sort(squares)[::-1]
    k = int(np.ceil(np.sqrt(np.count_nonzero(values))))
    values[:k] = np.minimum(values[:k], values[k - 1] * k / np.arange(1, k + 1))
    return float(values.mean())


def long_rows(Y: Array) -> bool:
    """Say whether the rows' lengths vary clearly more than a Gaussian sample's.

    Its squared lengths have twice the variance of the product of two different rows.
    """
    n, squares, total = len(Y), _squares(Y, 1), Y.sum(axis=0)
    pairs = n * (n - 1)
    mean = (total @ total - squares.sum()) / pairs
    products = (_squared_norm(gram(Y)) - squares @ squares) / pairs - mean**2
    ratio = squares.var(ddof=1) / (2 * max(products, 1e-9 * squares.mean() ** 2))
    # One dominant direction is the worst case: the ratio then has variance 14/n.
    return bool(ratio > 1 + 3 * np.sqrt(14 / n))


def heavy_columns(Y: Array) -> bool:
    """Say whether most of the unit columns `Y` exceed a Gaussian's kurtosis."""
    kurtosis = len(Y) * _squares(np.square(Y, dtype=np.float32), 0)
    return bool(np.median(kurtosis) > 3 + np.sqrt(24 / len(Y)))


def _limit(skewness: float, level: float) -> float:
    """Return an upper quantile of the standardized chi-square of this skewness."""
    freedom = 8 / min(max(float(skewness), 0.01), 8**0.5) ** 2
    return float((chdtri(freedom, level) - freedom) / np.sqrt(2 * freedom))


class Comparison:
    """Tests of a robust base's model. Each returns a statistic and its limit.

    They only steer, so they work in single precision.
    """

    def __init__(self, sample: Base, robust: Base) -> None:
        self.sample, self.robust, self.used = sample, robust, robust.lengths > 0
        p = len(sample.scale)
        units = unit_rows((sample.scale / robust.scale)[None]) * np.sqrt(p)
        # The rows of each base, in robust units. A'A - Y'Y is the sum of w_i u_i u_i'
        # over the rows' directions u_i, of length √p.
        self.A = np.multiply(sample.Y, units, dtype=np.float32)
        self.Y = robust.Y.astype(np.float32)
        self.weights = _squares(self.A, 1).astype(float) / p
        self.weights[self.used] -= _squares(self.Y, 1) / p
        self.norm = max(float(np.linalg.norm(self.weights)), 1e-6)
        self.variances = units[0] ** 2

    def asymmetry(self, level: float = _LEVEL) -> tuple[Array, float]:
        """Measure each column's skew about the robust centre.

        The centred cells and their weighted versions are each summed, and divided by
        the root of their sum of squares. Hoeffding's bound holds for any symmetric law.
        """
        n, p = self.A.shape
        shift = (self.sample.location - self.robust.location) / self.sample.scale
        plain = np.sqrt(n) * np.abs(shift) / np.hypot(1, shift)
        scores = np.maximum(plain, np.abs(self.robust.Y.sum(axis=0)))
        return scores, float(np.sqrt(2 * np.log(4 * p / level)))

    def variance_gaps(self, level: float = _LEVEL) -> tuple[Array, float]:
        """Measure the gap between the two variances of each column.

        One wrong column among many would be lost in `disagreement`.
        """
        scores = np.abs(self.variances - 1) / (np.sqrt(2) * self.norm)
        skewness = np.sqrt(8) * np.sum(np.abs(self.weights / self.norm) ** 3)
        return scores, _limit(skewness, level / len(scores))

    def disagreement(self, level: float = _LEVEL) -> tuple[float, float]:
        """Measure the two matrices' squared distance, after Hausman (1978)."""
        A, Y, p = self.A, self.Y, self.A.shape[1]
        own = _squared_norm(self._gram)
        if len(Y) > p:
            distance = _squared_norm(gram(A) - self._gram)
        else:
            distance = _squared_norm(gram(A)) + own - 2 * _squared_norm(A @ Y.T)
        # Laurent and Massart's bound, with about the norm of the chi-squares' weights.
        norm, exponent = 2 * own / (p**2 + own), -np.log(level)
        limit = 1 + 2 * norm * (np.sqrt(exponent) + exponent)
        return distance / (self.norm**2 * (p**2 + own)), float(limit)

    @cached_property
    def _gram(self) -> Array:
        return gram(self.Y)

    @cached_property
    def _solved(self) -> Array:
        """Each row times the inverse of Y'Y, under the ridge of Tyler's estimate."""
        n, p = self.Y.shape
        ridge = _ALPHA * p / min(n, 100_000)  # any less would be lost to rounding
        matrix = self._gram + ridge * np.eye(min(n, p), dtype=np.float32)
        inverse = mirror_lower(spotri(spotrf(matrix.T, lower=1)[0], lower=1)[0])
        return self.Y @ inverse if n > p else inverse @ self.Y

    def length_dependence(self, level: float = _LEVEL) -> tuple[float, float]:
        """Measure how much the long rows share their directions."""
        Y, solved, (n, p) = self.Y, self._solved, self.Y.shape
        leverages = np.einsum("ij,ij->i", solved, Y)
        lengths = self.robust.lengths[self.used] * np.sqrt(leverages / _squares(Y, 1))
        order = np.argsort(lengths)
        # Cubes stress the long rows, whose directions the centre's error cannot reach.
        scores = np.empty(n, np.float32)
        scores[order] = np.linspace(0, 1, n) ** 3
        scores = (scores - scores.mean()) / scores.std()

        # The squared cosines between whitened rows are G = (solved B')^2 / leverages.
        B = Y / leverages[:, None]
        some = order[:: -(-n // _NULL_ROWS)] if n > p else slice(None)
        G = (
            np.square(solved[some] @ B[some].T)
            * leverages[some]
            / leverages[some, None]
        )
        if len(G) < n:
            moment, plain = (solved.T * scores) @ B, solved.T @ B
            total = np.vdot(moment, moment.T)
            pull = np.einsum("ij,ij->i", B @ plain, solved) - 1
        else:
            total, pull = scores[some] @ G @ scores[some], np.empty(n)
            pull[some] = G.sum(axis=1) - 1
        # Take out what each row adds whatever its partner, as in double centring.
        total += np.square(scores) @ (2 * pull - pull.sum() / (n - 1)) / (n - 2) - n
        m = len(G)
        np.fill_diagonal(G, 0)
        effects = G.sum(axis=1) / (m - 2) - G.sum() / (2 * (m - 1) * (m - 2))
        G -= effects + effects[:, None]
        np.fill_diagonal(G, 0)
        second = max(_squared_norm(G), 1e-10)
        deviation = np.sqrt(2 * second * n * (n - 1) / (m * (m - 3)))
        skewness = np.sqrt(8) * np.vdot(G @ G.T, G) / second**1.5
        return float(total / deviation), _limit(skewness, level)

    def peakedness(self, level: float, missing: np.ndarray) -> tuple[float, float]:
        """Measure how far single cells have heavy tails of their own.

        Once an elliptical row's length is divided out, what the other cells leave
        unexplained of each cell is distributed like a coordinate on a sphere. A heavier
        tail lowers its mean size (Geary, 1935). Filled cells leave nothing unexplained,
        so with gaps the observed cells themselves are used, which is less sensitive.
        """
        n, p = self.Y.shape
        seen = ~missing[self.used] if missing.any() else np.ones((1, p), dtype=bool)
        cells = np.abs(self.Y * seen if missing.any() else self._solved)
        unit_columns(cells)
        cells *= np.sqrt(n * seen.mean(axis=0), dtype=np.float32)
        sphere = np.sqrt(p / np.pi) * np.exp(gammaln(p / 2) - gammaln((p + 1) / 2))
        # The squares average to 1, and allow for the fitted scales.
        expected = sphere * (seen.sum(axis=1) + _squares(cells, 1)) / 2
        shortfalls = (expected - np.einsum("ij->i", cells)) / p
        error = max(shortfalls.std(ddof=1), 1e-6) / np.sqrt(n)
        return float(shortfalls.mean() / error), float(-stdtrit(n - 1, level))

    def mostly_tied(self, X: Array) -> np.ndarray:
        """Mark the columns with one value in most of the rows that the base uses.

        In an elliptical law cells are tied only in rows that lie at the centre.
        """
        cells = (X if self.used.all() else X[self.used]).T.copy()
        cells.sort()
        counts = np.count_nonzero(cells == cells, axis=1)  # NaN sorts last
        medians = cells[np.arange(len(cells)), counts // 2, None]
        return np.count_nonzero(cells == medians, axis=1) > np.maximum(counts / 2, 1)

    def contradiction(self, X: Array, names: np.ndarray) -> str | None:
        """Return how `X`, whose gaps the bases had filled, contradicts the model."""
        if (columns := self.mostly_tied(X)).any():
            tied = name_columns(names[columns].tolist())
            return f"its weights would erase the mostly tied column(s) {tied}"
        # Rejecting Tyler's estimate wrongly multiplies the squared error by this
        # factor, so the heavier the tails, the more evidence is asked for.
        excess = 1 + len(self.weights) * self.norm**2
        level = max(_LEVEL / excess**2, _LEAST_LEVEL)
        chance = "from the sample's by more than chance allows"
        column_tests = {"variances differ": self.variance_gaps}
        if self.sample.location.any() or self.robust.location.any():  # else it is known
            column_tests["centre differs"] = self.asymmetry
        for finding, test in column_tests.items():
            if (columns := np.greater(*test(level))).any():
                named = name_columns(names[columns].tolist())
                return f"its {finding} {chance}, in column(s) {named}"
        if np.greater(*self.disagreement(level)):
            return f"its correlations differ {chance}"
        if self.Y.shape[1] > 1 and len(self.Y) > 3 and _squares(self.Y, 1).all():
            if np.greater(*self.length_dependence(level)):
                return "the long rows point in other directions than the short ones"
            if np.greater(*self.peakedness(level, np.isnan(X))):
                return (
                    "single cells have heavy tails of their own, apart from their row's"
                )
        return None
