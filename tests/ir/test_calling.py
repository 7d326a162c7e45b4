"""Calling a function on NumPy arrays: what binds, what is refused, and what fails as it runs."""

from functools import partial

import numpy as np
import pytest

from ir.harness import function
from snugnet import ToolError
from snugnet.ir import Builder, IRError, build, const, interpret, var


@pytest.fixture(params=["interpreted", "built"])
def callable_for(request):
    return build if request.param == "built" else lambda code: partial(interpret, code)


def adder(**layout):
    m, n = var("m"), var("n")
    with function("add") as b:
        x, y = (b.input(name, "float32", [m, n], **layout) for name in "xy")
        total = b.output("total", "float32", [m, n])
        with b.grid(m, n) as index:
            b.store(total, index, x[index] + y[index])
    return b.result


def floats(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_one_function_serves_any_size(callable_for):
    add = callable_for(adder())
    for x in (floats(2, 3), floats(0, 4), floats(9, 4)[5:], floats(4, 6)[::4], floats(1, 5).T):
        total = np.zeros(x.shape, np.float32)
        add(x, x, total)
        np.testing.assert_array_equal(total, x + x)


def test_strides_and_offsets_come_from_the_array(callable_for):
    with function() as b:
        x = b.output("x", "float32", [2, 3], strides=[var("s"), var("t")], offset_factor=1)
        b.store(x, (1, 2), -1)
        b.give(x.elem_offset)

    mark = callable_for(b.result)
    for choose, offset in ((lambda a: a[1:5:2, 2:5], 8), (lambda a: a.T[::-3, 1:4], 11)):
        whole, expected = floats(5, 6), floats(5, 6)
        choose(expected)[1, 2] = -1
        assert mark(choose(whole)) == offset
        np.testing.assert_array_equal(whole, expected)


def test_extents_of_one_broadcast(callable_for):
    add, total = callable_for(adder(auto_broadcast=True)), floats(3, 4)
    add(floats(3, 1), floats(1, 4), total)
    np.testing.assert_array_equal(total, floats(3, 1) + floats(1, 4))
    with pytest.raises(IRError, match="is 2, but must be n = 4, or 1 to broadcast"):
        add(floats(3, 2), floats(1, 4), total)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("total", "message"),
    [
        (floats(2, 4), "axis 1 of 'total' of 'add' is 4, but must be n = 3"),
        (floats(6), "'total' of 'add' has 2 axes, not 1"),
        (np.zeros((2, 3)), "holds float32, but the array is float64"),
        (floats(2, 3).astype(">f4"), "but the array is >f4"),
        (floats(3, 2).T, "must be compact, but the stride of its axis 1 is 2, not 1"),
        (read_only(floats(2, 3)), "is written, but the array is read-only"),
        (np.zeros(25, np.uint8)[1:].view(np.float32).reshape(2, 3), "aligned"),
        ([[0.0] * 3] * 2, "must be a NumPy array, not list"),
    ],
)
def test_a_mismatch_is_named(callable_for, total, message):
    with pytest.raises(IRError, match=message) as caught:
        callable_for(adder())(floats(2, 3), floats(2, 3), total)
    assert caught.value.span.file == __file__


def test_numbers_are_checked_and_can_define_sizes(callable_for):
    with function() as b:
        n = b.parameter("n", "int8")
        b.give(b.input("x", "float32", [n.cast("int32") * 2])[0] > 0)

    call = callable_for(b.result)
    assert call(np.int64(2), floats(4) + 1) is True
    for arguments, message in [
        ((3, floats(4)), "is 4, but must be .* = 6"),
        ((300, floats(4)), "'n' of 'f': 300 is not a value of int8"),
        (("2", floats(4)), "must be a number, not str"),
        ((2,), "takes 2 arguments, not 1"),
    ]:
        with pytest.raises(IRError, match=message):
            call(*arguments)


def test_a_failed_assertion_ends_every_caller(callable_for):
    with function("positive") as b, b.assert_(b.parameter("x", "float32") > 0, 'not "é" ??/ %d'):
        pass
    positive = b.result
    with function() as b:
        x = b.output("x", "float32", [3])
        with b.parallel("i", 3) as i:
            b.call(positive, x[i])
            b.store(x, i, 7)

    values = np.float32([1, -1, 1])
    with pytest.raises(IRError) as caught:
        callable_for(b.result)(values)
    assert (caught.value.cause, caught.value.span.file) == ('not "é" ??/ %d', __file__)
    assert values.tolist() == [7, -1, 1]


