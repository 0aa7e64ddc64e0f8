"""A search for the k-sparse direction of largest variance.

Its effort follows the difficulty: a few starts settle a strong spike, while many local
maxima, or a spike that hides in the noise, get many starts.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from srclib._core.checks import Array, check_count
from srclib._core.linalg import Array32, Indices
from srclib._core.operator import Covariance, as_covariance
from srclib._core.progress import obeys_progress, progress_bar
from srclib.pca.search.exhaustive import exhaustive_search
from srclib.pca.search.power import (
    CovarianceMinusNoise,
    Direction,
    Runs,
    best_on,
    largest_entries,
    truncated_power,
)
from srclib.pca.search.weak_spikes import message_passing

#: About as many products as the easiest search takes, for `Covariance.for_products`.
PRODUCTS = 16
# The first round starts from so many columns, and as many random probes.
_FIRST_STARTS = 8
# Starts times p in one batch, which bounds the memory.
_BATCH_ENTRIES = 2**21
# A search with this many starts counts as thorough.
_ENOUGH_STARTS = 128
# A maximum is clear of the noise at this multiple of the ceiling, and is confirmed
# when this many runs end near it.
_CLEAR, _CONFIRMATIONS = 1.2, 4


def chance_strength(n: float, p: int, k: int) -> float:
    """Return the strength that pure noise can imitate along some k-sparse direction."""
    supports = math.lgamma(p + 1) - math.lgamma(k + 1) - math.lgamma(p - k + 1)
    level = 2 * (supports + k * math.log(2)) / n
    return brentq(lambda x: x - math.log1p(x) - level, 0, 2 * level + 2)


def _exchange(
    S: Covariance, found: Direction, image: Array, support: Indices
) -> Indices:
    """Return the support after the most promising exchange of one variable."""
    v, unit = found.vector, np.abs(S.diagonal).max() + abs(found.value) or 1
    value, variances, image = found.value / unit, S.diagonal / unit, image / unit
    leaving = support[np.argsort(np.abs(v[support]), kind="stable")[:-1][:8]]
    outside = np.delete(np.arange(len(S)), support)
    promise = _top_of_pair(value, variances[outside], image[outside] ** 2)
    entering = outside[largest_entries(promise - promise.min(), min(len(outside), 64))]
    cross = S.block(np.append(leaving, entering))[: len(leaving), len(leaving) :] / unit
    # The 2 x 2 matrix of S on v without the leaving variable, and the entering one.
    loadings = v[leaving, None]
    remaining, own = 1 - loadings**2, variances[leaving, None] * loadings**2
    kept = (value * (2 * remaining - 1) + own) / remaining
    shared = (image[entering] - loadings * cross) ** 2 / remaining
    values = _top_of_pair(kept, variances[entering], shared)
    i, j = np.unravel_index(values.argmax(), values.shape)
    return np.sort(np.append(support[support != leaving[i]], entering[j]))


def _top_of_pair(first: Array | float, second: Array, squared_cross: Array) -> Array:
    """Return the larger eigenvalue of each symmetric 2 x 2 matrix."""
    return (first + second) / 2 + np.sqrt((first - second) ** 2 / 4 + squared_cross)


class Searcher:
    """Searches one covariance; what does not depend on k is computed once.

    Starts are chosen by the variables' statistics, never by their positions.
    """

    def __init__(self, S: Covariance) -> None:
        self.S = S.for_products(PRODUCTS)
        # What the search before a deflation found, and what this one has, for each k.
        self._earlier_maxima: dict[int, Runs] = {}
        self.maxima: dict[int, Runs] = {}

    def deflated(self, v: Array) -> "Searcher":
        """Go on to what the score of `v` leaves, where most maxima hardly move."""
        later = Searcher(self.S.deflated(v))
        for k, runs in self.maxima.items():
            image = self.signal.image(v) / self.signal.unit
            shared = np.vecdot(image[runs.supports], runs.loadings)
            losses = shared**2 / max(image @ v, 1e-30)
            later._earlier_maxima[k] = replace(runs, values=runs.values - losses)
        return later

    @cached_property
    def signal(self) -> CovarianceMinusNoise:
        """The matrix that steers the search."""
        middle = (len(self.S) - 1) // 2
        noise = np.partition(self.S.diagonal, middle)[middle]
        return CovarianceMinusNoise(self.S, noise)

    @cached_property
    def _columns(self) -> Indices:
        """Order the variables by variance, with ties scattered."""
        S = self.S
        variances = np.round(S.diagonal / self.signal.unit, 12)
        order = np.argsort(-variances)
        if np.diff(variances[order]).all():
            return order
        shuffled = np.random.default_rng(0).permutation(np.argsort(S @ np.ones(len(S))))
        return shuffled[np.argsort(-variances[shuffled], kind="stable")]

    def _off_diagonal(self, vectors: Array32) -> Array32:
        """Multiply each row by the matrix without its diagonal."""
        return self.signal.times(vectors) - self.signal.diagonal * vectors

    @cached_property
    def _random_sums(self) -> Array32:
        """Sums of all the columns with random signs, without the diagonal."""
        signs = np.empty((_FIRST_STARTS, len(self.S)), np.float32)
        draws = np.random.default_rng(0).random(signs.shape, np.float32)
        signs[:, self._columns] = np.copysign(1, draws - 0.5)
        return self._off_diagonal(signs)

    @cached_property
    def _probes(self) -> Array32:
        """Starts in which a correlated block stands out, however quiet it is."""
        vectors = self._random_sums
        # Without these steps, four in five blocks of 10 in 6000 variables are missed.
        for _ in range(2):
            vectors = self._off_diagonal(vectors / (np.abs(vectors).max() or 1))
        return vectors

    def leading(self) -> Array:
        """Return a rough leading eigenvector."""
        A, vectors = self.signal, self._probes
        for _ in range(2):
            basis = np.linalg.qr(vectors.T)[0].T
            vectors = A.times(basis) + A.noise * basis
        return (np.linalg.eigh(vectors @ basis.T)[1][:, -1] @ vectors).astype(float)

    @cached_property
    def _sample_size(self) -> float:
        """Return the n at which noise would give correlations of the observed size."""
        variances = np.abs(self.S.diagonal) / self.signal.unit
        products = variances @ (variances.sum() - variances)
        # A random sum's squared length estimates the sum of squares off the diagonal.
        squares = np.square(self._random_sums, dtype=float).sum() / _FIRST_STARTS
        return float(np.clip(products / max(squares, 1e-30), 1, 1e12))

    def _clear_level(self, k: int) -> float:
        strength = chance_strength(self._sample_size, len(self.S), k)
        return _CLEAR * self.signal.noise * strength

    def improve(self, found: Direction) -> Direction:
        """Climb from `found`; search afresh only if noise could have made it."""
        support, A = np.flatnonzero(found.vector), self.signal
        k = len(support)
        excess = found.value / A.unit - A.noise
        if 1 < k < len(self.S) and excess > self._clear_level(k):
            return self._polish(support, set())
        return self.run(k, start=found.vector)

    def run(self, k: int, *, start: Array | None = None) -> Direction:
        """Search at sparsity k, also from `start` if there is one."""
        S, p = self.S, len(self.S)
        if k in (1, p):
            return best_on(S, np.arange(p) if k == p else self._columns[:1])
        if math.comb(p, min(k, p - k, 20)) * k * k <= 200_000:  # where it is faster
            return exhaustive_search(S, k)
        A, clear = self.signal, self._clear_level(k)
        # Small problems can afford more starts in the same few calls.
        tried = min(p, max(_FIRST_STARTS, 2**14 // p))
        starts = [A.rows(self._columns[:tried]), self._probes]
        if start is not None:
            starts.append(start[None].astype(np.float32))
        lead = -math.inf
        if (earlier := self._earlier_maxima.get(k)) is not None:
            starts.append(earlier.best(2 * _FIRST_STARTS).vectors(p))
            # A thorough search before the deflation has tried the other columns.
            if len(earlier.values) >= _ENOUGH_STARTS:
                lead = earlier.values.max()
        runs = truncated_power(
            A, np.vstack(starts), k, goal=_goal(clear, lead), lead=lead
        )
        if lead <= clear and not _is_settled(runs, clear):
            runs = self._try_harder(runs, tried, clear)
        self.maxima[k] = runs if earlier is None else earlier + runs
        # More finalists seldom win, and would add a quarter to each later search.
        return self._finish(runs.best(1 if lead > clear else 4))

    def pass_messages(self, found: Direction, k: int) -> Direction:
        """Climb from what message passing makes of a few seeds; keep the best."""
        A, n = self.signal, max(round(self._sample_size), 2)
        # The best value so far is about the weakest strength that could be detected.
        if k == len(self.S) or not 0 < A.noise < found.value / A.unit:
            return found
        strength = min(found.value / A.unit / A.noise - 1, 10)
        seeds = self._columns[:_ENOUGH_STARTS].tolist()
        starts = [message_passing(self.S, n, k, strength, seed) for seed in seeds]
        other = self._finish(
            truncated_power(A, np.array(starts, np.float32), k).best(4)
        )
        return max(found, other, key=lambda direction: direction.value)

    def _try_harder(self, runs: Runs, tried: int, clear: float) -> Runs:
        """Start from further columns, doubling their number until the runs settle."""
        pool, k = self._rivals_pool(runs, clear), runs.supports.shape[1]
        A, p = self.signal.restricted(pool), len(pool)
        A.S = A.S.for_products(math.inf if p <= 2048 else 8 * PRODUCTS)
        batch = max(_BATCH_ENTRIES // p, _FIRST_STARTS)
        # Equal variances give no hint of where to start, so more starts are needed.
        batches = 32 if np.ptp(A.diagonal) < 1e-3 else 4
        # So many multiplications take a minute or two, over all the steps of the runs.
        affordable = 2**35 // max(A.S.product_cost, 1)
        # A large support has few local maxima.
        limit = min(p, 2**15 // k, max(_ENOUGH_STARTS, batches * batch), affordable)
        with progress_bar(desc="starts", total=limit, initial=tried) as bar:
            while (size := min(tried, limit - tried, batch)) > 0:
                starts = A.rows(pool.searchsorted(self._columns[tried : tried + size]))
                goal = _goal(clear, lead := runs.values.max())
                more = truncated_power(A, starts, k, goal=goal, lead=lead)
                runs += replace(more, supports=pool[more.supports])
                tried += size
                bar.update(size)
                thorough = len(runs.values) >= _ENOUGH_STARTS
                if _is_settled(runs, goal if thorough else clear):
                    break
        return runs

    def _rivals_pool(self, runs: Runs, clear: float) -> Indices:
        """Return the variables that could serve a rival to the best run.

        No variable adds more than its own variance. Those with less than the best run's
        weakest adds are left to `_polish`, which halves the time on genes.
        """
        best, count = runs.best(1), len(self.S)
        if self.S.semidefinite and best.values[0] > clear:
            weakest = float(best.values[0] * np.square(best.loadings).min())
            count = int(np.sum(self.S.diagonal > weakest * self.signal.unit))
        return np.sort(self._columns[: max(count, _ENOUGH_STARTS + best.loadings.size)])

    def _finish(self, finalists: Runs) -> Direction:
        """Polish the supports that are within 3% of the first; return the winner."""
        lead, seen = finalists.values[0], set[bytes]()
        close = finalists.supports[finalists.values >= lead - 0.03 * abs(lead)]
        polished = (self._polish(support, seen) for support in close)
        return max(polished, key=lambda found: found.value)

    def _polish(self, support: Indices, seen: set[bytes]) -> Direction:
        """Climb until neither a step nor an exchange raises the exact variance."""
        S = self.S
        found = best_on(S, support)
        while support.tobytes() not in seen:
            seen.add(support.tobytes())
            image = self.signal.image(found.vector)
            proposal = largest_entries(image, len(support))
            if np.array_equal(proposal, support):
                proposal = _exchange(S, found, image, support)
            better = best_on(S, proposal)
            if better.value <= found.value + 1e-12 * abs(found.value):
                break
            found, support = better, proposal
        return found


def _goal(clear: float, lead: float) -> float:
    """Return the value that makes a run a rival to the best so far."""
    # Dropping the others early saves a third on genes, for the same maxima.
    return max(clear, 0.85 * lead)


def _is_settled(runs: Runs, clear: float) -> bool:
    """Say whether there are maxima clear of the noise, each reached several times.

    A maximum that few runs reach suggests that there are others which none has.
    """
    waiting = np.flatnonzero(runs.values > clear)
    if not waiting.size:
        return False
    while waiting.size:
        best = waiting[runs.values[waiting].argmax()]
        vector = np.zeros(runs.supports.max() + 1)
        vector[runs.supports[best]] = runs.loadings[best]
        cosines = (vector[runs.supports[waiting]] * runs.loadings[waiting]).sum(axis=1)
        near = np.abs(cosines) > 0.8
        if near.sum() < _CONFIRMATIONS:
            return False
        waiting = waiting[~near]
    return True


@obeys_progress
def search(
    S: ArrayLike | Covariance,
    k: int,
    *,
    pass_messages: bool = False,
    progress: bool = True,
) -> Direction:
    r"""Search for the unit vector with k nonzero entries and the largest variance.

    .. math:: \max\; v^\top S v \quad\text{subject to}\quad
              \|v\| = 1,\ \|v\|_0 \le k

    The truncated power iteration of Yuan and Zhang (2013) runs from a few random
    combinations of all columns, and from the columns of largest variance in growing
    rounds, until every maximum that stands clear of the noise has been reached several
    times. Exchanges of one variable finish the best.

    The result is the same on every run and for every order of the variables. It need
    not be the global maximum; `sparse_component` adds a bound on that.

    Parameters
    ----------
    S : symmetric array of shape (p, p), or ImplicitCovariance
    k : int
        From 1 to p.
    pass_messages : bool, default False
        Also start from `message_passing`, seeded at the columns of largest variance.
        It takes longer, and seldom finds more.
    progress : bool, default True
        Show a bar once the work has taken two seconds.

    Returns
    -------
    Direction

    Examples
    --------
    >>> found = search([[2.5, 0, 0], [0, 2, 1], [0, 1, 2]], 2)
    >>> found.vector.round(2), round(found.value, 6)
    (array([0.  , 0.71, 0.71]), 3.0)
    """
    S = as_covariance(S)
    k, searcher = check_count("k", k, 1, len(S)), Searcher(S)
    found = searcher.run(k)
    return searcher.pass_messages(found, k) if pass_messages else found
