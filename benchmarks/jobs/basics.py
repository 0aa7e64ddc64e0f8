"""Samplers, metrics and closed forms against their plain NumPy versions."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import toeplitz
from scipy.sparse.linalg import eigsh

from benchmarks.inputs import label
from benchmarks.measure import MATCH, TWICE, Job
from srclib import metrics, models, theory
from srclib._core.checks import Array


def plain_spiked(n: int, spike: Array) -> Array:
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((n, len(spike)))
    return noise + np.sqrt(3) * np.outer(rng.standard_normal(n), spike)


def plain_elliptical(n: int, shape: Array) -> Array:
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal(np.zeros(len(shape)), shape, n, method="cholesky")
    return X * rng.laplace(size=(n, 1))


def plain_norm(S: Array) -> float:
    if len(S) < 200:
        return np.abs(np.linalg.eigvalsh(S)).max()
    start = np.random.default_rng(0).standard_normal(len(S))
    return abs(eigsh(S, 1, tol=1e-7, v0=start)[0][0])


def plain_error(estimate: Array, truth: Array) -> float:
    return plain_norm(estimate - truth) / plain_norm(truth)


def plain_constant(X: Array) -> float:
    rows = X / np.linalg.norm(X, axis=1, keepdims=True)
    n, p = X.shape
    return p / n * plain_norm(rows @ rows.T if n < p else rows.T @ rows)


def plain_shape(p: int) -> Array:
    return toeplitz(0.7 ** np.arange(p))


def mean_square(result: Any) -> float:
    return float(np.mean(np.square(result)))


def jobs() -> Iterator[Job]:
    for n, p in [(30, 10), (100_000, 50), (1000, 1000)]:
        spike, shape = models.sparse_spike(p, 5, random_state=0), models.ar1_shape(p)
        X = models.sample_elliptical(n, shape, random_state=0)
        S = X.T @ X / n
        cases: list[tuple[partial, partial]] = [
            (
                partial(models.sample_spiked, n, spike, 3, random_state=0),
                partial(plain_spiked, n, spike),
            ),
            (
                partial(models.sample_elliptical, n, shape, "laplace", random_state=0),
                partial(plain_elliptical, n, shape),
            ),
            (partial(models.ar1_shape, p), partial(plain_shape, p)),
            (
                partial(metrics.relative_error, S, shape),
                partial(plain_error, S, shape),
            ),
            (
                partial(theory.tyler_convergence_constant, X),
                partial(plain_constant, X),
            ),
        ]
        for ours, plain in cases:
            name, peers = ours.func.__name__, {"NumPy": plain}
            # Drawing a seed's own normals is then nearly all of either side's time.
            is_drawing = name == "sample_spiked" or ("sample" in name and n > 100 * p)
            target = MATCH if is_drawing else TWICE
            yield Job(name, label(X), ours, peers, mean_square, "mean square", target)
