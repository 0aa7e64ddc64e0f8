"""How far an estimate lies from the truth."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from srclib._core.checks import Array, check_symmetric
from srclib._core.linalg import spectral_norm


def _vectors(estimate: ArrayLike, truth: ArrayLike) -> tuple[Array, Array]:
    first = np.asarray(estimate, dtype=float).ravel()
    second = np.asarray(truth, dtype=float).ravel()
    if first.size != second.size or not second.any():
        raise ValueError(
            f"estimate has {first.size} entries and truth has {second.size}; they must "
            "be vectors of one length, and truth must not be zero."
        )
    return first, second


def overlap(estimate: ArrayLike, truth: ArrayLike) -> float:
    r"""Return :math:`R^2 = \langle\hat v, v\rangle^2`, on the vectors at unit length.

    An estimate of all zeros has overlap 0.

    Examples
    --------
    >>> overlap([1, 1], [-1, 0])
    0.5
    """
    first, second = _vectors(estimate, truth)
    squared_lengths = (first @ first) * (second @ second)
    return float((first @ second) ** 2 / squared_lengths) if squared_lengths else 0.0


def sign_loss(estimate: ArrayLike, truth: ArrayLike) -> float:
    r"""Return the loss up to sign, :math:`\min_\pm \|\hat v \pm v\|^2`.

    Examples
    --------
    >>> sign_loss([0, -1], [0, 1]), sign_loss([1, 0], [0, 1])
    (0.0, 2.0)
    """
    first, second = _vectors(estimate, truth)
    difference = first - second if first @ second >= 0 else first + second
    return float(difference @ difference)


def support_recovery(estimate: ArrayLike, truth: ArrayLike) -> float:
    r"""Return :math:`|\hat I \cap I| / k`, the share of the true support I found.

    With k the size of I, :math:`\hat I` holds the k largest nonzero entries of
    `estimate` in size, so a dense estimate gains nothing.

    Examples
    --------
    >>> support_recovery([3, 0.1, 2, 0], [1, 1, 0, 0])
    0.5
    """
    first, second = _vectors(estimate, truth)
    k = np.count_nonzero(second)
    chosen = np.argpartition(-np.abs(first), k - 1)[:k]
    return float(np.mean((first[chosen] != 0) & (second[chosen] != 0)))


def relative_error(
    estimate: ArrayLike | sparse.sparray,
    truth: ArrayLike,
    *,
    truth_norm: float | None = None,
) -> float:
    r"""Return :math:`\|\hat S - S\| / \|S\|` in the spectral norm.

    Pass `truth_norm` to avoid computing :math:`\|S\|` again for each estimate.

    Examples
    --------
    >>> relative_error(np.diag([2, 3]), np.diag([2, 4]))
    0.25
    """
    first = check_symmetric(estimate, name="estimate")
    second = check_symmetric(truth, name="truth")
    if first.shape != second.shape:
        raise ValueError(
            f"estimate has shape {first.shape}; it must match truth's, {second.shape}."
        )
    return spectral_norm(first - second) / (truth_norm or spectral_norm(second))


def lre(relative_errors: ArrayLike) -> float:
    r"""Return :math:`\mathrm{LRE} = \ln(\mathbb E\|\hat S - S\| / \|S\|)`.

    The mean is over repetitions of `relative_error`, and comes before the logarithm.

    References
    ----------
    Goes, Lerman and Nadler (2020), Annals of Statistics 48.

    Examples
    --------
    >>> lre([0.5, 1.5])
    0.0
    """
    return float(np.log(np.mean(np.asarray(relative_errors, dtype=float))))


def log_slope(x: ArrayLike, y: ArrayLike) -> float:
    r"""Return the exponent a of :math:`y \propto x^a`, by least squares on log axes.

    With only one distinct x there is no slope, and the result is NaN.

    Examples
    --------
    >>> round(log_slope([1, 4, 16], [8, 4, 2]), 6)
    -0.5
    """
    points = np.array([x, y], dtype=float)
    if points.min() <= 0:
        raise ValueError(f"x or y has {points.min():g}; all must be above 0.")
    across, up = np.log(points)
    return float(np.polyfit(across, up, 1)[0]) if np.ptp(across) else np.nan
