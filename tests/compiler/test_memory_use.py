"""The memory that a build reports is the memory that it takes."""

import re

import pytest

from snugnet.report.summary import summarize
from snugnet.runners import toolchain
from snugnet.runners.arrays import run_all
from support import cases, needs
from support.builds import PORTABLE, check, compile_model, emulator
from support.models import Model, small_network


def test_a_chain_reaches_the_sum_of_its_live_tensors():
    m = Model()
    x = m.depthwise(m.conv(m.input((1, 24, 24, 3)), 8, stride=2))
    m.depthwise(m.conv(x, 16, 1), stride=2)
    program = compile_model(m.content(), PORTABLE, optimize="speed").code.program
    assert program.ram_bytes <= 12 * 12 * (8 + 16)


@pytest.mark.sweep
@pytest.mark.parametrize("case", [small_network, cases.convolutions, cases.pools])
@pytest.mark.parametrize("find", [toolchain.cross_gcc, toolchain.zig])
def test_the_linked_image_agrees_with_the_report(find, case, dtype):
    model = case(dtype)
    compilation = compile_model(model.content(), "cortex-m4")
    code, report = compilation.code, summarize(compilation)
    runner = emulator(code, find(code.target) or needs.missing(f"{find.__name__} is not installed"))
    run_all(code.program, model.samples(1), lambda: runner)

    # The C library's exponential brings its errno.
    library_bytes = 128 if dtype == "float32" and case is small_network else 0
    assert 0 <= runner.cost.static_ram_bytes - report["ram_bytes"] <= library_bytes
    assert 0 < runner.cost.stack_bytes <= report["stack_bytes"]
    assert runner.cost.flash_bytes > report["constant_bytes"]


@pytest.mark.parametrize("target", ["generic", "host"])
def test_pools_are_arrays_of_the_reported_size_and_nothing_else_is_needed(target):
    compilation = compile_model(small_network().content(), target)
    code, report = compilation.code, summarize(compilation)
    with toolchain.source_folder(code) as folder:
        flags = ["-O2", *code.target.platform.flags, "-fno-stack-protector", "-fstack-usage", "-c"]
        check([needs.program("gcc"), *flags, *toolchain.source_names(code)], folder)
        symbols = check([needs.program("nm"), "-S", "net.o", "net-constants.o"], folder)
        symbols = symbols.replace(f"_{code.build_id}", "")
        frames = re.findall(r"(\w+)[.\w]*\t(\d+)\t", (folder / "net.su").read_text())

    sizes = {name: int(size, 16) for size, name in re.findall(r" (\w+) [bR] net_(\w+)", symbols)}
    assert sizes == {pool["name"]: pool["used_bytes"] for pool in report["pools"]}
    assert set(re.findall(r" U (\w+)", symbols)) <= {"net_constants", "memcpy", "memmove", "memset"}

    deepest = max(int(size) for name, size in frames if name != "net_run")
    assert int(dict(frames)["net_run"]) + deepest <= report["stack_bytes"]


@pytest.mark.sweep
@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_kernels_take_no_more_scratch_than_they_declare(target, dtype, optimize):
    schedule = compile_model(
        cases.convolutions(dtype).content(), target, optimize=optimize
    ).schedule
    for layer, kernel in schedule.kernels.items():
        rows = max(step.count for step in schedule.steps if step.layer == layer)
        assert kernel.scratch_bytes <= layer.kernel.scratch_bytes(rows)
