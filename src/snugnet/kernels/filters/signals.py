"""Depthwise filters along time, whose rows are single pixels.

In a call of several rows, the rows that neighbouring taps read overlap, so all lie end to end.
Some output rows are then one row of a filter that is turned on its side, whose pixels share their
loads. Both ways pack their constants alike, so those are stored once.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from snugnet.graph.window import Window
from snugnet.kernels.filters.micro_kernel import FilterMicroKernel
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import Declined

_LENGTHS = (2, 3, 4, 6, 12, 24)


def turned_kernels(
    factory: Callable[[FilterProblem], FilterMicroKernel],
    problem: FilterProblem,
    rows: Window,
    most_rows: int,
) -> Iterator[tuple[FilterMicroKernel, FilterMicroKernel]]:
    """Pairs of a micro-kernel for several rows as one, and its like for the rows left over."""
    if not problem.is_signal:
        return

    weights = problem.filter.weights
    assert weights.data is not None
    data = weights.data.swapaxes(1, 2)
    numbers = replace(problem.filter, weights=replace(weights, shape=data.shape, data=data))
    window = Window(rows.size, rows.stride, rows.dilation)

    for length in _LENGTHS:
        if length <= most_rows and problem.joins_rows(length):
            width = window.input_extent(length)
            with suppress(Declined):
                several = factory(FilterProblem(numbers, window, width, problem.groups))
                if several.turns:
                    yield several, type(several)(problem)
