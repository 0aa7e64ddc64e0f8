"""Missing cells, by the EM algorithm with a shrunk covariance (Dempster et al., 1977).

Each gap gets its expectation given the rest of its row, and the variance that this
leaves out is added back. That is right if whether a cell is missing does not depend
on its value.
"""

from collections.abc import Callable, Iterator

import numpy as np

from srclib._core.checks import Array, warn_unconverged
from srclib._core.linalg import condition_on_factors, unit_rows
from srclib.covariance.bases import Base
from srclib.covariance.choices.factors import factors_above_noise, factors_needed
from srclib.covariance.nonlinear import spectrum
from srclib.covariance.structured import split_factors, threshold_in_place

# The steps end when the filled cells move by this share of a mean's sampling error.
_TOLERANCE = 0.03
_MOST_STEPS = 200
# The rows, for each column, that the structured model counts for.
_PRIOR_ROWS = 4
_FLOOR = 0.05
# A row's size counts for half when it is measured on this many cells.
_FREEDOM = 10
# Wide data with more columns than this have their gaps predicted by factors alone.
_MOST_FORMED = 500
_BATCH_ENTRIES = 2**22


def _batches(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield rows that have equally many gaps, and the columns of each one's gaps."""
    counts = np.count_nonzero(missing, axis=1)
    for count in np.unique(counts[counts > 0]):
        rows = np.flatnonzero(counts == count)
        for part in np.array_split(rows, 1 + len(rows) * count**2 // _BATCH_ENTRIES):
            yield part, np.nonzero(missing[part])[1].reshape(len(part), count)


def condition(
    Z: Array, missing: np.ndarray, precision: Array, by_size: bool = False
) -> tuple[Array, Array, Array]:
    """Condition the gaps of centred Gaussian rows on their other cells.

    Return the rows with their expectations filled in, the sum of the conditional
    covariances, and the log-determinant of each. With `by_size` each covariance is
    scaled by the size of its row's other cells, as under Student's law: a stock that
    is listed in a calm month is not taken to have been calm in the stormy ones.
    """
    n, p = Z.shape
    filled = np.where(missing, 0, Z)
    pulls, unknown, log_volumes = filled @ precision, np.zeros(p * p), np.zeros(n)
    squares = np.einsum("ij,ij->i", filled, pulls)
    sizes = (_FREEDOM + squares) / (_FREEDOM + p) if by_size else np.ones(n)
    for rows, columns in _batches(missing):
        # Neighbours share their gaps when a series starts late.
        fresh = np.diff(columns, axis=0, prepend=-1).any(axis=1)
        patterns, which = columns[fresh], np.cumsum(fresh) - 1
        cells = p * patterns[:, :, None] + patterns[:, None, :]
        blocks = np.linalg.inv(precision.take(cells))
        gaps = rows[:, None], columns
        filled[gaps] = -np.einsum("ijk,ik->ij", blocks[which], pulls[gaps])
        log_volumes[rows] = np.linalg.slogdet(blocks)[1][which]
        if by_size:
            squares[rows] += np.einsum("ij,ij->i", filled[gaps], pulls[gaps])
            sizes[rows] = (_FREEDOM + squares[rows]) / (_FREEDOM + p - columns.shape[1])
        blocks *= np.bincount(which, sizes[rows])[:, None, None]
        np.add.at(unknown, cells.ravel(), blocks.ravel())
    unknown = unknown.reshape(p, p) / sizes.mean()
    return filled, (unknown + unknown.T) / 2, log_volumes


def _condition_on_factors(
    Z: Array, missing: np.ndarray, F: Array, noise: Array
) -> tuple[Array, Array]:
    """Like `condition`, for the covariance F'F + diag(noise); only variances add up."""
    filled, covariances = condition_on_factors(np.where(missing, np.nan, Z), F, noise)
    unknown = noise * missing.sum(axis=0)
    for k, row in enumerate(F):
        unknown += row * np.einsum("ij,ij->j", covariances[:, k].T @ missing, F)
    return filled, unknown


def _working_model(Y: Array, count: int, fewest: int) -> Array:
    """Return the correlations that predict the gaps of rows `Y`.

    Filled cells confirm whatever relation they were filled by. So their own
    correlations count only as far as the `fewest` values of a column outnumber the
    columns, and factors plus thresholding make up the rest.
    """
    p, parts = Y.shape[1], spectrum(Y)
    split = split_factors(Y, parts.values, parts.vectors, count)
    model = split.residual()
    threshold_in_place(model, np.sqrt(np.log(p) / fewest), "scad")
    # A fixed floor moves smoothly with the data, as the steps need in order to settle.
    values, vectors = np.linalg.eigh(model)
    model, own = (vectors * np.maximum(values, _FLOOR)) @ vectors.T, Y.T @ Y
    pull = split.add_factors(model) - own
    # Any shrinkage of the factors would compound from step to step, so they get none.
    V = parts.vectors[:, ::-1][:, :count]
    pull -= V @ (V.T @ pull)
    pull -= pull @ V @ V.T
    return own + pull * (_PRIOR_ROWS * p / (fewest + _PRIOR_ROWS * p))


def complete(
    X: Array, fit_base: Callable[[Array], Base], centred: bool
) -> tuple[Array, Array]:
    """Return `X` with its gaps filled, and the covariance that the filling leaves out.

    For wide data the second is only a diagonal, so that no p x p matrix is formed.
    """
    (n, p), missing = X.shape, np.isnan(X)
    counts, wide = n - missing.sum(axis=0), p > max(n, _MOST_FORMED)
    filled = np.where(missing, np.nanmedian(X, axis=0) * centred, X)
    base = fit_base(filled)
    unknown = base.scale**2 * (n / counts - 1)
    unknown = unknown if wide else np.diag(unknown)
    # Filling strengthens a factor, true or not, so only clear ones are used.
    parts = spectrum(base.Y)
    count = (
        factors_above_noise(base.Y, parts, 2) if wide else factors_needed(base.Y, parts)
    )
    for _ in range(_MOST_STEPS):
        Y, scale = base.Y, base.scale
        Z = (filled - base.location) / scale
        if wide:
            parts = spectrum(Y)
            split = split_factors(Y, parts.values, parts.vectors, count)
            noise = split.scale**2 + unknown / scale**2
            expected, unknown = _condition_on_factors(Z, missing, split.loadings, noise)
            unknown *= scale**2 / (n - centred)
        else:
            units = np.outer(scale, scale)
            model = _working_model(Y, count, counts.min()) + unknown / units
            expected, unknown, _ = condition(
                Z, missing, np.linalg.inv(model), base.kind == "sample"
            )
            unknown *= units / (n - centred)
        filled = np.where(missing, base.location + expected * scale, X)
        base = fit_base(filled)
        moves = unit_rows(expected) - unit_rows(Z)
        if p * np.square(moves[missing]).mean() < _TOLERANCE**2 / counts.min():
            return filled, unknown
    warn_unconverged(
        f"The estimates of the missing cells still moved after {_MOST_STEPS} steps. "
        "Drop the columns that have the fewest values."
    )
    return filled, unknown
