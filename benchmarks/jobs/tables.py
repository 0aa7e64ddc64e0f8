"""Reading clean files. `read_table` parses with pandas, and aims to match it."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.inputs import DATA, label
from benchmarks.measure import Job
from srclib import read_table


def _by_pandas(path: Path, labelled: bool, engine: str) -> np.ndarray:
    """Read the file into the one matrix that an estimator needs."""
    table = pd.read_csv(path, index_col=0 if labelled else None, engine=engine)
    return table.to_numpy(float)


def _job(
    path: Path, note: str, labelled: bool = False, returns: str | None = None
) -> Job:
    ours = partial(read_table, path, returns=returns)
    values = ours().to_numpy()
    # On wider tables pyarrow takes over four times as long as the C engine.
    engines = ["c", "pyarrow"] if values.shape[1] <= 1000 else ["c"]
    return Job(
        "read_table",
        label(values, note),
        ours,
        {f"pandas ({e})": partial(_by_pandas, path, labelled, e) for e in engines},
        lambda table: np.abs(np.asarray(table)).mean(),
        "mean size of a cell",
        target=1,
    )


def jobs() -> Iterator[Job]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        for n, p in [(100_000, 50), (1000, 1000), (200, 20_000)]:
            names = ",".join(f"x{j}" for j in range(p))
            values = rng.standard_normal((n, p))
            np.savetxt(path, values, "%.7g", ",", header=names, comments="")
            yield _job(path, "CSV")
        counts = pd.DataFrame(rng.poisson(3, (50_000, 50))).add_prefix("g")
        counts.rename("s{}".format).to_csv(path)
        yield _job(path, "named counts", labelled=True)
    yield _job(DATA / "nci60.csv.gz", "NCI60", labelled=True)
    yield _job(DATA / "sp500_2003_prices.csv.gz", "S&P 500", returns="none")
