"""What a first call costs: imports, and for some functions Numba and its compiler."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.measure import Record

_CALLS = {
    "SparsePCA": "srclib.SparsePCA(n_nonzero=10).fit(X)",
    "SparsePCA, 10 columns": "srclib.SparsePCA(n_nonzero=3).fit(X[:, :10])",
    "SparsePCA, automatic count": "srclib.SparsePCA('auto').fit(X)",
    "SparseCovariance": "srclib.SparseCovariance().fit(X)",
    "SparseCovariance, gaps": "srclib.SparseCovariance().fit(gappy)",
    "sparse_correlation": "srclib.sparse_correlation(X, 0.5)",
    "sdp_relaxation": "srclib.sdp_relaxation(X.T @ X, 10)",
}
_PROGRAM = """
import time
import numpy as np
import srclib
X = srclib.models.sample_spiked(100, (np.arange(200) < 9) / 3, 9, random_state=0)
gappy = np.where(np.eye(100, 200), np.nan, X)
for _ in range(2):
    start = time.perf_counter()
    {call}
    print(time.perf_counter() - start)
"""


def first_calls() -> Iterator[Record]:
    """Yield the seconds of the first call ever, of a process's first, and its next."""
    for name, call in _CALLS.items():
        command = [sys.executable, "-c", _PROGRAM.format(call=call)]
        with tempfile.TemporaryDirectory() as cache:
            settings = os.environ | {"NUMBA_CACHE_DIR": cache}
            ever, _, first, later = (
                float(line)
                for _ in range(2)
                for line in subprocess.check_output(command, env=settings).split()
            )
        yield {"job": name, "ever": ever, "first": first, "later": later}
