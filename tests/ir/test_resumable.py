"""A random function means the same when it pauses at every chance, and is called until done."""

import os
import random
from dataclasses import replace

import pytest

from ir.harness import assert_same_arrays, interpreted
from ir.random_programs import random_program
from snugnet.codegen.names import NamedNumber
from snugnet.codegen.stepping.parts import IndivisibleError
from snugnet.codegen.stepping.resumable import Pacer, Pacing
from snugnet.codegen.work import OperationCounter
from snugnet.ir import Builder, IRError, const
from snugnet.ir.call_graph import map_functions, rewrite_body
from snugnet.ir.passes.hoist import hoist_allocations

# Set the variable for a longer search.
SEEDS = range(24 * int(os.environ.get("SNUGNET_RANDOM_BATCHES", "1")))


def _as_plain_number(node):
    return const(node.value) if isinstance(node, NamedNumber) else node


def in_steps(function, budget):
    """It takes the same arguments, and fails unless `place` is all zeros in the end."""
    kernel, allocations = hoist_allocations(function)
    counter = OperationCounter(is_worst=True)
    pacing = Pacing(budget, (), {}, (), lambda call, cycles: (), counter, counter)
    work = counter.work(kernel, (None,) * len(kernel.parameters))
    part, words, _ = Pacer(pacing, work, scale=1, constants=()).resumable(kernel)
    part = map_functions(part, lambda each: rewrite_body(each, _as_plain_number))

    b = Builder()
    with b.function("until_done"):
        place = b.local("place", "int32", [words + 1])
        with b.serial("word", place.count) as word:
            b.store(place, word, 0)
        spent = b.variable("spent", -1)
        with b.while_(spent.value < 0):
            b.assign(spent, b.bind_call("spent", part, *kernel.parameters, place.data, 0))
        with b.serial("word", place.count) as word, b.assert_(place[word].equals(0), "not cleared"):
            pass
    return replace(function, body=(*allocations, *b.result.body)), words


@pytest.mark.sweep
def test_pauses_change_no_result():
    divided = 0
    for seed in SEEDS:
        function, arguments = random_program(seed)
        try:
            expected = interpreted(function, arguments)
        except IRError:
            continue  # A few overflow.
        try:
            stepped, words = in_steps(function, random.Random(seed).choice([1, 30, 200, 1500]))
        except IndivisibleError:
            continue
        assert_same_arrays(interpreted(stepped, arguments), expected, f"seed {seed}")
        divided += words > 1
    assert divided > len(SEEDS) / 2
