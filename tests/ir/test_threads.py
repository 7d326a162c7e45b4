"""Blocks, threads and barriers mean the same in the interpreter, on a CPU and on a GPU."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

from ir.harness import arrays, assert_same_arrays, function, interpreted, rebuilt, sanitized
from ir.kernels import KERNELS, blocks, integers, random_kernel, threads, tiled_matmul
from ir.random_programs import random_program
from ir.test_float16 import assert_results, float16_cases, mapping
from snugnet import ir
from snugnet.ir.call_graph import entry_of
from snugnet.support.errors import ToolError
from support import needs
from support.builds import WARNINGS, check
from support.gpu import OCLGRIND_BUILD, OCLGRIND_CHECKS, shim_nvcc

each_kernel = pytest.mark.parametrize("name", KERNELS)
RANDOM_KERNELS = 6 * int(os.environ.get("SNUGNET_RANDOM_BATCHES", "1"))


@pytest.fixture(params=["opencl", pytest.param("cuda", marks=pytest.mark.sweep)])
def gpu(request, monkeypatch):
    if request.param == "opencl":
        needs.package("pyopencl")
    elif not os.environ.get("SNUGNET_TEST_ON_GPU"):
        monkeypatch.setenv("NVCC", shlex.join(shim_nvcc()))
    return request.param


@each_kernel
def test_the_interpreter(name):
    code, arguments, expected = KERNELS[name]()
    ir.interpret(rebuilt(code), *arguments)
    np.testing.assert_array_equal(arguments[-1], expected)


@each_kernel
def test_a_cpu(name):
    code, arguments, expected = KERNELS[name]()
    ir.build(code)(*arguments)
    np.testing.assert_array_equal(arguments[-1], expected)


def test_a_gpu(gpu):
    """All in one function, which is built only once."""
    cases = [write() for write in KERNELS.values()]
    with function("every") as b:
        for code, arguments, _ in cases:
            entry = entry_of(code)
            b.call(
                entry, *(like(b, x, var) for x, var in zip(arguments, entry.explicit, strict=True))
            )

    ir.build(b.result, target=gpu)(*(x for _, arguments, _ in cases for x in arguments))
    for name, (_, arguments, expected) in zip(KERNELS, cases, strict=True):
        np.testing.assert_array_equal(arguments[-1], expected, err_msg=name)


def like(b, argument, parameter):
    if not isinstance(argument, np.ndarray):
        return b.parameter(parameter.name, parameter.type)
    strides = (
        [] if argument.flags.c_contiguous else [x // argument.itemsize for x in argument.strides]
    )
    declare = b.input if parameter.type.readonly else b.output
    return declare(
        parameter.name, argument.dtype, argument.shape, strides=strides, data_alignment=64
    )


def random_kernels():
    cases = [random_kernel(seed) for seed in range(RANDOM_KERNELS)]
    return cases, [interpreted(*case) for case in cases]


@pytest.mark.sweep
def test_random_kernels_on_a_cpu():
    cases, expected = random_kernels()
    for result, wanted, (code, _) in zip(sanitized(cases), expected, cases, strict=True):
        assert_same_arrays(result, wanted, code.name)


@pytest.mark.sweep
def test_random_kernels_on_a_gpu(gpu):
    cases, expected = random_kernels()
    with function() as b:
        for code, arguments in cases:
            b.call(code, *(like(b, *pair) for pair in zip(arguments, code.explicit, strict=True)))
    ir.build(b.result, target=gpu)(*(x for _, arguments in cases for x in arguments))
    for (code, arguments), wanted in zip(cases, expected, strict=True):
        assert_same_arrays(arrays(arguments), wanted, code.name)


@pytest.mark.sweep
def test_random_programs_as_the_work_of_one_thread(gpu):
    """They have every type, operator and frame."""
    given, expected = [], []
    with function() as b:
        for code, arguments in map(random_program, range(100, 100 + RANDOM_KERNELS // 2)):
            with suppress(ir.IRError):  # A few overflow.
                expected += interpreted(code, arguments)
                given += arguments
                own = [like(b, *pair) for pair in zip(arguments, code.explicit, strict=True)]
                with threads(b, 1):
                    b.call(code, *own)
    ir.build(b.result, target=gpu)(*given)
    assert expected
    assert_same_arrays(arrays(given), expected)


@pytest.mark.sweep
def test_float16_on_a_gpu(gpu):
    cases = list(float16_cases())
    code, arguments = mapping(cases, lambda b, n: b.parallel("i", n))
    for loop in [node for node in ir.walk(code) if isinstance(node, ir.nodes.For)]:
        code = ir.bind(code, loop, "blockIdx.x")
    ir.build(code, target=gpu)(*arguments)
    assert_results(cases, arguments)


def test_one_build_takes_any_sizes_and_layouts(gpu):
    n = ir.var("n")
    with function("add") as b:
        x = b.input("x", "int32", [n])
        y = b.output("y", "int32", [n], strides=[ir.var("step")], offset_factor=1)
        with b.assert_(n != 13, "thirteen is refused"), blocks(b, n) as i:
            b.store(y, i, y[i] + x[i])
    add, whole = ir.build(b.result, target=gpu), np.arange(10, dtype="int32")

    add(np.full(3, 100, "int32"), whole[7:1:-2])
    assert whole.tolist() == [0, 1, 2, 103, 4, 105, 6, 107, 8, 9]
    add(whole[:2], whole[:2])
    add(whole[:0], whole[:0])
    assert whole[:3].tolist() == [0, 2, 2]
    with pytest.raises(ir.IRError, match="'x' and 'y' overlap"):
        add(whole[1:4], whole[:3])
    with pytest.raises(ir.IRError, match=r"test_threads.py:\d+: thirteen is refused"):
        add(integers(13), integers(13))


def test_a_module_on_a_gpu(tmp_path):
    needs.package("pyopencl")
    module, arguments, expected = KERNELS["functions_that_call_each_other"]()
    built = ir.build(module, target="opencl")
    built(*arguments)
    np.testing.assert_array_equal(arguments[-1], expected)
    assert [path.name for path in built.save(tmp_path)] == ["twice.h", "twice.cl", "twice.c"]
    assert built["flip"].source.count("__kernel") == 1
    with pytest.raises(ir.IRError, match="'s' of 'load' must be a number, or lie in global memory"):
        built["load"]


def test_a_missing_barrier_is_a_race():
    code, arguments, _ = KERNELS["ragged_matmul"]()
    barriers = [node for node in ir.walk(code) if isinstance(node, ir.nodes.Barrier)]
    for barrier, fault in zip(barriers, ("has not been written", "both touch it"), strict=True):
        broken = ir.rewrite(code, lambda node, barrier=barrier: [] if node is barrier else None)
        with pytest.raises(ir.IRError, match=fault):
            ir.interpret(broken, *arguments)


def test_too_many_blocks_are_refused_at_the_call():
    with function() as b:
        y = b.output("y", "int8", [n := ir.var("n")])
        with blocks(b, n, "y") as i:
            b.store(y, i, 1)
    with pytest.raises(ir.IRError, match=r"65,536 blocks on blockIdx.y, but cuda allows 65,535"):
        ir.build(b.result, target="cuda")(np.zeros(2**16, "int8"))


def test_an_opencl_kernel_tells_the_driver_what_a_gpu_needs_to_know():
    source = ir.build(tiled_matmul(32), target="opencl").source
    assert "reqd_work_group_size(32, 32, 1)" in source
    assert source.count("__local ") == source.count("__local __attribute__((aligned(16)))") == 2


@pytest.mark.sweep
def test_a_block_beyond_the_device_is_named():
    needs.package("pyopencl")
    command = [sys.executable, needs.ROOT / "examples" / "tiled_matmul.py", "opencl"]
    small = os.environ | {"POCL_MAX_WORK_GROUP_SIZE": "32"}
    errors = subprocess.run(command, env=small, capture_output=True, text=True, check=False).stderr
    assert "a block has [16, 16, 1] threads" in errors and "32 in all" in errors


@pytest.mark.sweep
def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setenv("NVCC", shlex.join(shim_nvcc()))
    monkeypatch.setenv("SHIM_HAS_NO_DEVICE", "1")
    code, arguments, _ = KERNELS["ragged_matmul"]()
    with pytest.raises(ToolError, match="nvidia-driver"):
        ir.build(code, target="cuda")(*arguments)


# What is saved

OPENCL_MAIN = """\
#include <stdio.h>
#include "matmul.h"
#include "total.h"
#include "rotate.h"

