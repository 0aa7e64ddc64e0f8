"""The second stage of `SparseCovariance`: from a base to a regularized matrix.

Held-out rows weigh structured estimates of the correlations against a dense one.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from scipy.sparse.csgraph import connected_components

from srclib._core.checks import Array, name_columns
from srclib._core.linalg import mirror_lower
from srclib.covariance import structured
from srclib.covariance.bases import unit_columns
from srclib.covariance.first_stage import FirstStage
from srclib.covariance.nonlinear import Spectrum
from srclib.covariance.structured import mix, repair, split_factors, threshold_residual

# The blends tried: a share of the dense estimate, and a share of the identity within
# that, in units of 1/n. The last two are for tables of a few dozen rows.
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


Blend = tuple[float, float]


class Options(NamedTuple):
    """What the user has fixed; None is left to the data."""

    n_factors: int | None
    threshold: float | None
    rule: str | None
    share: float | None


class Structure(NamedTuple):
    """The settings of a factors-plus-sparse estimate."""

    n_factors: int
    threshold: float
    rule: str


class SecondStage(NamedTuple):
    """The estimate and its parts, for all the columns and in their units."""

    covariance: Array
    factors: Array
    sparse_part: sparse.csr_array
    structure: Structure
    share: float
    cautions: list[str]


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
        self.spectrum = Spectrum(unit_columns(train)[0], centred)
        self.dense = (
            self.spectrum.rescaled() if Y.shape[1] <= _SMALL else self.spectrum
        ).root()

    def losses(self, structure: Structure, blends: list[Blend]) -> Iterator[Array]:
        """Yield, for each blend, minus the log-likelihood of each row's direction."""
        m, t, rule = structure
        split = split_factors(self.spectrum, m)
        T = threshold_residual(split, t * self.noisier, rule)
        if len(T) <= _SMALL:
            repair(T, split.rest)
        potrf, trsm = get_lapack_funcs("potrf", [T]), get_blas_funcs("trsm", [T])
        for blend in blends:
            root = mix(T.copy("F"), split, self.dense, *blend)
            if potrf(root, lower=1, overwrite_a=1, clean=0)[1]:  # not positive definite
                losses = np.full(len(self.rows), 1e12)
            else:
                white = trsm(1, root, self.rows.T, lower=1)
                squares = np.einsum("ij,ij->j", white, white, dtype=float)
                losses = len(T) / 2 * np.log(squares)
                losses += np.log(root.diagonal(), dtype=float).sum()
            del root
            yield losses


def _z_score(differences: Array) -> Array:
    spread = np.maximum(differences.std(axis=-1, ddof=1), 1e-9)
    return differences.mean(axis=-1) / spread * np.sqrt(differences.shape[-1])


def _choose_blend(
    Y: Array, splits: list[_Fold], structures: list[Structure]
) -> tuple[Structure, float, float]:
    """Average the blends, each weighted by how well held-out rows allow it to be best.

    A blend z standard errors behind the leader has the weight exp(-z^2/2), which is
    steadier in a small table than the leader alone.
    """
    n, p = Y.shape
    blends = [(s, min(r / n, 1 / 2)) for s, r in _BLENDS if p <= _SMALL or not r]
    if sum(len(fold.rows) for fold in splits) < 2:
        return structures[0], *_average(blends, np.zeros(len(blends)))[1:]
    tried, table = [], list[Array]()
    for k in reversed(range(len(structures))):
        found = zip(
            *(fold.losses(structures[k], blends) for fold in splits), strict=True
        )
        for blend, parts in zip(blends, found, strict=True):
            losses = np.concatenate(parts)
            rising = any(blend) and losses.sum() > table[-1].sum()
            tried.append((k, blend))
            table.append(losses)
            if rising and _z_score(losses - min(table, key=np.sum)) > _CLEAR:
                break  # the later blends would have no weight
    which, blends = map(list, zip(*tried, strict=True))
    weights, share, ridge = _average(
        blends, _z_score(np.array(table) - min(table, key=np.sum))
    )
    # A tie goes to the fewer factors, whatever the rounding.
    return structures[np.bincount(which, weights).round(4).argmax()], share, ridge


def _average(blends: list[Blend], behind: Array) -> tuple[Array, float, float]:
    """Return the blends' weights, and their average."""
    shares, ridges = np.transpose(blends)
    weights = np.exp(_DENSE_ODDS * shares - behind**2 / 2)
    weights /= weights.sum()
    if (share := float(weights @ shares)) < 0.01:  # not worth a dense estimate
        return weights, 0.0, 0.0
    return weights, min(share, 1.0), float(weights @ (shares * ridges)) / share


