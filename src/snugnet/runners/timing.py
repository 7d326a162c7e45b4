"""Taking the best of many timings."""

import time
from collections.abc import Callable, Iterator

_SECONDS, _FEWEST_RUNS = 0.5, 3


def for_a_while() -> Iterator[None]:
    end, runs = time.perf_counter() + _SECONDS, 0
    while runs < _FEWEST_RUNS or time.perf_counter() < end:
        yield
        runs += 1


def best_of_many(run: Callable[[], object], prepare: Callable[[], object] = lambda: None) -> float:
    """In microseconds. `prepare` runs before each turn, and is not timed."""
    turns = []
    for _ in for_a_while():
        prepare()
        start = time.perf_counter_ns()
        run()
        turns.append(time.perf_counter_ns() - start)
    return min(turns) / 1000
