"""One trial: compile a specimen in some setup, run it, and compare every output."""

import re
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

import snugnet
from fuzz.guards import Guards
from fuzz.hops import WholeWindows, can_slide, tolerance_along
from fuzz.program import ProgramRunner
from fuzz.toolchains import EMULATED, SANITIZERS
from snugnet.codegen.program import RunError
from snugnet.importers import import_model
from snugnet.ops.elementwise.quantize import dequantized, quantized
from snugnet.ops.integer_ends import with_integer_ends
from snugnet.options import Options
from snugnet.pipeline import compile_graph
from snugnet.runners.own_pools import with_steps
from snugnet.targets.host import host_target
from snugnet.targets.host.cpu import CPUS
from snugnet.targets.names import GPU_TARGETS
from snugnet.targets.registry import find_target
from support import needs
from support.builds import (
    WARNINGS,
    check,
    dear_flash,
    decoding_small_layers,
    eager_to_share,
    looking_ahead_in_short_sequences,
    sharing_small_layers,
    steps_of,
)
from support.gpu import run_cuda_program, run_under_oclgrind
from support.rewrites import rewriting_at_random
from support.sdks import build_example
from support.steps import repeat_in_steps

_FLAGS = [*WARNINGS, "-Wvla"]


@looking_ahead_in_short_sequences()
@sharing_small_layers()
@decoding_small_layers()
def try_specimen(specimen, setup):
    """Raises whatever goes wrong. Gives the setup that ran, which is another after a refusal."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"net{specimen.suffix}")
        path.write_bytes(specimen.content)
        graph = import_model(path).require_graph()
        wholes = WholeWindows(graph) if setup.hop and can_slide(graph) else None
        is_emulated = setup.toolchain.name in EMULATED or setup.target in GPU_TARGETS
        setup = replace(setup, hop=wholes and wholes.hop_near(setup.hop, is_emulated))
        ends = with_integer_ends(graph).graph
        converts = not setup.hop and any(end.quantization for end in (*ends.inputs, *ends.outputs))
        with (
            _rewriting(setup),
            dear_flash() if setup.flash_is_dear else nullcontext(),
            steps_of(setup.step_cycles) if setup.step_cycles else nullcontext(),
        ):
            setup, compilation = _compiled(
                graph, replace(setup, integer_io=setup.integer_io and converts)
            )
        if setup.saves:
            _save(compilation, folder)
        if setup.package:
            _save_package(compilation, setup.package, Path(folder))

    samples, expected, tolerances = specimen.samples, specimen.expected, specimen.tolerances
    if wholes:
        _compare_all(wholes.outputs(*samples), expected, tolerances)
        hops, expected = wholes.along(compilation.signal, *samples)
        samples, tolerances = [hops], list(map(tolerance_along, expected, tolerances))

    program, ties_to_even = compilation.code.program, specimen.suffix == ".onnx"
    samples = [
        quantized(x, end, ties_to_even=ties_to_even)
        if x.dtype.kind == "f" and not end.is_float
        else x
        for x, end in zip(samples, program.inputs, strict=True)
    ]
    if setup.target in GPU_TARGETS:
        run = run_cuda_program if setup.target == "cuda" else run_under_oclgrind
        outputs = run(compilation.code, samples)
    else:
        code = with_steps(compilation.code) if setup.step_cycles else compilation.code
        outputs = _run_between_guards(code, samples, setup.toolchain)
    outputs = [
        dequantized(y, end) if own.is_float and not end.is_float else y
        for y, end, own in zip(outputs, program.outputs, graph.outputs, strict=True)
    ]
    _compare_all(outputs, expected, tolerances)
    return setup


def _save(compilation, folder):
    """A CPU's files include the program of `--serial`, which must build for any interface."""
    is_cpu = not compilation.code.target.gpu_dialect
    options = replace(compilation.options, serial=is_cpu)
    snugnet.Build(replace(compilation, options=options)).save(folder)
    if is_cpu:
        check(["cc", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "net-serial.c"], folder)


def _save_package(compilation, package, folder):
    """Recording a self-test would take a second build, so macros stand in for it."""
    options = replace(compilation.options, package=package)
    snugnet.Build(replace(compilation, options=options)).save(folder)

    stand_ins = ["-Dnet_self_test()=0", "-Dnet_self_test_in(pools)=0"]
    build_example(package, folder, folder / "mocks", "-fsyntax-only", *stand_ins)


def _rewriting(setup):
    if setup.rewrites is None:
        return nullcontext()
    return rewriting_at_random(setup.rewrites, turns=setup.rewrites % 2 and not setup.stream_input)


