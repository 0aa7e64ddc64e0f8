"""The second stage of `SparseCovariance`: from a base to a regularized matrix.

Held-out rows weigh structured estimates of the correlations against a dense one.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from scipy.sparse.csgraph import connected_components

from srclib._core.checks import Array, name_columns
from srclib._core.linalg import mirror_lower, unit_rows
from srclib.covariance.choices import structured
from srclib.covariance.choices.bases import unit_columns
from srclib.covariance.choices.first_stage import FirstStage
from srclib.covariance.choices.nonlinear import Spectrum
from srclib.covariance.choices.structured import (
    Split,
    mix,
    repair,
    split_factors,
    threshold_residual,
)

# The blends tried: a share of the dense estimate, and a share of the identity within
# that, in units of 1/n. Without the last two, tables of a few rows lose to linear
# shrinkage.
_BLENDS = [(0, 0), (0.25, 0), (0.5, 0), (0.75, 0), (1, 0), (0.75, 4), (1, 4)]
# The log odds on dense against structured before any row is seen. The structure was
# picked with the held-out rows in view, so their verdict flatters it.
_DENSE_ODDS = 3
_FOLDS = 5
# More held-out cells than this would cost time and not move the share.
_ENOUGH_CELLS = 10_000
# A larger matrix is judged without its repair, its second shrinkage and the ridges,
# which would double the time of a fit and hardly change it.
_SMALL = 300
# A difference of this many standard errors is clear.
_CLEAR = 3
# Thresholding would blur a linear relation that leaves less variance than this.
_COLLINEAR = 0.02
# Estimates of risk fail on skewed cells, which raise the noise variance by over this.
_EVEN = 1.25
# If a sparse matrix has under this multiple of the dense one's risk, more factors
# would only fit the noise.
_NEARLY = 1.5
# A constant column's standard deviation, as a share of the least of the others.
_CONSTANT_SCALE = 1e-4


class Options(NamedTuple):
    """What the user has fixed; None is left to the data."""

    n_factors: int | None
    threshold: float | None
    rule: str | None
    share: float | None


#: A count of factors, a threshold and a rule.
Structure = tuple[int, float, str]
#: A structure, the dense estimate's share, and the identity's share within that.
Choice = tuple[Structure, float, float]


def folds(Y: Array) -> Iterator[np.ndarray]:
    """Mark each fold's rows, dealt by length, so that their order does not matter.

    Rows of equal length share a fold: a copy would give its original away.
    """
    squares = np.einsum("ij,ij->i", Y, Y)
    order = np.argsort(squares)
    ranks = np.empty(len(Y), dtype=int)
    ranks[order] = np.cumsum(
        np.diff(squares[order], prepend=0) > 1e-10 * squares[order]
    )
    cells = 0
    for fold in range(_FOLDS):
        held = ranks % _FOLDS == fold
        others = np.count_nonzero(np.bincount(ranks[~held]))
        if held.any() and others > 2 and cells < _ENOUGH_CELLS:
            cells += np.count_nonzero(held) * Y.shape[1]
            yield held


class _Fold:
    """Held-out rows, and the dense estimate from the others."""

    def __init__(self, Y: Array, held: np.ndarray, centred: bool) -> None:
        train = Y[~held]
        centre = train.mean(axis=0, dtype=float).astype(Y.dtype) * centred
        train -= centre
        rows = Y[held] - centre
        self.rows, self.noisier = rows[rows.any(axis=1)], (len(Y) / len(train)) ** 0.5
        self.spectrum = spectrum = Spectrum(unit_columns(train)[0], centred)
        self.dense = (spectrum.rescaled() if Y.shape[1] <= _SMALL else spectrum).root()

    def residual(self, structure: Structure) -> tuple[Array, Split]:
        """Return the other rows' thresholded residual, and their factors."""
        m, t, rule = structure
        split = split_factors(self.spectrum, m)
        T = threshold_residual(split, t * self.noisier, rule)
        return repair(T, split.rest) if len(T) <= _SMALL else T, split

    def losses(self, T: Array, split: Split, share: float, ridge: float) -> Array:
        """Return minus the log-likelihood of each row's direction under a blend."""
        blend = mix(T.copy("F"), split, self.dense, share, ridge)
        return _angular_losses(blend, self.rows)

    def leads(self, T: Array, split: Split) -> Array:
        """Estimate from each row the dense squared error less that of `T` alone."""
        U = unit_rows(self.rows.astype(float)).astype(T.dtype)
        gap = mix(T.copy("F"), split, self.dense, 1)
        gap -= T
        sizes = 2 * np.einsum("ij,ij", gap, gap) + 4 * np.einsum("ij,ij", gap, T)
        return sizes - 4 * len(T) * np.vecdot(U @ gap, U)


