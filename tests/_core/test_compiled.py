import subprocess
import sys

import numpy as np

from srclib._core.compiled import compiled


def test_a_function_with_nowhere_to_keep_its_code_still_runs_and_calls_another():
    names = {}
    exec("def half(x): return x / 2\ndef twice(x): return half(half(x))", names)
    names["half"] = compiled(names["half"])
    assert compiled(names["twice"])(1.0) == 0.25


def test_nan_keeps_its_meaning():
    names = {}
    exec("def is_nan(x): return x != x", names)
    assert compiled(names["is_nan"])(np.nan)


def test_a_wide_fit_does_not_wait_for_numba():
    program = """
import sys, numpy, srclib
X = numpy.random.default_rng(0).standard_normal((30, 200))
srclib.SparsePCA(n_nonzero=10, max_nodes=20).fit(X)
sys.exit("numba" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
