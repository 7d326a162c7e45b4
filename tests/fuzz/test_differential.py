"""Seeded trials of the differential fuzzer, and checks that it can tell right from wrong."""

import re
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest

from fuzz.setups import Setup
from fuzz.shrinking import shrunk
from fuzz.toolchains import SANITIZERS, Toolchain
from snugnet.importers.tflite.control import CONTROL_OPERATORS
from snugnet.importers.tflite.rules import RULES
from support import needs

COUNTS = {"tflite": (13, 70), "onnx": (13, 70), "signal": (1, 10)}
"""How many graphs of each generator are always tried, and how many in a sweep."""
TRIALS = [
    pytest.param(name, seed, marks=[pytest.mark.sweep] * (seed >= always))
    for name, (always, in_all) in COUNTS.items()
    for seed in range(in_all)
]


@pytest.fixture
def fuzzer():
    for package in ("tflite_micro", "ai_edge_litert", "onnxruntime", "ziglang"):
        needs.package(package)
    return needs.package("fuzz.differential")


@pytest.mark.parametrize(("file_format", "seed"), TRIALS)
def test_a_random_graph_equals_its_reference(fuzzer, file_format, seed):
    specimen, setup = fuzzer.drawn(file_format, seed)
    if setup.toolchain.name == "riscv32":  # Zig takes a minute to build its C library.
        setup = replace(setup, toolchain=replace(setup.toolchain, name="riscv64"))
    for program in setup.programs:
        needs.program(program)
    fuzzer.try_specimen(specimen, setup)


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_there_is_a_step_for_every_tflite_operator(fuzzer, monkeypatch):
    """Compressed constants take metadata, which `test_weights.py` writes."""
    graphs = needs.package("fuzz.tflite_graphs")

    def without_references(operator):
        for value in operator.outputs:
            value.runs = np.ones((graphs.records.RUNS, *value.shape), value.dtype)

    for module in (graphs.drawing, graphs.control):
        monkeypatch.setattr(module, "evaluate", without_references)
    monkeypatch.setattr(graphs, "MOST_ELEMENTS", 400)

    unused = {*RULES, *CONTROL_OPERATORS, "READ_VARIABLE"} - {"CUSTOM:TFLM_DECODE"}
    for seed, function in zip(range(20_000), cycle(graphs.STEPS)):
        graphs.begin(drawing := graphs.Drawing(seed), function)
        if not (unused := unused - {operator.name for operator in drawing.operators}):
            break
    assert not unused


def test_a_failure_shrinks_to_its_cause(fuzzer):
    specimens = (fuzzer.drawn("tflite", seed)[0] for seed in range(100))
    large = next(s for s in specimens if len(s.operators) > 7 and "CONV_2D" in s.operators[2:])
    setup = Setup("cortex-m4", optimize="ram", ram=999, keep_inputs=True)

    def fails(specimen, setup):
        return "CONV_2D" in specimen.operators and setup.optimize == "ram"

    small, plain = shrunk(large, setup, fails)
    assert (small.operators, plain) == (["CONV_2D"], Setup(optimize="ram"))
    assert fuzzer.failure_of(small, plain) is None


@pytest.mark.parametrize(
    ("statement", "setup", "complaint"),
    [
        ("POOL[size] = 1;", Setup(), "wrote after its pool"),
        ("POOL[-1] = 1;", Setup(), "wrote before its pool"),
        ("if (POOL[size] == 1) return 0;", Setup(toolchain=Toolchain("gcc", SANITIZERS)), "poison"),
        (
            "*(volatile uint32_t *)(POOL + size % 2 * 2 + 1) |= 0;",
            Setup("cortex-m0plus", toolchain=Toolchain("arm-gcc", ("-O0",))),
            "stopped on a fault",
        ),
        (
            "*(volatile uint32_t *)(POOL + size % 2 * 2 + 1) |= 0;",
            Setup("rv32imc", toolchain=Toolchain("riscv-gcc", ("-O0",))),
            "are misaligned",
        ),
        (
            '__asm__ volatile("sw zero, -4(sp)");',
            Setup("rv32imc", toolchain=Toolchain("riscv-gcc", ("-O0",))),
            "is used with the stack at",
        ),
    ],
)
def test_stray_accesses_are_seen(fuzzer, monkeypatch, statement, setup, complaint):
    """The statement is put at the start of `net_run`."""
    trial = needs.package("fuzz.trial")
    for program in setup.programs:
        needs.program(program)

    def tampered(*arguments):
        compilation = compile_graph(*arguments)
        code = compilation.code
        start = f"volatile int size = sizeof net_workspace; (void)size; {statement}"
        start = start.replace("POOL", "((volatile uint8_t *)net_workspace + size - size)")
        text = re.sub(r"(int net_run\(void\)\s*\{)", rf"\1 {start}", code.files["net.c"])
        return replace(compilation, code=replace(code, files={**code.files, "net.c": text}))

    compile_graph = trial.compile_graph
    monkeypatch.setattr(trial, "compile_graph", tampered)
    assert complaint in str(fuzzer.failure_of(fuzzer.drawn("tflite", 0)[0], setup))
