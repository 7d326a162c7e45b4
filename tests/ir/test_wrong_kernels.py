"""What a GPU would get wrong is refused, at the line that is at fault."""

from contextlib import ExitStack

import pytest

from ir.harness import function
from ir.kernels import blocks, shared, threads
from snugnet import ir

EVERYWHERE, ON_A_GPU = [], []


def refused(cases, cause):
    return lambda write: cases.append(pytest.param(write, cause, id=write.__name__))


def written(write):
    """`write` gets a function that opens frames, which stay open to the function's end."""
    with function() as b, ExitStack() as stack:
        write(b, b.output("y", "int32", [ir.var("n")]), stack.enter_context)
    return b.result


def helper(write):
    with function("helper") as b:
        write(b)
    return b.result


@refused(EVERYWHERE, "the condition t < 2 depends on 't', which differs among them")
def barrier_in_a_branch(b, y, inside):
    inside(b.when(inside(threads(b, 4)) < 2))
    b.barrier()


@refused(EVERYWHERE, "the length of the loop 'i' depends on 'count'")
def barrier_in_loops_of_loaded_lengths(b, y, inside):
    inside(b.serial("i", b.bind("count", y[inside(threads(b, 4))])))
    b.barrier()


@refused(EVERYWHERE, "depends on 'flag'")
def barrier_under_a_variable_that_some_set_later(b, y, inside):
    t, flag = inside(threads(b, 4)), b.variable("flag", 1)
    with b.while_(flag.value > 0):
        b.barrier()
        with b.when(t == 0):
            b.assign(flag, 0)


@refused(EVERYWHERE, "depends on 'flag'")
def barrier_under_a_variable_with_another_name(b, y, inside):
    t, flag = inside(threads(b, 4)), b.variable("flag", 1)
    b.store(b.view("alias", flag.data, [1]), 0, t)
    inside(b.when(flag.value > 0))
    b.barrier()


@refused(EVERYWHERE, "the vthread loop 'vthread' lies inside their own loop")
def barrier_in_a_virtual_thread(b, y, inside):
    inside(threads(b, 4))
    inside(b.launch_thread("vthread", 2))
    b.barrier()


@refused(EVERYWHERE, "a barrier belongs inside a loop of its own function")
def barrier_in_a_callee(b, y, inside):
    inside(threads(b, 4))
    b.call(helper(lambda inner: inner.barrier()))


@refused(EVERYWHERE, "needs a fixed length, but runs from 0 to n")
def barrier_among_any_number(b, y, inside):
    inside(threads(b, y.shape[0]))
    b.barrier()


@refused(ON_A_GPU, "'t' has 8 iterations on threadIdx.x, but 't' has 4")
def two_extents(b, y, inside):
    inside(blocks(b, 1))
    for count in (4, 8):
        with threads(b, count) as t:
            b.store(y, t, 1)


@refused(ON_A_GPU, "does work outside every loop that is bound")
def no_bound_loop(b, y, inside):
    b.store(y, inside(b.parallel("i", 4)), 1)


@refused(ON_A_GPU, "reads memory outside every loop")
def read_on_the_host(b, y, inside):
    b.store(y, inside(blocks(b, b.bind("count", y[0]))), 1)


@refused(ON_A_GPU, r"the write of y\[0\] lies outside the loop over threadIdx.x")
def write_by_the_block(b, y, inside):
    inside(blocks(b, 1))
    b.store(y, 0, y[0] + 1)
    b.store(y, inside(threads(b, 4)), 1)


@refused(ON_A_GPU, r"the read of y\[0\] lies outside the loop over blockIdx.y")
def read_between_the_blocks(b, y, inside):
    inside(blocks(b, 1))
    first = b.bind("first", y[0])
    b.store(y, inside(blocks(b, 4, "y")), first + 1)


@refused(ON_A_GPU, "a launch cannot stand in a plain loop")
def launch_in_a_loop(b, y, inside):
    inside(b.serial("step", 2))
    b.store(y, inside(blocks(b, 4)), 1)


@refused(ON_A_GPU, "blocks cannot wait for each other")
def blocks_in_a_loop(b, y, inside):
    inside(blocks(b, 1))
    inside(b.serial("step", 2))
    b.store(y, inside(blocks(b, 4, "y")), 1)


@refused(ON_A_GPU, "only the function's parameters can decide the blocks on blockIdx.y")
def triangle_of_blocks(b, y, inside):
    i = inside(blocks(b, 4))
    b.store(y, i * 4 + inside(blocks(b, i, "y")), 1)


