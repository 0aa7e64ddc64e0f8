"""An upper bound on the variance of every k-sparse component.

The variables of largest variance form a pool, and those of the pool with the largest
covariances form a core. Branch and bound lowers the bound on the core step by step,
and `WeakVariables` extends it to all variables. The pool or the core grows whenever
the variables left out are what holds the bound up. Two bounds on the whole matrix, its
top eigenvalue and a semidefinite relaxation, help where branching is slow.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from srclib._core.checks import Array, check_count
from srclib._core.linalg import Indices, threads_for
from srclib._core.operator import Covariance, as_covariance
from srclib._core.progress import obeys_progress
from srclib.pca.bounds.branching import (
    MAX_NODES,
    NODE_ENTRIES,
    BranchAndBound,
    Budget,
    BudgetSpentError,
    make_budget,
    row_bounds,
)
from srclib.pca.bounds.relaxation import relaxation_bounds, step_cost
from srclib.pca.bounds.weak_variables import WeakVariables, bordered, row_norms
from srclib.pca.search import search
from srclib.pca.search.exhaustive import exhaustive_search
from srclib.pca.search.power import Direction, best_on, largest_entries

#: The largest order of a matrix that a bound copies: 75 MB.
LARGEST_COPY = 3072
# The first core has this many variables, and 2k more.
_FIRST_CORE = 48
# The most row norms that are kept: 130 MB.
_MOST_NORMS = 2**24
# The pool takes in the variances down to this share of one that holds the bound up.
_POOL_MARGIN = 0.6
# The nodes that a first round may take.
_FIRST_ROUND = 100
# Up to this many entries in all k x k blocks, trying every support beats the tree.
_EXHAUSTIVE_ENTRIES = 10**6


@dataclass(frozen=True)
class CertifiedComponent(Direction):
    """A sparse component, with a bound on what any other could explain.

    Attributes
    ----------
    vector : ndarray of shape (p,)
        A unit vector with at most k nonzero entries.
    value : float
        Its variance.
    upper_bound : float
        No unit vector with at most k nonzero entries has a larger variance.
    n_nodes : int
        The work done, in the units of `max_nodes`.
    """

    upper_bound: float
    n_nodes: int

    @property
    def gap(self) -> float:
        """``upper_bound - value``, as a share of `value` unless that is zero."""
        return (self.upper_bound - self.value) / (abs(self.value) or 1)


def _slack(k: int, entries: Array) -> float:
    """Return a positive margin, well above the rounding error of a k x k eigenvalue."""
    return float(1e-13 * (k + 10) * max(np.abs(entries).max(), 1e-290))


class _Proof:
    """The best vector and the best bound so far; both are valid at every moment."""

    def __init__(self, S: Covariance, k: int, start: Direction, budget: Budget) -> None:
        """Set a first bound, whatever the budget, for the cost of reading the input."""
        self.S, self.k, self.best, self.budget = S, k, start, budget
        self.slack = _slack(k, np.append(S.diagonal, start.value))
        self.core_size = min(_FIRST_CORE + 2 * k, LARGEST_COPY)
        self.pool: Indices = np.arange(len(S))
        self.weak: WeakVariables | None = None
        # An entry costs more with more rows, but tall data must still get a pool.
        self.entry_cost = min(1 + S.entry_cost / 100, 12)
        # The bounds on the whole matrix are computed at most once.
        self.eigenvalue = self.relaxed = math.inf
        # The relaxation waits until branching has cost as much as its first 20 steps.
        self.relaxation_due = max(MAX_NODES, 20 * step_cost(len(S)) / NODE_ENTRIES)
        if S.semidefinite:
            self.branched = float(np.partition(S.diagonal, -k)[-k:].sum())
        else:
            # Without semidefiniteness a small variance proves nothing.
            self.weak = WeakVariables(S.diagonal, row_norms(S, k, Budget()), 0.0)
            self.slack = max(self.slack, _slack(k, self.weak.norms[:2]))
            self.branched = self.weak.bound(np.full(k, -np.inf))

    @property
    def bound(self) -> float:
        return min(self.branched, self.eigenvalue, self.relaxed)

    @property
    def is_closed(self) -> bool:
        return self.bound <= self.best.value + 4 * self.slack

    def run(self) -> None:
        """Lower the bound until it meets the value or no more work is allowed."""
        with suppress(BudgetSpentError):
            if self.k == len(self.S):
                self._bound_by_eigenvalue()
            while self.k <= LARGEST_COPY and not self.is_closed and self._try_core():
                pass
        self._bound_by_eigenvalue()

    def _try_core(self) -> bool:
        """Work on one core; return True if the pool or the core has had to grow."""
        weak = self.weak = self.weak or self._scan(self._first_pool())
        value, size = self.best.value, self.core_size
        gains = bordered(value, weak.norms[-1], weak.variances) - value
        order = np.argsort(-gains, kind="stable")
        self._descend(self.pool[order[:size]], weak.without(order[:size]))
        if self.is_closed:
            return False
        if weak.outside > gains[order[size:]].max(initial=0):
            self.weak = self._scan(self._pool_above(weak.outside))
            return True
        self.core_size = min(2 * size, LARGEST_COPY)
        return size < min(len(self.pool), LARGEST_COPY)

    def _pool_above(self, variance: float) -> Indices:
        kept = self.S.diagonal > _POOL_MARGIN * variance
        # Leaving out only a few saves less than it costs to copy the rest.
        return np.flatnonzero(kept | (kept.mean() > 0.8))

    def _first_pool(self) -> Indices:
        """Return a small pool, unless only a larger, affordable one can close the gap.

        A pool must hold every variable that could replace the weakest loading.
        """
        self.budget.spend(self.entry_cost * self.k**2)
        variances, weakest = (
            self.S.diagonal,
            np.diff(self._truncations(), prepend=0)[-1],
        )
        if np.count_nonzero(variances > weakest) > self.core_size:
            needed = self._pool_above(weakest)
            cost = 2 * self.entry_cost * len(needed) ** 2  # half is left for the tree
            if cost <= MAX_NODES * NODE_ENTRIES and self.budget.allows(cost):
                return needed
        return largest_entries(variances, min(self.core_size, len(variances)))

    def _scan(self, pool: Indices) -> WeakVariables:
        """Compute the row norms within a pool of a semidefinite covariance."""
        if len(pool) * self.k > _MOST_NORMS:
            raise BudgetSpentError
        self.budget.spend(self.entry_cost * len(pool) ** 2)
        outside = np.delete(self.S.diagonal, pool).max(initial=0)
        S = self.S if len(pool) == len(self.S) else self.S.restricted(pool)
        norms, self.pool = row_norms(S.for_products(len(S)), self.k, self.budget), pool
        return WeakVariables(S.diagonal, norms, outside)

    def _truncations(self) -> Array:
        """Return the variance of the best vector cut to 1, ..., k entries."""
        support = largest_entries(self.best.vector, self.k)
        support = support[np.argsort(-np.abs(self.best.vector[support]))]
        v = self.best.vector[support]
        terms = self.S.block(support) * np.outer(v, v)
        return terms.cumsum(axis=0).cumsum(axis=1).diagonal() / np.cumsum(v * v)

    def _descend(self, core: Indices, weak: WeakVariables) -> None:
        """Lower the core's bounds at sizes 1 to k for as long as the rest allow."""
        self.budget.spend(self.entry_cost * len(core) ** 2)
        tree = BranchAndBound(
            self.S.block(core), self.best.value, self.slack, self.budget
        )
        bounds = row_bounds(tree.S, self.k, self.slack, self.budget)
        step = 0.0
        while True:
            bound = weak.bound(bounds)
            self.branched = min(self.branched, bound)
            value = self.best.value
            # A gap under 1% is cheaper to close in one round than in three.
            step = step or max((self.bound - value) / 3, abs(value) / 100)
            level = max(min(self.branched, self.eigenvalue) - step, value + self.slack)
            if self.is_closed or (levels := weak.levels(level)) is None:
                return
            # Give up if the rest hold the bound up, and would even with exact bounds.
            if (
                bound > bounds[-1] + 2 * self.slack
                and weak.bound(self._truncations()) > (value + level) / 2
            ):
                return
            self._bound_by_eigenvalue()
            if self.budget.spent > self.relaxation_due:
                self._bound_by_relaxation()
            # An unfinished round proves nothing, so none may cost much more than
            # all the work before it.
            spent = self.budget.spent
            pause = min(_FIRST_ROUND + 4 * spent, self.relaxation_due)
            try:
                excess = tree.lower(bounds, levels, pause)
            finally:
                if tree.value > value:
                    self.best = best_on(self.S, core[tree.support])
            if excess == math.inf:
                step /= 4
            elif excess and tree.value <= value:
                return
            elif self.budget.spent < 1.5 * spent:
                step *= 2
            tree.value = self.best.value

    def _bound_by_eigenvalue(self) -> None:
        """Compute the largest eigenvalue, unless it is too dear or would not help."""
        S = self.S
        short, long = S.gram_order, max(len(S), S.entry_cost)
        # A multiplication in a matrix product costs a hundredth of reading an entry.
        cost = short**2 * (long + 5 * short) / 100
        if self.k == len(S) and short <= LARGEST_COPY:  # then it is the answer
            cost = 1
        if self.is_closed or self.eigenvalue < math.inf or not self.budget.allows(cost):
            return
        image = S @ self.best.vector
        image /= np.abs(image).max() or 1
        if image @ (S @ image) <= self.bound * (image @ image):
            with suppress(BudgetSpentError):
                self.budget.spend(cost)
                self.eigenvalue = S.largest_eigenvalue()

    def _bound_by_relaxation(self) -> None:
        """Run the relaxation until it stalls, if the budget lets it get somewhere."""
        p, value, due = len(self.S), self.best.value, self.relaxation_due
        self.relaxation_due = math.inf
        if p > LARGEST_COPY or not self.budget.allows(due * NODE_ENTRIES / 2):
            return
        history = [math.inf] * 2
        with threads_for(p):
            for bound in relaxation_bounds(self.S.dense(), self.k, value, self.budget):
                self.relaxed = min(self.relaxed, bound)
                history.append(self.relaxed)
                # Go on while the gap shrinks, and fast enough to overtake the tree.
                gain, behind = history[-3] - self.relaxed, self.relaxed - self.bound
                if gain <= max((self.relaxed - value) / 200, behind / 2):
                    return


