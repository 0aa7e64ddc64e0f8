"""Closed forms that the book draws over its simulations. Throughout, c = p/n."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from srclib._core.checks import Array, check_count, check_data, check_number
from srclib._core.linalg import spectral_norm, unit_rows


def marchenko_pastur_edges(c: float, noise_variance: float = 1) -> tuple[float, float]:
    r"""Return the edges :math:`\sigma^2(1 \mp \sqrt c)^2` of the noise spectrum.

    References
    ----------
    Marchenko and Pastur (1967), Mathematics of the USSR-Sbornik 1.

    Examples
    --------
    >>> marchenko_pastur_edges(0.25)
    (0.25, 2.25)
    """
    root = check_number("c", c, positive=True) ** 0.5
    variance = check_number("noise_variance", noise_variance, positive=True)
    return variance * (1 - root) ** 2, variance * (1 + root) ** 2


def marchenko_pastur_density(
    x: ArrayLike, c: float, noise_variance: float = 1
) -> Array:
    r"""Return :math:`\sqrt{(b - x)(x - a)} / (2\pi\sigma^2 c x)` between edges a, b.

    For c > 1 it integrates to 1/c; the rest of the mass sits at zero.

    References
    ----------
    Marchenko and Pastur (1967), Mathematics of the USSR-Sbornik 1.

    Examples
    --------
    >>> marchenko_pastur_density([2, 5], 1).round(3)
    array([0.159, 0.   ])
    """
    low, high = marchenko_pastur_edges(c, noise_variance)
    points = np.asarray(x, dtype=float)
    height = np.sqrt(np.maximum((high - points) * (points - low), 0))
    return height / (2 * np.pi * noise_variance * c * np.where(height > 0, points, 1))


def top_noise_eigenvalue(n: int, p: int) -> Any:
    r"""Return the approximate law of :math:`\ell_1` for n rows from N(0, I).

    .. math:: n\ell_1 \approx (a + b)^2 + (a + b)(1/a + 1/b)^{1/3}\,T

    Here :math:`a = \sqrt{n - 1/2}`, :math:`b = \sqrt{p - 1/2}`, and T has the
    Tracy-Widom law, for which a shifted gamma law stands in. The result is a frozen
    SciPy distribution, whose ``sf`` gives the p-value of a test for a spike. Far
    below 0.001, that value is only a rough guide. For centred data pass n - 1.

    References
    ----------
    Johnstone (2001), Annals of Statistics 29, for the limit; Ma (2012), Bernoulli 18,
    for the halves; Chiani (2014), Journal of Multivariate Analysis 129, for the gamma.

    Examples
    --------
    >>> print(top_noise_eigenvalue(100, 100).isf(0.05).round(2))
    4.09
    """
    from scipy import stats  # slow to import

    a, b = np.sqrt(check_count("n", n) - 0.5), np.sqrt(check_count("p", p) - 0.5)
    centre, width = (a + b) ** 2 / n, (a + b) * np.cbrt(1 / a + 1 / b) / n
    # These three numbers match the mean, variance and skewness of T.
    return stats.gamma(46.446, loc=centre - 9.84801 * width, scale=0.186054 * width)


def spike_eigenvalue(strength: ArrayLike, c: float, noise_variance: float = 1) -> Array:
    r"""Return the limit of the top eigenvalue of the sample covariance.

    .. math:: \ell_1 \to (\lambda + \sigma^2)(1 + c\sigma^2/\lambda)

    Below :math:`\lambda = \sigma^2\sqrt c` it is the upper edge of the noise.

    References
    ----------
    Baik and Silverstein (2006), Journal of Multivariate Analysis 97.

    Examples
    --------
    >>> spike_eigenvalue([0.5, 2], 1)
    array([4. , 4.5])
    """
    visible = _at_least_critical(strength, c, noise_variance)
    return noise_variance * (visible + 1) * (1 + c / visible)


def spike_overlap(strength: ArrayLike, c: float, noise_variance: float = 1) -> Array:
    r"""Return the limit of the overlap between PCA's top vector and the spike.

    .. math:: R^2 \to \frac{\lambda^2 - c\sigma^4}{\lambda^2 + c\sigma^2\lambda}

    Below :math:`\lambda = \sigma^2\sqrt c` it is 0.

    References
    ----------
    Paul (2007), Statistica Sinica 17; Nadler (2008), Annals of Statistics 36.

    Examples
    --------
    >>> spike_overlap([0.5, 2], 1)
    array([0. , 0.5])
    """
    visible = _at_least_critical(strength, c, noise_variance)
    return (1 - (np.sqrt(c) / visible) ** 2) / (1 + c / visible)


def _at_least_critical(strength: ArrayLike, c: float, noise_variance: float) -> Array:
    variance = check_number("noise_variance", noise_variance, positive=True)
    critical = np.sqrt(check_number("c", c, positive=True))
    return np.maximum(np.asarray(strength, dtype=float) / variance, critical)


def entrywise_rate(n: ArrayLike, p: ArrayLike) -> Array:
    r"""Return :math:`\sqrt{\ln p / n}`, the size of the largest entrywise error.

    Examples
    --------
    >>> print(entrywise_rate(100, np.e))
    0.1
    """
    return np.sqrt(np.log(np.asarray(p, dtype=float)) / np.asarray(n, dtype=float))


def sparse_pca_rate(n: ArrayLike, p: ArrayLike, q: float) -> Array:
    r"""Return the minimax rate :math:`(\ln p/n)^{1-q/2}` for a spike's squared loss.

    References
    ----------
    Birnbaum, Johnstone, Nadler and Paul (2013), Annals of Statistics 41.

    Examples
    --------
    >>> print(sparse_pca_rate(100, np.e, 1))
    0.1
    """
    return entrywise_rate(n, p) ** (2 - q)


def diagonal_rate(n: ArrayLike, p: ArrayLike, q: float) -> Array:
    r"""Return diagonal thresholding's rate, :math:`(\ln p/n)^{(1-q/2)/2}`.

    References
    ----------
    Nadler (2009), Journal of the American Statistical Association 104;
    Birnbaum, Johnstone, Nadler and Paul (2013), Annals of Statistics 41.

    Examples
    --------
    >>> print(diagonal_rate(10_000, np.e, 1))
    0.1
    """
    return entrywise_rate(n, p) ** (1 - q / 2)


def sparse_covariance_rate(n: ArrayLike, p: ArrayLike, q: float) -> Array:
    r"""Return the rate :math:`(\ln p/n)^{(1-q)/2}` of the spectral error, over s_p.

    References
    ----------
    Bickel and Levina (2008), Annals of Statistics 36.

    Examples
    --------
    >>> print(sparse_covariance_rate(100, np.e, 0))
    0.1
    """
    return entrywise_rate(n, p) ** (1 - q)


def tyler_weight_constant(eigenvalues: ArrayLike, n: int, alpha: float) -> float:
    r"""Return r, at which :math:`p/(x_i^\top\hat\Sigma(\alpha)^{-1}x_i)` concentrates.

    For Gaussian rows whose covariance has eigenvalues :math:`s_j`, it solves

    .. math:: \frac1p \sum_j \frac{1+\alpha}{r(1-h^*)s_j+\alpha} = 1,
              \qquad h^* = \frac{p}{n(1+\alpha)}.

    References
    ----------
    Goes, Lerman and Nadler (2020), Annals of Statistics 48.

    Examples
    --------
    >>> round(tyler_weight_constant(np.ones(50), n=50, alpha=1), 6)
    2.0
    """
    spectrum = np.asarray(eigenvalues, dtype=float)
    leverage = len(spectrum) / (n * (1 + check_number("alpha", alpha, positive=True)))
    if leverage >= 1:
        bound = len(spectrum) / n - 1
        raise ValueError(f"alpha={alpha!r} is not allowed; it must exceed {bound:g}.")
    if spectrum.min() <= 0:
        raise ValueError(f"eigenvalues has {spectrum.min():g}; all must be above 0.")

    def excess(scale: float) -> float:
        return np.mean((1 + alpha) / (scale * spectrum + alpha)) - 1

    return brentq(excess, 0, 2 / spectrum.min()) / (1 - leverage)


def tyler_convergence_constant(X: ArrayLike) -> float:
    r"""Return :math:`C(X) = \|\frac pn \sum_i u_i u_i^\top\|` for the unit rows u.

    The talk's iteration halves its error at each step if :math:`1+\alpha > 5C(X)`.

    References
    ----------
    Goes, Lerman and Nadler (2020), Annals of Statistics 48.

    Examples
    --------
    >>> tyler_convergence_constant([[3, 0], [0, 5]])
    1.0
    """
    n, p = (X := check_data(X)).shape
    step = max(p, 2048)  # a block of a tall matrix stays in the cache
    blocks = (unit_rows(X[start : start + step]) for start in range(0, n, step))
    gram = reduce(np.add, (U @ U.T if n < p else U.T @ U for U in blocks))
    return p * spectral_norm(gram) / float(np.trace(gram))  # zero rows do not count
