"""Monte Carlo sweeps over a grid of parameters, which resume from checkpoints."""

import hashlib
import itertools
import os
import pickle
import site
import sys
import sysconfig
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import as_completed
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from importlib.metadata import version
from modulefinder import ModuleFinder
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import joblib
import numpy as np
import pandas as pd
from joblib.externals.loky import ProcessPoolExecutor
from joblib.parallel import LokyBackend, get_active_backend

from srclib._core.checks import check_count
from srclib._core.progress import obeys_progress, progress_bar
from srclib._core.threads import ONE_THREAD

Row = Mapping[str, Any]
Trial = Callable[..., Row | Iterable[Row]]
#: For each trial of a batch: the cell's index, the repetition and its rows.
Finished = list[tuple[int, int, list[Row]]]

# Enough to keep the workers evenly busy; each one costs half a millisecond.
_BATCHES_PER_WORKER = 16
_PACKAGE = Path(__file__).parent
_LIBRARIES = [sysconfig.get_path("stdlib"), site.getusersitepackages(), str(_PACKAGE)]
_LIBRARIES += site.getsitepackages()


def _source_digest() -> str:
    sources = [path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))]
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


# After an edit, a process runs this code and not what the files hold.
_LOADED_SOURCE = _source_digest()


def _is_users(module: ModuleType) -> bool:
    """Tell the user's own code from a library, which is known by its version."""
    places = filter(
        None, [vars(module).get("__file__"), *vars(module).get("__path__", [])]
    )
    return not all(any(map(Path(place).is_relative_to, _LIBRARIES)) for place in places)


def _imported_by(code: CodeType, namespace: dict[str, Any]) -> Iterator[ModuleType]:
    """Yield the modules that a function imports as it runs; cloudpickle skips them."""
    for kind, details in ModuleFinder().scan_opcodes(code):
        if kind != "store":
            *level, names, module = details
            with suppress(ImportError):
                yield __import__(module, namespace, None, names, *level)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _imported_by(inner, namespace)


class _Digester(cloudpickle.Pickler):
    """Hashes cloudpickle's picture of a value, which follows functions into their data.

    The plain pickle misses edits to the user's modules and to cached functions, and
    changes between sessions with sets, classes and line numbers.
    """

    def __init__(self, cleanup: ExitStack) -> None:
        self.hash, self.cleanup, self.visited = hashlib.sha256(), cleanup, {"__main__"}
        super().__init__(SimpleNamespace(write=self.hash.update))

    def _visit(self, name: str) -> None:
        if name in self.visited or (module := sys.modules.get(name)) is None:
            return
        self.visited.add(name)
        if not _is_users(module):
            package = sys.modules.get(name.partition(".")[0])
            self.hash.update(str(getattr(package, "__version__", "")).encode())
            return
        if name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self.cleanup.callback(cloudpickle.unregister_pickle_by_value, module)
        if module.__file__:  # a new worker runs the file, and not what is loaded here
            self.hash.update(Path(module.__file__).read_bytes())

    def reducer_override(self, thing: Any) -> Any:
        """Describe code by a label and its contents; nothing is ever unpickled."""
        if isinstance(thing, ModuleType):
            self._visit(thing.__name__)
            members = vars(thing).items() if _is_users(thing) else ()
            return str, (thing.__name__,), [m for m in members if m[0][:2] != "__"]
        if isinstance(thing, type | FunctionType):
            self._visit(thing.__module__)
        reduced = super().reducer_override(thing)
        if reduced is NotImplemented or len(reduced) == 2:  # known by its name
            return reduced
        _, arguments, state, *_ = reduced
        if isinstance(thing, type):  # its arguments end with a random identifier
            return str, arguments[:-2], state
        state[1].pop("_cloudpickle_submodules")  # those that happen to be loaded
        return str, arguments, (state, *_imported_by(thing.__code__, thing.__globals__))

    def persistent_id(self, thing: Any) -> object:
        if isinstance(thing, CodeType):
            bare = thing.replace(co_filename="", co_firstlineno=0, co_linetable=b"")
            return self.dispatch_table[CodeType](bare)[1]
        if type(thing) in (set, frozenset):
            return type(thing), sorted(map(_fingerprint, thing))
        if isinstance(thing, cached_property):  # holds a lock
            return cached_property, thing.func
        if hasattr(type(thing), "cache_info"):
            return type(thing), thing.__wrapped__
        return None


