"""Chosen entries of YᵀY, found in tiles so that the matrix is never held densely.

The columns of Y are cut into panels, and each pair of panels gives a tile.
"""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import ThreadingBackend, get_active_backend
from numpy.typing import NDArray
from scipy import sparse

from srclib._core.checks import Array, check_number
from srclib._core.compiled import compiled
from srclib._core.progress import progress_bar
from srclib._core.threads import ONE_THREAD
from srclib.covariance.thresholding import shrink

# Up to this many columns make one tile. Samples and blocks of rows have this size too.
_BLOCK = 512
# A tile of wider panels would leave the cache.
_WIDEST = 1024
# Beyond this share of a dense product's terms, BLAS does all of them sooner.
_CROWDED = 0.05
_ENTRY_BYTES = 12

Places = NDArray[np.int32]


class Entries(NamedTuple):
    """Entries of a matrix, listed so that each row's and each column's are in order."""

    rows: Places
    columns: Places
    values: Array

    def where(self, kept: NDArray[np.bool_]) -> "Entries":
        """Return the entries that are marked."""
        return Entries(self.rows[kept], self.columns[kept], self.values[kept])


@compiled
def _places_above(tile: NDArray, t: float, upper: bool) -> tuple[Places, Places]:
    """Return where `tile` exceeds `t` in size; if `upper`, only over its diagonal."""
    height, width = tile.shape
    limit, count = tile.dtype.type(t), 0
    # One word marks 32 rows of a column, so this pass vectorises and the next is short.
    marks = np.zeros((height // 32 + 1, width), np.uint32)
    for i in range(height):
        first, bit = (i + 1) * upper, np.uint32(1 << i % 32)
        row, words = tile[i, first:], marks[i // 32, first:]
        for j in range(len(row)):
            words[j] |= bit * (abs(row[j]) > limit)
    for word in marks.ravel():
        for i in range(32 if word else 0):
            count += (word >> i) & 1
    rows, columns = np.empty(count + 1, np.int32), np.empty(count + 1, np.int32)
    count = 0
    for band in range(len(marks)):
        for j in range(width):
            word = marks[band, j]
            for i in range(32 if word else 0):
                rows[count], columns[count] = 32 * band + i, j
                count += (word >> i) & 1
    return rows[:count], columns[:count]


@compiled
def _inner_products(left: Array, right: Array, rows: Places, columns: Places) -> Array:
    found = np.empty(len(rows))
    for k in range(len(rows)):
        i, j, total = rows[k], columns[k], 0.0
        for m in range(left.shape[1]):
            total += left[i, m] * right[j, m]
        found[k] = total
    return found


@compiled
def _add_sparse_product(tile: Array, left: tuple, right: tuple) -> None:
    """Add AᵀB to `tile`, given the three arrays of each in CSR format."""
    (ends, places, data), (other_ends, other_places, other_data) = left, right
    for m in range(len(ends) - 1):
        # Unsigned indices spare a test for negative ones.
        first, last = np.uintp(other_ends[m]), np.uintp(other_ends[m + 1])
        for a in range(ends[m], ends[m + 1]):
            i, value = np.uintp(places[a]), data[a]
            for b in range(first, last):
                tile[i, np.uintp(other_places[b])] += value * other_data[b]


@compiled
def _deal(
    rows: Places, columns: Places, values: Array, slots: NDArray, result: tuple
) -> None:
    """Put each entry in the next free slot of its row."""
    data, indices = result
    for k in range(len(rows)):
        slot = slots[rows[k]]
        data[slot], indices[slot] = values[k], columns[k]
        slots[rows[k]] = slot + 1


def symmetric_array(upper: Entries, diagonal: Array) -> sparse.csr_array:
    """Return the symmetric array with this diagonal and these entries over it."""
    p, size = len(diagonal), 2 * len(upper.values) + len(diagonal)
    counts = np.bincount(upper.rows, None, p) + np.bincount(upper.columns, None, p) + 1
    ends, places = np.append(0, counts.cumsum()), np.arange(p, dtype=np.int32)
    slots, result = ends.copy(), (np.empty(size), np.empty(size, np.int32))
    _deal(upper.columns, upper.rows, upper.values, slots, result)
    _deal(places, places, diagonal, slots, result)
    _deal(*upper, slots, result)
    index = np.int32 if size < 2**31 else np.int64
    return sparse.csr_array((*result, ends.astype(index)), shape=(p, p))


class Panel:
    """Columns of Y, each held as one row of `values`, and their squared lengths."""

    def __init__(self, values: Any, diagonal: Array) -> None:
        self.values, self.diagonal = values, diagonal

    def squares(self) -> Self:
        """Return the panel with every entry squared, for use in `products`."""
        return type(self)(np.square(self.values), self.diagonal)

    def tile(self, other: Self) -> Array:
        """Return the inner products of these columns with those of `other`."""
        return self.values @ other.values.T

    def products(self, other: Self, rows: Places, columns: Places) -> Array:
        """Return the tile's entries at some places."""
        tile = self.tile(other)
        return tile.take(rows * tile.shape[1] + columns)

    def above(self, other: Self, t: float) -> Entries:
        """Return the entries of the tile that exceed `t` in size, each pair once."""
        tile = self.tile(other)
        rows, columns = _places_above(tile, t, other is self)
        return Entries(rows, columns, tile.take(rows * tile.shape[1] + columns))


class ScreenedPanel(Panel):
    """A panel in C order, whose pairs are screened in single precision.

    That takes half the time. Those that pass are computed again, so none is lost.
    """

    def products(self, other: Self, rows: Places, columns: Places) -> Array:
        if len(rows) > _CROWDED * len(self.values) * len(other.values):
            return super().products(other, rows, columns)
        return _inner_products(self.values, other.values, rows, columns)

    def _rough_tile(self, other: Self, start: int) -> NDArray[np.float32]:
        terms = np.s_[:, start : start + _BLOCK]
        left = self.values[terms].astype(np.float32)
        right = left if other is self else other.values[terms].astype(np.float32)
        return left @ right.T

    def above(self, other: Self, t: float) -> Entries:
        # Summing by blocks keeps the rounding small, however many rows there are.
        tile, n = self._rough_tile(other, 0), self.values.shape[1]
        for start in range(_BLOCK, n, _BLOCK):
            tile += self._rough_tile(other, start)
        longest = max(self.diagonal.max(), other.diagonal.max(), 1)
        rounding = (_BLOCK + n / _BLOCK + 3) * 2.0**-23 * longest
        rows, columns = _places_above(tile, t - rounding, other is self)
        values = self.products(other, rows, columns)
        found, kept = Entries(rows, columns, values), np.abs(values) > t
        return found if kept.all() else found.where(kept)


class SparsePanel(Panel):
    """Columns that are each a column of a CSR array plus a constant."""

    def __init__(self, values: sparse.csr_array, diagonal: Array, offsets: Array):
        super().__init__(values, diagonal)
        self.offsets, self.sums = offsets, values.sum(axis=0)

    def squares(self) -> Self:
        squares = self.values.copy()
        squares.data *= squares.data + 2 * self.offsets[squares.indices]
        return type(self)(squares, self.diagonal, self.offsets**2)

    def tile(self, other: Self) -> Array:
        A, B, n = self.values, other.values, self.values.shape[0]
        totals = other.sums + n * other.offsets
        tile = np.array([self.offsets, self.sums]).T @ [totals, other.offsets]
        if A.nnz * B.nnz < _CROWDED * tile.size * n * n:
            _add_sparse_product(tile, *((M.indptr, M.indices, M.data) for M in (A, B)))
            return tile
        for i in range(0, n, _BLOCK):
            left = A[i : i + _BLOCK].toarray()
            tile += left.T @ (left if A is B else B[i : i + _BLOCK].toarray())
        return tile


#: Maps a slice or a list of columns to their panel.
PanelMaker = Callable[[Any], Panel]
#: Maps two panels to the entries that their tile keeps.
Selector = Callable[[Panel, Panel], Entries]


def dense_kind(p: int) -> tuple[type[Panel], Any]:
    """Return the class for dense panels, and their order in memory.

    One tile is as fast without the transposition that screening needs.
    """
    return (ScreenedPanel, "C") if p > _BLOCK else (Panel, "K")


def _run(tasks: Iterable[Callable], workers: int, local: bool) -> Generator:
    """Yield the results in order: from threads if `local`, else from joblib."""
    if workers == 1:
        yield from (task() for task in tasks)
    elif local:  # joblib's own threads are polled only every 10 ms
        with ONE_THREAD, ThreadPoolExecutor(workers) as pool:
            yield from pool.map(lambda task: task(), tasks)
    else:
        # The data travel inside each task. Dask would scatter an argument, and could
        # not rerun the task if the worker that held it were lost.
        parallel = Parallel(workers, return_as="generator")
        yield from parallel(delayed(task)() for task in tasks)


class Tiles:
    """The panels of p columns, with the workers and the memory for their tiles."""

    def __init__(self, panel: PanelMaker, p: int, max_bytes: float, n_jobs: int | None):
        self.panel, self.p = panel, p
        self.max_bytes = check_number("max_bytes", max_bytes, positive=True)
        # Four panels make enough tiles to share out.
        count = max(4, -(-p // _WIDEST)) if p > _BLOCK else 1
        self.workers = effective_n_jobs(n_jobs) if count > 1 else 1
        self.side = -(-p // count)
        tasks = (
            partial(panel, slice(i, i + self.side)) for i in range(0, p, self.side)
        )
        self.panels: list[Panel] = list(_run(tasks, self.workers, local=True))
        self.diagonal = np.concatenate([panel.diagonal for panel in self.panels])

    def sample(self, select: Selector) -> tuple[Entries, int]:
        """Return what `select` keeps among a few columns, and their count of pairs."""
        size = min(self.p, _BLOCK)
        panel = self.panel(np.random.default_rng(0).choice(self.p, size, replace=False))
        with ONE_THREAD:  # once woken, BLAS's threads would compete with the workers
            return select(panel, panel), max(size * (size - 1) // 2, 1)

    def entries(self, select: Selector, cause: str) -> Entries:
        """Return what `select` keeps over the diagonal; blame too much on `cause`."""
        if self.p > 4 * _WIDEST:
            found, pairs = self.sample(select)
            self._check_size(len(found.rows) / pairs * self.p * (self.p - 1) / 2, cause)
        tiles = list(combinations_with_replacement(range(len(self.panels)), 2))
        tasks = (partial(select, self.panels[i], self.panels[j]) for i, j in tiles)
        local = isinstance(get_active_backend(prefer="threads")[0], ThreadingBackend)
        parts, count = [], 0
        with closing(_run(tasks, self.workers, local)) as results:
            shown = progress_bar(tiles, "tiles") if len(tiles) > 1 else tiles
            for (i, j), (rows, columns, values) in zip(shown, results, strict=True):
                parts.append((rows + i * self.side, columns + j * self.side, values))
                count += len(rows)
                self._check_size(count, cause)  # the sample can miss a dense block
        return Entries(*map(np.concatenate, zip(*parts, strict=True)))

    def thresholded(self, t: float, rule: str = "hard", scale: float = 1) -> Entries:
        """Return the entries of ``threshold(scale * Y.T @ Y, t, rule)``."""
        select = partial(_beyond, t, rule, scale)
        return self.entries(select, f"The threshold {t:g}")

    def _check_size(self, pairs: float, cause: str) -> None:
        entries = self.p + 2 * pairs
        size = _ENTRY_BYTES * entries
        try:
            if size <= self.max_bytes:
                np.empty(int(2 * size), np.uint8)  # fails at once under a cap
                return
            limit = f"max_bytes={self.max_bytes:g} allows"
        except MemoryError:
            limit = "this process has the memory to assemble"
        raise ValueError(
            f"{cause} keeps about {entries:.2g} entries, or {size / 1e9:.3g} GB, which "
            f"is more than {limit}. Raise the threshold, or lower fdr."
        )


def _beyond(t: float, rule: str, scale: float, left: Panel, right: Panel) -> Entries:
    rows, columns, values = left.above(right, t / scale)
    values *= scale
    return Entries(rows, columns, values if rule == "hard" else shrink(values, t, rule))


def plain_panel(Y: Array, chosen: Any) -> Panel:
    """Return some columns of `Y` as they are."""
    kind, order = dense_kind(Y.shape[1])
    values = np.asarray(Y.T[chosen], order=order)
    return kind(values, np.einsum("ij,ij->i", values, values))


def thresholded_gram(
    Y: Array, scale: float, t: float, rule: str, max_bytes: float, n_jobs: int | None
) -> sparse.csr_array:
    """Return ``threshold(scale * Y.T @ Y, t, rule)`` as a sparse array.

    The lengths of the columns must be within the range of single precision.
    """
    tiles = Tiles(partial(plain_panel, Y), Y.shape[1], max_bytes, n_jobs)
    return symmetric_array(tiles.thresholded(t, rule, scale), scale * tiles.diagonal)
