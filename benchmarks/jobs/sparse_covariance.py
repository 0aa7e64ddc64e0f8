"""The default fit of SparseCovariance, beside shrinkage, POET, the MCD and the lasso.

A target that names a peer has a job with that peer alone. Other jobs hold their goal
against the fastest peer that is as accurate. The MCD and the graphical lasso appear
only at sizes at which they converge; a fit that does not is an error.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.covariance import GraphicalLassoCV, MinCovDet
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from benchmarks.inputs import genes, label, stock_returns
from benchmarks.measure import LOWER, TWICE, Job
from srclib import SparseCovariance, metrics, models, robust_centre
from srclib._core.checks import Array
from srclib.portfolio import minimum_variance_weights, volatility
from srclib.rivals import POET, QIS, LinearShrinkage, gaussian_loss

Fit = Callable[[Array], Array]


class Problem(NamedTuple):
    X: Array
    note: str
    accuracy: Callable[[Array], float]
    accuracy_name: str


def fit(estimator: Any, X: Array) -> Array:
    with warnings.catch_warnings(action="ignore"):
        return estimator.fit(X).covariance_


class TextbookPOET(POET):
    """The same estimate from the p x p matrix, where the n x n one would do."""

    def _eigenpairs(self, Z: Array, S: Array) -> tuple[Array, Array]:
        return np.linalg.eigh(S)


def averaged(X: Array) -> Array:
    return (fit(QIS(), X) + fit(POET(), X)) / 2


def thresholded(S: Array, n: float, multiple: float = 1.2) -> Array:
    """Threshold the correlations of `n` rows, and floor their eigenvalues."""
    units = np.sqrt(np.outer(S.diagonal(), S.diagonal()))
    R, t = S / units, multiple * np.sqrt(np.log(len(S)) / n)
    values, vectors = np.linalg.eigh(R * (np.abs(R) > t))
    return (vectors * np.maximum(values, 0.1)) @ vectors.T * units


def signs(X: Array) -> Array:
    Z = X - plain_centre(X)[0]
    Z /= np.linalg.norm(Z, axis=1, keepdims=True)
    return thresholded(Z.T @ Z, len(Z))


def student(X: Array, freedom: float = 4) -> Array:
    """Fit Student's law by the EM algorithm, with gaps or without."""
    (n, p), missing = X.shape, np.isnan(X)
    location, S = np.nanmean(X, axis=0), np.diag(np.nanvar(X, axis=0))
    counts = missing.sum(axis=1)
    groups = [np.flatnonzero(counts == k) for k in np.unique(counts[counts > 0])]
    for _ in range(100):
        Z, precision = np.where(missing, 0, X - location), np.linalg.inv(S)
        pulls, unknown = Z @ precision, np.zeros((p, p))
        for rows in groups:
            gaps = np.nonzero(missing[rows])[1].reshape(len(rows), -1)
            cells = gaps[:, :, None], gaps[:, None, :]
            blocks = np.linalg.inv(precision[cells])
            places = rows[:, None], gaps
            Z[places] = -np.einsum("ijk,ik->ij", blocks, pulls[places])
            np.add.at(unknown, cells, blocks)
        weights = (freedom + p - counts) / (freedom + np.einsum("ij,ij->i", Z, pulls))
        shift = weights @ Z / weights.sum()
        location, before = location + shift, S
        S = ((Z.T * weights) @ Z + unknown) / weights.sum() - np.outer(shift, shift)
        if np.linalg.norm(S - before) < 0.1 * np.linalg.norm(S) / np.sqrt(n):
            return S
    raise AssertionError("no convergence")


def sparse_student(X: Array) -> Array:
    return thresholded(student(X), len(X) * np.isfinite(X).mean() ** 2, 0.75)


def graphical_lasso(X: Array) -> Array:
    """Fit the correlations, since the penalty and the tolerances are absolute."""
    scale, model = X.std(axis=0), GraphicalLassoCV(max_iter=1000, enet_tol=1e-6)
    correlations = fit(model, X / scale)
    assert model.n_iter_ < model.max_iter
    return correlations * np.outer(scale, scale)


def pairs(X: Array) -> Array:
    return pd.DataFrame(X).cov().to_numpy()


def pairwise(X: Array) -> Array:
    """Take pandas' covariance, and floor the eigenvalues of its correlations.

    The most negative eigenvalue shows the size of the noise, and sets the floor.
    """
    S = pairs(X)
    scale = np.sqrt(S.diagonal())
    values, vectors = np.linalg.eigh(S / np.outer(scale, scale))
    root = scale[:, None] * vectors * np.sqrt(np.maximum(values, abs(values[0])))
    return root @ root.T


def imputed(X: Array) -> Array:
    imputer = IterativeImputer(max_iter=100, tol=1e-2, skip_complete=True)
    filled = imputer.fit_transform(X)
    assert imputer.n_iter_ < imputer.max_iter
    return fit(LinearShrinkage(), filled)


def plain_centre(X: Array) -> tuple[Array, Array]:
    """The equations of `robust_centre`, iterated as they are written."""
    n, p = X.shape
    location = np.median(X, axis=0)
    scale = np.median(np.abs(X - location), axis=0)
    for _ in range(100):
        squares = np.square(X - location) @ scale**-2
        floor = np.quantile(squares, np.clip(2 / p, max(0.05, 2 / n), 0.5))
        weights = 1 / np.maximum(squares, floor)
        shift = weights @ X / weights.sum() - location
        location = location + shift
        spread = np.sqrt(weights @ (X - location) ** 2)
        spread *= np.median(scale / spread)
        moved = np.linalg.norm(shift / scale) / np.sqrt(floor)
        change, scale = max(moved, 2 * np.abs(spread / scale - 1).max()), spread
        if change < 1e-3:
            break
    return location, scale