@refused(ON_A_GPU, "at most 1,024 threads, and 64 on threadIdx.z, but this one has 33 by 32 by 1")
def too_many_threads(b, y, inside):
    b.store(y, inside(threads(b, 32, "y")) * 33 + inside(threads(b, 33)), 1)


@refused(ON_A_GPU, "needs a fixed length")
def any_number_of_threads(b, y, inside):
    b.store(y, inside(threads(b, y.shape[0])), 1)


@refused(
    ON_A_GPU, r"with 's' a block has 60,000 bytes of shared memory, but \w+ allows (32,768|49,152)"
)
def too_much_shared_memory(b, y, inside):
    arrays = shared(b, 7500), shared(b, 7500)
    b.store(arrays[0], inside(threads(b, 4)), 1)


@refused(ON_A_GPU, "'s' is shared, so it needs a fixed size")
def shared_memory_of_any_size(b, y, inside):
    b.store(shared(b, y.shape[0]), inside(threads(b, 4)), 1)


@refused(ON_A_GPU, "'s' is shared, so each block has one")
def shared_by_all_blocks(b, y, inside):
    b.store(shared(b, 4), inside(blocks(b, 4)), 1)


@refused(ON_A_GPU, "'s' is shared, so each block has one")
def shared_by_one_thread(b, y, inside):
    t = inside(threads(b, 4))
    b.store(shared(b, 4), t, 1)


@refused(ON_A_GPU, "'total' is local, so each thread has its own")
def variable_of_the_block(b, y, inside):
    inside(blocks(b, 1))
    total = b.variable("total", 0)
    inside(b.when(inside(threads(b, 4)) == 0))
    b.assign(total, 1)


@refused(ON_A_GPU, "must wait for this loop over threads, but the condition t < 1 depends on 't'")
def wait_in_a_branch(b, y, inside):
    inside(b.when(inside(threads(b, 2, "y")) < 1))
    for shift in (0, 1):
        with threads(b, 4) as t:
            b.store(y, t + shift, t)


@refused(ON_A_GPU, "a kernel cannot assert")
def assertion_in_a_kernel(b, y, inside):
    inside(b.assert_(y[inside(threads(b, 4))] > 0, "not positive"))


@refused(ON_A_GPU, "'p' points to global memory, but gets shared memory")
def pointer_to_other_memory(b, y, inside):
    s, t = shared(b, 4), inside(threads(b, 4))
    first = helper(
        lambda inner: inner.give(inner.view("v", inner.parameter("p", "const int32*"), [1])[0])
    )
    b.store(y, t, first(s.address(t)))


@refused(ON_A_GPU, "'helper' has scratch memory, so only a single thread can call it")
def scratch_for_all_threads(b, y, inside):
    def through_scratch(inner):
        spare = inner.scratch("spare", "int32", [1])
        inner.store(spare, 0, inner.parameter("x", "int32"))
        inner.give(spare[0])

    value = b.bind("value", helper(through_scratch)(inside(blocks(b, 1))))
    b.store(y, inside(threads(b, 4)), value)


@refused(ON_A_GPU, "memory that it writes as only one type")
def two_types(b, y, inside):
    floats, t = b.view("floats", y.data, [4], "float32"), inside(threads(b, 4))
    b.store(floats, t, 1.0)
    b.store(y, t, y[t] + 1)


@refused(ON_A_GPU, "gives a result, which a kernel cannot")
def result(b, y, inside):
    b.give(1)


@pytest.mark.parametrize(("write", "cause"), EVERYWHERE)
def test_the_verifier_refuses(write, cause):
    with pytest.raises(ir.IRError, match=cause) as refusal:
        ir.verify(written(write))
    assert "tests" in refusal.value.span.file


@pytest.mark.parametrize("target", ["opencl", "cuda"])
@pytest.mark.parametrize(("write", "cause"), ON_A_GPU)
def test_only_a_gpu_refuses(write, cause, target):
    code = written(write)
    assert "_run(" in ir.build(code).source
    with pytest.raises(ir.IRError, match=cause) as refusal:
        ir.build(code, target=target)
    assert "tests" in refusal.value.span.file


def test_an_unknown_target():
    with pytest.raises(ir.IRError, match="built for host, opencl or cuda, not for 'metal'"):
        ir.build(helper(lambda b: None), target="metal")
