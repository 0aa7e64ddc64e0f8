"""Sweeps, against a plain loop and against joblib, on which they rest."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.measure import MATCH, Job
from srclib import sweep


def _trial(rng: np.random.Generator, n: int, p: int) -> dict[str, float]:
    X = rng.standard_normal((n, p))
    return {"top": np.linalg.eigvalsh(X.T @ X / n)[-1]}


def _row(n: int, p: int, repetition: int) -> dict[str, float]:
    result = _trial(np.random.default_rng([0, 0, repetition]), n, p)
    return {"n": n, "p": p, "repetition": repetition, **result}


def _by_loop(n: int, p: int, repetitions: int) -> pd.DataFrame:
    return pd.DataFrame(_row(n, p, r) for r in range(repetitions))


def _by_joblib(n: int, p: int, repetitions: int) -> pd.DataFrame:
    return pd.DataFrame(
        Parallel(-1)(delayed(_row)(n, p, r) for r in range(repetitions))
    )


def _sweep_job(n: int, p: int, repetitions: int) -> Job:
    return Job(
        "sweep",
        f"{repetitions:,} trials of {n:,} × {p:,}",
        partial(sweep, _trial, [{"n": n, "p": p}], repetitions=repetitions),
        {
            "plain loop": partial(_by_loop, n, p, repetitions),
            "joblib": partial(_by_joblib, n, p, repetitions),
        },
        lambda results: results.top.mean(),
        "mean result",
        target=MATCH,  # the time is the trial's own, which every side must run
    )


def jobs() -> Iterator[Job]:
    _by_joblib(30, 10, 1000)  # start the workers that both sides use
    for n, p, repetitions in [(30, 10, 5000), (200, 200, 200), (700, 450, 30)]:
        yield _sweep_job(n, p, repetitions)
