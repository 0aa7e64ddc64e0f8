"""The outlier filter against scikit-learn's detectors, and the estimates beside it.

A tenth of the rows form a cluster. The peers are told that share; the filter is not.
The MCD joins them where there are rows enough for it.
"""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.covariance import EllipticEnvelope
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor

from benchmarks.inputs import genes, label, stock_returns
from benchmarks.jobs.correlation import strip_of, upper_pairs
from benchmarks.measure import MATCH, TWICE, Job
from srclib import find_outliers, metrics, models, theory, thresholded_signs
from srclib._core.checks import Array
from srclib.autoregressive import ar1_error, sample_ar1
from srclib.contamination import contaminate
from srclib.covariance.signs import rank_shape

SHARE = 0.1


def cauchy(n: int, p: int) -> Array:
    return sample_ar1(n, p, "cauchy", random_state=0)


def filtered(X: Array) -> np.ndarray:
    return find_outliers(X).mask


def detect(detector: Any, X: Array) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        return detector.fit_predict(X) == -1


def detectors(n: int, p: int) -> dict[str, Any]:
    mcd = {"MinCovDet": EllipticEnvelope(contamination=SHARE, random_state=0)}
    return (mcd if n >= 2 * p else {}) | {
        "IsolationForest": IsolationForest(contamination=SHARE, random_state=0),
        # With fewer neighbours than its size, a cluster looks like home to its rows.
        "LocalOutlierFactor": LocalOutlierFactor(n // 4, contamination=SHARE),
    }


def misjudged(truth: np.ndarray, mask: np.ndarray) -> float:
    return float(np.mean(mask != truth))


def numpy_signs(X: Array, t: float) -> sparse.csr_array:
    n, p = X.shape
    Y = X * np.sqrt(p / n / np.einsum("ij,ij->i", X, X))[:, None]
    i, j, values = upper_pairs(partial(strip_of, Y), p, t)
    upper = sparse.csr_array((values, (i, j)), shape=(p, p))
    return upper + upper.T + sparse.diags_array(np.einsum("ij,ij->j", Y, Y))


def pandas_ranks(X: Array) -> Array:
    scale = stats.median_abs_deviation(X)
    scale /= np.sqrt(np.mean(scale**2))
    tau = pd.DataFrame(X).corr("kendall").to_numpy()
    return np.sin(np.pi / 2 * tau) * np.outer(scale, scale)


def largest_difference(reference: Any, result: Any) -> float:
    return float(abs(result - reference).max())


def filter_jobs() -> Iterator[Job]:
    khan = genes("khan")
    sizes = [
        (100, 20),
        (5000, 30),
        (500, 100),
        (1000, 1000),
        (200, 5000),
    ]
    for clean, note in [
        *((cauchy(n, p), "") for n, p in sizes),
        (stock_returns()[:252], "stocks"),
        (khan - khan.mean(axis=0), "Khan"),
    ]:
        X, truth = contaminate(clean, SHARE, "clustered", random_state=1)
        peers = {k: partial(detect, d, X) for k, d in detectors(*X.shape).items()}
        ours, score = partial(filtered, X), partial(misjudged, truth)
        yield Job("find_outliers", label(X, note), ours, peers, score, "rows misjudged")


def jobs() -> Iterator[Job]:
    yield from filter_jobs()
    for n, p in [(30, 10), (100_000, 50), (1000, 1000), (200, 5000)]:
        X, t = cauchy(n, p), 1.5 * float(theory.entrywise_rate(n, p))
        ours, peer = partial(thresholded_signs, X, t), partial(numpy_signs, X, t)
        score = partial(largest_difference, peer())
        # Unless the data are wide, the peer's time is that of one matrix product.
        target = TWICE if p > n else MATCH
        name, peers = "thresholded_signs", {"blocked NumPy": peer}
        yield Job(name, label(X, ""), ours, peers, score, "largest difference", target)
    for n, p in [(30, 10), (2000, 30), (100, 60)]:
        X = cauchy(n, p)
        ours, peer = partial(rank_shape, X), partial(pandas_ranks, X)
        score = partial(metrics.relative_error, truth=models.ar1_shape(p))
        yield Job("rank_shape", label(X, ""), ours, {"pandas": peer}, score, "error")
    X = cauchy(100, 2000)
    estimate, shape = thresholded_signs(X, 0.4), models.ar1_shape(2000)
    peer = partial(metrics.relative_error, estimate, shape, truth_norm=17 / 3)
    ours = partial(ar1_error, estimate)
    yield Job("ar1_error", label(X, ""), ours, {"dense": peer}, float, "value")
