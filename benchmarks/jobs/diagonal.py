"""The talk's fast methods, against their plain NumPy versions.

Those that start from the diagonal take X. The plain versions take any X that has the
right X'X, and the true number of rows.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import eigsh
from scipy.special import expit

from benchmarks.inputs import genes, label
from benchmarks.measure import MATCH, Call, Job
from srclib import (
    ImplicitCovariance,
    covariance_thresholding,
    diagonal_thresholding,
    iterative_thresholding,
    message_passing,
    models,
    spikes,
    two_step,
)
from srclib._core.checks import Array
from srclib.metrics import support_recovery
from srclib.pca.diagonal import SelectedComponents


def plain_pca(X: Array, kept: NDArray[np.bool_]) -> Array:
    columns, vector = X[:, kept], np.zeros(X.shape[1])
    if columns.shape[1] <= len(X):
        vector[kept] = np.linalg.eigh(columns.T @ columns)[1][:, -1]
    else:
        vector[kept] = columns.T @ np.linalg.eigh(columns @ columns.T)[1][:, -1]
    return vector / np.linalg.norm(vector)


def plain_start(X: Array, n: int) -> tuple[Array, float]:
    p = X.shape[1]
    variances = np.einsum("ij,ij->j", X, X) / n
    noise = np.median(variances)
    return plain_pca(X, variances > noise * (1 + 2 * np.sqrt(np.log(p) / n))), noise


def plain_step(X: Array, n: int, vector: Array, noise: float) -> Array:
    p, used = X.shape[1], np.flatnonzero(vector)
    product = X.T @ (X[:, used] @ vector[used]) / n
    cut = np.sqrt(2 * noise * (vector @ product) * np.log(p) / n)
    return product * (np.abs(product) > cut)


def plain_diagonal(X: Array, n: int) -> Array:
    return plain_start(X, n)[0]


def plain_two_step(X: Array, n: int) -> Array:
    vector, noise = plain_start(X, n)
    return plain_pca(X, (vector != 0) | (plain_step(X, n, vector, noise) != 0))


def plain_iteration(X: Array, n: int) -> Array:
    vector, noise = plain_start(X, n)
    for _ in range(500):
        previous, vector = vector, plain_step(X, n, vector, noise)
        vector /= np.linalg.norm(vector)
        if 1 - (vector @ previous) ** 2 < 1e-6:
            break
    return vector


def through_gram(plain: Callable[..., Array], X: Array) -> Array:
    return plain(np.asarray(np.linalg.cholesky(X.T @ X).T, float), len(X))


def from_data(method: Callable[..., SelectedComponents], X: Array) -> Array:
    return method(ImplicitCovariance(X), len(X)).vectors[:, 0]


def variance(X: Array, vector: Array) -> float:
    return float(np.mean((X @ vector) ** 2))


def inputs() -> Iterator[tuple[Array, str]]:
    for n, p in [(30, 10), (100_000, 50), (1000, 1000), (200, 100_000)]:
        spike = spikes.power_law_spike(p, 1)
        yield models.sample_spiked(n, spike, 10, random_state=0), ""
    X = genes("nci60")
    yield X - X.mean(axis=0), "NCI60"


def _plain_thresholding(S: Array, n: int, k: int) -> Array:
    noise = np.median(S.diagonal())
    excess, t = S - noise * np.eye(len(S)), 1.5 * noise / np.sqrt(n)
    kept = excess - np.clip(excess, -t, t)
    if len(S) < 200:
        vector = np.linalg.eigh(kept)[1][:, -1]
    else:
        vector = eigsh(kept, 1, which="LA", v0=np.ones(len(S)), tol=1e-8)[1][:, 0]
    vector[np.argsort(np.abs(vector))[:-k]] = 0
    return vector


def _plain_messages(X: Array, k: int, strength: float, seed: int) -> Array:
    n, p = X.shape
    variances = np.einsum("ij,ij->j", X, X) / n
    signs, echo = np.eye(1, p, seed)[0], np.zeros(p)
    for _ in range(24):
        q = signs @ signs / k
        gain = strength / (1 + strength * q)
        product = X.T @ (X @ signs) / n - (1 - q) * echo
        echo, field = gain * product, gain * n / k * (product - variances * signs)
        evidence = (
            np.logaddexp(field, -field) - np.log(2) - gain * strength * n * q / (2 * k)
        )
        evidence += gain * n / (2 * k) * (variances - 1) + np.log(k / (p - k))
        signs = expit(evidence) * np.tanh(field)
        signs[seed] = 1
    return signs


def _one_spike(n: int, p: int, k: int, strength: float) -> Iterator[Job]:
    spike = models.sparse_spike(p, k, random_state=0)
    X = models.sample_spiked(n, spike, strength, random_state=1)
    S, seed = X.T @ X / n, int(np.abs(spike).argmax())
    found = partial(support_recovery, truth=spike)
    yield Job(
        "covariance_thresholding",
        f"{p} × {p} matrix",
        lambda: covariance_thresholding(S, n, k).vector,
        {"NumPy and SciPy": partial(_plain_thresholding, S, n, k)},
        found,
        "share of support",
    )
    yield Job(
        "message_passing",
        f"{n} × {p}",
        lambda: message_passing(ImplicitCovariance(X), n, k, strength, seed),
        {"NumPy": partial(_plain_messages, X, k, strength, seed)},
        found,
        "share of support",
        MATCH,  # the peer's time is two products with X in each step, which we need too
    )


def jobs() -> Iterator[Job]:
    pairs: list[tuple[Callable[..., SelectedComponents], Callable[..., Array]]] = [
        (diagonal_thresholding, plain_diagonal),
        (two_step, plain_two_step),
        (iterative_thresholding, plain_iteration),
    ]
    for X, note in inputs():
        for method, plain in pairs:
            peers: dict[str, Call] = {"NumPy": partial(plain, X, len(X))}
            if len(X) > X.shape[1]:
                peers["NumPy, through X'X"] = partial(through_gram, plain, X)
            # The peer's time is X'X, or else one pass over X for the variances and one
            # for each step. We need the same.
            yield Job(
                method.__name__,
                label(X, note),
                partial(from_data, method, X),
                peers,
                partial(variance, X),
                "variance",
                MATCH,
            )
    yield from _one_spike(1400, 1400, 24, 0.9)