static cl_context context;
static cl_command_queue queue;

static cl_mem upload(void *values, size_t bytes)
{
    return clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, values, NULL);
}

int main(void)
{
    enum { M = 19, K = 21, N = 18 };
    static float a[M * K], b[K * N], c[M * N];
    static int x[99], sum;
    for (int i = 0; i < M * K; i++) a[i] = (float)(i % 7);
    for (int i = 0; i < K * N; i++) b[i] = (float)(i % 5);
    for (int i = 0; i < 99; i++) x[i] = i;

    cl_platform_id platform;
    cl_device_id device;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, 0, NULL);

    cl_mem product = upload(c, sizeof c), terms = upload(x, sizeof x), total = upload(&sum, 4);
    if (matmul_run(upload(a, sizeof a), upload(b, sizeof b), product, M, K, N, queue)) return 1;
    if (total_run(terms, total, 9, queue) || total_run(terms, total, 99, queue)) return 2;
    if (total_run(terms, total, 0, queue) != 1 || rotate_run(terms, queue)) return 3;

    clEnqueueReadBuffer(queue, product, CL_TRUE, 0, sizeof c, c, 0, NULL, NULL);
    clEnqueueReadBuffer(queue, total, CL_TRUE, 0, sizeof sum, &sum, 0, NULL, NULL);
    printf("%s\\n%d\\n", total_error(), sum);
    for (int i = 0; i < M * N; i++) printf("%g\\n", c[i]);
    return 0;
}
"""


def under_oclgrind(folder, matmul):
    """What the program prints, and what Oclgrind finds."""
    needs.header("CL/cl.h")
    others = (
        KERNELS[name]()[0] for name in ("sum_in_two_launches", "loops_that_wait_by_themselves")
    )
    paths = [path for f in (matmul, *others) for path in ir.build(f, target="opencl").save(folder)]
    (folder / "main.c").write_text(OPENCL_MAIN)
    sources = [path for path in paths if path.suffix == ".c"]
    check(["cc", "-std=c99", "-pedantic", *WARNINGS, "main.c", *sources, "-lOpenCL"], folder)
    options = [*OCLGRIND_CHECKS, *OCLGRIND_BUILD, "--log", "log"]
    printed = check([needs.program("oclgrind"), *options, "./a.out"], folder)
    return printed.splitlines(), (folder / "log").read_text()


def test_the_tiled_product_is_right_and_clean_under_oclgrind(tmp_path):
    (failure, total, *product), findings = under_oclgrind(tmp_path, tiled_matmul())
    assert findings == ""
    assert (failure, int(total)) == ("there is nothing to add", sum(range(9)) + sum(range(99)))
    a, b = np.arange(19 * 21).reshape(19, 21) % 7, np.arange(21 * 18).reshape(21, 18) % 5
    assert list(map(float, product)) == (a @ b).ravel().tolist()


@pytest.mark.sweep
def test_oclgrind_would_see_a_missing_barrier(tmp_path):
    racy = ir.rewrite(
        tiled_matmul(), lambda node: [] if isinstance(node, ir.nodes.Barrier) else None
    )
    assert "data race at local memory" in under_oclgrind(tmp_path, racy)[1]


@pytest.mark.sweep
@pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc is not installed")
def test_nvcc_builds_them_without_warnings(tmp_path):
    with function("others") as b:
        for code, arguments, _ in (write() for write in KERNELS.values()):
            entry = entry_of(code)
            b.call(entry, *(like(b, *pair) for pair in zip(arguments, entry.explicit, strict=True)))
    for code in (tiled_matmul(), b.result):
        _, source = ir.build(code, target="cuda").save(tmp_path)
        check(["nvcc", "-Werror", "all-warnings", "-c", source], tmp_path)
        assert source.with_suffix(".o").exists()


@pytest.mark.sweep
def test_the_example(tmp_path):
    needs.package("pyopencl")
    printed = check([sys.executable, needs.ROOT / "examples" / "tiled_matmul.py"], tmp_path)
    assert "opencl: matches NumPy" in printed