def _angular_losses(matrix: Array, rows: Array) -> Array:
    potrf, trsm = get_lapack_funcs("potrf", [matrix]), get_blas_funcs("trsm", [matrix])
    root, failed = potrf(matrix, lower=1, overwrite_a=1, clean=0)
    if failed:
        return np.full(len(rows), 1e12)  # not positive definite
    squares = np.square(trsm(1, root, rows.T, lower=1), dtype=float).sum(axis=0)
    return np.log(root.diagonal(), dtype=float).sum() + len(root) / 2 * np.log(squares)


def _z_score(gaps: Array) -> Array:
    spread = np.maximum(gaps.std(axis=-1, ddof=1), 1e-9)
    return gaps.mean(axis=-1) / spread * np.sqrt(gaps.shape[-1])


def _behind(losses: Array, table: list[Array]) -> Array:
    """Return by how many standard errors the rows' `losses` trail the table's best."""
    return _z_score(losses - min(table, key=np.add.reduce))


def _choose_blend(
    spectrum: Spectrum, dtype: Any, structures: list[Structure]
) -> Choice:
    """Average the blends, each weighted by how well held-out rows allow it to be best.

    A blend z standard errors behind the leader has the weight exp(-z^2/2), which is
    steadier in a small table than the leader alone.
    """
    (n, p), Y = spectrum.Y.shape, spectrum.Y.astype(dtype, copy=False)
    splits = [_Fold(Y, held, spectrum.centred) for held in folds(spectrum.Y)]
    blends = [(s, min(r / n, 1 / 2)) for s, r in _BLENDS if p <= _SMALL or not r]
    tried, table = [], list[Array]()
    for k in reversed(range(len(structures))):  # `fits` ends as the first one's
        fits = [(fold, *fold.residual(structures[k])) for fold in splits]
        for share, ridge in blends:
            found = (fold.losses(T, split, share, ridge) for fold, T, split in fits)
            losses = np.concatenate([[], *found])
            table.append(losses if len(losses) > 1 else np.zeros(2))  # no verdict
            tried.append((k, share, ridge))
            rising = share and table[-1].sum() > table[-2].sum()
            if rising and _behind(table[-1], table) > _CLEAR:
                break  # the later blends would have no weight
    which, shares, ridges = np.transpose(tried)
    # Held-out rows can show a matrix to be plainly sparse where its risk does not.
    if not structures[0][0] and shares[np.sum(table, axis=1).argmin()] < 1:
        leads = np.concatenate([[], *(fold.leads(T, split) for fold, T, split in fits)])
        if len(leads) > 1 and _z_score(leads) > _CLEAR:
            return structures[0], 0.0, 0.0
    weights = np.exp(_DENSE_ODDS * shares - _behind(np.array(table), table) ** 2 / 2)
    weights /= weights.sum()
    # A tie goes to the fewer factors, whatever the rounding.
    structure = structures[np.bincount(which.astype(int), weights).round(4).argmax()]
    if (share := float(weights @ shares)) < 0.01:  # not worth a dense estimate
        return structure, 0.0, 0.0
    return structure, min(share, 1.0), float(weights @ (shares * ridges)) / share


def _choose(spectrum: Spectrum, dtype: Any, options: Options) -> Choice:
    (n, p), (count, t, rule, share) = spectrum.Y.shape, options
    m = structured.factors_needed(spectrum) if count is None else count
    split = split_factors(spectrum, m)
    m = len(split.loadings)
    first_rule = rule or ("scad" if m else "hard")
    if t is not None:
        return (m, t, first_rule), share or 0.0, 0.0
    noise = structured.correlation_noise(split.rest, m + 1)
    t, risk = structured.choose_threshold(split.rest, noise, first_rule)
    structures = [(m, t, first_rule)]
    if share is not None:
        return structures[0], share, 0.0
    comparable = not m and noise**2 * (n - 1) < _EVEN
    dense_risk = spectrum.squared_error(noise) if comparable else -np.inf
    # A plainly sparse matrix is left so: a blend would help its inverse a little, and
    # raise its spectral error. A lead L has a standard error of about noise √(8L).
    clear = dense_risk - risk > 8 * (_CLEAR * noise) ** 2
    if clear and spectrum.variances[-1] > _COLLINEAR:
        return structures[0], 0.0, 0.0
    most = structured.factors_above_noise(spectrum)
    if count is None and most > m and risk > _NEARLY * dense_risk:
        # After Fan, Liao and Mincheva: a soft threshold above most of the noise.
        rest = split_factors(spectrum, most).rest
        t = structured.correlation_noise(rest, most + 1) * math.sqrt(math.log(p))
        structures.append((most, t, rule or "soft"))
    return _choose_blend(spectrum, dtype, structures)


