"""Several sparse components, each fitted to what the earlier ones leave unexplained."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from srclib._core.checks import Array
from srclib._core.operator import Covariance, DenseCovariance
from srclib._core.progress import progress_bar
from srclib.pca.automatic_k import choose_sparsity
from srclib.pca.bounds import CertifiedComponent, certify
from srclib.pca.constrained import positive_component
from srclib.pca.diagonal import diagonal_thresholding, iterative_thresholding, two_step
from srclib.pca.sdp import sdp_relaxation
from srclib.pca.search import Searcher
from srclib.pca.search.exhaustive import exhaustive_search
from srclib.pca.search.power import Direction, best_on, largest_entries
from srclib.pca.search.weak_spikes import covariance_thresholding

# These three select variables by a threshold, and so need no count.
_SELECTORS = {
    "diagonal": diagonal_thresholding,
    "two_step": two_step,
    "iterative": iterative_thresholding,
}
METHODS = ("search", *_SELECTORS, "covariance", "sdp", "exhaustive")


def _solve(searcher: Searcher, sizes: Array, k: int | None, method: str) -> Direction:
    """Return a direction with at most k nonzero entries; None lets the data choose."""
    S, n = searcher.S, round(sizes.mean())
    if k == len(S):
        return best_on(S, np.arange(k))
    if method in _SELECTORS:
        selected = _SELECTORS[method](S, n)
        vector = selected.vectors[:, 0]
        if k is None:
            return Direction(vector, float(selected.values[0]))
        ranking = S.diagonal if method == "diagonal" else S @ vector
        return best_on(S, largest_entries(ranking, k))
    if k is None:
        chosen = choose_sparsity(searcher, sizes)
        if method == "search":
            return searcher.improve(chosen)
        k = int(np.count_nonzero(chosen.vector))
    if method == "search":
        return searcher.run(k)
    if method == "covariance":
        return covariance_thresholding(S, n, k, refine=True)
    if method == "sdp":
        return best_on(S, largest_entries(sdp_relaxation(S, k).vector, k))
    return exhaustive_search(S, k)


def _certify(
    S: Covariance, k: int, found: Direction, max_nodes: int | None, *, improve: bool
) -> CertifiedComponent:
    """Certify `found`; with `improve`, take a better vector if the proof meets one."""
    proved = certify(S, k, found, max_nodes=max_nodes)
    if improve and proved.value > found.value + 1e-12 * abs(found.value):
        return proved
    return replace(proved, vector=found.vector, value=found.value)


def fit_components(
    S: Covariance,
    sizes: Array,
    counts: Sequence[int | None],
    method: str,
    positive: bool,
    max_nodes: int | None,
) -> list[CertifiedComponent]:
    """Fit a component for each count, with its adjusted variance and a bound on it.

    Each is certified before the next is sought, because its proof can improve it.
    """
    searcher, components = Searcher(S), list[CertifiedComponent]()
    for k in progress_bar(counts, "components"):
        if components:
            searcher = searcher.deflated(components[-1].vector)
        if positive:
            k = k or int(np.count_nonzero(choose_sparsity(searcher, sizes).vector))
            components.append(positive_component(searcher, k, max_nodes=max_nodes))
            continue
        found = _solve(searcher, sizes, k, method)
        k = k or int(np.count_nonzero(found.vector))
        improve = method == "search"
        components.append(_certify(searcher.S, k, found, max_nodes, improve=improve))
    return components


def in_decreasing_order(
    S: Covariance, components: list[CertifiedComponent], max_nodes: int | None
) -> list[CertifiedComponent]:
    """Put next, each time, the component that adds most to those before it.

    A component that then has other predecessors is certified again.
    """
    if all(a.value >= b.value for a, b in pairwise(components)):
        return components
    waiting, ordered = list(range(len(components))), list[CertifiedComponent]()
    while waiting:
        V = np.array([components[j].vector for j in waiting])
        values = np.vecdot(V, (S @ V.T).T)
        first_waiting, j = waiting[0], waiting.pop(values.argmax())
        component = components[j]
        if not j == first_waiting == len(ordered):
            found = Direction(component.vector, float(values.max()))
            k = int(np.count_nonzero(found.vector))
            component = _certify(S, k, found, max_nodes, improve=False)
        ordered.append(component)
        S = S.deflated(component.vector)
    return ordered


def adjusted_variances(moments: Array) -> Array:
    """Return the part of each score's mean square that the earlier do not explain."""
    S: Covariance = DenseCovariance(moments)
    variances = []
    for j, axis in enumerate(np.eye(len(S))):
        variances.append(S.diagonal[j])
        S = S.deflated(axis)
    return np.array(variances)