def _choose(
    spectrum: Spectrum, dtype: type, options: Options
) -> tuple[Structure, float, float]:
    """Return a structure, the dense estimate's share, and the identity's within it."""
    Y, (count, t, rule, share) = spectrum.Y, options
    split = split_factors(
        spectrum, structured.factors_needed(spectrum) if count is None else count
    )
    m = len(split.loadings)
    first_rule = rule or ("scad" if m else "hard")
    if t is not None:
        return Structure(m, t, first_rule), share or 0.0, 0.0
    noise = structured.correlation_noise(split.rest, m + 1)
    t, risk = structured.choose_threshold(split.rest, noise, first_rule)
    structures = [Structure(m, t, first_rule)]
    if share is not None:
        return structures[0], share, 0.0
    if not m and noise**2 * (len(Y) - 1) < _EVEN:
        # A sparse matrix that beats the dense one is left so: a blend would help its
        # inverse a little, and raise its spectral error.
        rival = spectrum.squared_error(noise)
        if risk < rival and spectrum.variances[-1] > _COLLINEAR:
            return structures[0], 0.0, 0.0
        if risk < _NEARLY * rival:
            count = 0
    if count is None and (most := structured.factors_above_noise(spectrum)) > m:
        # After Fan, Liao and Mincheva: a soft threshold above most of the noise.
        split = split_factors(spectrum, most)
        t = structured.correlation_noise(split.rest, most + 1) * np.sqrt(
            np.log(Y.shape[1])
        )
        structures.append(Structure(most, float(t), rule or "soft"))
    rounded: Array = Y.astype(dtype, copy=False)
    splits = [_Fold(rounded, held, spectrum.centred) for held in folds(Y)]
    return _choose_blend(Y, splits, structures)


def second_stage(stage: FirstStage, options: Options) -> SecondStage:
    """Regularize the base, and put back the constant columns."""
    Y, centred, varying = stage.base.Y, stage.centred, stage.varying
    if centred and stage.base.kind != "sample":
        # Leaving a row out must allow for the centre; the formula knows only the mean.
        centred = bool(np.ptp(Y, axis=0).max() > 1e-9)
        Y = unit_columns(Y - centred * Y.mean(axis=0))[0]
    spectrum = Spectrum(Y, centred)
    # Single precision halves the time of the folds and of the repair.
    single = max(Y.shape) > _SMALL and spectrum.values[-1] > 1e-5 * spectrum.values[0]
    dtype: Any = np.float32 if single else np.float64
    structure, share, ridge = _choose(spectrum, dtype, options)

    scale = np.full(len(varying), _CONSTANT_SCALE * stage.base.scale.min())
    scale[varying] = stage.base.scale
    split = split_factors(spectrum, structure.n_factors)
    T = threshold_residual(split, structure.threshold, structure.rule)
    deviations = scale.copy()
    deviations[varying] *= split.scale
    sparse_part = _sparse_covariance(T, varying, deviations)
    # Groups that no entry links are repaired apart, which can take seconds for hours.
    labels = connected_components(sparse_part, connection="strong")[1][varying]
    sizes, rest = np.bincount(labels), split.rest.astype(dtype, copy=False)
    if 2 * sizes.max() > len(T):  # a copy of that block would cost a matrix
        repair(T, rest)
    else:
        for label in np.flatnonzero(sizes > 1):
            block = np.ix_(labels == label, labels == label)
            T[block] = repair(np.asfortranarray(T[block]), rest[:, labels == label])
    mix(T, split, spectrum.rescaled().root() if share else Y[:0], share, ridge)
    if stage.unknown is not None:
        T += (
            np.tril(stage.unknown)
            if stage.unknown.ndim == 2
            else np.diag(stage.unknown)
        )
    T *= stage.base.scale
    T *= stage.base.scale[:, None]
    matrix = mirror_lower(T)
    if not varying.all():
        matrix, inner = np.diag(scale**2), matrix
        matrix[np.ix_(varying, varying)] = inner
    factors = stage.in_data_units(split.loadings)
    cautions = list(_deficient_rank(spectrum, stage.names))
    return SecondStage(matrix, factors, sparse_part, structure, share, cautions)


def _sparse_covariance(
    T: Array, varying: np.ndarray, deviations: Array
) -> sparse.csr_array:
    """Store the nonzero covariances, with the constant columns put back."""
    p, positions = len(varying), np.flatnonzero(varying).astype(np.int32)
    places = np.flatnonzero(T.T != 0)
    i, j = positions[places // len(T)], positions[places % len(T)]
    entries = T.T.take(places) * deviations[i] * deviations[j] / (1 + (i == j))
    half = sparse.csr_array(
        (entries, j, i.searchsorted(np.arange(p + 1)).astype(j.dtype)), (p, p)
    )
    del places, i
    part = half + half.T
    return (
        part if varying.all() else part + sparse.diags_array(~varying * deviations**2)
    )


def _deficient_rank(spectrum: Spectrum, names: np.ndarray) -> Iterator[str]:
    """Say so if the columns are linearly dependent, and not for want of rows."""
    rank, (n, p) = len(spectrum.values), spectrum.Y.shape
    if rank < min(n - 1, p) and rank < len(np.unique(spectrum.Y, axis=0)) - 1:
        involved = np.square(spectrum.vectors()).sum(axis=1) < 1 - 1e-6
        yield (
            f"X has deficient rank, {rank} for {p} varying columns: an exact linear "
            f"relation holds among column(s) {name_columns(names[involved].tolist())}. "
            "Its variance is set just above zero, so the inverse is unreliable."
        )
