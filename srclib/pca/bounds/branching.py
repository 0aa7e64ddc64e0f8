"""The weighted row bound on k-sparse variance, and branch and bound within a budget.

Chapter 15 proves each step. No step needs the matrix to be semidefinite.
"""

import math
import time
from typing import NamedTuple

import numpy as np

from srclib._core.checks import Array, check_count, check_number
from srclib._core.linalg import Indices

#: The default limit on work: a few hundredths of a second.
MAX_NODES = 150

#: One pass over this many matrix entries takes about as long as a small node.
NODE_ENTRIES = 2**16
_NODE_SECONDS = 3e-4
# Steps that fit the weights, from equal ones or from those of the parent node.
_STEPS = 10
# Keeping part of the old weights stops the power iteration from oscillating.
_DAMPING = 0.15


class BudgetSpentError(Exception):
    """The next step would go beyond the budget."""


class Budget:
    """Count the work done, and stop it at `max_nodes` or after `time_limit`."""

    def __init__(
        self, max_nodes: float = math.inf, time_limit: float = math.inf
    ) -> None:
        self.max_nodes = max_nodes
        self.deadline = time.perf_counter() + time_limit
        self.spent = 0.0

    def allows(self, entries: float) -> bool:
        """Say whether a pass over so many entries is likely to fit in what is left."""
        nodes = entries / NODE_ENTRIES
        in_time = time.perf_counter() + nodes * _NODE_SECONDS < self.deadline
        return in_time and self.spent + nodes <= self.max_nodes

    def spend(self, entries: float) -> None:
        """Pay in advance for a pass over so many entries."""
        if not self.allows(entries):
            raise BudgetSpentError
        self.spent += entries / NODE_ENTRIES


def make_budget(max_nodes: int | None, time_limit: float | None) -> Budget:
    """Check the limits and start the clock; `MAX_NODES` applies if neither is set."""
    if max_nodes is None and time_limit is None:
        return Budget(MAX_NODES)
    return Budget(
        math.inf if max_nodes is None else check_count("max_nodes", max_nodes, 0),
        math.inf if time_limit is None else check_number("time_limit", time_limit),
    )


def largest(rows: Array, count: int) -> Array:
    """Return the `count` largest entries of each row, the least of them first.

    Reorders `rows` in place.
    """
    start = rows.shape[1] - count
    if count:
        rows.partition(start, axis=1)
    return rows[:, start:]


def _couplings(S: Array) -> Array:
    sizes = np.abs(S)
    np.fill_diagonal(sizes, 0)
    return sizes


def _reweight(weights: Array, sums: Array, room: Array) -> Array:
    """Take a power step towards the weights that give every row the same bound."""
    step = sums / room
    step = step / (step.max() or 1) + _DAMPING * weights
    return np.maximum(step / step.max(), 1e-30)  # the bound needs positive weights


def row_bounds(S: Array, k: int, slack: float, budget: Budget) -> Array:
    """Bound the m-sparse variance of `S` for each m from 1 to k.

    For any positive weights w, it is at most the largest over rows i of S[i, i] plus
    the m - 1 largest of abs(S[i, j]) w[j] / w[i].
    """
    diagonal, couplings = S.diagonal(), _couplings(S)
    weights = np.ones(len(S))
    count = min(k, len(S)) - 1
    for _ in range(_STEPS):
        budget.spend(S.size)
        sums = largest(couplings * weights, count).sum(axis=1)
        bound = (diagonal + sums / weights).max()
        weights = _reweight(weights, sums, bound - diagonal + slack)
    terms = np.sort(largest(couplings * weights, count))[:, ::-1]
    rows = diagonal[:, None] + terms.cumsum(axis=1) / weights[:, None]
    bounds = np.append(diagonal.max(), rows.max(axis=0))
    return bounds[np.minimum(np.arange(k), count)]


class _Node(NamedTuple):
    """The supports that hold all of `fixed` and otherwise lie within `free`."""

    fixed: Indices
    free: Indices
    weights: Array


