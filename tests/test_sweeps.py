import functools
import importlib
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import cloudpickle
import joblib
import nbformat
import numpy as np
import pandas as pd
import pytest
from joblib.externals.loky import get_reusable_executor
from threadpoolctl import threadpool_info, threadpool_limits
from tqdm import tqdm

from srclib import sweep, sweeps
from srclib.sweeps import _fingerprint as fingerprint
from tools.notebooks import publish

GRID = {"n": [3, 5], "scale": [1.0, 2.0]}


def define(source):
    """Run source as a notebook would, and return its trial."""
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["trial"]


DRAW = define("def trial(rng, n, scale): return {'x': scale * rng.random(n).sum()}")


def test_rows_follow_the_grid_and_each_has_its_own_stream():
    expected = [
        (n, scale, r, scale * np.random.default_rng([7, i, r]).random(n).sum())
        for i, (n, scale) in enumerate([(3, 1), (3, 2), (5, 1), (5, 2)])
        for r in range(50)
    ]
    results = sweep(DRAW, GRID, repetitions=50, seed=7, n_jobs=1)
    assert results.columns.tolist() == ["n", "scale", "repetition", "x"]
    assert list(results.itertuples(index=False, name=None)) == expected


def test_cells_can_be_listed_and_a_trial_can_yield_rows():
    def trial(rng, k):
        for step in range(k):
            yield {"step": step}

    results = sweep(trial, [{"k": 2}, {"k": 0}, {"k": 1}], n_jobs=1)
    assert results[["k", "step"]].to_numpy().tolist() == [[2, 0], [2, 1], [1, 0]]


@pytest.mark.parametrize(
    "backend",
    ["threading", "multiprocessing", pytest.param("loky", marks=pytest.mark.slow)],
)
def test_numbers_do_not_depend_on_the_workers(backend):
    with joblib.parallel_config(backend):
        parallel = sweep(DRAW, GRID, repetitions=70, n_jobs=2)
    assert parallel.equals(sweep(DRAW, GRID, repetitions=70, n_jobs=1))


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_trials_have_one_blas_thread_and_the_caller_keeps_its_own(n_jobs):
    def threads(rng):
        time.sleep(0.02 * rng.random())  # the first thread in is not the last one out
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        return {"most": max(pool["num_threads"] for pool in pools)}

    with threadpool_limits(2), joblib.parallel_config("threading"):
        before = threadpool_info()
        results = sweep(threads, {}, repetitions=6, n_jobs=n_jobs)
        assert threadpool_info() == before
    assert (results.most == 1).all()


@pytest.mark.slow
def test_threads_that_overlap_leave_blas_as_it_was():
    script = """
import threading
from threadpoolctl import ThreadpoolController
from srclib._core.threads import ONE_THREAD

def overlap():
    with ONE_THREAD:
        entered.set()
        left.wait()

entered, left = threading.Event(), threading.Event()
pools, other = ThreadpoolController(), threading.Thread(target=overlap)
before = pools.info()
with ONE_THREAD:
    other.start()
    entered.wait()
left.set()
other.join()
assert pools.info() == before, pools.info()
"""
    two = {**os.environ, "OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], env=two, check=True)


def test_the_default_number_of_workers_follows_joblibs_setting():
    def where(rng):
        return {"thread": threading.get_ident()}

    with joblib.parallel_config("threading", n_jobs=1):
        assert set(sweep(where, {}, repetitions=9).thread) == {threading.get_ident()}
    with joblib.parallel_config("threading", n_jobs=3):
        assert threading.get_ident() not in set(sweep(where, {}, repetitions=9).thread)


@pytest.mark.slow
def test_checkpoints_leave_the_callers_pool_running(tmp_path):
    pool = get_reusable_executor(1)
    worker = pool.submit(os.getpid).result()
    kept = sweep(DRAW, GRID, n_jobs=2, checkpoints=tmp_path)
    assert pool.submit(os.getpid).result() == worker
    assert kept.equals(sweep(DRAW, GRID, n_jobs=1))


def test_progress_bar_counts_trials_unless_it_is_turned_off(monkeypatch, capsys):
    monkeypatch.setattr(
        "srclib._core.progress.tqdm",
        lambda **o: tqdm(**{"disable": False, **o, "delay": 0, "leave": True}),
    )
    sweep(DRAW, GRID, repetitions=30, n_jobs=1)
    assert "120/120" in capsys.readouterr().err
    sweep(DRAW, GRID, repetitions=30, n_jobs=1, progress=False)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("trial", "grid", "options", "message"),
    [
        (DRAW, {"n": 3}, {}, r"grid\['n'\]=3"),
        (DRAW, {"n": "abc"}, {}, "use a list of values"),
        (DRAW, {"n": []}, {}, "non-empty"),
        (DRAW, [1, 2], {}, "list of dicts"),
        (DRAW, {"repetition": [1]}, {}, "another name"),
        (DRAW, GRID, {"repetitions": 0}, "repetitions=0"),
        (DRAW, GRID, {"seed": -1}, "seed=-1"),
        (None, GRID, {}, "trial=None"),
        (lambda rng: 1.5, {}, {}, "trial returned a float"),
    ],
)
def test_bad_arguments_are_named(trial, grid, options, message):
    with pytest.raises(ValueError, match=message):
        sweep(trial, grid, n_jobs=1, **options)


