"""Run the benchmarks. A full run replaces the results that the book shows."""

import argparse
import importlib
import json
import pkgutil
import platform
import sys
import time
import traceback
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from cpuinfo import get_cpu_info

import benchmarks.jobs
from benchmarks.first_calls import first_calls
from benchmarks.gaps import gaps
from benchmarks.measure import RULES, THREADS, Record, measure, threads, turn
from benchmarks.scaling import growth

RESULTS = Path(__file__).with_name("results.json")
FAMILIES = [info.name for info in pkgutil.iter_modules(benchmarks.jobs.__path__)]
STUDIES = {"gaps": gaps, "growth": growth, "first_calls": first_calls}
_PACKAGES = ["numpy", "scipy", "scikit-learn", "statsmodels", "pyriemann", "abess"]
_PACKAGES += ["cvxpy", "scs", "pandas", "numba"]


def multiply_rate(order: int = 1500) -> float:
    """Return the operations a second of a large double-precision matrix product."""
    product = partial(np.matmul, *np.random.default_rng(0).random((2, order, order)))
    return 2 * order**3 / min(min(turn(product)[0]) for _ in range(3))


def machine() -> Record:
    return {
        "processor": get_cpu_info()["brand_raw"],
        "threads": THREADS["all"],
        "versions": {"Python": platform.python_version()}
        | {name: version(name) for name in _PACKAGES},
    }


def records(part: str, match: str, rate: float) -> Iterator[Record]:
    if part in STUDIES:
        yield from STUDIES[part]()
    else:
        for job in importlib.import_module(f"benchmarks.jobs.{part}").jobs():
            if match in f"{job.name} {job.data}":
                yield measure(job, rate)


def run(part: str, match: str, rate: float) -> Record:
    """Run a family or a study, and print each record, to six digits, as it comes."""
    start, rounded = time.perf_counter(), []
    for record in records(part, match, rate):
        text = json.dumps(record)
        rounded.append(json.loads(text, parse_float=lambda x: float(f"{float(x):.6g}")))
        print(json.dumps(rounded[-1], ensure_ascii=False), flush=True)
    seconds = round(time.perf_counter() - start)
    print(f"{part} took {seconds} s on {THREADS['all']} thread(s).", file=sys.stderr)
    return {"seconds": seconds, "records": rounded}


def save(results: Record) -> None:
    draft = RESULTS.with_suffix(".tmp")
    draft.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", "utf-8")
    draft.replace(RESULTS)


def main() -> None:
    parts = [*FAMILIES, *STUDIES]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("match", nargs="?", default="", help="part of a job's label")
    parser.add_argument(
        "--save", action="store_true", help="put this part in the stored results"
    )
    arguments = parser.parse_args()
    if arguments.match and (arguments.save or arguments.part in STUDIES):
        parser.error("a label picks jobs of a family, and those are not stored")
    rate = multiply_rate()
    if arguments.part and not arguments.save:
        run(arguments.part, arguments.match, rate)
        return
    setting = {"machine": machine(), "rules": RULES}
    results: Record = setting | {"gigaflops": round(rate / 1e9), "parts": {}}
    if arguments.part:
        parts, results = [arguments.part], json.loads(RESULTS.read_text("utf-8"))
        if results | setting != results:
            parser.error(
                "the stored run had another machine, threads, rules or versions"
            )
    failed = []
    for part in parts:
        try:
            results["parts"][part] = run(part, "", rate)
        except Exception:  # the other parts are still worth having
            traceback.print_exc()
            failed.append(part)
        else:
            save(results)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. Run each again with --save.")


if __name__ == "__main__":
    with threads("all"):
        main()