def test_buffers_that_may_not_match_are_checked_as_the_code_runs(callable_for):
    add = adder()
    with function() as b:
        x, y = (b.output(name, "float32", [2, var(f"{name}_width")]) for name in "xy")
        b.call(add, x, x, y)

    call, total = callable_for(b.result), floats(2, 3)
    call(floats(2, 3), total)
    np.testing.assert_array_equal(total, floats(2, 3) * 2)
    with pytest.raises(IRError, match="axis 1 of 'total' of 'add' is y_width, but must be n = x_"):
        call(floats(2, 3), floats(2, 4))


def calls_c(source):
    b = Builder()
    with b.function("halve", source=source):
        b.output("x", "float32", [var("n")])
    halve = b.result
    with function() as b:
        b.call(halve, b.output("halve", "float32", [var("n")]))
    return b.result


def test_the_users_c_wins_over_a_library_function_of_its_name():
    helper = "void erand48(float *x) { *x = 7; }"
    values = floats(3)
    build(calls_c(f"{helper} void halve(float *x, int n) {{ erand48(x + n - 3); }}"))(values)
    assert values.tolist() == [7, 1, 2]


def test_a_function_can_be_the_users_own_c():
    code = calls_c("void halve(float *x, int n) { while (n--) x[n] /= 2; }")
    values = floats(3)
    build(code)(values)
    assert values.tolist() == [0, 0.5, 1]

    with pytest.raises(IRError, match="'halve' is only C"):
        interpret(code, values)
    with pytest.raises(ToolError, match="halve"):
        build(calls_c("void other(void) {}"))(values)


@pytest.mark.parametrize(
    ("message", "write"),
    [
        ("2147483647 \\+ 1 overflows int32", lambda b, x: b.evaluate(x[0] + 1)),
        ("// 0 is undefined", lambda b, x: b.evaluate(x[0] // x[1])),
        ("-2147483648 % -1 is undefined", lambda b, x: b.evaluate(~x[0] % (x[1] - 1))),
        ("cannot be shifted by 2147483647", lambda b, x: b.evaluate(1 << x[0])),
        ("does not fit int8", lambda b, x: b.evaluate(x[0].cast("float32").cast("int8"))),
        (r"reading x\[x\[1\] \+ 2\]: the index 2 on axis 0", lambda b, x: b.evaluate(x[x[1] + 2])),
        ("outside 'x', which has 8", lambda b, x: b.store(b.view("v", x.address(1), [2]), 1, 0)),
        ("'t' has not been written", lambda b, x: b.evaluate(b.local("t", "int8", [1])[0])),
        ("iterations 0 and 1 of the parallel loop 'i'", lambda b, x: shift_in_parallel(b, x)),
        ("outside 't', which has 0", lambda b, x: use_without_storage(b, x)),
    ],
)
def test_the_interpreter_refuses_what_c_leaves_undefined(message, write):
    with function() as b:
        write(b, b.output("x", "int32", [2]))
    with pytest.raises(IRError, match=message) as caught:
        interpret(b.result, np.int32([2**31 - 1, 0]))
    assert caught.value.span.file == __file__


def shift_in_parallel(b, x):
    with b.parallel("i", 2) as i:
        b.store(x, i, x[1 - i])


def use_without_storage(b, x):
    with b.allocate("t", "int8", [1], condition=x[1] > 0) as pointer:
        b.store(b.view("v", pointer, [1]), 0, 1)


@pytest.mark.parametrize(
    ("dtype", "formula", "a", "b", "expected"),
    [
        ("int32", lambda a, b: a % b, -(2**31), 3, 1),
        ("int32", lambda a, b: a // b, -7, 2, -4),
        ("int32", lambda a, b: a / b, -7, 2, -3),
        ("int32", lambda a, b: a << b, -3, 30, 2**30),
        ("int32", lambda a, b: a >> b, -7, 1, -4),
        ("int8", lambda a, b: a * b, 100, 3, 44),
        ("uint16", lambda a, b: a * b, 65535, 65535, 1),
        ("uint32", lambda a, b: a - b, 1, 2, 2**32 - 1),
        ("int32", lambda a, b: (a * b).cast("bool"), 16, 16, True),
        ("int64", lambda a, b: (a + b).cast("float32"), 2**60 + 2**36, 1, 2**60 + 2**37),
        ("float32", lambda a, b: a / b + const(0.1), -1, 0, -np.inf),
    ],
)
def test_the_integer_rules(callable_for, dtype, formula, a, b, expected):
    with function() as builder:
        builder.give(formula(builder.parameter("a", dtype), builder.parameter("b", dtype)))
    assert callable_for(builder.result)(a, b) == expected