def second_stage(stage: FirstStage, options: Options) -> tuple[dict[str, Any], str]:
    """Return the estimator's attributes that need a matrix, and any warning."""
    Y, centred, units = stage.base.Y, stage.centred, stage.base.scale
    if centred and stage.base.kind != "sample":
        # Leaving a row out must allow for the centre; the formula knows only the mean.
        centred = bool(np.ptp(Y, axis=0).max() > 1e-9)
        Y = unit_columns(Y - centred * Y.mean(axis=0))[0]
    spectrum = Spectrum(Y, centred)
    # Single precision speeds up the folds and the repair, but would blur collinearity.
    sound = np.count_nonzero(spectrum.values > 1e-5 * spectrum.values[0])
    single = len(units) > _SMALL and sound >= min(len(Y) - 1, len(units))
    dtype = np.float32 if single else np.float64
    (m, t, rule), share, ridge = _choose(spectrum, dtype, options)

    split = split_factors(spectrum, m)
    T = threshold_residual(split, t, rule)
    part = _sparse_covariance(T, split.scale * units)
    _repair_groups(T, part, split.rest.astype(dtype, copy=False))
    mix(T, split, spectrum.rescaled().root() if share else Y[:0], share, ridge)
    if (unknown := stage.unknown) is not None:
        T += np.tril(unknown) if unknown.ndim == 2 else np.diag(unknown)
    T *= units
    T *= units[:, None]
    covariance = mirror_lower(T)
    if not stage.varying.all():
        tiny = sparse.diags_array(~stage.varying * (_CONSTANT_SCALE * units.min()) ** 2)
        pick = sparse.eye_array(len(stage.varying), format="csr")[:, stage.varying]
        part, covariance = pick @ part @ pick.T + tiny, tiny.toarray()
        covariance[np.ix_(stage.varying, stage.varying)] = T
    return {
        "covariance_": covariance,
        "scale_": np.sqrt(covariance.diagonal()),
        "factors_": stage.in_data_units(split.loadings),
        "sparse_part_": part,
        "n_factors_": m,
        "threshold_": t,
        "rule_": rule,
        "shrinkage_": share,
    }, _deficient_rank(spectrum, stage.names)


def _sparse_covariance(T: Array, deviations: Array) -> sparse.csr_array:
    i, j = np.divmod(np.flatnonzero(T.T != 0).astype(np.int32), len(T))
    entries = T[j, i] * deviations[i] * deviations[j] / (1 + (i == j))
    half = sparse.csr_array((entries, (i, j)), T.shape)
    del entries, i, j
    return half + half.T


def _repair_groups(T: Array, links: sparse.csr_array, rest: Array) -> None:
    """Repair apart the groups that no entry links; small ones take no time."""
    labels = connected_components(links, connection="strong")[1]
    sizes = np.bincount(labels)
    if 2 * sizes.max() > len(T):  # a copy of that block would cost a matrix
        repair(T, rest)
        return
    for label in np.flatnonzero(sizes > 1):
        block = np.ix_(members := labels == label, members)
        T[block] = repair(T[block], rest[:, members])


def _deficient_rank(spectrum: Spectrum, names: np.ndarray) -> str:
    """Say so if the columns are linearly dependent, and not for want of rows."""
    rank, (n, p) = len(spectrum.values), spectrum.Y.shape
    if rank >= min(n - 1, p) or rank >= len(np.unique(spectrum.Y, axis=0)) - 1:
        return ""
    involved = np.square(spectrum.vectors()).sum(axis=1) < 1 - 1e-6
    return (
        f"X has deficient rank, {rank} for {p} varying columns: an exact linear "
        f"relation holds among column(s) {name_columns(names[involved].tolist())}. "
        "Its variance is set just above zero, so the inverse is unreliable."
    )
