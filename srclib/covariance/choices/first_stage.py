"""The first stage of `SparseCovariance`: from a user's rows to a base."""

from collections.abc import Sequence

import numpy as np

from srclib._core.checks import Array, name_columns
from srclib._core.inputs import Input
from srclib.covariance.choices import bases
from srclib.covariance.gaps import complete
from srclib.covariance.outliers import clip_cells, filter_and_clip

# Beyond these a variance or its inverse would not fit in a float.
_LOWEST, _HIGHEST = 1e-140, 1e140
_FEWEST_VALUES = 3
_FEW_CELLS = 3
# The share of a sample variance that those cells must hold to be named: when a robust
# base discounts them, and when the estimate is theirs.
_DISCOUNTED, _DECIDING = 0.5, 0.9


class FirstStage:
    """Filters if asked, puts constant columns aside, fills gaps, and chooses a base.

    `base`, `names` and `unknown` are for the columns that vary. `unknown` holds the
    correlations that gaps leave out: a matrix, its diagonal, or None.
    """

    def __init__(
        self, data: Input, kind: str, alpha: float | None, filtered: bool, centred: bool
    ) -> None:
        self.kind, self.alpha, self.centred = kind, alpha, centred
        self.names, self.cautions = data.columns, list[str]()
        self.outliers, self.n_clipped = np.zeros(len(data.values), dtype=bool), 0
        X = self._varying_part(self._filter(data.values) if filtered else data.values)
        rows, self.unknown = np.flatnonzero(~self.outliers), None
        if (missing := np.isnan(X)).any():
            X, rows = X[~missing.all(axis=1)], rows[~missing.all(axis=1)]
            X, self.unknown = self._choose_with_gaps(X)
        else:
            self._choose(X, X)
        low, high = self.base.scale.min(), self.base.scale.max()
        if not _LOWEST < low <= high < _HIGHEST:
            raise ValueError(
                f"X has columns whose spreads run from {low:.0e} to {high:.0e}; "
                f"rescale them to between {_LOWEST} and {_HIGHEST}."
            )
        self.location[self.varying] = self.base.location
        self.heavy_tails = self.long_rows and bases.heavy_columns(self.sample.Y)
        if kind != "auto" and self.contradiction:
            self.cautions.append(
                f"base={kind!r} assumes elliptical rows, and X contradicts that: "
                f"{self.contradiction}. The estimate may be biased; base='auto' is not."
            )
        if kind != "sample":
            self._name_deciding_cells(X, data.rows, rows)
        del self.sample

    def reason(self) -> str:
        """Say why the base was chosen."""
        if self.kind != "auto":
            return f"The base {self.kind!r} was asked for."
        if not self.long_rows:
            return (
                "The rows' lengths vary no more than a Gaussian sample's, so Tyler's "
                "estimate has nothing to gain over the sample's."
            )
        if self.contradiction:
            return f"Tyler's estimate does not suit these data: {self.contradiction}."
        return (
            "The rows' lengths vary more than a Gaussian sample's, and no test "
            "contradicts the elliptical law that Tyler's estimate assumes."
        )

    def root(self) -> Array:
        """Return R, with a column for every variable, whose R'R is the base."""
        rows = self.base.Y
        if self.unknown is not None and self.unknown.ndim == 2:
            values, vectors = np.linalg.eigh(self.unknown)
            rows = np.vstack([rows, (vectors * np.sqrt(np.maximum(values, 0))).T])
        return self.in_data_units(rows)

    def in_data_units(self, rows: Array) -> Array:
        """Multiply by the standard deviations; constant columns come back as zeros."""
        full = np.zeros((len(rows), len(self.varying)))
        full[:, self.varying] = rows * self.base.scale
        return full

    def _check_counts(self, X: Array) -> None:
        counts = len(X) - np.isnan(X).sum(axis=0)
        if (few := counts < min(_FEWEST_VALUES, len(X))).any():
            raise ValueError(
                f"X has fewer than {_FEWEST_VALUES} values that are not NaN in "
                f"column(s) {name_columns(self.names[few].tolist())}. Drop them."
            )

    def _filter(self, X: Array) -> Array:
        self._check_counts(X)
        X, self.outliers, self.n_clipped = filter_and_clip(X)
        if self.outliers.any() or self.n_clipped:
            self.cautions.append(
                f"The filter set aside {self.outliers.sum()} of {len(self.outliers)} "
                f"rows and clipped {self.n_clipped} cell(s) of the rest; see outliers_."
            )
        return X

    def _varying_part(self, X: Array) -> Array:
        self._check_counts(X)
        self.location = highest = np.fmax.reduce(X)
        self.varying = (highest > np.fmin.reduce(X)) | (highest != 0) & (
            not self.centred
        )
        if self.varying.all():
            return X
        if not self.varying.any():
            raise ValueError("Every column of X is constant; at least one must vary.")
        constant, self.names = self.names[~self.varying], self.names[self.varying]
        self.cautions.append(
            f"X is constant in column(s) {name_columns(constant.tolist())}"
            f"{', outliers aside' if self.outliers.any() else ''}. Each gets a tiny "
            "variance and no correlations."
        )
        return X[:, self.varying]

    def _choose(self, filled: Array, X: Array) -> bool:
        """Fit the base, and say whether a robust one is needed and passes its tests."""
        ddof = self.centred and self.kind != "sample"
        self.base = self.sample = bases.sample_base(filled, ddof, self.centred)
        self.long_rows, self.contradiction = bases.long_rows(self.sample.Y), None
        if self.kind == "sample" or (self.kind == "auto" and not self.long_rows):
            return False
        kind = "sign" if self.kind == "sign" else "tyler"
        robust = bases.robust_base(filled, kind, self.alpha, self.centred)
        tests = bases.Comparison(self.sample, robust)
        self.contradiction = tests.contradiction(X, self.names)
        if self.kind != "auto" or not self.contradiction:
            self.base = robust
        return not self.contradiction

    def _choose_with_gaps(self, X: Array) -> tuple[Array, Array]:
        """Fill the gaps robustly if the tests accept that both before and after."""
        filled = np.where(np.isnan(X), np.nanmedian(X, axis=0) * self.centred, X)
        robust, plain = self._choose(filled, X), self.sample
        if robust:
            filled, unknown = complete(X, self.base, self.centred)
            if self._choose(filled, X):
                return filled, unknown
        filled, unknown = complete(X, plain, self.centred)
        self._choose(filled, X)
        return filled, unknown

    def _name_deciding_cells(
        self, X: Array, labels: Sequence, rows: np.ndarray
    ) -> None:
        """Name the few cells, wild for their column and row, that decide a variance."""
        robust, squares = self.base.kind != "sample", np.square(self.sample.Y)
        share = _DISCOUNTED if robust else _DECIDING
        suspects = _FEW_CELLS * squares.max(axis=0) > share
        largest = np.sort(squares.T[suspects])[:, -_FEW_CELLS:]
        suspects[suspects] = largest.sum(axis=1) > share
        if robust and X.shape[1] > 2:
            # A wild cell is over 10 times its row's median. Mostly whole rows are long,
            # and the search, a tenth of the fit, can be skipped.
            tops = np.unique(squares[:, suspects].argmax(axis=0))
            sizes = np.abs(X[tops] - self.base.location) / self.base.scale
            suspects &= (sizes > 8 * np.median(sizes, axis=1, keepdims=True)).any()
        if not suspects.any():
            return
        wild, names = (clip_cells(X) != X) & suspects, self.names.tolist()
        few = wild.sum(axis=0) <= _FEW_CELLS
        found = np.argwhere(wild & few & ((squares * wild).sum(axis=0) > share))
        cells = [f"row {labels[int(rows[i])]}, column {names[j]!r}" for i, j in found]
        if cells:
            more = f"; and {len(cells) - 8} more" if len(cells) > 8 else ""
            effect = (
                "The estimate discounts them, and is far below that variance."
                if robust
                else "The estimate includes them; filter_outliers=True would not."
            )
            self.cautions.append(
                "A few cells make up most of their column's sample variance: "
                f"{'; '.join(cells[:8])}{more}. {effect}"
            )
