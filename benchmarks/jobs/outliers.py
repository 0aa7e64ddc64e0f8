"""The outlier filter against scikit-learn's detectors, and the estimates beside it.

A tenth of the rows form a cluster. The peers are told that share; the filter is not.
The MCD joins them where there are rows enough for it. Those detectors miss the cluster,
so the goal is held against two that look at the rows' directions, and find it.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.sparse.linalg import eigsh
from sklearn.covariance import EllipticEnvelope
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

from benchmarks.inputs import genes, label, stock_returns
from benchmarks.jobs.correlation import strip_of, upper_pairs
from benchmarks.measure import LOWER, MATCH, TWICE, Job
from srclib import find_outliers, metrics, models, rank_shape, theory, thresholded_signs
from srclib._core.checks import Array
from srclib.autoregressive import ar1_error, sample_ar1
from srclib.contamination import contaminate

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


def top_share(scores: Array) -> np.ndarray:
    return scores >= np.sort(scores)[-round(SHARE * len(scores))]


def outlyingness(X: Array) -> np.ndarray:
    """Stahel and Donoho's score of the unit rows, along about 250 of them."""
    U = X / np.linalg.norm(X, axis=1, keepdims=True)
    step = max(len(U) // 250, 1)
    along = U[::step] @ U.T
    np.fill_diagonal(along[:, ::step], 0)
    along = np.abs(along - np.median(along, axis=1, keepdims=True))
    scores = (along / np.median(along, axis=1, keepdims=True)).max(axis=0)
    return top_share(scores)


def close_in_angle(X: Array) -> np.ndarray:
    search = NearestNeighbors(n_neighbors=len(X) // 20, metric="cosine").fit(X)
    return top_share(-search.kneighbors()[0][:, -1])


def misjudged(truth: np.ndarray, mask: np.ndarray) -> float:
    return float(np.mean(mask != truth))


def numpy_signs(X: Array, t: float) -> sparse.csr_array:
    n, p = X.shape
    Y = X * np.sqrt(p / n / np.einsum("ij,ij->i", X, X))[:, None]
    i, j, values = upper_pairs(partial(strip_of, Y), p, t)
    upper = sparse.csr_array((values, (i, j)), shape=(p, p))
    return upper + upper.T + sparse.diags_array(np.einsum("ij,ij->j", Y, Y))


def pandas_tau(X: Array) -> Array:
    return pd.DataFrame(X).corr("kendall").to_numpy()


def numpy_tau(X: Array) -> Array:
    """Multiply the signs of the differences, in single precision, a row at a time."""
    ranks = stats.rankdata(X, axis=0).astype(np.float32, order="C")
    counts = np.zeros((X.shape[1],) * 2)
    for i in range(1, len(X)):
        signs = np.sign(ranks[:i] - ranks[i])
        counts += signs.T @ signs
    return counts / np.sqrt(np.outer(counts.diagonal(), counts.diagonal()))


def shape_from(tau: Callable[[Array], Array], X: Array) -> Array:
    scale = stats.median_abs_deviation(X)
    scale /= np.sqrt(np.mean(scale**2))
    return np.sin(np.pi / 2 * tau(X)) * np.outer(scale, scale)


def lanczos_error(estimate: sparse.csr_array, shape: Any) -> float:
    start = np.random.default_rng(0).standard_normal(shape.shape[0])
    top = eigsh(estimate - shape, 1, v0=start, tol=1e-6, return_eigenvectors=False)
    return abs(top[0]) * 3 / 17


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
        peers["Stahel–Donoho"] = partial(outlyingness, X)
        peers["NearestNeighbors"] = partial(close_in_angle, X)
        ours, score = partial(filtered, X), partial(misjudged, truth)
        name, data = "find_outliers", label(X, note)
        yield Job(name, data, ours, peers, score, "rows misjudged", better=LOWER)


def jobs() -> Iterator[Job]:
    yield from filter_jobs()
    for n, p in [(30, 10), (100_000, 50), (1000, 1000), (200, 5000)]:
        X, t = cauchy(n, p), 1.5 * float(theory.entrywise_rate(n, p))
        ours, peer = partial(thresholded_signs, X, t), partial(numpy_signs, X, t)
        score = partial(largest_difference, peer())
        # Up to 512 columns, either side's time is that of one matrix product.
        target = TWICE if p > 512 else MATCH
        name, peers = "thresholded_signs", {"blocked NumPy": peer}
        yield Job(name, label(X, ""), ours, peers, score, "largest difference", target)
    for n, p in [(30, 10), (2000, 30), (100, 60), (300, 300)]:
        X = cauchy(n, p)
        taus = {"NumPy": numpy_tau} | ({"pandas": pandas_tau} if p < 100 else {})
        peers = {name: partial(shape_from, tau, X) for name, tau in taus.items()}
        ours = partial(rank_shape, X)
        score = partial(metrics.relative_error, truth=models.ar1_shape(p))
        yield Job("rank_shape", label(X, ""), ours, peers, score, "error")
    X = cauchy(100, 2000)
    estimate, shape = thresholded_signs(X, 0.4), models.ar1_shape(2000)
    band = sparse.csr_array(shape * (shape > 1e-9))
    peers = {
        "SciPy, dense": partial(lanczos_error, estimate, shape),
        "SciPy, banded": partial(lanczos_error, estimate, band),
    }
    ours = partial(ar1_error, estimate)
    yield Job("ar1_error", label(X, ""), ours, peers, float, "value")
