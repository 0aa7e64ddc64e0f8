"""SparsePCA, the search and its parts, beside scikit-learn, abess and plain NumPy."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from abess.decomposition import SparsePCA as Abess
from scipy import sparse
from sklearn import decomposition

from benchmarks.inputs import genes, label
from benchmarks.measure import HIGHER, RULES, Call, Job
from srclib import SparsePCA, models, sparse_path
from srclib._core.checks import Array
from srclib._core.operator import as_dense

_POWER = "plain truncated power"


def _spiked(n: int, p: int, k: int, strength: float) -> Array:
    spike = models.sparse_spike(p, k, random_state=0)
    return models.sample_spiked(n, spike, strength, random_state=1)


def _quiet_block(n: int, p: int) -> Array:
    """Plant a strong spike, and a stronger one whose variances do not stand out."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    X[:, :10] += 0.75 * rng.standard_normal((n, 1))
    X[:, -10:] = 0.3 * X[:, -10:] + 0.95 * rng.standard_normal((n, 1))
    return X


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


def _centred(X: Any) -> tuple[Any, Array, Array]:
    """Return rows, their sums of squares, and what is yet to be taken from X.T @ X."""
    mean = X.mean(axis=0)
    if sparse.issparse(X):
        return X.tocsc(), (X * X).sum(0), np.sqrt(X.shape[0]) * mean[None]
    X = X - mean
    return X, np.einsum("ij,ij->j", X, X), np.empty((0, len(mean)))


def _truncated_power(X: Any, m: int, k: int) -> Array:
    """Iterate from the largest variance to convergence, and deflate."""
    X, squares, removed = _centred(X)
    V = np.zeros((m, X.shape[1]))
    for v in V:
        support = np.argmax(squares - np.square(removed).sum(axis=0), keepdims=True)
        v[support] = 1
        for _ in range(500):
            image = X.T @ (X[:, support] @ v[support]) - removed.T @ (removed @ v)
            support = np.argpartition(np.abs(image), -k)[-k:]
            loadings = image[support] / np.linalg.norm(image[support])
            if 1 - abs(loadings @ v[support]) < 1e-10:
                break
            v[:], v[support] = 0, loadings
        removed = np.vstack([removed, image / np.sqrt(v @ image)])
    return V


def _many_starts(X: Any, m: int, k: int, starts: int) -> Array:
    """Iterate from the largest variances, all at once, until no run gains 0.01%.

    Without the median variance on the diagonal, runs leave their start more readily.
    """
    X, squares, removed = _centred(X)
    V, p = np.zeros((m, X.shape[1])), X.shape[1]
    gram = X.T @ X if 8 * starts > p and not sparse.issparse(X) else None
    for v in V:
        left = squares - np.square(removed).sum(axis=0)
        supports, loadings = np.argsort(-left)[:starts, None], np.ones((starts, 1))
        before, best, noise = np.zeros(starts), 0, np.median(left)
        while len(supports):
            ends = np.arange(len(supports) + 1) * supports.shape[1]
            W = sparse.csr_array(
                (loadings.ravel(), supports.ravel(), ends), (len(supports), p)
            )
            images = as_dense(W @ X.T) @ X if gram is None else W @ gram
            images -= W @ removed.T @ removed
            values = np.vecdot(np.take_along_axis(images, supports, 1), loadings)
            if values[i := values.argmax()] > best:
                best, image = values[i], images[i]
                v[:], v[supports[i]] = 0, loadings[i]
            images, before = images[rising := values > 1.0001 * before], values[rising]
            held = np.arange(len(images))[:, None], supports[rising]
            images[held] -= noise * loadings[rising]
            supports = np.argpartition(np.abs(images), -k)[:, -k:]
            loadings = np.take_along_axis(images, supports, 1)
            loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
        removed = np.vstack([removed, image / np.sqrt(best)])
    return V


def _power_peers(X: Any, m: int, k: int) -> dict[str, Call]:
    """Return one start and, if that falls short, the fewest that reach our variance."""
    peers: dict[str, Call] = {_POWER: partial(_truncated_power, X, m, k)}
    needed = (1 - RULES["shortfall"]) * _explained(X, _ours(X, m, k))
    call, starts, most = peers[_POWER], 1, min(X.shape[1], 2048)
    while _explained(X, call()) < needed and starts < most:
        call = partial(_many_starts, X, m, k, starts := min(2 * starts, most))
    return peers | ({f"truncated power, {starts} starts": call} if starts > 1 else {})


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


def _against_power(
    X: Any, m: int, k: int, note: str, both: bool = False
) -> Iterator[Job]:
    """Yield the default fit; with `both`, also the one that proves next to nothing."""
    peers = _power_peers(X, m, k)
    name = f"SparsePCA, k={k}" if m == 1 else f"SparsePCA, {m} components"
    target = 1 if note == "strong spike" else 2
    for suffix, nodes in [("", None), (", max_nodes=0", 0)][: 1 + both]:
        ours = partial(_ours, X, m, k, max_nodes=nodes)
        job = _variance_job(name + suffix, X, note, ours, peers, target)
        yield replace(job, better=HIGHER)


def _one_component() -> Iterator[Job]:
    for n, p, k in (200, 2000, 20), (1000, 10_000, 30):
        X, note = _spiked(n, p, k, 10), "strong spike"
        yield from _against_power(X, 1, k, note, both=True)
        ours, peers = partial(_ours, X), _power_peers(X, 1, k)
        yield _variance_job("SparsePCA, automatic k", X, note, ours, peers, 1 / 3)
    yield from _against_power(_spiked(100_000, 50, 10, 1), 1, 10, "strong spike")
    yield from _against_power(_spiked(1400, 1400, 34, 0.9), 1, 34, "weak spike")
    yield from _against_power(_quiet_block(500, 6000), 1, 10, "a quiet block")
    yield from _against_power(genes("nci60"), 1, 20, "NCI60", both=True)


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
    yield from _against_power(X, 10, mean_count, note, both=True)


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
    yield from _against_power(counts, 3, 20, "CSR at 5%")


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
