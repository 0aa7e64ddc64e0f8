"""Time one job: srclib and its peers, on the same input, in turns."""

import math
import time
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from joblib import cpu_count
from threadpoolctl import threadpool_limits

Call = Callable[[], Any]
Record = dict[str, Any]

#: The target of a job that names none.
TWICE = 2
#: The target where the peer is one BLAS call: equal, to within the noise of a timing.
MATCH = 0.95

#: Which way an accuracy improves.
HIGHER, LOWER = 1, -1

THREADS = {"one": 1, "all": cpu_count()}

#: The rules of a run, in seconds. They are stored with its results.
RULES = {
    "quick": 0.01,  # against a quicker peer, TWICE and MATCH give way to...
    "overhead": 0.001,  # ...a limit on the extra time
    "turn": 0.04,  # a turn repeats a call for this long
    "enough": 0.6,  # a call that has had this long gets no further round
    "slow": 3.0,  # if a call is slower, its whole job stays on one thread
    "traced": 1.0,  # a slower peer's memory is not taken
    "shortfall": 0.005,  # not in seconds: a peer this much less accurate is our equal
}
_ROUNDS = 3


@dataclass(frozen=True)
class Job:
    """One call of srclib, and the other ways to get the same result."""

    name: str
    data: str
    ours: Call
    peers: Mapping[str, Call]
    #: Scores the result of either side, outside the timing.
    accuracy: Callable[[Any], float]
    accuracy_name: str
    #: The fastest peer's time over ours: TWICE, MATCH, or a ratio named for this job.
    target: float = TWICE
    #: Our operations, where matrix products are the limit.
    flops: float | None = None
    #: HIGHER or LOWER, to hold the target against peers that are as accurate as we are.
    better: int = 0


@contextmanager
def threads(setting: str) -> Iterator[None]:
    """Give every loaded BLAS and OpenMP library "one" thread, or "all"."""
    with threadpool_limits(THREADS[setting]):
        yield


def peak_megabytes(call: Call) -> float:
    """Return the most memory that Python and NumPy allocate during a call."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def turn(call: Call) -> tuple[list[float], Any]:
    """Repeat a call for one turn; return its times and its last result."""
    times, end = [], time.perf_counter() + RULES["turn"]
    while True:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        if start + times[-1] > end:
            return times, result
        del result


@dataclass
class _Side:
    name: str
    call: Call
    accuracy: float = math.nan
    spent: float = 0
    best: dict[str, float] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return min(self.best.values())

    def take_turn(self, setting: str, score: Callable[[Any], float]) -> None:
        times, result = turn(self.call)
        self.spent += sum(times)
        self.best[setting] = min(*times, self.best.get(setting, times[0]))
        if math.isnan(self.accuracy):
            self.accuracy = float(score(result))

    def record(self, traced: bool) -> Record:
        return {
            "name": self.name,
            "seconds": self.seconds,
            "by_threads": self.best,
            "megabytes": peak_megabytes(self.call) if traced else None,
            "accuracy": self.accuracy,
        }


def verdict(target: float, seconds: float, peer_seconds: float) -> tuple[str, bool]:
    """Return the kind of goal that applies to a job, and whether it is met."""
    if target in (TWICE, MATCH) and peer_seconds < RULES["quick"]:
        return "overhead", seconds - peer_seconds < RULES["overhead"]
    return "match" if target == MATCH else "ratio", peer_seconds / seconds >= target


def first_equal(better: int, ours: float, peers: list[float]) -> int:
    """Return the place of the first peer that is as accurate, or 0 if none is."""
    allowed = RULES["shortfall"] * abs(ours)
    equals = (i for i, peer in enumerate(peers) if better * (ours - peer) <= allowed)
    return next(equals, 0)


def measure(job: Job, multiply_rate: float) -> Record:
    """Return a job's record, with the peers in order of speed.

    The rival is the side that the goal is held against. Threads slow some calls down,
    so every side is tried with one and with all.
    """
    ours = _Side("srclib", job.ours)
    peers = [_Side(name, call) for name, call in job.peers.items()]
    job.ours()  # what loads on first use is timed apart, in `first_calls`
    for _ in range(_ROUNDS):
        due = [side for side in (ours, *peers) if side.spent < RULES["enough"]]
        for setting in THREADS:
            with threads(setting):
                for side in due:
                    side.take_turn(setting, job.accuracy)
            if max(side.seconds for side in (ours, *peers)) > RULES["slow"]:
                break
    peers.sort(key=lambda side: side.seconds)
    rival = first_equal(job.better, ours.accuracy, [peer.accuracy for peer in peers])
    goal, met = verdict(job.target, ours.seconds, peers[rival].seconds)
    with threads("one"):
        sides = [ours.record(traced=True)]
        sides += [peer.record(peer.seconds < RULES["traced"]) for peer in peers]
    return {
        "job": job.name,
        "data": job.data,
        "rival": 1 + rival,
        "ratio": peers[rival].seconds / ours.seconds,
        "goal": goal,
        "target": job.target,
        "met": met,
        "accuracy_name": job.accuracy_name,
        "multiply_share": job.flops and job.flops / ours.seconds / multiply_rate,
        "sides": sides,
    }
