"""The scikit-learn estimator of a covariance, which checks its own assumptions."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.lapack import dpotri
from scipy.special import gammaln
from sklearn.covariance import EmpiricalCovariance
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from srclib._core.checks import (
    Array,
    check_choice,
    check_count,
    check_dense_size,
    check_flag,
    check_number,
)
from srclib._core.inputs import Input, validate_rows
from srclib._core.linalg import mirror_lower, unit_rows
from srclib._core.threads import ONE_THREAD
from srclib.covariance.choices.first_stage import FirstStage
from srclib.covariance.choices.second_stage import Options, second_stage
from srclib.covariance.gaps import condition
from srclib.covariance.thresholding import RULES

_MATRIX_ATTRIBUTES = (
    *("covariance_", "scale_", "factors_", "sparse_part_"),
    *("threshold_", "rule_", "n_factors_", "shrinkage_"),
)


def _threads_for_fit(n: int, p: int) -> AbstractContextManager:
    # A fit alternates between NumPy's and SciPy's BLAS, whose idle threads spin. Below
    # this size that makes two threads up to three times slower than one.
    return ONE_THREAD if max(n, p) * p**2 < 4e9 else nullcontext()


def _unless_auto(name: str, value: Any, check: Any, *limits: int) -> Any:
    """Return None for "auto", and otherwise the checked number."""
    if not isinstance(value, str):
        return check(name, value, *limits)
    if value != "auto":
        raise ValueError(f"{name}={value!r} is not allowed; use 'auto' or a number.")
    return None


class SparseCovariance(EmpiricalCovariance):
    r"""A covariance for wide or heavy-tailed data, and for ordinary tables too.

    .. math:: \hat\Sigma = (1 - s)\,\bigl(F^\top F + D\,\tau_t(R)\,D\bigr)
              + s\,\hat\Sigma_{\text{dense}}

    By default it estimates the covariance of the law that all the rows came from. It
    starts from Tyler's estimate if the tails are heavy and tests do not contradict an
    elliptical law, and otherwise from the sample's. That base is split into factors F
    and a residual with standard deviations D and correlations R, which are thresholded
    and repaired. Held-out rows choose the share s of a dense, nonlinearly shrunk
    estimate, unless the sparse one has a clearly lower estimated risk.
    :ref:`Chapter 18 <ch-18>` derives the tests and the shrinkage, and proves
    that the estimate converges.

    The result is positive definite. No step is random, and none depends on the order
    of the rows or on the origin and unit of a column; with more than 300 columns,
    that holds to about four digits.

    Parameters
    ----------
    base : {"auto", "tyler", "sign", "sample"}, default "auto"
        Regularized Tyler or spatial signs, about a robust centre, with a warning if
        the data contradict their model; or the sample covariance, with divisor n.
        Where "auto" takes the sample covariance, it divides by n - 1.
    threshold : float or "auto", default "auto"
        The t applied to the residual correlations. "auto" follows Stein's estimate
        of their squared error; but see `n_factors`.
    rule : {"auto", "hard", "soft", "scad"}, default "auto"
        "auto" is hard without factors and SCAD with them.
    n_factors : int or "auto", default "auto"
        "auto" takes those that leave far fewer significant correlations. If held-out
        rows prefer it, it takes all that stand above the noise, with a soft threshold
        of :math:`\sqrt{\ln p}` standard errors. It finds at most 30, and no more than
        p/4.
    alpha : float or "auto", default "auto"
        Tyler's regularization. "auto" is 4p/n, or more if rows crowd into a subspace.
    filter_outliers : bool, default False
        Set aside the rows that `find_outliers` marks, and clip any other cell that is
        wild for both its column and its row. A warning gives the counts. It has no
        effect with ``base="sample"``.
    shrinkage : float from 0 to 1, or "auto", default "auto"
        The share s. With a numeric `threshold`, "auto" is 0.
    assume_centered : bool, default False
        Take the centre to be zero.

    Attributes
    ----------
    covariance_ : ndarray of shape (p, p)
        Where no covariance exists, as under Cauchy tails, only its shape has a meaning.
    shape_matrix_, precision_ : ndarray of shape (p, p)
        `covariance_` scaled to trace p, and its inverse; computed when first read.
    location_ : ndarray of shape (p,)
        The mean or, with a robust base, the robust centre.
    scale_ : ndarray of shape (p,)
        The square roots of the diagonal of `covariance_`. A constant column gets a
        tiny one, and a warning.
    constant_ : ndarray of bool, of shape (p,)
        True for each constant column.
    base_, base_reason_ : str
        The base used, and a sentence that says why.
    heavy_tails_ : bool
        Whether both the rows' lengths and most columns have heavier tails than a
        Gaussian sample would.
    factors_ : ndarray of shape (m, p)
        F, in the units of the data, with a row for each of the m factors.
    sparse_part_ : scipy.sparse.csr_array of shape (p, p)
        :math:`D\,\tau_t(R)\,D` before the repair, which can fill in zeros.
    outliers_ : ndarray of bool, of shape (n,)
        True for each row that was set aside.
    n_clipped_ : int
        The number of cells that were clipped in the other rows.
    threshold_, rule_, n_factors_, alpha_, shrinkage_
        The choices made. `alpha_` is None unless the base is "tyler".
    n_features_in_, feature_names_in_
        As throughout scikit-learn.

    Notes
    -----
    NaN, ``pd.NA`` and masked cells are gaps. The fit uses the cells that are there, by
    the EM algorithm, and assumes that whether a cell is missing does not depend on its
    value. A column with gaps needs three values. The covariance that the gaps leave
    unknown is added to the formula above. With more than 500 columns and fewer rows,
    only clear factors predict the gaps, and the correlations that those leave are
    reduced in proportion to the pairs of cells that are missing.

    The result is dense, so p is limited to 20,000. A fit takes the memory of about
    three p x p matrices, and time of order :math:`p^3`. `thresholded_tyler` and
    `sparse_correlation` go further.

    References
    ----------
    Goes, Lerman and Nadler (2020), "Robust sparse covariance estimation by
    thresholding Tyler's M-estimator". Fan, Liao and Mincheva (2013), "Large covariance
    estimation by thresholding principal orthogonal complements". Ledoit and Wolf
    (2022), "Quadratic shrinkage for large covariance matrices".

    Examples
    --------
    >>> from srclib.models import ar1_shape, sample_elliptical
    >>> X = 5 + sample_elliptical(400, ar1_shape(100), "cauchy", random_state=0)
    >>> model = SparseCovariance().fit(X)
    >>> model.base_, model.n_factors_, model.location_[:3].round(1)
    ('tyler', 0, array([5., 5., 5.]))
    >>> [float(model.shape_matrix_.diagonal(lag).mean().round(1)) for lag in (0, 1, 2)]
    [1.0, 0.7, 0.5]
    """

    def __init__(
        self,
        *,
        base: str = "auto",
        threshold: float | str = "auto",
        rule: str = "auto",
        n_factors: int | str = "auto",
        alpha: float | str = "auto",
        filter_outliers: bool = False,
        shrinkage: float | str = "auto",
        assume_centered: bool = False,
    ) -> None:
        self.base = base
        self.threshold = threshold
        self.rule = rule
        self.n_factors = n_factors
        self.alpha = alpha
        self.filter_outliers = filter_outliers
        self.shrinkage = shrinkage
        self.assume_centered = assume_centered

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Estimate the covariance of `X`, of shape (n, p); `y` is ignored."""
        data = self._validate(X, reset=True)
        check_dense_size(data.values.shape[1])
        self._fit_base(data)
        self._fit_matrix()
        return self

    def fit_root(self, X: ArrayLike) -> Array:
        r"""Fit to `X`, and return R: :math:`R^\top R` is the estimate.

        `SparsePCA` calls this. If `threshold`, `rule`, `n_factors` and `shrinkage` are
        all "auto", that estimate is the base, and no p x p matrix is formed for wide
        data until an attribute that needs one is read. Otherwise it is `covariance_`.
        Constant columns are zero in R.
        """
        stage = self._fit_base(self._validate(X, reset=True))
        if all(value is None for value in self._options):
            return stage.root()
        return self._factor.T * np.where(self.constant_, 0, self.scale_)

    def get_precision(self) -> Array:
        """Return the inverse of `covariance_`."""
        check_is_fitted(self, "location_")
        return self.precision_

    def mahalanobis(self, X: ArrayLike) -> Array:
        r"""Return each row's :math:`(x-\hat\mu)^\top\hat\Sigma^{-1}(x-\hat\mu)`.

        A row with gaps is measured on the cells that it has.
        """
        return self._distances(self._validate(X).values - self.location_)[0]

    def score(self, X: ArrayLike, y: object = None) -> float:
        r"""Return the mean log-likelihood of the rows of `X`; `y` is ignored.

        For the bases "auto" and "sample" it is Gaussian, as in scikit-learn. If "tyler"
        or "sign" is named, it is the angular Gaussian likelihood of the directions u
        from `location_`, which no tail can upset:

        .. math:: \ln\frac{\Gamma(p/2)}{2\pi^{p/2}} - \frac12\ln\det\hat\Sigma
                  - \frac p2\ln u^\top\hat\Sigma^{-1}u

        The two kinds cannot be compared, so do not choose `base` by this score. A row
        with gaps is scored on the cells that it has.
        """
        centred = self._validate(X).values - self.location_
        missing = np.isnan(centred)
        half_p = np.count_nonzero(~missing, axis=1) / 2
        if self.base in ("auto", "sample"):
            squares, log_roots = self._distances(centred)
            return float(np.mean(-half_p * np.log(2 * np.pi) - log_roots - squares / 2))
        directions = unit_rows(np.where(missing, 0, centred))
        if not (used := directions.any(axis=1)).any():
            raise ValueError("Every row of X equals location_, and has no direction.")
        squares, log_roots = self._distances(
            np.where(missing, np.nan, directions)[used]
        )
        half_p = half_p[used]
        uniform = gammaln(half_p) - np.log(2) - half_p * np.log(np.pi)
        return float(np.mean(uniform - log_roots - half_p * np.log(squares)))

    def __getattr__(self, name: str) -> Any:
        # Not properties, which scikit-learn's HTML display would all compute.
        if name in _MATRIX_ATTRIBUTES and "_stage" in vars(self):
            self._fit_matrix()
        elif name == "shape_matrix_":
            self.__dict__[name] = self.covariance_ / self.covariance_.diagonal().mean()
        elif name == "precision_":
            inverse = mirror_lower(dpotri(self._factor, lower=1)[0])
            self.__dict__[name] = inverse / np.outer(self.scale_, self.scale_)
        elif name == "_factor":  # Cholesky's, of the correlations
            correlations = self.covariance_ / np.outer(self.scale_, self.scale_)
            self.__dict__[name] = cholesky(correlations, lower=True, overwrite_a=True)
        else:
            raise AttributeError(f"'SparseCovariance' object has no attribute {name!r}")
        return self.__dict__[name]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _validate(self, X: ArrayLike, reset: bool = False) -> Input:
        if not reset:
            check_is_fitted(self, "location_")
        data = validate_rows(self, X, reset=reset, dtype=np.float64)
        if sparse.issparse(data.values):
            raise TypeError(
                "SparseCovariance needs dense data, and X is sparse. Pass X.toarray(), "
                "or use SparsePCA or sparse_correlation, which take it as it is."
            )
        return Input(np.ascontiguousarray(data.values), data.rows, data.columns)

    def _fit_base(self, data: Input) -> FirstStage:
        n, p = data.values.shape
        if n < 2:
            raise ValueError("X has 1 sample; a covariance needs at least 2 rows.")
        check_choice("base", self.base, ("auto", "tyler", "sample", "sign"))
        check_choice("rule", self.rule, ("auto", *RULES))
        check_flag("filter_outliers", self.filter_outliers)
        check_flag("assume_centered", self.assume_centered)
        options = Options(
            _unless_auto("n_factors", self.n_factors, check_count, 0, min(n, p) - 1),
            _unless_auto("threshold", self.threshold, check_number),
            None if self.rule == "auto" else self.rule,
            _unless_auto("shrinkage", self.shrinkage, check_number),
        )
        if (options.share or 0) > 1:
            raise ValueError(
                f"shrinkage={self.shrinkage!r} is not allowed; use 'auto' or a number "
                "from 0 to 1."
            )
        with _threads_for_fit(n, p):
            stage = FirstStage(
                data,
                self.base,
                alpha=_unless_auto("alpha", self.alpha, check_number),
                filtered=self.filter_outliers and self.base != "sample",
                centred=not self.assume_centered,
            )
        for stale in (*_MATRIX_ATTRIBUTES, "shape_matrix_", "precision_", "_factor"):
            self.__dict__.pop(stale, None)
        self._stage, self._options = stage, options
        self.location_, self.constant_ = stage.location, ~stage.varying
        self.base_, self.alpha_ = stage.base.kind, stage.base.alpha
        self.base_reason_, self.heavy_tails_ = stage.reason(), stage.heavy_tails
        self.outliers_, self.n_clipped_ = stage.outliers, stage.n_clipped
        for message in stage.cautions:
            warnings.warn(message, stacklevel=3)
        return stage

    def _fit_matrix(self) -> None:
        check_dense_size(self.n_features_in_)
        with _threads_for_fit(*self._stage.base.Y.shape):
            attributes, caution = second_stage(self._stage, self._options)
        del self._stage
        self.__dict__.update(attributes)
        if caution:
            warnings.warn(caution, stacklevel=3)

    def _distances(self, centred: Array) -> tuple[Array, Array]:
        """Return squared distances and half log-determinants; `centred` is used up."""
        log_roots = np.log(self._factor.diagonal() * self.scale_).sum()
        if np.isnan(centred).any():
            centred, _, _, log_volumes = condition(centred, self.precision_)
            log_roots = log_roots - log_volumes / 2
        centred /= self.scale_
        white = solve_triangular(
            self._factor, centred.T, lower=True, overwrite_b=True, check_finite=False
        )
        return np.einsum("ij,ij->j", white, white), log_roots