def simulated(n: int, p: int, heavy: bool = False, factors: int = 0) -> Problem:
    rng = np.random.default_rng(0)
    loadings = rng.standard_normal((p, factors)) / 2
    shape = models.ar1_shape(p) + loadings @ loadings.T
    shape /= shape.diagonal().mean()
    X = rng.multivariate_normal(np.zeros(p), shape, n, method="cholesky")
    if heavy:
        X /= np.sqrt(rng.chisquare(3, (n, 1)))
    return Problem(
        1 + X,
        ("Student's t" if heavy else "Gaussian")
        + f", {factors} factors" * (factors > 0),
        lambda C: metrics.relative_error(C / C.diagonal().mean(), shape),
        "relative error",
    )


def stocks(p: int) -> Problem:
    returns = stock_returns()[:504, :p]
    returns[np.abs(returns) > 0.4] = 0  # splits, for which the prices are not adjusted
    return Problem(
        returns[:252],
        "stocks",
        lambda C: volatility(returns[252:] @ minimum_variance_weights(C)),
        "next year's volatility",
    )


def expression(name: str, p: int) -> Problem:
    X = np.random.default_rng(0).permutation(genes(name.lower())[:, :p])
    train, test = np.split(X, [2 * len(X) // 3])
    loss = partial(gaussian_loss, centred=test - train.mean(axis=0))
    return Problem(train, name, loss, "held-out loss")


def with_gaps(problem: Problem) -> Problem:
    hidden = np.random.default_rng(1).random(problem.X.shape) < 0.2
    return problem._replace(X=np.where(hidden, np.nan, problem.X))


def fit_job(
    problem: Problem, peers: Mapping[str, Fit], kind: str, target: float = TWICE
) -> Job:
    X, note, accuracy, accuracy_name = problem
    return Job(
        f"SparseCovariance, {kind}",
        label(X, note),
        partial(fit, SparseCovariance(), X),
        {name: partial(peer, X) for name, peer in peers.items()},
        accuracy,
        accuracy_name,
        target,
        better=LOWER if target == TWICE else 0,
    )


def complete_jobs() -> Iterator[Job]:
    qis: dict[str, Fit] = {"QIS": partial(fit, QIS())}
    poet: dict[str, Fit] = {"POET": partial(fit, POET())}
    textbook = {"POET, from the p × p matrix": partial(fit, TextbookPOET())}
    mean: dict[str, Fit] = {"the mean of QIS and POET": averaged}
    for problem in [
        simulated(300, 600),
        simulated(300, 600, heavy=True),
        simulated(300, 600, heavy=True, factors=3),
        simulated(200, 1500, heavy=True),
        stocks(452),
        expression("NCI60", 1000),
    ]:
        yield fit_job(problem, poet | textbook, "against POET", 1)
        if problem.X.shape == (300, 600):
            yield fit_job(problem, qis, "against QIS", 1 / 4)
            continue
        careful = {"signs, thresholded": signs} if "Student" in problem.note else mean
        yield fit_job(problem, qis | poet | careful, "many columns")
    for problem in simulated(30, 10), stocks(100):
        yield fit_job(problem, qis | poet | mean, "few columns")
    em = {"Student's EM, thresholded": sparse_student}
    yield fit_job(simulated(20_000, 50, heavy=True), qis | poet | em, "few columns")
    mcd = {"MinCovDet": partial(fit, MinCovDet(random_state=0))}
    for problem in simulated(1000, 50, heavy=True), stocks(30):
        yield fit_job(problem, mcd, "against the MCD")
    for problem in simulated(200, 30), stocks(30):
        yield fit_job(
            problem, {"GraphicalLassoCV": graphical_lasso}, "against the lasso"
        )


def gap_jobs() -> Iterator[Job]:
    floored: dict[str, Fit] = {"pandas, then a floor": pairwise}
    both = floored | {"IterativeImputer, then Ledoit–Wolf": imputed}
    both |= {"Student's EM": student, "Student's EM, thresholded": sparse_student}
    cut = {"pandas, thresholded": lambda X: thresholded(pairs(X), 0.64 * len(X))}
    # The imputer regresses each column on all the others, and takes minutes on many.
    for problem, peers in [
        (simulated(100, 10), both),
        (stocks(30), both),
        (simulated(5000, 30, heavy=True), both),
        (simulated(300, 600), floored | cut),
        (stocks(452), floored),
    ]:
        yield fit_job(with_gaps(problem), peers, "a fifth missing")


def jobs() -> Iterator[Job]:
    yield from complete_jobs()
    yield from gap_jobs()
    for n, p in [(30, 10), (100_000, 50), (200, 20_000)]:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((n, p)) * rng.standard_cauchy((n, 1))
        yield Job(
            "robust_centre",
            label(X),
            partial(robust_centre, X),
            {"NumPy": partial(plain_centre, X)},
            lambda result: float(np.sqrt(np.mean(result[0] ** 2))),
            "error of the centre",
        )