def test_a_failing_trial_names_its_cell():
    with pytest.raises(ZeroDivisionError, match=r"cell 1, \{'n': 0\}, repetition 0"):
        sweep(lambda rng, n: {"x": 1 / n}, {"n": [1, 0]}, n_jobs=1)


# The files are outside the fingerprint, so they can steer and count the trials.
LOGGED = """
from pathlib import Path
def trial(rng, n):
    if n == 3 and Path("stop").exists():
        raise KeyboardInterrupt
    with open("log", "a") as log:
        log.write(str(n))
    return {"x": rng.random()}
"""


def take_log():
    log = Path("log")
    log.touch()
    ran = log.read_text()
    log.unlink()
    return ran


def test_an_interrupted_sweep_goes_on_from_its_finished_cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = functools.partial(sweep, repetitions=2, n_jobs=1, checkpoints="kept")
    grid = {"n": [1, 2, 3, 4]}
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        run(define(LOGGED), grid)
    assert take_log() == "1122"
    assert [file.suffix for file in Path("kept").iterdir()] == [".pickle"] * 2
    Path("stop").unlink()
    resumed = run(define(LOGGED), grid)
    assert take_log() == "3344"
    assert resumed.equals(run(define(LOGGED), grid, checkpoints=None))
    take_log()

    trial = define(LOGGED)
    assert resumed.equals(run(trial, grid))
    assert take_log() == ""
    run(trial, {"n": [1, 5, 4]})  # the cell n = 4 now has another random stream
    assert take_log() == "5544"
    run(trial, {"n": [1]}, seed=1)
    run(trial, {"n": [1]}, repetitions=3)
    run(define(LOGGED.replace("random()", "normal()")), {"n": [1]})
    assert take_log() == "1" * 7

    for file in Path("kept").iterdir():
        file.write_bytes(file.read_bytes()[:20])
    assert resumed.equals(run(trial, grid))


def test_a_change_to_srclib_discards_checkpoints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(sweeps._PACKAGE / "covariance", "copy")
    monkeypatch.setattr(sweeps, "_PACKAGE", Path("copy"))
    for edit in ("", "", "# changed"):
        with open("copy/thresholding.py", "a") as source:
            source.write(edit)
        sweep(define(LOGGED), {"n": [1]}, n_jobs=1, checkpoints="kept")
    assert take_log() == "11"


