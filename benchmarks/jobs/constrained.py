"""Non-negative, orthogonal and counted components, against a user's own loops.

The peers give no bound, so ours is left at its cheapest.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.inputs import genes, label, stock_returns
from benchmarks.measure import HIGHER, Call, Job
from srclib import SparsePCA, models
from srclib._core.checks import Array

_RESTARTS = 20


def _truncated(v: Array, k: int) -> Array:
    v[np.argpartition(np.abs(v), -k)[:-k]] = 0
    return v / np.linalg.norm(v)


def _variance(X: Array, V: Array) -> float:
    return float((X @ V.T).var(axis=0, ddof=1).sum())


def _positive_power(X: Array, k: int) -> Array:
    """Run truncated power steps on positive parts, from the most variable columns."""
    X, ends = X - X.mean(axis=0), []
    for column in np.argsort(-X.var(axis=0))[:_RESTARTS]:
        v = np.eye(1, X.shape[1], column)[0]
        for _ in range(200):
            v, last = _truncated(np.maximum(X @ v @ X, 0), k), v
            if v @ last > 1 - 1e-8:
                break
        ends.append(v[None])
    return max(ends, key=partial(_variance, X))


def _disjoint_power(X: Array, m: int, k: int, starts: int = _RESTARTS) -> Array:
    """Run truncated power steps for each component among the columns not yet used."""
    X, V = X - X.mean(axis=0), np.zeros((m, X.shape[1]))
    S = X.T @ X if len(X) > X.shape[1] else None
    for j in range(m):
        free, ends = ~V.any(axis=0), []
        for column in np.argsort(-X.var(axis=0) * free, kind="stable")[:starts]:
            v = np.eye(1, X.shape[1], column)[0]
            for _ in range(200):
                v, last = _truncated((X @ v @ X if S is None else S @ v) * free, k), v
                if v @ last > 1 - 1e-8:
                    break
            ends.append(v)
        V[j] = max(ends, key=lambda v: _variance(X, v[None]))
    return V


def _reassigned(X: Array, m: int, k: int) -> Array:
    """Go on to share out the columns by bipartite matching, while that helps."""
    X, V = X - X.mean(axis=0), _disjoint_power(X, m, k)
    while True:
        scores, better = X @ V.T, np.zeros_like(V)
        shared = (scores.T @ X / np.linalg.norm(scores, axis=0)[:, None]) ** 2
        taken = linear_sum_assignment(shared.repeat(k, axis=0), maximize=True)[1]
        for v, support in zip(better, taken.reshape(m, k), strict=True):
            v[support] = np.linalg.eigh(X[:, support].T @ X[:, support])[1][:, -1]
        if _variance(X, better) < (1 + 1e-6) * _variance(X, V):
            return V
        V = better


def _splitting(X: Array, m: int, k: int) -> Array:
    """Pull an orthonormal and a sparse copy together, so that supports can overlap."""
    rng, S, ends = np.random.default_rng(0), np.cov(X.T), []
    unit = np.sort(np.abs(S))[:, -k:].sum(axis=1).max()
    for _ in range(32):  # three starts in a hundred come within 0.5% of the best
        V = sparse = rng.standard_normal((m, len(S))) / len(S) ** 0.5
        multiplier = np.zeros_like(V)
        for penalty in unit * np.geomspace(0.1, 1000, 150):
            target = sparse + (V @ S - multiplier) / penalty
            left, _, right = np.linalg.svd(target, full_matrices=False)
            V = left @ right
            sparse = V + multiplier / penalty
            sparse *= np.abs(sparse) >= np.sort(np.abs(sparse))[:, [-k]]
            multiplier += penalty * (V - sparse)
        if np.allclose(sparse @ sparse.T, np.eye(m), atol=1e-4):
            ends.append(sparse)
    return max(ends, key=partial(_variance, X))


def _ours(X: Array, m: int | str, k: int, **constraint: Any) -> Array:
    return SparsePCA(m, n_nonzero=k, max_nodes=0, **constraint).fit(X).components_


def _parallel_analysis(X: Array, k: int) -> Array:
    """Count the eigenvalues above those of 20 shuffles, and fit that many."""
    rng, Z = np.random.default_rng(0), (X - X.mean(axis=0)) / X.std(axis=0)
    shuffles = (rng.permuted(Z, axis=0) for _ in range(20))
    edge = max(np.linalg.eigvalsh(Y @ Y.T)[-1] for Y in shuffles)
    return _disjoint_power(X, int(np.sum(np.linalg.eigvalsh(Z @ Z.T) > edge)), k, 1)


def _sparse_shuffles(X: Array, k: int) -> Array:
    """Count the sparse components that beat those of 20 shuffles, and fit that many."""
    rng, Z = np.random.default_rng(0), X / X.std(axis=0)
    shuffles = (rng.permuted(Z, axis=0) for _ in range(20))
    edge = max(_variance(Y, _disjoint_power(Y, 1, k, 4)) for Y in shuffles)
    V = _disjoint_power(X, 1, k, 4)
    while _variance(Z, V[-1:]) > edge:
        V = _disjoint_power(X, len(V) + 1, k, 4)
    return V[:-1]


def jobs() -> Iterator[Job]:
    returns = np.clip(stock_returns(), -0.1, 0.1)
    returns -= returns.mean(axis=1, keepdims=True)  # without the market, signs differ
    returns /= returns.std(axis=0)
    inputs = {"stocks": returns, "Khan": genes("khan"), "NCI60": genes("nci60")}
    for name, X in inputs.items():
        yield Job(
            "SparsePCA, positive",
            f"{label(X, name)}, k = 50",
            partial(_ours, X, 1, 50, positive=True),
            {"truncated power, 20 starts": partial(_positive_power, X, 50)},
            partial(_variance, X),
            "variance",
        )
    for name, X in {"13 stocks": returns[:, :13], **inputs}.items():
        k = 3 if X.shape[1] < 100 else 20
        peers: dict[str, Call] = {
            "truncated power, disjoint supports": partial(_disjoint_power, X, 4, k),
            "the same, then matching": partial(_reassigned, X, 4, k),
        }
        if k == 3:  # on the larger inputs it is slower and worse than both
            peers["splitting, 32 starts"] = partial(_splitting, X, 4, k)
        yield Job(
            "SparsePCA, orthogonal",
            f"{label(X, name)}, 4 components, k = {k}",
            partial(_ours, X, 4, k, orthogonal=True),
            peers,
            partial(_variance, X),
            "total variance",
            better=HIGHER,
        )
    for n, p in (100, 200), (500, 2000):
        spikes = np.kron(np.eye(3, p // 10), np.full(10, 10**-0.5))
        strengths = [12, 8, 2 * np.sqrt(p / n) + 2]
        X = models.sample_spiked(n, spikes, strengths, random_state=0)
        yield Job(
            "SparsePCA, automatic count",
            label(X, "3 spikes"),
            partial(_ours, X, "auto", 10),
            {
                "parallel analysis, then power": partial(_parallel_analysis, X, 10),
                "shuffles of truncated power": partial(_sparse_shuffles, X, 10),
            },
            partial(_variance, X),
            "total variance",
            better=HIGHER,
        )