def _compiled(graph, setup):
    if setup.target in GPU_TARGETS:
        try:
            options = Options(hop=setup.hop, integer_io=setup.integer_io)
            return setup, compile_graph(graph, find_target(setup.target), "net", options)
        except snugnet.UnsupportedError as refusal:
            reasons = str(refusal).splitlines()[1:]
            assert reasons and all("branches and loops" in line for line in reasons), refusal
            return _compiled(graph, replace(setup, target="generic"))

    cpu = next((cpu for cpu in CPUS if cpu.name == setup.cpu), None)
    if setup.target == "host":
        target = host_target(cpu, setup.threads)
    else:
        target = eager_to_share(setup.target) if setup.threads > 1 else find_target(setup.target)
    options = Options(
        setup.optimize,
        setup.ram,
        setup.keep_inputs,
        setup.stream_input,
        board=setup.board,
        hop=setup.hop,
        integer_io=setup.integer_io,
    )
    try:
        compilation = compile_graph(graph, target, "net", options)
    except snugnet.DoesNotFitError as refusal:
        need = re.search(r"--ram (\d+)", str(refusal))
        assert need and int(need[1]) > setup.ram, refusal
        setup = replace(setup, ram=int(need[1]))
        compilation = compile_graph(graph, target, "net", replace(options, ram=setup.ram))
    if setup.flash_saved:
        flash = int(compilation.flash_bytes * (1 - setup.flash_saved))
        compilation = compile_graph(graph, target, "net", replace(compilation.options, flash=flash))

    for array in compilation.code.program.pools:
        limit = array.pool and array.pool.size_bytes
        assert limit is None or array.used_bytes <= limit, f"{array.name} is over its size"
    return setup, compilation


def _run_between_guards(code, samples, toolchain):
    guards, runs = Guards(code), []
    with _runner(guards, toolchain) as runner:
        guards.soil(runner)
        if code.program.pushed:
            _push_before_the_reset(guards, runner)
        runner.reset()
        for inputs in zip(*samples, strict=True):
            guards.lend(runner)
            runs.append(runner.run(list(map(np.asarray, inputs))))
            guards.check(runner)

            for number, array in enumerate(inputs if code.program.keeps_inputs else ()):
                left = runner.read(runner.call(f"input_{number}"), array.nbytes)
                assert left == array.tobytes(), f"input {number} was not kept"
        if code.program.signal:
            _start_over(runner, samples[0], runs)
        if code.program.links_steps:
            repeat_in_steps(runner, samples, runs, lambda: guards.lend(runner))
            guards.check(runner)
    return [np.stack(output) for output in zip(*runs, strict=True)]


def _start_over(runner, hops, runs):
    """After a reset the same hops give the same bytes, whatever was kept and in whichever phase."""
    runner.reset()
    for number, hop in enumerate(hops[: len(hops) // 2]):
        again, first = ([x.tobytes() for x in run] for run in (runner.run([hop]), runs[number]))
        assert again == first, f"hop {number} gives other outputs after a reset"


def _push_before_the_reset(guards, runner):
    runner.write(runner.call("input_0_row"), bytes(runner.code.program.pushed.row_bytes))
    assert runner.call("push") & 0xFF == RunError.NOT_RESET
    guards.check(runner)


def _runner(guards, toolchain):
    code, flags = guards.code, [*_FLAGS, *toolchain.flags]
    functions = [*code.program.entries, *(pool.function for pool in guards.pools)]

    if emulation := EMULATED.get(toolchain.name):
        compiler = emulation.compiler(code.target) or needs.missing(f"no {toolchain.name}")
        kept = [f"-Wl,-u,{code.name}_{function}" for function in functions]
        return nullcontext(resolve_name(emulation.runner)(code, compiler, [*flags, *kept]))
    poisons = ["-DPOISONS"] if SANITIZERS[0] in flags else []
    return ProgramRunner(code, toolchain.name, [*flags, *poisons], functions)


def _compare_all(outputs, expected, tolerances):
    for number, compared in enumerate(zip(outputs, expected, tolerances, strict=True)):
        _compare(number, *compared)


def _compare(number, actual, expected, tolerance):
    forms = [(array.dtype, array.shape) for array in (actual, expected)]
    assert forms[0] == forms[1], f"output {number} is {forms[0]}, not {forms[1]}"

    # Doubles hold the difference of two int64 too coarsely to tell that it is zero.
    with np.errstate(invalid="ignore"):
        distance = np.abs(actual.astype(float) - expected)
    is_close = (distance <= tolerance) & (np.asarray(tolerance) > 0)
    is_right = (actual == expected) | is_close | (np.isnan(actual) & np.isnan(expected))
    if not is_right.all():
        first = tuple(map(int, np.argwhere(~is_right)[0]))
        raise AssertionError(
            f"output {number} is wrong in {np.sum(~is_right)} of {is_right.size} elements, by up "
            f"to {distance.max():.3g} where {np.max(tolerance):.3g} is allowed: "
            f"at {first} it is {actual[first]}, not {expected[first]}"
        )