def _fingerprint(value: object) -> str:
    with ExitStack() as cleanup:
        (digester := _Digester(cleanup)).dump(value)
    return digester.hash.hexdigest()


def _checkpoint_files(folder: Path, settings: object, cells: list[Row]) -> list[Path]:
    """Name each cell's file after everything that decides its results."""
    releases = [version(name) for name in ("numpy", "scipy", "scikit-learn", "pandas")]
    try:
        shared = _fingerprint((sys.version_info[:3], releases, settings))
        names = [_fingerprint((shared, *numbered)) for numbered in enumerate(cells)]
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(
            "With checkpoints, the trial and the grid may use only values that can "
            f"be pickled, so that a change can be seen: {error}."
        ) from error
    folder.mkdir(parents=True, exist_ok=True)
    return [folder / f"{name}.pickle" for name in names]


def _load(file: Path) -> dict[int, list[Row]]:
    with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):
        return pickle.loads(file.read_bytes())
    return {}


def _save(file: Path, outcomes: dict[int, list[Row]]) -> None:
    draft = file.with_suffix(f".{uuid.uuid4().hex}.part")
    with draft.open("wb") as stream:
        cloudpickle.dump(outcomes, stream)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)


def _as_rows(result: Any) -> list[Row]:
    if isinstance(result, Mapping):
        return [result]
    rows = list(result) if isinstance(result, Iterable) else [result]
    if not all(isinstance(row, Mapping) for row in rows):
        raise ValueError(
            f"trial returned a {type(result).__name__}; it must return a dict of "
            "named results, or yield or return several such dicts."
        )
    return rows


def _run_batch(
    trial: Trial, seed: int, sources: list[str], tasks: list[tuple[int, Row, int]]
) -> Finished:
    if sources and _LOADED_SOURCE not in sources:
        raise RuntimeError(
            "A worker runs another version of srclib, so its results must not become "
            "checkpoints. Install the same code everywhere, and restart the workers."
        )
    finished = []
    with ONE_THREAD:
        for index, cell, repetition in tasks:
            rng = np.random.default_rng([seed, index, repetition])
            try:
                with ONE_THREAD:  # again, for a BLAS that the last trial imported
                    finished.append((index, repetition, _as_rows(trial(rng, **cell))))
            except Exception as error:
                error.add_note(f"In cell {index}, {cell}, repetition {repetition}.")
                raise
    return finished


def _cells(grid: Mapping[str, Iterable[Any]] | Iterable[Row]) -> list[Row]:
    if isinstance(grid, Mapping):
        for name, values in grid.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise ValueError(
                    f"grid[{name!r}]={values!r} is not allowed; use a list of values."
                )
        combinations = itertools.product(*grid.values())
        grid = [dict(zip(grid, values, strict=True)) for values in combinations]
    cells = list(grid) if isinstance(grid, Iterable) else []
    if not cells or not all(isinstance(cell, Mapping) for cell in cells):
        raise ValueError(
            "grid must be a dict of non-empty lists, or a non-empty list of dicts."
        )
    if any("repetition" in cell for cell in cells):
        raise ValueError("grid has a parameter 'repetition'; give it another name.")
    return cells


def _as_they_finish(
    batches: list[partial[Finished]], workers: int, *, new_workers: bool
) -> Generator[Finished, None, None]:
    backend, _ = get_active_backend()
    if new_workers and workers > 1 and isinstance(backend, LokyBackend):
        # joblib's idle workers would run a module as it was before it was edited.
        pool = ProcessPoolExecutor(workers)
        try:
            for future in as_completed([pool.submit(batch) for batch in batches]):
                yield future.result()
        finally:
            pool.shutdown(kill_workers=True)
    elif backend.supports_return_generator:
        run = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
        yield from run(joblib.delayed(batch)() for batch in batches)
    else:  # multiprocessing, which also cannot pickle a notebook's functions
        wrapped = map(joblib.wrap_non_picklable_objects, batches)
        with joblib.Parallel(workers) as run:
            while wave := list(itertools.islice(wrapped, workers)):
                yield from run(joblib.delayed(batch)() for batch in wave)


