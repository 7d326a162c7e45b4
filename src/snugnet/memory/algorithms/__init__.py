"""The whole-problem algorithms, by name."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from typing import NamedTuple

from snugnet.errors import InputError
from snugnet.memory.algorithms.best import best
from snugnet.memory.algorithms.custom import Algorithm, run_custom
from snugnet.memory.algorithms.greedy import greedy_by_conflicts, greedy_by_size
from snugnet.memory.algorithms.hill_climb import hill_climb
from snugnet.memory.packing.budget import Budget
from snugnet.memory.problem import Problem, Solution
from snugnet.text import quoted

__all__ = ["Algorithm", "find_solver", "register_algorithm"]


class Solver(NamedTuple):
    name: str
    solve: Callable[[Problem, Budget], Solution]
    is_built_in: bool


_BUILT_IN = {
    solve.__name__: Solver(solve.__name__, solve, is_built_in=True)
    for solve in (best, greedy_by_size, greedy_by_conflicts, hill_climb)
}
_registered: dict[str, Algorithm] = {}


def register_algorithm(name: str, algorithm: Algorithm) -> None:
    """Make a function available as `plan(..., algorithm=name)`.

    It is called as `algorithm(requests, pools, lower_bound)`, once for the workspace and once for
    the constants. Each request lists all of its `conflicts` and its candidate `pools`. It returns
    `{buffer name: (pool name, offset)}`, which is verified like any other plan.
    """
    if name in _BUILT_IN:
        raise InputError(f"{quoted(name)} is a built-in algorithm. Choose another name.")
    _registered[name] = algorithm


def find_solver(algorithm: str | Algorithm) -> Solver:
    if callable(algorithm):
        return _custom_solver(getattr(algorithm, "__name__", "given"), algorithm)
    if algorithm in _registered:
        return _custom_solver(algorithm, _registered[algorithm])

    spelling = algorithm.lower().replace("-", "_")
    if spelling in _BUILT_IN:
        return _BUILT_IN[spelling]

    known = [*_BUILT_IN, *_registered]
    choices = " or ".join(map(quoted, get_close_matches(spelling, known, n=1) or known))
    raise InputError(f"there is no algorithm {quoted(algorithm)}. Use {choices}.")


def _custom_solver(name: str, algorithm: Algorithm) -> Solver:
    return Solver(name, partial(run_custom, name, algorithm), is_built_in=False)