def _rough_start(S: Covariance, k: int) -> Direction:
    """Take the k variables that covary most with the one of largest variance."""
    (row,) = S.rows(S.diagonal.argmax(0, keepdims=True))
    return best_on(S, largest_entries(row, k))


def certify(
    S: Covariance,
    k: int,
    start: Direction | None = None,
    *,
    max_nodes: int | None = None,
    time_limit: float | None = None,
) -> CertifiedComponent:
    """Bound the k-sparse variance of `S`, and improve on `start` if the tree can.

    Without `start`, the result is at least as good as that of `search`. The limits are
    those of `sparse_component`.
    """
    budget = make_budget(max_nodes, time_limit)
    if len(S) ** 2 <= NODE_ENTRIES and max_nodes != 0:
        S = S.for_products(math.inf)
        if math.comb(len(S), k) * k * k <= _EXHAUSTIVE_ENTRIES:
            exact = exhaustive_search(S, k)
            bound = exact.value + _slack(k, S.dense())
            return CertifiedComponent(exact.vector, exact.value, bound, 0)
    proof = _Proof(S, k, start or _rough_start(S, k), budget)
    if start is None:
        # Where the tree closes the gap quickly, it is cheaper than a thorough search.
        limit, budget.max_nodes = budget.max_nodes, min(budget.max_nodes, MAX_NODES)
        proof.run()
        if not proof.is_closed:
            proof.best = max(search(S, k), proof.best, key=lambda found: found.value)
        budget.max_nodes = limit
    if start is not None or budget.max_nodes > MAX_NODES:
        proof.run()
    best = proof.best
    bound = float(max(proof.bound + proof.slack, best.value))
    return CertifiedComponent(best.vector, best.value, bound, math.ceil(budget.spent))


