"""Every frame prints, runs in the interpreter, and compiles to C that gives the same result."""

import re

import numpy as np
import pytest

from ir.harness import arrays, copies, function, interpreted, rebuilt, sanitized
from ir.programs import PROGRAMS
from snugnet.ir import (
    Builder,
    IRError,
    build,
    check_bounds,
    interpret,
    select,
    simplify,
    structural_equal,
    var,
)
from snugnet.memory import ShortfallError, WorkspacePool
from support import needs
from support.builds import WARNINGS, check

each_program = pytest.mark.parametrize("name", PROGRAMS)


@each_program
def test_the_interpreter_gives_the_expected_result(name):
    code, arguments, expected = PROGRAMS[name]()
    np.testing.assert_array_equal(interpreted(code, arguments)[-1], expected)
    np.testing.assert_array_equal(interpreted(simplify(code), arguments)[-1], expected)


@each_program
def test_the_printed_python_builds_the_same_function(name):
    code, _, _ = PROGRAMS[name]()
    assert structural_equal(rebuilt(code), code), str(code)


@each_program
def test_the_bounds_are_proven(name):
    check_bounds(PROGRAMS[name]()[0])


@each_program
def test_a_built_function_gives_the_expected_result(name):
    code, arguments, expected = PROGRAMS[name]()
    arguments = copies(arguments)
    build(code)(*arguments)
    np.testing.assert_array_equal(arrays(arguments)[-1], expected)


@pytest.mark.parametrize("flags", [["-std=c99", "-pedantic"], ["-fopenmp"]], ids=["c99", "openmp"])
def test_the_c_is_free_of_warnings_and_undefined_behaviour(flags):
    cases = [write() for write in PROGRAMS.values()]
    results = sanitized([(code, arguments) for code, arguments, _ in cases], flags)
    for (code, _, expected), result in zip(cases, results, strict=True):
        np.testing.assert_array_equal(result[-1], expected, err_msg=code.name)


def test_clang_has_no_warning_either(tmp_path):
    files = [build(write()[0]).save(tmp_path)[0] for write in PROGRAMS.values()]
    check([needs.program("clang"), *WARNINGS, "-O2", "-c", *files], tmp_path)
    assert len(list(tmp_path.glob("*.o"))) == len(PROGRAMS)


def source(name):
    return build(PROGRAMS[name]()[0]).source


def test_each_kind_of_loop_becomes_its_own_kind_of_c():
    assert "#pragma omp parallel for" in source("parallel_loop")
    assert "#pragma GCC unroll" in source("unrolled_loop")
    assert "#pragma" not in source("thread_binding_loop") + source("serial_loop")
    for name in ("vectorized_loop", "vectorized_reduction_and_select"):
        assert re.search(r"\*\(\w+32x8 \*\)&y\[", source(name))
    assert "vector_size" not in source("vectorized_with_a_guarded_load")


@each_program
def test_nothing_comes_from_the_heap(name):
    assert not re.search(r"\b(malloc|calloc|alloca|free)\b", source(name))


def fill_and_sum(b, y, buffer):
    with b.serial("i", buffer.shape[0]) as i:
        b.store(buffer, i, i)
    b.store(y, 0, y[0] + buffer[buffer.shape[0] - 1])


def test_storage_is_placed_by_its_scope_size_and_lifetime():
    with function() as b:
        n, y = b.parameter("n", "int32"), b.output("y", "int32", [1])
        fill_and_sum(b, y, b.local("small", "int32", [8]))
        for scope, count in (("global", 100), ("local", 1000), ("shared", 50), ("global", n)):
            with b.decl_buffer("part", "int32", [count], scope=scope) as part:
                fill_and_sum(b, y, part)

    built, total = build(b.result), np.zeros(1, np.int32)
    assert "int32_t small[8];" in built.source
    assert "f_scratch[4000];" in built.source
    assert "int64_t f_workspace_bytes(int32_t n)" in built.source
    built(5000, total)
    assert total[0] == 7 + 99 + 999 + 49 + 4999


def test_an_allocation_chooses_among_pools():
    def write(choices):
        with function() as b:
            y = b.output("y", "int32", [1])
            with b.allocate("part", "int32", [100], annotations={"pools": choices}) as part:
                fill_and_sum(b, y, b.view("part", part, [100]))
        return b.result

    pools = [WorkspacePool("fast", size_bytes=64), WorkspacePool("big"), WorkspacePool("slow")]
    assert "f_slow[400];" in build(write(["fast", "slow"]), pools=pools).source
    with pytest.raises(ShortfallError):
        build(write(["fast"]), pools=pools)
    with pytest.raises(IRError, match=r"asks for the pools \['other'\]"):
        build(write(["other"]), pools=pools)


