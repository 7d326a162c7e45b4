"""The Cortex-M0+ kernels against TensorFlow Lite Micro, with every access checked for alignment.

The emulated core is more forgiving than the real one. The assemblers are not: building for
cortex-m0plus fails on any instruction that ARMv6-M lacks.
"""

import numpy as np
import pytest

from snugnet.report.summary import summarize
from snugnet.runners import toolchain
from snugnet.runners.arrays import run_all
from support import needs
from support.builds import STRICT_C99, compile_model, emulator, kernel_names, run_program
from support.models import Model, small_network
from support.ownership import run_watched
from support.random_filters import every_shift
from support.reference import assert_same, micro_outputs

TARGET = "cortex-m0plus"
ACTIVATIONS = (None, "relu", "relu6", "relu1")
ZERO_POINTS = (-128, 127, 0, -37, 5)


def run_aligned(code, samples, compiler=None, flags=()):
    unicorn, runner, faults = needs.package("unicorn"), emulator(code, compiler, flags), []

    def check(cpu, access, address, size, *_):
        if address % size:
            faults.append(f"{size} bytes at {address:#x}")

    runner.cpu.hook_add(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, check)
    outputs = run_all(code.program, samples, lambda: runner)
    assert not faults
    return outputs


def check_model(model, kernels, runs=3, **options):
    """Both the assembly and its portable meaning must match, and use exactly these kernels."""
    content, samples = model.content(), model.samples(runs)
    expected, compilation = (
        micro_outputs(content, samples),
        compile_model(content, TARGET, **options),
    )
    assert set(kernel_names(compilation)) == kernels
    assert_same(run_aligned(compilation.code, samples), expected)
    assert_same(run_program(compilation.code, samples, STRICT_C99), expected)


def coding(case):
    return {"activation": ACTIVATIONS[case % 4], "zero_point": ZERO_POINTS[case % 5]}


def test_convolutions():
    m = Model()
    cases = [
        ((1, 3, 5, 1), 1, {"kernel": 3}),
        ((1, 4, 9, 3), 9, {"kernel": 3, "stride": 2}),
        ((2, 2, 3, 7), 3, {"kernel": 1}),
        ((1, 1, 7, 19), 2, {"kernel": 1, "stride": 2}),
        ((1, 5, 6, 5), 2, {"kernel": (5, 1), "padding": "valid"}),
        ((1, 2, 4, 2), 5, {"kernel": (2, 3), "dilation": 3}),
        ((1, 5, 1, 4), 8, {"kernel": 3}),
        ((1, 1, 13, 1), 3, {"kernel": (1, 11)}),
        ((1, 1, 3, 2), 257, {"kernel": 1}),
        ((1, 1, 4, 259), 1, {"kernel": (1, 2)}),
    ]
    for case, (shape, channels, window) in enumerate(cases):
        x = m.input(shape, zero_point=ZERO_POINTS[(case + 2) % 5])
        m.conv(x, channels, **window, **coding(case))
    check_model(m, {"thumb"}, optimize="speed")


def test_depthwise_convolutions():
    m = Model()
    cases = [
        ((1, 3, 9, 2), {"kernel": 3}),
        ((2, 3, 7, 3), {"kernel": 3, "stride": 2}),
        ((1, 3, 4, 5), {"kernel": 5}),
        ((1, 9, 1, 7), {"kernel": (8, 1), "padding": "valid"}),
        ((1, 2, 3, 4), {"kernel": 2, "dilation": 4}),
        ((1, 1, 2, 261), {"kernel": (1, 3)}),
        ((1, 7, 8, 2), {"kernel": 7, "padding": "valid"}),
    ]
    for case, (shape, window) in enumerate(cases):
        x = m.input(shape, zero_point=ZERO_POINTS[(case + 1) % 5])
        m.depthwise(x, **window, **coding(case))
    check_model(m, {"thumb"}, optimize="speed")


def test_dense_layers():
    m = Model()
    for case, (depth, channels) in enumerate([(1, 1), (3, 5), (4, 8), (37, 11), (261, 4), (9, 23)]):
        zero_point = ZERO_POINTS[case % 5]
        near_zero = (max(zero_point - 1, -128), min(zero_point + 1, 127))
        m.dense(m.input((1, depth), zero_point=zero_point), channels, **coding(case + 1))
        x = m.input((1, depth), zero_point=zero_point, within=near_zero)
        m.dense(x, channels, factors=0.004, bias=None)
    check_model(m, {"thumb-dense"})


def test_a_dense_layer_takes_its_input_by_rows():
    m = Model()
    x = m.conv(m.input((2, 24, 5, 1)), 7, (1, 1), activation="relu")
    m.dense(x, 13, depth=24 * 5 * 7)
    content, samples = m.content(), m.samples(3)
    compilation = compile_model(content, TARGET, optimize="ram")

    layers = compilation.schedule.kernels
    assert [k.kernel.name for k in layers if k.node.operator.name == "dot_rows"] == ["thumb-dense"]
    assert_same(run_aligned(compilation.code, samples), micro_outputs(content, samples))


