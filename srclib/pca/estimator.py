"""Sparse PCA as a scikit-learn transformer."""

import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    clone,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from srclib._core.checks import (
    Array,
    check_choice,
    check_count,
    check_data,
    check_finite,
    check_flag,
    name_columns,
)
from srclib._core.inputs import Input, validate_rows
from srclib._core.operator import as_dense
from srclib._core.progress import bars_shown
from srclib.pca.automatic_count import count_components, count_from_ranks
from srclib.pca.automatic_k import sparse_path
from srclib.pca.bounds import CertifiedComponent
from srclib.pca.constrained import orthogonal_components
from srclib.pca.deflation import (
    METHODS,
    adjusted_variances,
    fit_components,
    in_decreasing_order,
)
from srclib.pca.diagnostics import deciding_column, deciding_rows
from srclib.pca.gaps import GapFiller, has_gaps, pairwise_moments
from srclib.pca.preparation import Prepared, from_data, from_estimator, from_matrix
from srclib.pca.search import PRODUCTS


class SparsePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    r"""Principal components with few nonzero loadings, each with a certificate.

    Component j seeks

    .. math:: \max\; v^\top S_j v \quad\text{subject to}\quad
              \|v\| = 1,\ \|v\|_0 \le k_j,

    where :math:`S_j` is the covariance left after regression on the earlier scores
    (Mackey 2008), so that the variances are the adjusted ones of Zou, Hastie and
    Tibshirani (2006). The components need not be the global maxima. Constant columns,
    and components decided by one column's units or a few cells, get a warning.

    `X` may be an array, a DataFrame, a SciPy sparse matrix or an AnnData. Sparse data
    are centred implicitly and stay sparse. Dense data may have gaps; see the notes.

    Parameters
    ----------
    n_components : int or "auto", default 1
        "auto" counts the components that stand above the noise in the correlations. If
        none does, there is a warning, and `transform` returns no columns. By default
        the ranks must show them too, so skewed noise adds nothing. Rows that are
        extreme in all columns at once need a robust `covariance`.
    n_nonzero : int, sequence of int or "auto", default "auto"
        The count k, for all components or for each; p gives PCA. "auto" counts the
        variables that covary significantly with the rest of the component. If the
        others are not free of it either, as with genes, it takes the fewest that carry
        80% of the dense component's variance, net of chance.
    method : str, default "search"
        One of "search", "diagonal", "two_step", "iterative", "covariance" (refined
        covariance thresholding), "sdp" and "exhaustive".
    covariance : estimator or "precomputed", optional
        By default, the sample covariance, which is not formed for wide data. An
        estimator is fitted to give `covariance_` and `location_`. For heavy tails use
        `SparseCovariance`, whose `fit_root` gives the estimate to decompose. With
        "precomputed", `fit` takes the p x p matrix, dense or sparse, and `transform`
        takes centred data.
    n_samples : int, optional
        The sample size behind a precomputed matrix, which requires it.
    standardize : bool, default False
        Give every column variance 1. Use it when their units differ.
    positive : bool, default False
        Allow no negative loading; a component may then have fewer than k nonzero ones.
        It needs the method "search", and excludes `orthogonal`.
    orthogonal : bool, default False
        Fit orthonormal components jointly, for the largest total variance. It needs
        the method "search".
    max_nodes : int, optional
        The work spent on lowering each upper bound, as in `sparse_component`.
    progress : bool, default True
        Show a bar once the work has taken two seconds.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, p)
        Unit rows: in the order found, or by decreasing variance if k is "auto".
    explained_variance_ : ndarray of shape (n_components,)
        The variance of each score that the earlier scores do not explain. With
        `orthogonal`, each score's own variance.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        The same as a share of the total variance; the sum is at most 1.
    upper_bound_ : ndarray of shape (n_components,)
        After the same earlier components, none as sparse can explain more. With
        `orthogonal` only the sum is a bound, on the total of any such set.
    n_components_ : int
    n_nonzero_ : ndarray of shape (n_components,)
    mean_, scale_ : ndarray of shape (p,)
        The scores are ``(X - mean_) / scale_ @ components_.T``.
    covariance_estimator_ : estimator or None
        The fitted copy of `covariance`.

    Notes
    -----
    NaN, `pd.NA` and masked cells are gaps. Whether a cell is missing must say nothing
    about the values in its row, so a value below a limit of detection is not a gap.
    Each correlation comes from the rows that its two columns share. The variances and
    bounds hold for that estimate, not for the data that were never seen. It is formed,
    so p is at most 20,000. A column needs 10 values, or half of fewer than 20 rows.
    `transform` predicts a gap from the row's other variables in the components.

    Examples
    --------
    >>> from srclib.models import sample_spiked
    >>> X = sample_spiked(500, [0.6, 0, 0.8, 0, 0, 0], 9, random_state=0)
    >>> SparsePCA().fit(X).components_.round(1)
    array([[0.6, 0. , 0.8, 0. , 0. , 0. ]])
    >>> X[::5, 0] = np.nan
    >>> SparsePCA("auto").fit(X).n_nonzero_
    array([2])
    """

    def __init__(
        self,
        n_components: int | str = 1,
        *,
        n_nonzero: int | Sequence[int] | str = "auto",
        method: str = "search",
        covariance: Any = None,
        n_samples: int | None = None,
        standardize: bool = False,
        positive: bool = False,
        orthogonal: bool = False,
        max_nodes: int | None = None,
        progress: bool = True,
    ) -> None:
        self.n_components = n_components
        self.n_nonzero = n_nonzero
        self.method = method
        self.covariance = covariance
        self.n_samples = n_samples
        self.standardize = standardize
        self.positive = positive
        self.orthogonal = orthogonal
        self.max_nodes = max_nodes
        self.progress = progress

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not hasattr(self.covariance, "fit")
        tags.input_tags.allow_nan = not self._is_precomputed()
        return tags

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find the components of `X`, of shape (n, p); `y` is ignored."""
        self._check_options()
        data = self._validate(X, reset=True)
        prepared = self._prepare(X, data)
        with bars_shown(self.progress):
            components = self._solve_and_certify(prepared, self._counts(data, prepared))
        self._set_attributes(components, prepared)
        for message in self._findings(prepared, data):
            warnings.warn(message, UserWarning, stacklevel=2)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return the scores of `X`, of shape (n, n_components)."""
        check_is_fitted(self, "components_")
        return self._scores(self._validate(X, reset=False).values)

    def fit_transform(self, X: ArrayLike, y: object = None) -> Array:
        """Fit to `X` and return its scores."""
        if self._is_precomputed():
            raise ValueError(
                "covariance='precomputed' has no scores to return; call fit with the "
                "matrix, then transform with the data."
            )
        return self.fit(X).transform(X)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return the points in the span of the components that have scores `X`."""
        check_is_fitted(self, "components_")
        scores = check_data(X, min_rows=1) if np.size(X) else np.asarray(X)
        if scores.shape[1] != len(self.components_):
            raise ValueError(
                f"X has {scores.shape[1]} columns; it must have one for each of the "
                f"{len(self.components_)} component(s)."
            )
        return scores @ np.linalg.pinv(self.components_.T) * self.scale_ + self.mean_

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the variance of `X` about `mean_` that the components explain.

        On held-out rows, variables that were chosen by chance lower it. With gaps,
        each product of two variables is averaged over the rows that have both.
        """
        check_is_fitted(self, "components_")
        values = self._validate(X, reset=False).values
        if has_gaps(values):
            V = self.components_[:, self._used]
            moments = V @ pairwise_moments(self._centred(values)) @ V.T
        else:
            scores = self._scores(values)
            moments = scores.T @ scores / len(scores)
        variances = (
            moments.diagonal() if self.orthogonal else adjusted_variances(moments)
        )
        return float(variances.sum())

    def path(self, X: ArrayLike, n_nonzero: Iterable[int]) -> pd.DataFrame:
        """Return `sparse_path` for `X` as `fit` would centre and scale it.

        The supports hold column names, if there are any. The estimator is unchanged.
        """
        self._check_options()
        if self.positive:
            raise ValueError("path allows loadings of either sign; set positive=False.")
        copy = clone(self)
        data = copy._validate(X, reset=True)
        prepared = copy._prepare(X, data)
        ks = [check_count("n_nonzero", k, 1, len(prepared.S)) for k in n_nonzero]
        path = sparse_path(
            prepared.S, ks, max_nodes=self.max_nodes, progress=self.progress
        )
        names = data.columns[prepared.kept]
        return path.assign(support=[names[support] for support in path["support"]])

    def _is_precomputed(self) -> bool:
        return isinstance(self.covariance, str) and self.covariance == "precomputed"

    def _check_options(self) -> None:
        check_choice("method", self.method, METHODS)
        for name in ("standardize", "positive", "orthogonal"):
            check_flag(name, getattr(self, name))
        if self.max_nodes is not None:
            check_count("max_nodes", self.max_nodes, 0)
        if self.positive and self.orthogonal:
            raise ValueError(
                "positive=True and orthogonal=True cannot be combined: such components "
                "could share no variable. Set one of them to False."
            )
        if (self.positive or self.orthogonal) and self.method != "search":
            raise ValueError(
                f"method={self.method!r} cannot be combined with positive=True or "
                "orthogonal=True; use method='search'."
            )
        if isinstance(self.n_nonzero, str):
            check_choice("n_nonzero", self.n_nonzero, ["auto"])
        if isinstance(self.n_components, str):
            check_choice("n_components", self.n_components, ["auto"])
            if np.ndim(self.n_nonzero):
                raise ValueError(
                    "n_components='auto' cannot be combined with a list for n_nonzero; "
                    "give one count for all components, or 'auto'."
                )
        known = self.covariance is None or self._is_precomputed()
        if not (known or hasattr(self.covariance, "fit")):
            raise ValueError(
                f"covariance={self.covariance!r} is not allowed; use None, "
                "'precomputed' or a covariance estimator."
            )

    def _validate(self, X: ArrayLike, *, reset: bool) -> Input:
        return validate_rows(self, X, reset=reset, dtype=[np.float64, np.float32])

    def _prepare(self, X: ArrayLike, data: Input) -> Prepared:
        """Return the covariance to decompose."""
        n, p = data.values.shape
        if self._is_precomputed():
            check_finite(data.values, data.columns, name="covariance")
            sizes = np.full(p, float(check_count("n_samples", self.n_samples, 2)))
            return from_matrix(
                data.values, sizes, np.zeros(p), np.arange(p), self.standardize
            )
        if n < 2:
            raise ValueError(
                f"X has shape {(n, p)}, only 1 sample; it needs at least 2."
            )
        # An automatic count or k takes a few searches.
        m = self.n_components if isinstance(self.n_components, Integral) else 4
        products = PRODUCTS * int(m) * (4 if isinstance(self.n_nonzero, str) else 1)
        if self.covariance is None:
            return from_data(data, self.standardize, products)
        estimator = clone(self.covariance)
        return from_estimator(estimator, X, data, self.standardize, products)

    def _counts(self, data: Input, prepared: Prepared) -> list[int | None]:
        """Return each component's k, or None where the data are to choose it."""
        S, (n, p) = prepared.S, data.values.shape
        if isinstance(self.n_components, str):
            rows = prepared.sizes.max() if self._is_precomputed() else n
            m = count_components(S, prepared.sizes, rows, most=p)
            m = count_from_ranks(data, m) if m and self.covariance is None else m
        else:
            most = min(max(n, int(prepared.sizes.max())), len(S))
            m = check_count("n_components", self.n_components, 1, most)
        given: Any = self.n_nonzero
        if isinstance(given, str):
            return [None] * m
        if np.ndim(given) and len(given) != m:
            raise ValueError(
                f"n_nonzero={given!r} is not allowed; give one count, or one for each "
                f"of the n_components={m}."
            )
        try:
            counts = [
                min(check_count("n_nonzero", k, 1, p), len(S))
                for k in (given if np.ndim(given) else [given])
            ]
        except ValueError as error:
            raise ValueError(f"{error} X has n_features={p}.") from None
        return [*counts] if np.ndim(given) else [counts[0]] * m

    def _solve_and_certify(
        self, prepared: Prepared, counts: list[int | None]
    ) -> list[CertifiedComponent]:
        S, sizes, automatic = prepared.S, prepared.sizes, None in counts
        if not (self.orthogonal and counts):
            found = fit_components(
                S, sizes, counts, self.method, self.positive, self.max_nodes
            )
            return in_decreasing_order(S, found, self.max_nodes) if automatic else found
        if automatic:
            free = fit_components(S, sizes, counts, self.method, False, 0)
            counts = [int(np.count_nonzero(component.vector)) for component in free]
        ks = [k for k in counts if k is not None]
        found = orthogonal_components(S, ks, max_nodes=self.max_nodes)
        return sorted(found, key=lambda c: -c.value) if automatic else found

    def _set_attributes(
        self, components: list[CertifiedComponent], prepared: Prepared
    ) -> None:
        S, total = prepared.S, prepared.S.diagonal.sum()
        variances = np.maximum([component.value for component in components], 0)
        if variances.sum() > 1.0001 * total:
            raise ValueError(
                "The gaps leave too little information for so many components: they "
                "explain more than the total variance. Lower n_components, or use "
                "covariance=SparseCovariance()."
                if self.covariance is None
                else "covariance must be positive semidefinite, but its components "
                "explain more than its trace. Raise its negative eigenvalues to 0."
            )
        V = np.reshape([component.vector for component in components], (-1, len(S)))
        self.components_ = np.zeros((len(V), self.n_features_in_))
        self.components_[:, prepared.kept] = V
        self.n_components_ = self._n_features_out = len(V)
        self.n_nonzero_ = np.count_nonzero(V, axis=1)
        self.explained_variance_ = variances
        self.explained_variance_ratio_ = variances / max(total, variances.sum())
        bounds = [component.upper_bound for component in components]
        self.upper_bound_ = np.maximum(bounds, variances)
        self.mean_, self.scale_ = prepared.mean, prepared.scale
        self.covariance_estimator_ = prepared.estimator
        used = np.flatnonzero(V.any(axis=0))
        self._used, self._filler = prepared.kept[used], GapFiller.fit(S, V, used)

    def _centred(self, X: Any) -> Array:
        """Return the variables that the components use, centred and scaled."""
        used = self._used
        return (as_dense(X[:, used]) - self.mean_[used]) / self.scale_[used]

    def _scores(self, X: Any) -> Array:
        if sparse.issparse(X) and not has_gaps(X):
            weights = (self.components_ / self.scale_)[:, self._used].T
            return X[:, self._used] @ weights - self.mean_[self._used] @ weights
        Z, V = self._centred(X), self.components_[:, self._used]
        scores = Z @ V.T
        if (gappy := np.isnan(scores).any(axis=1)).any():
            scores[gappy] = self._filler.fill(Z[gappy]) @ V.T
        return scores

    def _findings(self, prepared: Prepared, data: Input) -> Iterable[str]:
        """Yield what the user should know about the data behind the components."""
        names, kept = data.columns, prepared.kept
        if len(kept) < len(names):
            constant = np.delete(names, kept).tolist()
            yield f"Constant column(s) {name_columns(constant)} are in no component."
        if not self.n_components_:
            yield "No component stands above the noise, so the fit has none."
        scores = self._scores(data.values) if self.covariance is None else None
        for number, v in enumerate(self.components_, 1):
            if (
                scores is not None
                and (rows := deciding_rows(scores[:, number - 1])).size
            ):
                terms = np.abs(self._centred(data.values[rows]) * v[self._used])
                columns = names[self._used[np.nan_to_num(terms).argmax(axis=1)]]
                places = "; ".join(
                    f"row {data.rows[i]}, column {name!r}"
                    for i, name in zip(rows.tolist(), columns.tolist(), strict=True)
                )
                yield (
                    f"A few cells decide component {number}: {places}. Check them, or "
                    "use covariance=SparseCovariance(filter_outliers=True), which "
                    "resists them."
                )
            elif (j := deciding_column(prepared.S, v[kept])) is not None:
                yield (
                    f"Column {names.tolist()[kept[j]]!r} decides component {number} by "
                    "its large variance alone. If its units differ, use "
                    "standardize=True."
                )
