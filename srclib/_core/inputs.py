"""From the containers that users bring to a matrix and the names along its sides."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from srclib._core.checks import Array, name_columns, refuse_text


@dataclass(frozen=True)
class Input:
    """Dense values with NaN in the gaps, or a sparse matrix; and their labels."""

    values: Any
    rows: Sequence
    columns: np.ndarray

    @cached_property
    def sums(self) -> Array:
        """Each column's sum, which is not finite if it has a gap."""
        X = self.values
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(X, np.ndarray) and X.dtype == np.float32:
                return X.sum(axis=0, dtype=float)  # a product would copy X to float64
            return np.ones(X.shape[0]) @ X


def unwrap(X: Any) -> tuple[Any, Any, Any]:
    """Return the matrix inside `X`, its row names and its column names, or None.

    Masked cells become NaN. AnnData is known by its attributes, and not imported.
    """
    if hasattr(X, "var_names") and hasattr(X, "obs_names"):
        if X.X is None:
            raise ValueError("The AnnData has no X; pass one of its layers instead.")
        matrix = X.X.to_memory() if hasattr(X.X, "to_memory") else X.X
        return unwrap(matrix)[0], X.obs_names, X.var_names
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(float), np.nan), None, None
    if not hasattr(X, "iloc") or X.ndim != 2:
        return X, None, None
    refuse_text(X)
    if any(kind == np.dtype(object) for kind in set(X.dtypes)):
        X = X.mask(X.isna(), np.nan)  # pd.NA among objects has no float
    return X, X.index, X.columns


def validate_rows(estimator: Any, X: Any, *, reset: bool, dtype: Any) -> Input:
    """Check an estimator's input as scikit-learn does, with gaps and sparse rows."""
    from pandas import DataFrame  # slow to import, like scikit-learn
    from sklearn.utils.validation import validate_data

    matrix, rows, columns = unwrap(X)
    if isinstance(matrix, DataFrame) and set(matrix.dtypes) == {np.dtype(float)}:
        matrix = matrix.to_numpy()  # scikit-learn would inspect every column
    options = {"dtype": dtype, "ensure_all_finite": False, "accept_sparse": "csr"}
    if columns is None or hasattr(matrix, "columns"):
        values = validate_data(estimator, matrix, reset=reset, **options)
    else:
        from sklearn.utils import check_array

        values = check_array(matrix, **options)
        header = DataFrame(np.empty((0, len(columns))), columns=columns)
        validate_data(estimator, header, reset=reset, skip_check_array=True)
    n, p = values.shape
    names = np.arange(p) if columns is None else np.asarray(columns)
    data = Input(values, range(n) if rows is None else rows, names)
    if not np.isfinite(data.sums).all():
        _refuse_infinity(values, names)
    return data


def _refuse_infinity(values: Any, names: np.ndarray) -> None:
    stored = values.data if sparse.issparse(values) else values
    infinite = np.isinf(stored)
    if infinite.any():
        columns = (
            np.unique(values.indices[infinite])
            if sparse.issparse(values)
            else infinite.any(axis=0)
        )
        raise ValueError(
            f"X has infinity in column(s) {name_columns(names[columns].tolist())}. "
            "Correct those cells, or set them to NaN to mark them as missing."
        )