def _screen(
    T: Array, m: int, level: float, weights: Array, budget: Budget
) -> tuple[Indices, Array]:
    """Return the variables that may lie in an m x m block of `T` above `level`.

    They come with weights, the largest of which marks the one to branch on.
    """
    kept = np.arange(len(T))
    room = level - T.diagonal()
    if room.min() <= 0:
        return kept, np.where(kept == room.argmin(), 2, weights)
    if m == 1 or (len(T) <= 2 * m and np.linalg.eigvalsh(T)[-1] <= level):
        return kept[:0], weights[:0]
    couplings = _couplings(T)
    for step in range(_STEPS):
        budget.spend(couplings.size)
        count = min(m, len(kept)) - 1
        if count <= 0:
            return kept[:0], weights[:0]
        terms = largest(couplings * weights, count)
        sums = terms.sum(axis=1)
        if (sums <= room * weights).all():
            return kept[:0], weights[:0]
        # The room that each row has left in a block with one variable fewer.
        spare = room - (sums - terms[:, 0]) / weights
        hopeless = step > 0 and weights @ sums > weights @ (room * weights)
        weights = _reweight(weights, sums, room)
        if spare.min() > 0:
            budget.spend(couplings.size)
            gains = largest(couplings * (couplings / spare), count).sum(axis=1)
            useful = np.flatnonzero(gains > room)
            if len(useful) < len(kept):
                kept, weights, room = kept[useful], weights[useful], room[useful]
                couplings = couplings[useful][:, useful]
                continue
        if hopeless:
            break
    return kept, weights


class BranchAndBound:
    """Depth-first search over the supports in a matrix `S`.

    `support` is the best one met so far, with variance `value`; it is empty until one
    beats the `value` given. `slack` is positive, and absorbs ties and rounding.
    """

    def __init__(self, S: Array, value: float, slack: float, budget: Budget) -> None:
        self.S, self.value, self.slack, self.budget = S, value, slack, budget
        self.support: Indices = np.arange(0)

    def lower(self, bounds: Array, levels: Array, pause: float) -> float:
        """Lower the `bounds` at sizes 1 to k towards `levels`, in place.

        Returns 0 on success, else the excess of the first bound that misses its level.
        """
        # A bound at one size holds at all smaller sizes.
        rises = np.diff(levels, append=np.inf) > 0
        for m in np.flatnonzero(rises & (levels < bounds)):
            bound = self.prove(int(m) + 1, levels[m], pause)
            bounds[: m + 1] = np.minimum(bounds[: m + 1], bound)
            if bound > levels[m] + self.slack:
                return float(bound - levels[m])
        return 0.0

    def prove(self, k: int, level: float, pause: float = np.inf) -> float:
        """Return `level` if it bounds the k-sparse variance, or else the maximum.

        Returns infinity if the budget's count passes `pause` first.
        """
        everything = np.arange(len(self.S))
        stack = [_Node(everything[:0], everything, np.ones(len(self.S)))]
        while stack:
            if self.budget.spent > pause:
                return np.inf
            fixed, free, weights = stack.pop()
            self.budget.spend(NODE_ENTRIES + 2 * len(free) ** 2)
            rows = self.S[fixed]
            values, vectors = np.linalg.eigh(rows[:, fixed])
            if fixed.size:
                level = max(level, values[-1] + self.slack)
                if values[-1] > self.value + self.slack:
                    self.value, self.support = values[-1], fixed
            if len(fixed) == k or not free.size:
                continue
            # The Schur complement: a support exceeds the level in S exactly when
            # its free part exceeds it in T.
            factor = rows[:, free].T @ (vectors / np.sqrt(level - values))
            T = self.S[free][:, free] + factor @ factor.T
            kept, weights = _screen(T, k - len(fixed), level, weights, self.budget)
            if kept.size:
                pivot = weights.argmax()
                others = np.arange(len(kept)) != pivot
                rest = free[kept[others]], weights[others]
                stack.append(_Node(fixed, *rest))
                stack.append(_Node(np.append(fixed, free[kept[pivot]]), *rest))
        return float(level)
