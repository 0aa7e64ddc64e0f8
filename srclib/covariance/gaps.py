"""Missing cells, by the EM algorithm with a shrunk covariance (Dempster et al., 1977).

Each gap gets its expectation given the rest of its row, and the variance that this
leaves out is added back. That is right if whether a cell is missing does not depend
on its value.
"""

import numpy as np
from scipy.linalg import eigh
from scipy.linalg.lapack import dpotrf, dpotri

from srclib._core.checks import Array, warn_unconverged
from srclib._core.compiled import compiled
from srclib._core.linalg import condition_on_factors, mirror_lower
from srclib.covariance.centre import LONGEST
from srclib.covariance.choices import structured
from srclib.covariance.choices.bases import Base, unit_columns
from srclib.covariance.choices.nonlinear import Spectrum

# The steps end within this share of the sampling error of the gaps' variances.
_TOLERANCE = 0.12
_MOST_STEPS = 200
# The rows, for each column, that the structured model counts for.
_PRIOR_ROWS = 4
# A fixed floor on its eigenvalues moves smoothly with the data, so the steps settle.
_FLOOR = 0.05
# Student's degrees of freedom, for a row's size and for its robust weight.
_SIZE_FREEDOM, _WEIGHT_FREEDOM = 10, 2
# Wide data with more columns than this have their gaps predicted by factors alone.
_MOST_FORMED = 500


@compiled
def _sweep_rows(
    Z: Array, pulls: Array, precision: Array, freedom: float, room: Array, out: tuple
) -> float:
    """Do the work of `condition`, in place; return the sum of the rows' sizes."""
    (n, p), (squares, volumes, unknown), block, column = Z.shape, out, room[1:], room[0]
    gaps, count, volume, total = np.empty(p, np.uintp), 0, 0.0, 0.0
    for i in range(n):
        k, same = 0, True
        for j in range(p):
            if np.isnan(Z[i, j]):
                same = same and k < count and gaps[k] == j
                Z[i, j], gaps[k], k = 0, j, k + 1
            squares[i] += Z[i, j] * pulls[i, j]
        if (
            not same or k != count
        ):  # neighbours share their gaps if a series starts late
            count, volume = k, 0.0
            for a in range(k):
                for b in range(a + 1):
                    block[a, b] = precision[gaps[a], gaps[b]]
            for c in range(k):  # sweeping every pivot leaves minus the inverse
                for b in range(k):
                    column[b] = block[max(b, c), min(b, c)]
                    block[max(b, c), min(b, c)] = 0
                pivot, column[c] = column[c], -1
                volume -= np.log(pivot)
                for a in range(k):
                    multiple = column[a] / pivot
                    for b in range((a | 15) + 1):  # whole vectors, past the diagonal
                        block[a, b] -= multiple * column[b]
        for a in range(k):
            expected = 0.0
            for b in range(k):
                expected += block[max(a, b), min(a, b)] * pulls[i, gaps[b]]
            Z[i, gaps[a]] = expected
            squares[i] += expected * pulls[i, gaps[a]]
        size = 1 + (squares[i] - (p - k)) / (freedom + p - k)
        volumes[i], total = volume, total + size
        for a in range(k):
            for b in range(a + 1):
                unknown[gaps[a], gaps[b]] -= size * block[a, b]
    return total


def condition(
    Z: Array, precision: Array, freedom: float = np.inf
) -> tuple[Array, Array, Array, Array]:
    """Condition the NaN cells of centred Gaussian rows on their other cells.

    Return the rows with their expectations filled in, the mean of the conditional
    covariances, each row's squared distance, and the log-determinant of its
    covariance. With a finite `freedom` that mean is weighted by the size of each row,
    as under Student's law: a stock that is listed in a calm month is not taken to have
    been calm in the stormy ones.
    """
    Z, missing, precision = Z.copy(), np.isnan(Z), np.ascontiguousarray(precision)
    most = np.count_nonzero(missing, axis=1).max()
    room, pulls = np.zeros((most + 1, most + 16)), np.where(missing, 0, Z) @ precision
    squares, volumes, unknown = out = *np.zeros((2, len(Z))), np.zeros(precision.shape)
    total = _sweep_rows(Z, pulls, precision, float(freedom), room, out)
    return Z, mirror_lower(unknown) / total, squares, volumes