@obeys_progress
def sweep(
    trial: Trial,
    grid: Mapping[str, Iterable[Any]] | Iterable[Row],
    *,
    repetitions: int = 1,
    seed: int = 0,
    n_jobs: int | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Run ``trial(rng, **cell)`` for each cell of `grid` and each repetition.

    Repetition r of cell i draws from ``default_rng([seed, i, r])`` and has one BLAS
    thread, so the numbers do not depend on the number of workers.

    The trials run on joblib's active backend: on a Dask cluster inside
    ``joblib.parallel_config("dask")``, or when the environment variable
    ``SRCLIB_SCHEDULER`` holds the address of its scheduler.

    Parameters
    ----------
    trial : callable
        Returns a dict of results, or yields several. It must take all its
        randomness from `rng`, and leave its arguments and globals unchanged.
    grid : dict of lists, or list of dicts
        Every combination of the values, the last varying fastest; or the cells.
    repetitions : int, default 1
    seed : int, default 0
    n_jobs : int, optional
        Number of workers. By default that of ``joblib.parallel_config``, or else
        one for each core.
    checkpoints : path, optional
        A folder that keeps each finished cell, so that an interrupted sweep goes on
        where it stopped; by default the environment variable ``SRCLIB_CHECKPOINTS``.
        A cell is run again after a change to its parameters, to `trial`, to any
        function or value that `trial` names, or to srclib. A change to a file that
        `trial` opens is not seen, nor is an old copy of your own module on a Dask
        worker. The folder holds pickles: use only your own.
    progress : bool, default True
        Whether a progress bar appears after two seconds.

    Returns
    -------
    DataFrame
        A row for each dict, in the order of the grid: the cell's parameters,
        "repetition", and the results.

    Examples
    --------
    >>> def trial(rng, n):
    ...     return {"mean": rng.standard_normal(n).mean()}
    >>> sweep(trial, {"n": [10, 1000]}, repetitions=2, n_jobs=1).round(2)
          n  repetition  mean
    0    10           0  0.08
    1    10           1 -0.51
    2  1000           0 -0.04
    3  1000           1 -0.01
    """
    if not callable(trial):
        raise ValueError(f"trial={trial!r} is not allowed; use a function.")
    cells = _cells(grid)
    repetitions = check_count("repetitions", repetitions)
    seed = check_count("seed", seed, 0)
    files, sources = [], []
    if folder := checkpoints or os.environ.get("SRCLIB_CHECKPOINTS"):
        sources = [_LOADED_SOURCE, _source_digest()]
        settings = sources, trial, seed, repetitions
        files = _checkpoint_files(Path(folder), settings, cells)
    outcomes = [_load(file) for file in files] or [{} for _ in cells]
    due = [(index, cell) for index, cell in enumerate(cells) if not outcomes[index]]
    tasks = [(*cell, repetition) for cell in due for repetition in range(repetitions)]
    with ExitStack() as stack:
        if address := os.environ.get("SRCLIB_SCHEDULER"):
            from distributed import Client  # an optional extra

            client = stack.enter_context(Client(address, set_as_default=False))
            stack.enter_context(joblib.parallel_config("dask", client=client))
        stack.enter_context(ONE_THREAD)  # for trials in this process's threads
        bar = stack.enter_context(progress_bar(total=len(tasks), unit="trial"))
        if n_jobs is None:
            n_jobs = get_active_backend()[1] or -1
        workers = joblib.effective_n_jobs(n_jobs)
        # Each batch takes from every cell, so all take as long. Single trials let a
        # cell be saved the moment that it is complete.
        count = len(tasks) if files else min(len(tasks), _BATCHES_PER_WORKER * workers)
        # Dask would keep a large argument on one worker, and lose it with that worker.
        run = partial(_run_batch, trial, seed, sources)
        batches = [partial(run, tasks[i::count]) for i in range(count)]
        finished = _as_they_finish(batches, workers, new_workers=bool(files))
        for batch in stack.enter_context(closing(finished)):
            for index, repetition, rows in batch:
                outcomes[index][repetition] = rows
                if files and len(outcomes[index]) == repetitions:
                    _save(files[index], outcomes[index])
            bar.update(len(batch))
    return pd.DataFrame(
        {**cell, "repetition": repetition, **row}
        for cell, by_repetition in zip(cells, outcomes, strict=True)
        for repetition in range(repetitions)
        for row in by_repetition[repetition]
    )
