"""SparsePCA, the search and its parts, beside scikit-learn, abess and plain NumPy."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from abess.decomposition import SparsePCA as Abess
from scipy import sparse
from sklearn import decomposition

from benchmarks.inputs import genes, label
from benchmarks.measure import Call, Job
from srclib import (
    SparsePCA,
    models,
    sparse_path,
)
from srclib._core.checks import Array

_POWER = "plain truncated power"


def _spiked(n: int, p: int, k: int, strength: float) -> tuple[Array, Array]:
    spike = models.sparse_spike(p, k, random_state=0)
    return models.sample_spiked(n, spike, strength, random_state=1), spike


def _cells(n: int, p: int) -> Array:
    """Simulate log counts of single cells, in which 30 programmes share the genes."""
    rng = np.random.default_rng(0)
    programmes = rng.standard_normal((30, p)) * (rng.random((30, p)) < 0.06)
    rates = rng.standard_normal((n, 30)) * np.geomspace(0.7, 0.3, 30) @ programmes
    rates += rng.normal(-2, 1, p) + rng.normal(0, 0.3, (n, 1))
    return np.log1p(rng.poisson(np.exp(np.minimum(rates, 6))))


def _ours(X: Any, m: int | str = 1, k: int | str = "auto", **options: Any) -> Array:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return SparsePCA(m, n_nonzero=k, **options).fit(X).components_


def _explained(X: Any, V: Array) -> float:
    """Return the variance of the scores, without counting their overlap twice."""
    scores = X @ (V.T / np.linalg.norm(V, axis=1))
    R = np.linalg.qr(scores - scores.mean(axis=0)).R
    return float(np.square(R.diagonal()).sum() / (len(scores) - 1))


def _truncated_power(X: Any, m: int, k: int) -> Array:
    """Iterate from the largest variance to convergence, and deflate."""
    n, p = X.shape
    mean = X.mean(axis=0)
    if not sparse.issparse(X):
        X, mean = X - mean, np.zeros(p)
    squares = (X * X).sum(0) if sparse.issparse(X) else np.einsum("ij,ij->j", X, X)
    removed, V = np.sqrt(n) * mean[None], np.zeros((m, p))
    for v in V:
        v[np.argmax(squares - np.square(removed).sum(axis=0))] = 1
        for _ in range(500):
            image = X.T @ (X @ v) - removed.T @ (removed @ v)
            w = image.copy()
            w[np.argpartition(np.abs(w), -k)[:-k]] = 0
            w /= np.linalg.norm(w)
            if 1 - abs(w @ v) < 1e-10:
                break
            v[:] = w
        removed = np.vstack([removed, image / np.sqrt(v @ image)])
    return V


def _scikit_learn(X: Array, m: int, alpha: float) -> Array:
    model = decomposition.SparsePCA(m, alpha=alpha, method="cd", random_state=0)
    return model.fit(X).components_


def _dense_pca(X: Any, m: int) -> Array:
    return decomposition.PCA(m, random_state=0).fit(X).components_


def _after_iterated_svd(X: Array, k: int) -> Array:
    """Fill the gaps from five components until they settle, and then iterate."""
    gaps = np.isnan(X)
    X = np.where(gaps, np.nanmean(X, axis=0), X)
    for _ in range(200):
        centred = X - X.mean(axis=0)
        basis = np.linalg.eigh(centred @ centred.T)[1][:, -5:]
        step = (basis @ (basis.T @ centred) - centred) * gaps
        X += step
        if np.linalg.norm(step) < 1e-3 * np.linalg.norm(centred):
            break
    return _truncated_power(X, 1, k)


def _abess(S: Array, n: int, k: int) -> Array:
    # abess refuses a singular matrix, and its fit to the data fails when n < p.
    model = Abess(support_size=k).fit(Sigma=S + 1e-8 * np.eye(len(S)), n=n)
    assert np.count_nonzero(model.coef_) == k
    return model.coef_.ravel() / np.linalg.norm(model.coef_)


def _variance_job(
    name: str, X: Any, note: str, ours: Call, peers: dict[str, Call], target: float = 2
) -> Job:
    accuracy = partial(_explained, X)
    return Job(name, label(X, note), ours, peers, accuracy, "variance", target)


def _one_component() -> Iterator[Job]:
    for X, k, note in [
        (_spiked(200, 2000, 20, 10)[0], 20, "strong spike"),
        (_spiked(1000, 10_000, 30, 10)[0], 30, "strong spike"),
        (_spiked(100_000, 50, 10, 1)[0], 10, "strong spike"),
        (_spiked(1400, 1400, 34, 0.9)[0], 34, "weak spike"),
        (genes("nci60"), 20, "NCI60"),
    ]:
        plain: dict[str, Call] = {_POWER: partial(_truncated_power, X, 1, k)}
        ours = partial(_ours, X, 1, k)
        target = 1 if "strong" in note else 2
        yield _variance_job(f"SparsePCA, k={k}", X, note, ours, plain, target)
        if X.shape[1] >= 2000 and note == "strong spike":
            ours = partial(_ours, X, 1, k, max_nodes=0)
            yield _variance_job(
                f"SparsePCA, k={k}, max_nodes=0", X, note, ours, plain, 1
            )
            ours = partial(_ours, X)
            yield _variance_job("SparsePCA, automatic k", X, note, ours, plain, 1 / 3)


def _many_components() -> Iterator[Job]:
    X, name = _cells(9000, 1800), "SparsePCA, 20 components"
    # Dense PCA solves an easier problem, and sets the time that users expect.
    for data, note, max_nodes, target in [
        (X, "simulated cells, max_nodes=0", 0, 1 / 1.5),
        (X, "simulated cells", None, 1 / 3),
        (sparse.csr_array(X), "simulated cells, CSR", None, 1 / 3),
    ]:
        ours = partial(_ours, data, 20, 20, max_nodes=max_nodes)
        peer = {"scikit-learn's dense PCA": partial(_dense_pca, X, 20)}
        yield _variance_job(name, data, note, ours, dict(peer), target)
    X, name = genes("khan"), "SparsePCA, 10 components"
    lasso = partial(_scikit_learn, X, 10, 6)
    mean_count = int(np.count_nonzero(lasso())) // 10
    ours = partial(_ours, X, 10, mean_count)
    note = f"Khan, {mean_count} genes each"
    yield _variance_job(name, X, note, ours, {"scikit-learn": lasso}, 10)
    plain = partial(_truncated_power, X, 10, mean_count)
    yield _variance_job(name, X, note, ours, {_POWER: plain})


def _features() -> Iterator[Job]:
    khan, rng = genes("khan"), np.random.default_rng(1)
    for X, note in (khan[:, :200], "part of Khan"), (khan, "Khan"):
        gappy = np.where(rng.random(X.shape) < 0.2, np.nan, X)
        peers: dict[str, Call] = {
            f"iterated SVD, then {_POWER}": partial(_after_iterated_svd, gappy, 20)
        }
        ours = partial(_ours, gappy, 1, 20)
        yield _variance_job("SparsePCA, a fifth missing", X, note, ours, peers)
    counts = sparse.csr_array(_cells(2000, 5000) * (rng.random((2000, 5000)) < 0.25))
    peers = {_POWER: partial(_truncated_power, counts, 3, 20)}
    ours = partial(_ours, counts, 3, 20)
    yield _variance_job("SparsePCA, 3 components", counts, "CSR at 5%", ours, peers)


def _path(X: Array, k: int) -> Job:
    S, (n, p), ks = np.cov(X.T), X.shape, range(2, k + 1, 2)
    return Job(
        f"sparse_path, {len(ks)} counts",
        f"{p} × {p} matrix",
        lambda: sparse_path(S, ks)["variance"],
        {"abess": lambda: [v @ S @ v for v in map(partial(_abess, S, n), ks)]},
        np.mean,
        "mean variance",
    )


def jobs() -> Iterator[Job]:
    yield from _one_component()
    yield from _many_components()
    yield from _features()
    yield _path(genes("khan")[:, :700], 10)