def test_a_size_from_memory_needs_a_limit():
    def write(limit):
        with function() as b:
            y = b.output("y", "int32", [1])
            count = b.bind("count", y[0])
            with b.assert_(count <= limit if limit else True, "too many"):
                fill_and_sum(b, y, b.scratch("part", "int32", [count]))
        return b.result

    assert "f_scratch[256];" in build(write(64)).source
    with pytest.raises(IRError, match="the size of 'part' has no bound"):
        build(write(None))


def test_a_module_prints_and_its_functions_call_each_other():
    b = Builder()
    with b.module() as module:
        with b.function():
            b.name("twice")
            b.attributes({"inline": True})
            b.returns("float32")
            b.give(b.parameter("x", "float32") * 2)
        with b.function("total"):
            x = b.match_buffer(b.parameter("x", "const float32*"), [var("n")])
            b.give(module["twice"](x[0]) + x[x.shape[0] - 1])

    assert list(module) == ["twice", "total"]
    assert structural_equal(rebuilt(module), module)
    values = np.float32([1.5, 9, 4])
    assert interpret(module["total"], values) == build(module["total"])(values) == 7


def test_a_root_block_is_added_only_where_one_is_needed():
    def outermost(write):
        with function() as b:
            write(b)
        return [getattr(statement, "name", None) for statement in b.result.body]

    def under_a_loop(b):
        with b.serial("i", 2), b.block("inner"):
            pass

    def already_under_one(b):
        with b.block("mine"):
            under_a_loop(b)

    assert (
        outermost(under_a_loop) == outermost(lambda b: b.alloc_buffer("t", "int8", [1])) == ["root"]
    )
    assert outermost(already_under_one) == ["mine"]
    assert outermost(lambda b: b.scratch("t", "int8", [1])) == [None]


def test_callbacks_run_newest_first_and_a_failed_frame_builds_nothing():
    with function() as b:
        with pytest.raises(KeyError), b.serial("i", 4):
            b.comment("lost")
            b.on_exit(lambda: b.comment("never"))
            raise KeyError
        b.on_exit(lambda: b.comment("older"))
        b.on_exit(lambda: b.comment("newer"))
    assert [statement.text for statement in b.result.body] == ["newer", "older"]


def test_an_unbound_block_prints_but_does_not_run():
    with function() as b:
        y = b.output("y", "int32", [4])
        with b.block("free", no_realize=True):
            b.store(y, b.axis("i", "opaque", 4), 1)

    assert structural_equal(rebuilt(b.result), b.result)
    with pytest.raises(IRError, match="'free' has no bindings"):
        interpret(b.result, np.zeros(4, np.int32))


def test_a_launch_carries_its_attribute():
    with function() as b, b.launch_thread("blockIdx.y", 2), b.launch_thread("vthread", 2):
        pass
    (outer,) = b.result.body
    assert (outer.attribute, outer.body[0].attribute) == ("thread_extent", "virtual_thread")


def test_ten_thousand_statements_build_print_and_run():
    with function() as b:
        y = b.output("y", "int32", [10])
        for step in range(10_000):
            b.store(y, step % 10, y[step % 10] + 1)

    assert str(b.result).count("b.store") == 10_000
    assert interpreted(b.result, [np.zeros(10, np.int32)])[0].tolist() == [1000] * 10


def test_a_scalar_that_c_promotes_spreads_over_narrow_lanes():
    with function() as b:
        x, y = b.input("x", "int8", [8]), b.output("y", "int8", [8])
        with b.vectorized("i", 8) as i:
            masked = x[i] & select(x[0] > 0, x[1], x[3])
            b.store(y, i, select((x[i] > 2) & (x[1] > 0), masked, x[i]))

    arguments = [np.arange(8, dtype="int8"), np.zeros(8, "int8")]
    ((_, result),) = sanitized([(b.result, arguments)])
    assert result.tolist() == [0, 1, 2, 3, 0, 1, 2, 3]


def test_a_callee_may_have_the_name_of_a_type_and_a_comment_any_value():
    with function("float32") as callee:
        callee.comment(4)
        callee.store(callee.output("y", "float32", [1]), 0, 1.0)
    with function() as b:
        b.call(callee.result, b.output("y", "float32", [1]))

    ((result,),) = sanitized([(b.result, [np.zeros(1, "float32")])])
    assert result.tolist() == [1]


def test_a_selection_may_choose_arithmetic_on_loaded_vectors():
    with function() as b:
        x, y = b.input("x", "int32", [4]), b.output("y", "int32", [4])
        with b.vectorized("i", 4) as i:
            b.store(y, i, select(x[0] > 0, x[3], x[i] * x[i]))

    ((_, result),) = sanitized([(b.result, [np.arange(4, dtype="int32"), np.zeros(4, "int32")])])
    assert result.tolist() == [0, 1, 4, 9]