def test_extreme_weights_fill_both_halves_of_a_word():
    m = Model()
    weights = np.array([[127, 127], [-127, -127], [-128, -127], [127, -128]]).repeat(9, axis=0)
    x = m.input((1, 1, 4, 18), zero_point=0)
    m.conv(x, 4, 1, weights=weights.reshape(4, 1, 1, 18), factors=2**-12, bias=None)
    content = m.content()
    samples = [m.rng.choice(np.int8([-128, 127]), (20, 1, 1, 4, 1)).repeat(18, axis=4)]
    compilation = compile_model(content, TARGET, optimize="speed")

    assert kernel_names(compilation) == ["thumb"]
    assert_same(run_aligned(compilation.code, samples), micro_outputs(content, samples))


def test_a_pair_of_weights_that_would_overflow_takes_another_kernel():
    m = Model()
    m.conv(m.input((1, 1, 4, 6)), 3, 1, weights=-128, factors=2**-11)
    check_model(m, {"thumb-dense"})


@pytest.mark.parametrize("activation", [None, "relu"])
def test_every_shift_rounds_as_micro_does(activation):
    m, samples = every_shift(range(1, 22), activation)
    content = m.content()
    compilation = compile_model(content, TARGET, optimize="speed")

    assert "thumb" in kernel_names(compilation)
    assert_same(run_aligned(compilation.code, samples), micro_outputs(content, samples))


def test_scaling_in_c_needs_no_long_multiply():
    """Factors above a half are applied in C, and so are those of squared differences."""
    m = Model()
    x = m.input((1, 4, 4, 2), zero_point=0)
    weights = m.rng.integers(-2, 3, (6, 2, 2, 2))
    m.conv(x, 6, 2, weights=weights, bias=None, factors=[2.7, 1.0, 0.6, 0.5, 0.25, 0.01])
    m.apply("SQUARED_DIFFERENCE", [x, m.input((1, 4, 1, 2))], m.tensor(x.shape, 0.3))
    check_model(m, {"thumb-dense", "unrolled"}, runs=20)

    content, samples = m.content(), m.samples(20)
    code = compile_model(content, TARGET).code
    assert "__aeabi_lmul" not in emulator(code).symbols
    sanitized = run_program(code, samples, [*STRICT_C99, "-D__thumb__"])
    assert_same(sanitized, micro_outputs(content, samples))


@pytest.mark.parametrize("has_formulas", [True, False])
def test_addition_and_subtraction(has_formulas, monkeypatch):
    if not has_formulas:  # Few scales lack a formula, and hardly any under a ReLU.
        monkeypatch.setattr("snugnet.kernels.maps.addition._finest_formula", lambda addition: None)
    m = Model()
    for case, shape in enumerate([(1, 2, 257, 1), (1, 9, 19, 3), (1, 512), (1, 4, 2, 65)]):
        a, b = (m.input(shape, zero_point=ZERO_POINTS[(case + k) % 5]) for k in range(2))
        m.add(a, b, name="Sub" if case == 2 else "Add", scale=0.03, **coding(case))
    check_model(m, {"thumb"})


@pytest.mark.parametrize("kind", ["max", "average"])
def test_pooling(kind):
    m = Model()
    cases = [
        ((1, 4, 5, 3), 3, 1, "same"),
        ((2, 5, 9, 2), (2, 5), 2, "valid"),
        ((1, 3, 3, 1), 2, 2, "same"),
        ((1, 2, 5, 90), (1, 4), 1, "same"),
        ((1, 9, 17, 2), (8, 16), 1, "valid"),
    ]
    for case, (shape, kernel, stride, padding) in enumerate(cases):
        x = m.input(shape)
        m.pool(kind, x, kernel, stride=stride, padding=padding, activation=ACTIVATIONS[case % 4])
    check_model(m, {"thumb"}, runs=12)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_the_reported_stack_is_a_bound(dtype):
    """The compiler's own calls, for soft float and long multiplies, take stack too."""
    m = small_network(dtype)
    compilation = compile_model(m.content(), TARGET)
    runner = emulator(compilation.code)
    run_all(compilation.code.program, m.samples(1), lambda: runner)
    assert 0 < runner.cost.stack_bytes <= summarize(compilation)["stack_bytes"]


def network():
    m = Model()
    x = m.conv(m.input((1, 9, 13, 3)), 15, stride=(2, 1), activation="relu", zero_point=-128)
    x = m.add(x, m.conv(m.depthwise(x, activation="relu6"), 15, 1))
    x = m.pool("average", m.pool("max", x, 2, stride=1), 2)
    m.softmax(m.dense(x, 5, depth=int(np.prod(x.shape))))
    return m


@pytest.mark.sweep
@pytest.mark.parametrize("level", ["-O0", "-O3", "-Os"])
@pytest.mark.parametrize("find", [toolchain.cross_gcc, toolchain.zig])
def test_any_compiler_and_level(find, level):
    m = network()
    content, samples = m.content(), m.samples(3)
    code = compile_model(content, TARGET).code
    compiler = find(code.target) or needs.missing(f"{find.__name__} is not installed")
    assert_same(run_aligned(code, samples, compiler, [level]), micro_outputs(content, samples))


def test_streamed_kernels_read_only_their_own_bytes():
    """Pushed rows keep the wide image from being turned, after which no lean kernel is needed."""
    m = network()
    content, samples = m.content(), m.samples(1)
    compilation = compile_model(content, TARGET, optimize="ram", stream_input=True)
    assert "thumb-lean" in kernel_names(compilation)
    assert_same(run_watched(compilation, samples), micro_outputs(content, samples))
