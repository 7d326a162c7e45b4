"""Models on an OpenCL device: through pyopencl, as a C program, and under Oclgrind."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import snugnet
from snugnet.cli import main
from snugnet.runners.arrays import run_all
from snugnet.support.errors import ToolError
from support import cases, needs
from support.builds import check
from support.gpu import (
    assert_resets,
    compile_gpu,
    every_kernel,
    run_opencl_program,
    run_under_oclgrind,
    stream,
)
from support.models import Model
from support.reference import assert_same, micro_outputs


@pytest.fixture
def opencl():
    needs.package("pyopencl")
    from snugnet.runners import opencl

    try:
        opencl.open_queue()
    except ToolError as error:
        needs.missing(str(error))
    return opencl


def dense_layer():
    m = Model()
    m.dense(m.input((1, 20)), 3)
    return m


def test_every_kind_of_kernel_equals_micro(opencl, dtype):
    m = every_kernel(dtype)
    compilation, samples = compile_gpu(m), m.samples(4)
    runner = opencl.OpenClRunner(compilation.code)

    outputs = run_all(compilation.code.program, samples, lambda: runner)
    assert_same(outputs, micro_outputs(m.content(), samples))
    kinds = {kernel.grid.kind for kernel in compilation.schedule.kernels}
    assert kinds == {"tiled", "depthwise", "elements", "split", "lines"}


def test_a_device_may_allow_fewer_threads(opencl):
    m = Model()
    m.dense(m.conv(m.input((1, 6, 5, 8)), 24), 9, depth=720)
    code, samples = compile_gpu(m).code, m.samples(3)
    runner = opencl.OpenClRunner(code, most_threads=6)
    assert min(launch.threads for launch in code.program.launches) > 6
    assert_same(run_all(code.program, samples, lambda: runner), micro_outputs(m.content(), samples))


@pytest.mark.parametrize(("kind", "threads"), [("int8", 1024), ("float32", 4)])
def test_every_kind_of_kernel_is_clean(kind, threads):
    m = every_kernel(kind)
    samples = m.samples(3)
    outputs = run_under_oclgrind(compile_gpu(m).code, samples, "--max-wgsize", str(threads))
    assert_same(outputs, micro_outputs(m.content(), samples))


@pytest.mark.parametrize(
    ("case", "kind"), [(cases.matrix_products, "float32"), (cases.grouped_convolutions, "int8")]
)
def test_other_products_are_clean(case, kind):
    m = case(kind)
    samples = [array[2:] for array in m.samples(3)]
    assert_same(
        run_under_oclgrind(compile_gpu(m).code, samples), micro_outputs(m.content(), samples)
    )


def test_the_largest_tile_is_right(opencl):
    m = Model("float32")
    m.matmul(m.input((250, 70)), m.input((70, 252)))
    code, (a, b) = compile_gpu(m).code, (array[2] for array in m.samples(3))
    assert code.program.launches[0].blocks == 16
    np.testing.assert_allclose(opencl.OpenClRunner(code).run([a, b])[0], a @ b, atol=1e-4)


class Backwards(snugnet.CustomOperator, tflite="BackwardsOnGpu"):
    def row(self, b, inputs, position, output):
        source = inputs[0].row(*position)
        with b.grid(x=3, channel=2) as (x, channel):
            b.store(output, (2 - x, channel), source[x, channel])


def test_each_thread_has_its_own_scratch():
    m = Model("float32")
    m.apply("CUSTOM:BackwardsOnGpu", [m.input((2, 20, 3, 2))], m.tensor((2, 20, 3, 2)))
    samples = m.samples(3)
    assert_same(run_under_oclgrind(compile_gpu(m).code, samples), [samples[0][:, :, :, ::-1]])


def test_state_is_kept_and_reset(opencl, tmp_path):
    m = stream()
    build, samples = snugnet.compile(m.save(tmp_path / "m.tflite"), target="opencl"), m.samples(5)
    expected = micro_outputs(m.content(), samples)
    assert_same(build.run(*samples), expected)
    build.reset()
    assert_same(build.run(*samples), expected)
    assert_resets(run_opencl_program, compile_gpu(m).code, samples, expected)


def test_the_commands(opencl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    m = dense_layer()
    samples = m.samples(3)
    m.save(tmp_path / "net.tflite")
    np.save("x.npy", samples[0])

    def command(line):
        result = CliRunner().invoke(main, f"{line} --target opencl".split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    command("run net.tflite --input x.npy -o y.npz")
    assert_same(list(np.load("y.npz").values()), micro_outputs(m.content(), samples))
    assert "split" in command("inspect net.tflite")
    assert "timed on" in command("profile net.tflite")


def test_without_a_driver_the_message_says_what_to_install(opencl, tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    m = dense_layer()
    arguments = ["profile", str(m.save(tmp_path / "net.tflite")), "--target", "opencl"]
    done = subprocess.run(
        [sys.executable, "-m", "snugnet", *arguments], capture_output=True, text=True, check=False
    )
    assert done.returncode and "Traceback" not in done.stderr
    assert "pocl-opencl-icd" in done.stderr

    with pytest.raises(AssertionError, match="apt-get install pocl-opencl-icd"):
        run_opencl_program(compile_gpu(m).code, m.samples(2))


def test_a_choice_that_matches_no_device_is_named(opencl, monkeypatch):
    monkeypatch.setenv("PYOPENCL_CTX", "unheard_of")
    with pytest.raises(ToolError, match="matches PYOPENCL_CTX=unheard_of"):
        opencl.open_queue.__wrapped__()


def test_an_error_of_the_driver_is_a_message(opencl):
    code = compile_gpu(dense_layer()).code
    with pytest.raises(ToolError, match=r"preparing the kernels.*INVALID_KERNEL_NAME"):
        opencl.OpenClRunner(replace(code, program=replace(code.program, symbols=("unheard_of",))))


def test_a_kernel_that_does_not_build_shows_the_log(opencl):
    m = dense_layer()
    code = compile_gpu(m).code
    with pytest.raises(ToolError, match="unheard_of"):
        broken = code.program.source.replace("barrier", "unheard_of +")
        opencl.OpenClRunner(replace(code, program=replace(code.program, source=broken)))

    files = {**code.files, "net.c": code.files["net.c"].replace("barrier(", "unheard_of + (")}
    with pytest.raises(AssertionError, match=r"(?s)did not build.*unheard_of"):
        run_opencl_program(replace(code, files=files), m.samples(2))


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("mlperf_resnet_f32.tflite", 12),
        ("mlperf_vww_int8.tflite", 30),
        ("st_mobilenet_v2_035.onnx", 55),
    ],
)
def test_real_models_need_few_kernels(name, most):
    assert (
        snugnet.compile(needs.shared(f"models/{name}"), target="opencl").report["kernels"] <= most
    )


DOT_PRODUCT = """\
#define cl_khr_integer_dot_product 1
#define __opencl_c_integer_dot_product_input_4x8bit_packed 1
#define dot_4x8packed_ss_int stand_in
static int stand_in(uint a, uint b)
{
    const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
    return products.x + products.y + products.z + products.w;
}
"""


@pytest.mark.sweep
def test_int8_products_use_the_dot_product_extension(opencl, tmp_path):
    """Clang has the extension's own declarations, and a stand-in runs its meaning."""
    m = Model("int8")
    m.dense(m.conv(m.input((1, 5, 3, 8)), 12, 3), 7, depth=180)
    code, samples = compile_gpu(m).code, m.samples(2)
    program = replace(code.program, source=DOT_PRODUCT + code.program.source)
    runner = opencl.OpenClRunner(replace(code, program=program))
    assert_same(run_all(program, samples, lambda: runner), micro_outputs(m.content(), samples))

    (tmp_path / "net.cl").write_text(code.program.source)
    options = ["-target", "spir64", "-cl-std=CL2.0", "-include", "opencl-c.h", "-S", "-emit-llvm"]
    compiled = check([needs.program("clang"), *options, "net.cl", "-o", "-"], tmp_path)
    kernels = compiled.split("spir_kernel void")[1:]
    assert sum("call spir_func i32 @_Z20dot_4x8packed_ss_int" in text for text in kernels) == 2
