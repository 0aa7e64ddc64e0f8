"""Sparse components whose loadings are non-negative, or orthogonal to each other.

Each search starts from the unconstrained one, and each bound is an unconstrained
certificate for a changed matrix. Chapter 15 derives both.
"""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from srclib._core.checks import Array
from srclib._core.linalg import Array32, Indices, fix_signs, top_eigenpairs
from srclib._core.operator import Covariance, DenseCovariance
from srclib.pca.bounds import LARGEST_COPY, CertifiedComponent, certify
from srclib.pca.search import Searcher
from srclib.pca.search.power import (
    CovarianceMinusNoise,
    Direction,
    best_on,
    largest_entries,
    truncated_power,
)

# Entries of all the starts of the joint search, and its steps. Twice the steps gain
# under 0.1% of the trace, and half the entries can lose 0.5%.
_JOINT_ENTRIES, _JOINT_STEPS = 2**15, 80
# The largest inner product that counts as zero.
_ORTHOGONAL = 1e-11
_VALUE = attrgetter("value")


def _starts(
    A: CovarianceMinusNoise, count: int, searcher: Searcher, among: Indices
) -> Array32:
    """Return `count` columns of `A`, and the best maxima that `searcher` has met.

    `A` holds the variables `among` those of `searcher`.
    """
    starts = [A.rows(np.argsort(-A.diagonal, kind="stable")[:count])]
    for runs in searcher.maxima.values():
        kept = np.vecdot(np.isin(runs.supports, among), runs.loadings**2)
        best = replace(runs, values=runs.values * kept**2).best(16)
        starts.append(best.vectors(len(searcher.S))[:, among])
    return np.vstack(starts)


class _PositiveParts(CovarianceMinusNoise):
    """Makes the truncated power iteration keep the k largest positive entries."""

    def times_sparse(self, supports: Indices, loadings: Array32) -> Array32:
        return np.maximum(super().times_sparse(supports, loadings), 0)


def _best_positive_within(S: Covariance, support: Indices) -> Direction:
    """Drop variables from `support` until its top eigenvector has one sign."""
    while (found := best_on(S, support)).vector.min() < 0:
        support = support[support != found.vector.argmin()]
    return found


def _search_positive(searcher: Searcher, k: int, hint: Array) -> Direction:
    """Climb from the positive and from the negative part of each start."""
    S, A = searcher.S, _PositiveParts(searcher.S, searcher.S.diagonal.min())
    starts = np.vstack([hint, _starts(A, 16, searcher, np.arange(len(S)))])
    parts = np.maximum(np.vstack([starts, -starts]), 0, dtype=np.float32)
    runs = truncated_power(A, parts[parts.any(axis=1)], k).best(4)
    supports = map(np.compress, runs.loadings > 0, runs.supports)
    return max((_best_positive_within(S, kept) for kept in supports), key=_VALUE)


def positive_component(
    searcher: Searcher, k: int, *, max_nodes: int | None = None
) -> CertifiedComponent:
    """Find a component with at most k nonzero loadings, none of them negative.

    No such vector has a variance above `upper_bound`. That is the lesser of the
    certificates for `S` and for `S` with its negative covariances set to zero, each
    within `max_nodes`.
    """
    S = searcher.S
    free = certify(S, k, searcher.run(k), max_nodes=max_nodes)
    if free.vector.min() >= 0:
        return free
    found = _search_positive(searcher, k, free.vector)
    bound, n_nodes = free.upper_bound, free.n_nodes
    if len(S) <= LARGEST_COPY and max_nodes != 0:
        clipped = np.maximum(S.dense(), 0)
        np.fill_diagonal(clipped, S.diagonal)
        M = DenseCovariance(clipped)
        start = best_on(M, np.flatnonzero(found.vector))
        relaxed = certify(M, k, start, max_nodes=max_nodes)
        other = _best_positive_within(S, np.flatnonzero(relaxed.vector))
        found = max(found, other, key=_VALUE)
        bound, n_nodes = min(bound, relaxed.upper_bound), n_nodes + relaxed.n_nodes
    return CertifiedComponent(
        found.vector, found.value, max(bound, found.value), n_nodes
    )


def _nearest_orthonormal(V: Array) -> Array:
    """Return the polar factor of each matrix in a stack, if its rows have full rank."""
    values, Q = np.linalg.eigh(V @ V.mT)
    return Q / np.sqrt(np.maximum(values, 1e-12))[:, None] @ Q.mT @ V


