"""Samplers for the book's models, and the spikes and shapes that go into them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotrf

from srclib._core.checks import (
    Array,
    check_choice,
    check_count,
    check_dense_size,
    check_number,
    check_symmetric,
)
from srclib._core.linalg import threads_for

Seed = int | np.random.Generator | None
RadialLaw = Callable[[np.random.Generator, int], ArrayLike]

#: The three laws of U in the talk's simulation.
RADIAL_LAWS: dict[str, RadialLaw] = {
    "gaussian": lambda rng, n: np.ones(n),
    "laplace": lambda rng, n: rng.laplace(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
}


def sparse_spike(p: int, k: int, *, random_state: Seed = None) -> Array:
    r"""Draw a unit vector with k entries :math:`\pm 1/\sqrt k` at random places.

    Examples
    --------
    >>> np.sort(np.abs(sparse_spike(6, 4, random_state=0)))
    array([0. , 0. , 0.5, 0.5, 0.5, 0.5])
    """
    k = check_count("k", k, 1, check_count("p", p))
    rng = np.random.default_rng(random_state)
    spike = np.zeros(p)
    spike[rng.choice(p, k, replace=False)] = rng.choice([-1, 1], k) / np.sqrt(k)
    return spike


def sample_spiked(
    n: int,
    spikes: ArrayLike,
    strengths: ArrayLike,
    *,
    noise_variance: float = 1.0,
    random_state: Seed = None,
) -> Array:
    r"""Draw n rows from :math:`N(0, \sum_j \lambda_j v_j v_j^\top + \sigma^2 I)`.

    Parameters
    ----------
    n : int
    spikes : array of shape (p,) or (m, p)
        The vectors :math:`v_j`, one to a row.
    strengths : float or array of shape (m,)
        The :math:`\lambda_j`.
    noise_variance : float, default 1
        :math:`\sigma^2`.
    random_state : int, Generator or None

    References
    ----------
    Johnstone (2001), Annals of Statistics 29.

    Examples
    --------
    >>> X = sample_spiked(100_000, [1, 0], 3, random_state=0)
    >>> X.var(axis=0).round(1)
    array([4., 1.])
    """
    V = np.atleast_2d(np.asarray(spikes, dtype=float))
    variances = [check_number("strengths", s) for s in np.ravel(strengths).tolist()]
    if len(variances) not in (1, len(V)):
        raise ValueError(
            f"strengths has {len(variances)} values for {len(V)} spike(s); "
            "give one for each row of spikes."
        )
    rng = np.random.default_rng(random_state)
    X = rng.standard_normal((check_count("n", n), V.shape[1]))
    if noise_variance != 1:
        X *= np.sqrt(check_number("noise_variance", noise_variance))
    support = np.flatnonzero(V.any(axis=0))
    scores = rng.standard_normal((n, len(V))) * np.sqrt(variances)
    # Either branch alone is about 1.5 times slower on the other's spikes.
    if 4 * len(support) > V.shape[1]:
        X += scores @ V
    else:
        X[:, support] += scores @ V[:, support]
    return X


def ar1_shape(p: int, rho: float = 0.7) -> Array:
    r"""Return the shape :math:`\rho^{|i-j|}` of the talk's simulation.

    Examples
    --------
    >>> ar1_shape(3, 0.5)[0]
    array([1.  , 0.5 , 0.25])
    """
    check_dense_size(check_count("p", p))
    if not -1 < rho < 1:
        raise ValueError(f"rho={rho!r} is not allowed; use a number between -1 and 1.")
    lags = np.abs(np.arange(1 - p, p))
    powers = float(rho) ** lags
    powers[np.abs(powers) < 1e-100] = 0  # subnormal numbers would slow every product
    return np.lib.stride_tricks.sliding_window_view(powers, p)[::-1].copy()


def student_radial(df: float) -> RadialLaw:
    r"""Return the law :math:`U = \sqrt{\nu/\chi^2_\nu}`, which gives Student's t.

    The covariance is then the shape times :math:`\nu/(\nu - 2)`.

    Examples
    --------
    >>> X = sample_elliptical(200_000, [[1]], student_radial(6), random_state=0)
    >>> print(X.var().round(1))
    1.5
    """
    df = check_number("df", df, positive=True)
    return lambda rng, n: np.sqrt(df / rng.chisquare(df, n))


def sample_radii(
    n: int, radial: str | RadialLaw, *, random_state: Seed = None
) -> Array:
    """Draw n values of U, as a column that scales the rows of Gaussian data.

    Examples
    --------
    >>> sample_radii(2, "gaussian").tolist()
    [[1.0], [1.0]]
    """
    if not callable(radial):
        check_choice("radial", radial, RADIAL_LAWS)
        radial = RADIAL_LAWS[radial]
    radii = np.asarray(radial(np.random.default_rng(random_state), n), dtype=float)
    if radii.shape != (n,):
        raise ValueError(f"radial gave shape {radii.shape}; it must give {n} numbers.")
    return radii[:, None]


def sample_elliptical(
    n: int,
    shape: ArrayLike,
    radial: str | RadialLaw = "gaussian",
    *,
    random_state: Seed = None,
) -> Array:
    r"""Draw n rows :math:`x = U S_p^{1/2} \xi`, with :math:`\xi \sim N(0, I)`.

    Parameters
    ----------
    n : int
    shape : array of shape (p, p)
        The positive definite :math:`S_p`.
    radial : {"gaussian", "laplace", "cauchy"} or callable, default "gaussian"
        The law of U. A callable takes a generator and n, and returns n numbers.
    random_state : int, Generator or None
        The same seed gives the same :math:`\xi` under every law.

    References
    ----------
    Goes, Lerman and Nadler (2020), Annals of Statistics 48.

    Examples
    --------
    >>> sample_elliptical(5, ar1_shape(3), "cauchy", random_state=0).shape
    (5, 3)
    """
    shape = check_symmetric(shape, name="shape")
    rng = np.random.default_rng(random_state)
    with threads_for(len(shape)):
        root, failed = dpotrf(shape.T, lower=True, clean=False)
        if failed:
            raise ValueError("shape must be positive definite.")
        normals = rng.standard_normal((check_count("n", n), len(shape)))
        # A triangular product, in place, is half the work of a full one.
        X = dtrmm(1, root, normals.T, lower=True, overwrite_b=True).T
    X *= sample_radii(n, radial, random_state=rng)
    return X