def _condition_wide(Z: Array, F: Array, noise: Array) -> tuple[Array, Array, Array]:
    """Like `condition`, for F'F + diag(noise), with variances and plain distances."""
    missing = np.isnan(Z)
    filled, covariances = condition_on_factors(Z, F, noise)
    unknown = noise * missing.sum(axis=0)
    for k, row in enumerate(F):
        unknown += row * np.einsum("ij,ij->j", covariances[:, k].T @ missing, F)
    return filled, unknown / len(Z), np.nansum(Z * Z, axis=1)


def _working_model(spectrum: Spectrum, count: int, fewest: int) -> Array:
    """Return the correlations that predict the gaps.

    Filled cells confirm whatever relation they were filled by. So their own
    correlations count only as far as the `fewest` values of a column outnumber the
    columns, and factors plus thresholding make up the rest.
    """
    Y, split = spectrum.Y, structured.split_factors(spectrum, count)
    own, p = Y.T @ Y, Y.shape[1]
    T = structured.threshold_residual(split, np.sqrt(np.log(p) / fewest), "scad")
    if dpotrf(T - _FLOOR * np.eye(p), lower=1)[1]:
        values, vectors = eigh(T, subset_by_value=(-np.inf, _FLOOR), check_finite=False)
        T += np.tril((vectors * (_FLOOR - values)) @ vectors.T)
    F, V = split.loadings, spectrum.vectors(count)
    pull = mirror_lower(T) * np.outer(split.scale, split.scale) + F.T @ F - own
    # Any shrinkage of the factors would compound from step to step, so they get none.
    pull -= V @ (V.T @ pull)
    pull -= pull @ V @ V.T
    return own + pull * (_PRIOR_ROWS * p / (fewest + _PRIOR_ROWS * p))


def complete(X: Array, start: Base, centred: bool) -> tuple[Array, Array]:
    """Return `X` with its gaps filled, and the correlations that this leaves out.

    For wide data the second is only a diagonal, so that no p x p matrix is formed.
    From a robust `start`, each step weights the rows as Student's likelihood does.
    """
    (n, p), missing = X.shape, np.isnan(X)
    counts, cells = n - missing.sum(axis=0), p - missing.sum(axis=1)
    wide, robust = p > max(n, _MOST_FORMED), start.kind != "sample"
    location, scale, spectrum = start.location, start.scale, Spectrum(start.Y)
    # Filling strengthens a factor, true or not, so only clear ones are used.
    count = (
        structured.factors_above_noise(spectrum, 2)
        if wide
        else structured.factors_needed(spectrum)
    )
    variances = n / counts - 1
    unknown = variances if wide else np.diag(variances)
    for _ in range(_MOST_STEPS):
        Z = np.clip((X - location) / scale, -LONGEST, LONGEST)
        if wide:
            split = structured.split_factors(spectrum, count)
            Z, unknown, squares = _condition_wide(
                Z, split.loadings, split.scale**2 + unknown
            )
        else:
            model = _working_model(spectrum, count, counts.min()) + unknown
            precision = mirror_lower(dpotri(dpotrf(model, lower=1)[0], lower=1)[0])
            Z, unknown, squares, _ = condition(
                Z, precision, np.inf if robust else _SIZE_FREEDOM
            )
        filled = location + Z * scale
        weights = np.ones(n)
        if robust:  # the weighted cells keep the model's size, which `unknown` has
            weights = (_WEIGHT_FREEDOM + cells) / (_WEIGHT_FREEDOM + squares)
            seen = np.einsum("ij,ij->i", Z, Z * ~missing)
            weights *= counts @ (1 + variances) / (weights @ seen)
        shift = weights @ Z / weights.sum() * centred
        Y, lengths = unit_columns(
            (Z - shift) * np.sqrt(weights / (n - centred))[:, None]
        )
        unknown *= (
            n / (n - centred) / (lengths**2 if wide else np.outer(lengths, lengths))
        )
        location = location + shift * scale
        scale = scale * lengths / np.sqrt(weights.mean())
        before, variances = variances, unknown if wide else unknown.diagonal()
        moves = variances[counts < n] / before[counts < n] - 1
        # The moves to come add up to this one over the share of cells that are seen.
        if np.mean(moves**2 * n**2 / (2 * counts[counts < n])) < _TOLERANCE**2:
            break
        spectrum = Spectrum(Y)
    else:
        warn_unconverged(
            f"The filled cells still moved after {_MOST_STEPS} steps. "
            "Drop the columns that have the fewest values."
        )
    return np.where(missing, filled, X), unknown