def _alternate(A: Array, starts: Array, counts: Sequence[int]) -> Array:
    """Run ADMM between an orthonormal copy and a sparse copy of each start.

    One component's variance in `A` is about 1. The penalty on the difference of the
    copies starts well below that, so that supports can move, and ends far above it.
    """
    rough, sparse = A.astype(np.float32), starts.astype(np.float32)  # twice as fast
    V: NDArray = sparse.copy()
    multiplier, last = np.zeros_like(V), (..., range(len(counts)), -np.array(counts))
    # Each start has its own first penalty, since no one value suits all data.
    first = np.geomspace(0.04, 0.15, len(V))[:, None, None]
    for penalty in np.geomspace(first, 10, _JOINT_STEPS, dtype=np.float32):
        images = (V.reshape(-1, len(A)) @ rough).reshape(V.shape)
        V = _nearest_orthonormal(sparse + (images - multiplier) / penalty)
        sparse = V + multiplier / penalty
        sizes = np.abs(sparse)
        sparse *= sizes >= np.sort(sizes)[last][..., None]
        multiplier += penalty * (V - sparse)
    # Ties may have kept too many.
    ranks = np.argsort(-sizes).argsort()
    return np.where(ranks < np.array(counts)[:, None], sparse.astype(float), 0)


def _orthonormalize(V: Array) -> bool:
    """Make the rows orthonormal in place, by Newton steps that keep their zeros.

    Returns False if that fails.
    """
    rows, columns = V.nonzero()
    shared = (V != 0) @ (V != 0).T | np.eye(len(V), dtype=bool)
    i, j = np.triu(shared).nonzero()
    for _ in range(30):
        errors = (V @ V.T)[i, j] - (i == j)
        if np.abs(errors).max() < _ORTHOGONAL / len(V):
            return True
        loadings = V[:, columns]
        jacobian = (i[:, None] == rows) * loadings[j]
        jacobian += (j[:, None] == rows) * loadings[i]
        V[rows, columns] -= np.linalg.lstsq(jacobian, errors)[0]
    return False


def _refit(A: Array, V: Array) -> Array:
    """Give each row in turn its best loadings that are orthogonal to the others."""
    for j in range(len(V)):
        support = np.flatnonzero(V[j])
        _, sizes, basis = np.linalg.svd(np.delete(V[:, support], j, axis=0))
        basis = basis[min(np.count_nonzero(sizes > _ORTHOGONAL), len(basis) - 1) :]
        block = basis @ A[np.ix_(support, support)] @ basis.T
        V[j, support] = top_eigenpairs(block)[1][:, 0] @ basis
    V[np.abs(V) < 1e-14] = 0
    return V


def _disjoint(S: Covariance, counts: Sequence[int]) -> Array:
    """Search for each component among the variables that the earlier ones left.

    Only the first search is thorough; the others start from the maxima that it met.
    """
    m, p, first = len(counts), len(S), Searcher(S)
    V = np.zeros((m, p))
    V[0] = first.run(min(counts[0], p - m + 1)).vector
    for j in range(1, m):
        left = np.flatnonzero(~V.any(axis=0))
        later = Searcher(first.S.restricted(left))
        # With 32 columns, a cluster among 452 stocks is missed.
        starts = _starts(later.signal, 64, first, left)
        k = min(counts[j], len(left) - (m - 1 - j))
        (support,) = truncated_power(later.signal, starts, k).best(1).supports
        V[j, left] = later.improve(best_on(later.S, support)).vector
    return V


def _reassign(A: Array, V: Array) -> Array:
    """Share out the variables again among disjoint supports, while that helps.

    A support's variance is at least the sum of what its variables share with any one
    score, so each step is an assignment problem.
    """
    S, owners = DenseCovariance(A), V.nonzero()[0]
    while True:
        images = V @ A
        values = np.vecdot(images, V)
        shared = images**2 / np.maximum(values, 1e-12)[:, None]
        taken = linear_sum_assignment(shared[owners], maximize=True)[1]
        found = [best_on(S, taken[owners == j]) for j in range(len(V))]
        if sum(direction.value for direction in found) <= values.sum() + 1e-10:
            return V
        V = np.array([direction.vector for direction in found])


