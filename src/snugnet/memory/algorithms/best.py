"""The default algorithm."""

from random import Random

from snugnet.memory.algorithms.in_order import empty_arenas, place_in_order
from snugnet.memory.packing.budget import Budget
from snugnet.memory.problem import Problem, Solution


def best(problem: Problem, budget: Budget) -> Solution:
    layout = problem.layout
    random = Random(0)
    arenas = empty_arenas(problem)
    found = []
    for attempt in range(60):
        keys = [-size * (1 + attempt / 10 * random.random()) for size in layout.sizes]
        for arena in arenas:
            arena.reset()
        solution = place_in_order(problem, sorted(range(len(keys)), key=keys.__getitem__), arenas)
        found.append((problem.overflow(solution), sum(problem.used_bytes(solution)), solution))
        if found[-1][:2] <= (0, layout.bound):
            break
    return min(found, key=lambda entry: entry[:2])[2]