@obeys_progress
def sparse_component(
    S: ArrayLike | Covariance,
    k: int,
    *,
    max_nodes: int | None = None,
    time_limit: float | None = None,
    progress: bool = True,
) -> CertifiedComponent:
    r"""Find a k-sparse component of large variance, and bound what any other explains.

    .. math::

        \text{value} = v^\top S v
        \le \max_{\|x\| = 1,\ \|x\|_0 \le k} x^\top S x
        \le \text{upper bound}.

    Branch and bound lowers the bound and improves :math:`v` until the two meet or a
    limit is reached. Unless they meet at once, `search` also runs, and where branching
    is slow a semidefinite bound joins in. The bound is valid whenever it stops.
    :ref:`Chapter 15 <ch-15>` derives it.

    Parameters
    ----------
    S : symmetric array of shape (p, p), or ImplicitCovariance
        It need not be semidefinite. A wide `ImplicitCovariance` is formed only in
        blocks.
    k : int
        The most nonzero entries, from 1 to p.
    max_nodes : int, optional
        A limit on work that gives the same answer on every run. Work on large blocks
        counts as several nodes, so that a node takes about 0.3 ms. The default is 150,
        or no limit if `time_limit` is given. With 0 the bound costs one look at the
        input.
    time_limit : float, optional
        Seconds in which to close the gap. The search and the first look at the input
        count towards it, but are never cut short.
    progress : bool, default True
        Show a bar once the work has taken two seconds.

    Returns
    -------
    CertifiedComponent
        With `vector`, of shape (p,), `value`, `upper_bound`, `n_nodes` and `gap`, which
        is ``upper_bound / value - 1`` for a positive value.

    Notes
    -----
    The bound allows for rounding, so a closed gap is a few times
    :math:`10^{-13} (k + 10)`, not 0.

    The problem is NP-hard. The gap closes quickly when some variables stand out by
    their covariances. On 300 variables of pure noise, a few seconds leave 3% at k = 10
    and 13% at k = 50. Branching and the semidefinite bound cover at most 3072
    variables, in about 0.5 GB; if more than that compete for the support, the function
    can return before its limits with the gap still open.

    References
    ----------
    Berk and Bertsimas (2019), "Certifiably optimal sparse principal component
    analysis", Mathematical Programming Computation 11, branch on variables with other
    bounds. The semidefinite bound is a weighted form of the one in `sdp_relaxation`.

    Examples
    --------
    >>> S = [[2.5, 0, 0], [0, 2, 1], [0, 1, 2]]
    >>> result = sparse_component(S, 2)
    >>> result.vector.round(2), round(result.value, 6), round(result.upper_bound, 6)
    (array([0.  , 0.71, 0.71]), 3.0, 3.0)
    """
    covariance = as_covariance(S)
    k = check_count("k", k, 1, len(covariance))
    return certify(covariance, k, max_nodes=max_nodes, time_limit=time_limit)