def _search_orthogonal(A: Array, greedy: Array, counts: Sequence[int]) -> Array:
    """Improve on the trace of V A V' that the orthonormal rows `greedy` reach."""
    m, p = greedy.shape
    rng = np.random.default_rng(0)
    runs = int(np.clip(_JOINT_ENTRIES // (m * p), 4, 128))
    columns = A[rng.random((runs, p)).argsort()[:, :m]]
    starts = columns + 0.01 * rng.standard_normal(columns.shape)
    starts[0], starts[1] = top_eigenpairs(A, m)[1].T, greedy
    ends = _alternate(A, _nearest_orthonormal(starts), counts)

    def by_trace(stack: Array) -> Indices:
        # Ties go to the first, which is PCA if no loading has to be zero.
        traces = np.vecdot(stack @ A, stack).sum(axis=1)
        return np.argsort(-traces.round(10), kind="stable")

    finalists = ends[[0, *by_trace(_nearest_orthonormal(ends))[:8]]]
    fits = np.array([*(_refit(A, V) for V in finalists if _orthonormalize(V)), greedy])
    return _refit(A, _refit(A, fits[by_trace(fits)[0]]))


def _bound_trace(
    S: Covariance, V: Array, counts: Sequence[int], max_nodes: int | None
) -> tuple[float, int]:
    """Bound the trace over all orthonormal sparse rows; also count the nodes.

    For any semidefinite P it is at most tr P plus the sparse variances of S - P.
    """

    def separately(M: Covariance) -> tuple[float, int]:
        proofs: dict[int, CertifiedComponent] = {}
        for k, v in zip(counts, V, strict=True):
            if k not in proofs:
                start = best_on(M, np.flatnonzero(v))
                proofs[k] = certify(M, k, start, max_nodes=max_nodes)
        bound = sum(proofs[k].upper_bound for k in counts)
        return bound, sum(proof.n_nodes for proof in proofs.values())

    bound, n_nodes = separately(S)
    if len(V) > 1 and len(S) <= LARGEST_COPY and max_nodes != 0:
        variances = np.vecdot(V, (S @ V.T).T)
        # This P brings the variance of every row of V down to the least of them.
        P = V.T * (variances - variances.min()) @ V
        rest, more = separately(DenseCovariance(S.dense() - (P + P.T) / 2))
        bound, n_nodes = min(bound, rest + P.trace()), n_nodes + more
        if S.eigenpairs(len(V))[0].sum() < bound:
            bound = min(bound, top_eigenpairs(S.dense(), len(V))[0].sum())
    return float(bound + 1e-12 * abs(bound)), n_nodes


def orthogonal_components(
    S: Covariance, counts: Sequence[int], *, max_nodes: int | None = None
) -> list[CertifiedComponent]:
    """Find orthonormal components, one for each count, of large total variance.

    `value` is a component's own variance, and components with equal counts come in
    decreasing order of it. The bound is joint: no such set has a total variance above
    the sum of the `upper_bound`. Each component takes an equal share of the excess.

    Cory-Wright and Pauphilet (2026), "Sparse PCA with multiple components", pose this
    problem. The splitting is that of Lai and Osher (2014), "A splitting method for
    orthogonality constrained problems".
    """
    m, greedy = len(counts), _disjoint(S, counts)
    images = (S @ greedy.T).T
    # The joint search works among the variables that covary most with these scores.
    unit = np.abs(images).max() or 1
    promise = np.abs(images).max(axis=0) / unit + 2 * greedy.any(axis=0)
    pool = largest_entries(promise, min(len(S), 64 + 2 * sum(counts)))
    A = S.block(pool) / (abs(greedy[0] @ images[0]) or 1)
    V = np.zeros_like(greedy)
    V[:, pool] = _search_orthogonal(A, _reassign(A, greedy[:, pool]), counts)
    values = np.vecdot(V, (S @ V.T).T)
    order = np.empty(m, np.intp)
    order[np.argsort(counts, kind="stable")] = np.lexsort((-values, counts))
    bound, n_nodes = _bound_trace(S, V[order], counts, max_nodes)
    excess = max(bound - values.sum(), 0) / m
    return [
        CertifiedComponent(fix_signs(V[j]), values[j], values[j] + excess, n_nodes)
        for j in order
    ]