def test_results_of_a_worker_with_other_code_are_not_kept(tmp_path, monkeypatch):
    def start_stale_workers(batches, *_, **__):
        monkeypatch.setattr(sweeps, "_LOADED_SOURCE", "an older version")
        return (batch() for batch in batches)

    monkeypatch.setattr(sweeps, "_as_they_finish", start_stale_workers)
    with pytest.raises(RuntimeError, match="restart the workers"):
        sweep(DRAW, GRID, n_jobs=1, checkpoints=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_workers_run_a_reloaded_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for size in (1, 22):
        (tmp_path / "edited.py").write_text(f"def trial(rng): return dict(x={size})")
        importlib.invalidate_caches()
        trial = importlib.import_module("edited").trial
        results = sweep(trial, {}, repetitions=2, n_jobs=2, checkpoints=tmp_path)
        del sys.modules["edited"]
        assert results.x.tolist() == [size, size]


def test_checkpoints_refuse_what_they_cannot_see_into(tmp_path):
    lock = threading.Lock()
    with pytest.raises(ValueError, match="can be pickled"):
        sweep(lambda rng: {"x": lock.locked()}, {}, checkpoints=tmp_path)


USES_EVERYTHING = """
import dataclasses, enum, functools, numpy as np, pandas as pd, srclib
from srclib import models, threshold
OFFSET, DATA, TABLE = 101, np.full(9999, 102), pd.DataFrame({"a": [103]})
NAMES, METHODS = {"x", "y", "104"}, {"first": lambda: 105, "second": threshold}
radial = models.student_radial(106)
def even(n): return n == 0 or odd(n - 1)
def odd(n): return n != 107 and even(n - 1)
@functools.cache
def cached(): return 108
@functools.wraps(threshold)
def wrapper(): return 109
@dataclasses.dataclass(frozen=True)
class Model:
    size: int = 110
    def method(self): return 111
    @functools.cached_property
    def once(self): return 112
    @staticmethod
    def static(): return 113
model, bound = Model(114), functools.partial(pow, 115)
unused = 999
class Kind(enum.Enum):
    FIRST = 121
def make(captured):
    def trial(rng, a=116, *, b=117):
        inner = [OFFSET + i for i in range(118) if i in {"p", "q", "119"}]
        return (captured, DATA, TABLE, NAMES, METHODS, radial, even, cached, wrapper,
                model, bound, Kind, srclib.tyler, rng.unused)
    return trial
trial = make(120)
"""


@pytest.mark.parametrize("number", range(101, 122))
def test_fingerprint_sees_all_that_a_trial_uses(number):
    changed = USES_EVERYTHING.replace(str(number), "7")
    assert fingerprint(define(changed)) != fingerprint(define(USES_EVERYTHING))


def test_fingerprint_sees_the_order_of_a_dict():
    assert fingerprint({"a": 1, "b": 2}) != fingerprint({"b": 2, "a": 1})


def test_fingerprint_ignores_line_numbers_comments_and_unused_names():
    moved = "# a comment\n\n" + USES_EVERYTHING.replace("unused = 999", "unused = 0")
    assert fingerprint(define(moved)) == fingerprint(define(USES_EVERYTHING))


@pytest.mark.slow
def test_fingerprint_is_the_same_in_another_session():
    script = "from srclib.sweeps import _fingerprint\nprint(_fingerprint(trial))"
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", USES_EVERYTHING + script],
            env={**os.environ, "PYTHONHASHSEED": seed},
        )
        for seed in "12"
    }
    assert len(printed) == 1


@pytest.mark.parametrize(
    "source",
    [
        "import helpers\ndef trial(): return helpers.size()",
        "from helpers import size\ndef trial(): return size()",
        "def trial():\n    from helpers import size\n    return size()",
        "def trial():\n    def inner():\n        import helpers\n    return inner()",
    ],
)
def test_fingerprint_sees_into_the_users_modules(source, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    digests = []
    for size in (1, 1, 22):
        (tmp_path / "helpers.py").write_text(f"N = {size}\ndef size(): return N")
        importlib.invalidate_caches()
        digests.append(fingerprint(define(source)))
        del sys.modules["helpers"]
    assert digests[0] == digests[1] != digests[2]
    trial = define(source)
    before = fingerprint(trial)
    sys.modules["helpers"].N = 5  # in memory only
    assert fingerprint(trial) != before
    del sys.modules["helpers"]
    assert not cloudpickle.list_registry_pickle_by_value()


@pytest.mark.slow
def test_publication_resumes_in_a_new_kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cell = nbformat.v4.new_code_cell
    run = "sweep(trial, {'n': sizes}, n_jobs=1).to_csv('results.csv')"
    cells = [
        cell("sizes = [9]", metadata={"tags": ["parameters"]}),
        cell(
            "from srclib import sweep" + LOGGED.replace("KeyboardInterrupt", "OSError")
        ),
        cell(run),
    ]
    metadata = {
        "publication": {"sizes": [1, 2, 3]},
        "language_info": {"name": "python"},
    }
    path = tmp_path / "chapter.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), path)
    Path("stop").touch()
    with pytest.raises(Exception, match="OSError"):
        publish(path, tmp_path / "out")
    Path("stop").unlink()
    publish(path, tmp_path / "out")
    assert take_log() == "123"
    expected = sweep(define(LOGGED), {"n": [1, 2, 3]}, n_jobs=1)
    np.testing.assert_allclose(pd.read_csv("results.csv").x, expected.x)
