"""The whole-problem algorithms, by name."""

from collections.abc import Callable
from functools import partial

from snugnet.memory.algorithms.best import best
from snugnet.memory.algorithms.custom import Algorithm, run_custom
from snugnet.memory.algorithms.greedy import greedy_by_conflicts, greedy_by_size
from snugnet.memory.algorithms.hill_climb import hill_climb
from snugnet.memory.packing.budget import Budget
from snugnet.memory.problem import Problem, Solution
from snugnet.support.arguments import expect
from snugnet.support.errors import InputError
from snugnet.support.text import quoted, suggestion

__all__ = ["Algorithm", "Solver", "find_solver", "register_algorithm"]


Solver = Callable[[Problem, Budget], Solution]

_BUILT_IN: dict[str, Solver] = {
    solver.__name__: solver for solver in (best, greedy_by_size, greedy_by_conflicts, hill_climb)
}
_registered: dict[str, Algorithm] = {}


def register_algorithm(name: str, algorithm: Algorithm) -> None:
    """Make a function available as `plan(..., algorithm=name)`.

    `algorithm(requests, pools, lower_bound)` is called once for the workspace and once for the
    constants. Each request lists all of its `conflicts` and its candidate `pools`. The function
    returns `{buffer name: (pool name, offset)}`, which is verified like any other plan.
    """
    if not callable(algorithm):
        expect.refuse("an algorithm", algorithm, "a function")
    if expect.text("an algorithm's name", name) in _BUILT_IN:
        raise InputError(f"{quoted(name)} is a built-in algorithm. Choose another name.")
    _registered[name] = algorithm


def find_solver(algorithm: str | Algorithm | None) -> Solver:
    algorithm = "best" if algorithm is None else algorithm
    if callable(algorithm):
        return partial(run_custom, getattr(algorithm, "__name__", "given"), algorithm)
    if expect.instance("the algorithm", algorithm, str, "a name or a function") in _registered:
        return partial(run_custom, algorithm, _registered[algorithm])

    spelling = algorithm.lower().replace("-", "_")
    if spelling in _BUILT_IN:
        return _BUILT_IN[spelling]

    hint = suggestion(spelling, [*_BUILT_IN, *_registered])
    raise InputError(f"there is no algorithm {quoted(algorithm)}. {hint}")
