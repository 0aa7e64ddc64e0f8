"""The hidden clique, and its reduction to sparse PCA by Berthet and Rigollet."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from srclib._core.checks import Array, check_count, check_dense_size
from srclib._core.linalg import Indices
from srclib.models import Seed


@dataclass(frozen=True)
class PlantedGraph:
    """A random graph and the clique hidden in it.

    Attributes
    ----------
    adjacency : Boolean ndarray of shape (N, N)
        Symmetric, with a false diagonal.
    in_clique : Boolean ndarray of shape (N,)
    """

    adjacency: NDArray[np.bool_]
    in_clique: NDArray[np.bool_]


@dataclass(frozen=True)
class CliqueSample:
    """A data matrix made from a graph.

    Attributes
    ----------
    X : ndarray of shape (n, N - n)
        Its entries are 1 and -1.
    rows, columns : ndarray of int
        The vertex behind each row and each column.
    """

    X: Array
    rows: Indices
    columns: Indices


def planted_clique(
    n_vertices: int, size: int, *, random_state: Seed = None
) -> PlantedGraph:
    """Draw :math:`G(N, 1/2)`, then join every pair among `size` random vertices.

    Parameters
    ----------
    n_vertices : int
        N, at most 20,000.
    size : int
        From 0, which plants nothing, to N.
    random_state : int, Generator or None

    Returns
    -------
    PlantedGraph

    References
    ----------
    Alon, Krivelevich and Sudakov (1998), Finding a large hidden clique in a random
    graph.

    Examples
    --------
    >>> graph = planted_clique(50, 4, random_state=0)
    >>> graph.adjacency[graph.in_clique][:, graph.in_clique].sum(axis=0)
    array([3, 3, 3, 3])
    """
    check_dense_size(check_count("n_vertices", n_vertices))
    size = check_count("size", size, 0, n_vertices)
    rng = np.random.default_rng(random_state)
    draws = np.frombuffer(rng.bytes((n_vertices**2 + 7) // 8), np.uint8)
    bits = np.unpackbits(draws, count=n_vertices**2, bitorder="little")
    coins = bits.view(bool).reshape(n_vertices, n_vertices)
    adjacency = coins ^ coins.T  # symmetric, and again one fair coin for each pair
    in_clique = rng.permutation(n_vertices) < size
    adjacency[np.ix_(in_clique, in_clique)] = ~np.eye(size, dtype=bool)
    return PlantedGraph(adjacency, in_clique)


def clique_reduction(
    adjacency: ArrayLike, n: int, *, random_state: Seed = None
) -> CliqueSample:
    r"""Turn a graph into data in which a clique becomes a sparse spike.

    A random n of the N vertices index the rows and the others the columns, and
    :math:`X_{ij} = \eta_i (2A_{ij} - 1)` with a random sign :math:`\eta_i` for each
    row. If :math:`G(N, 1/2)` has a planted clique on a share :math:`\pi` of the rows
    and on k columns, then :math:`\mathbb E\,X^\top X/n` has a spike of strength
    :math:`\pi(k - 1)` on those columns. The data are not Gaussian.

    Parameters
    ----------
    adjacency : symmetric array of shape (N, N)
        Of zeros and ones, or Boolean.
    n : int
        From 1 to N - 1.
    random_state : int, Generator or None

    Returns
    -------
    CliqueSample

    References
    ----------
    Berthet and Rigollet (2013), Complexity theoretic lower bounds for sparse principal
    component detection.

    Examples
    --------
    >>> sample = clique_reduction(1 - np.eye(5), 2, random_state=0)
    >>> sample.X.T @ sample.X / 2
    array([[1., 1., 1.],
           [1., 1., 1.],
           [1., 1., 1.]])
    """
    values = np.asarray(adjacency)
    edges = values.astype(bool, copy=False)
    if edges.ndim != 2 or not _is_symmetric(edges) or (values != edges).any():
        raise ValueError(
            f"adjacency, of shape {values.shape}, is not allowed; use a square, "
            "symmetric matrix of zeros and ones."
        )
    n = check_count("n", n, 1, len(edges) - 1)
    rng = np.random.default_rng(random_state)
    rows, columns = np.split(rng.permutation(len(edges)), [n])
    flipped = rng.integers(2, size=(n, 1), dtype=bool)
    signs = edges[rows].take(columns, axis=1) ^ flipped
    return CliqueSample((2 * signs.view(np.int8) - 1).astype(float), rows, columns)


def _is_symmetric(edges: NDArray[np.bool_]) -> bool:
    # Reading a transpose is the slow part, and strips read only half of it.
    return all(
        np.array_equal(edges[i:, i : i + 128], edges[i : i + 128, i:].T)
        for i in range(0, max(edges.shape), 128)
    )
