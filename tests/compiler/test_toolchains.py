"""The generated C builds without a warning, and is right, however users build it."""

import itertools
import platform
import re
from functools import cache
from graphlib import TopologicalSorter

import numpy as np
import pytest

from fuzz.toolchains import PROGRAMS, Toolchain
from snugnet.runners import toolchain
from snugnet.runners.arrays import run_all
from snugnet.targets.host import host_target
from snugnet.targets.host.cpu import CPUS
from support import cases, needs
from support.builds import (
    SANITIZERS,
    STRICT_C99,
    WARNINGS,
    check,
    compile_model,
    emulator,
    run_program,
)
from support.models import Model, small_network
from support.reference import assert_same, micro_outputs

TUNED_CASES = [cases.convolutions, cases.depthwise_convolutions, cases.dense_layers]
LEVELS = ["-O0", "-O3", "-Os"]
"""Other tests build at -O2, and the fuzzer's at every level."""
UNDEFINED_TRAPS = ["-fsanitize=undefined", "-fsanitize-trap=all"]
CPU_BY_NAME = {cpu.name: cpu for cpu in CPUS}

# SIMDe implements each x86 intrinsic in plain C. It stands in for a CPU that has them all.
SIMDE_AS_IMMINTRIN = """
#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#define __asm__(...)

/* Some releases misdeclare the first and lack the second. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#ifndef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32(a) _mm512_inserti64x4(_mm512_castsi256_si512( \\
    _mm256_cvtepi8_epi32(a)), _mm256_cvtepi8_epi32(_mm_srli_si128(a, 8)), 1)
#endif

/* They lack these conversions too, and do not fuse a multiply-add. */
typedef int words __attribute__((vector_size(64)));
typedef float reals __attribute__((vector_size(64)));
#undef _mm512_cvtepi32_ps
#undef _mm512_cvttps_epi32
#undef _mm512_fmadd_ps
#undef _mm256_fmadd_ps
#undef _mm_fmadd_ps
#define _mm512_cvtepi32_ps(a) ((__m512)__builtin_convertvector((words)(a), reals))
#define _mm512_cvttps_epi32(a) ((__m512i)__builtin_convertvector((reals)(a), words))
#define _mm_fmadd_ps(a, b, c) ({ \\
    __auto_type fused = (c); \\
    for (unsigned i = 0; i < sizeof fused / 4; i++) \\
        fused[i] = __builtin_fmaf((a)[i], (b)[i], fused[i]); \\
    fused; })
#define _mm256_fmadd_ps _mm_fmadd_ps
#define _mm512_fmadd_ps _mm_fmadd_ps
""" + "".join(
    # And some forms with a mask, which here has to be whole.
    f"#undef _mm512_maskz_{name}\n#define _mm512_maskz_{name}(mask, ...) "
    f'({{ _Static_assert(mask == {mask}, ""); _mm512_{name}(__VA_ARGS__); }})\n'
    for name, mask in [
        *((name, 0xFFFF) for name in ("cvtepi8_epi32", "cvtepi32_ps", "cvttps_epi32")),
        ("srli_epi64", 0xFF),
    ]
)


def prepared(model, target):
    content, samples = model.content(), model.samples(4)
    return compile_model(content, target).code, samples, micro_outputs(content, samples)


def host_sampler(dtype="int8"):
    """Every host intrinsic. The added layers take Winograd's kernel, and integers to scale."""
    m = cases.vector_sampler(dtype)
    x = m.input((1, 3, 4, 32))
    m.conv(x, 16, (1, 3))
    m.conv(x, 16, 1, factors=[1e-8, 1e-3] * 8, bias=[5 * 10**7, 0] * 8)
    return m


@cache
def network(dtype, target):
    return prepared(small_network(dtype), target)


@pytest.mark.sweep
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("find", [toolchain.cross_gcc, toolchain.zig])
@pytest.mark.parametrize(
    ("dtype", "core"), [("int8", "cortex-m4"), ("float32", "cortex-m4"), ("int8", "cortex-m55")]
)
def test_cortex_m_compilers_and_levels(dtype, core, find, level):
    code, samples, expected = network(dtype, core)
    compiler = find(code.target) or needs.missing(f"{find.__name__} is not installed")
    runner = emulator(code, compiler, [level, "-fno-omit-frame-pointer"])
    assert_same(run_all(code.program, samples, lambda: runner), expected)


@pytest.mark.sweep
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_host_compilers_and_levels(compiler, level):
    code, samples, expected = network("int8", "host")
    flags = [level, *code.target.platform.flags]
    assert_same(run_program(code, samples, flags, [needs.program(compiler)]), expected)


@pytest.mark.parametrize(
    ("dtype", "core", "cpu", "abi", "instruction", "is_used"),
    [
        ("int8", "cortex-m4", "cortex-m4+nofp", "soft", "smlad", True),
        ("int8", "cortex-m4", "cortex-m33+nodsp", "soft", "smlad", False),
        ("int8", "cortex-m4", "cortex-m0plus", "soft", "smlad", False),
        ("int8", "cortex-m0plus", "cortex-m23", "soft", "ldmia r0!", True),
        ("int8", "cortex-m0plus", "cortex-m4", "soft", "ldmia r0!", True),
        ("int8", "cortex-m55", "cortex-m55+nofp", "softfp", "vmladav", True),
        ("int8", "cortex-m55", "cortex-m55+nomve", "hard", "vmladav", False),
        ("int8", "cortex-m55", "cortex-m55", "soft", "vmladav", False),
        ("float32", "cortex-m55", "cortex-m55+nomve.fp", "hard", "vfma.f32 q", False),
    ],
)
def test_assembly_is_built_only_for_cores_that_have_it(dtype, core, cpu, abi, instruction, is_used):
    """The assembler rejects any instruction that the core lacks."""
    code, _, _ = network(dtype, core)
    assert instruction in code.files["net.c"]
    flags = ["-mthumb", f"-mcpu={cpu}", f"-mfloat-abi={abi}", "-save-temps", *WARNINGS]
    with toolchain.source_folder(code) as folder:
        check([needs.program("arm-none-eabi-gcc"), *flags, "-c", "net.c"], folder)
        assert (instruction in (folder / "net.s").read_text()) == is_used


def test_kernels_are_opaque_to_gcc():
    """Given a kernel's arguments, GCC 12 may address it from null, and then take it for pure."""
    code, _, _ = network("int8", "cortex-m4")
    with toolchain.source_folder(code) as folder:
        command = [
            needs.program("arm-none-eabi-gcc"),
            *code.target.platform.flags,
            "-O3",
            "-S",
            "net.c",
        ]
        assembly = check([*command, "-o-"], folder)
    assert re.search(r"^net_conv_\w+:", assembly, re.MULTILINE) and ".constprop" not in assembly


@pytest.mark.sweep
@pytest.mark.parametrize("case", [*TUNED_CASES, *cases.INTEGER_EDGES])
def test_cortex_m_assembly_has_an_equal_portable_definition(case):
    code, samples, expected = prepared(case(), "cortex-m4")
    assert_same(run_program(code, samples, STRICT_C99), expected)


@pytest.mark.sweep
@pytest.mark.parametrize("command", [["clang"], ["g++", "-x", "c++", "-std=c++17"]], ids=str)
def test_other_compilers(command, target, dtype):
    needs.program(command[0])
    code, samples, expected = network(dtype, target)
    flags = ["-O2", *([] if code.target.platform.toolchain else code.target.platform.flags)]
    assert_same(run_program(code, samples, flags, command), expected)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("riscv64", "-std=c99 -pedantic -O2"),
        ("i686", "-std=c99 -pedantic -Os -funsigned-char"),
        ("aarch64", "-std=c99 -pedantic -O1 -fsigned-char"),
        ("gcc", "-std=c99 -pedantic -O3 -flto"),
        ("clang++", "-pedantic -O2 -flto -fuse-ld=lld"),
    ],
)
def test_generic_code_on_other_machines_and_with_link_time_optimization(name, flags, dtype):
    for program in Toolchain(name, tuple(flags.split())).programs:
        needs.program(program)
    code, samples, expected = network(dtype, "generic")
    assert_same(run_program(code, samples, flags.split(), *PROGRAMS[name]), expected)


def test_the_code_has_no_allocator_no_recursion_and_frames_of_a_fixed_size(target, dtype):
    code, _, _ = network(dtype, target)
    compiler = needs.program("arm-none-eabi-gcc" if code.target.platform.toolchain else "gcc")
    flags = [*code.target.platform.flags, *WARNINGS, "-Wvla", "-Walloca", "-fcallgraph-info"]
    with toolchain.source_folder(code) as folder:
        check([compiler, *flags, "-O0", "-S", "net.c"], folder)
        graph = (folder / "net.ci").read_text()

    order = TopologicalSorter()
    calls = re.findall(r'sourcename: "(\S+)" targetname: "(\S+)"', graph)
    for caller, callee in calls:
        order.add(caller, callee)
    assert "net_run" in order.static_order()  # It raises an error on a cycle.
    foreign = {callee for _, callee in calls if "net_" not in callee}
    assert foreign <= {"memcpy", "memmove", "memset", "expf", "fmaf"}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "compiler", "sanitizers"),
    [
        ("AVX-VNNI", "gcc", SANITIZERS),
        ("NEON with dot product", "clang", UNDEFINED_TRAPS),
        ("plain 128-bit vectors", "clang", UNDEFINED_TRAPS),
    ],
)
def test_host_code_for_any_cpu_is_right_without_its_instructions(name, compiler, sanitizers):
    """One CPU for each kind of dot product. Traps build four times as fast as GCC's sanitizers."""
    code, samples, expected = prepared(host_sampler(), host_target(CPU_BY_NAME[name]))
    actual = run_program(code, samples, [*sanitizers, "-O0"], [needs.program(compiler)])
    assert_same(actual, expected)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "flag"),
    [("NEON", "-march=armv8-a"), ("NEON with dot product", "-march=armv8.2-a+dotprod")],
)
def test_neon_under_qemu(name, flag, dtype):
    compiler, qemu = needs.program("aarch64-linux-gnu-gcc"), needs.program("qemu-aarch64")
    code, samples, expected = prepared(host_sampler(dtype), host_target(CPU_BY_NAME[name]))
    assert_same(run_program(code, samples, ["-O2", flag, "-static"], [compiler], [qemu]), expected)


@pytest.mark.parametrize("machine", ["gcc", "aarch64"])
def test_vectors_treat_nan_and_signed_zeros_as_scalars_do(machine):
    m = Model("float32")
    x = m.input((1, 1, 3, 19))
    m.mean(x, [2], name="REDUCE_MAX")
    m.add(x, x, activation="relu6")
    columns = np.array(list(itertools.product([np.nan, -0.0, 0.0, 7], repeat=3)), np.float32)
    samples = [np.repeat(columns.reshape(-1, 1, 1, 3, 1), 19, axis=-1)]

    target, flags = host_target(), ["-O2", "-march=native"]
    if machine == "aarch64":
        target, flags = host_target(CPU_BY_NAME["NEON"]), ["-O2"]
    for program in Toolchain(machine, ()).programs:
        needs.program(program)
    code = compile_model(m.content(), target).code

    found = run_program(code, samples, flags, *PROGRAMS[machine])
    for actual, expected in zip(found, micro_outputs(m.content(), samples), strict=True):
        assert actual.tobytes() == expected.tobytes()


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "dtype"), [("AVX-512 VNNI", "int8"), ("AVX-512", "int8"), ("AVX-512", "float32")]
)
def test_avx512_intrinsics_through_simde(name, dtype, tmp_path):
    needs.header("simde/x86/avx512.h")
    (tmp_path / "immintrin.h").write_text(SIMDE_AS_IMMINTRIN)
    cpu = CPU_BY_NAME[name]
    macros = [*cpu.macros, "__AVX512F__", "__AVX2__", "__FMA__", "__SSE4_1__"]

    code, samples, expected = prepared(host_sampler(dtype), host_target(cpu))
    flags = ["-O1", "-Wno-psabi", "-isystem", str(tmp_path), *(f"-D{macro}" for macro in macros)]
    assert_same(run_program(code, samples, flags), expected)


@pytest.mark.sweep
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs a compiler for x86")
@pytest.mark.parametrize(
    ("name", "march", "instruction"),
    [
        ("AVX-512 VNNI", "icelake-server", "vpdpbusd"),
        ("AVX-512", "skylake-avx512", "vpmaddwd"),
        ("AVX-VNNI", "alderlake", "vpdpbusd"),
    ],
)
@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_x86_code_builds_to_its_instructions(compiler, name, march, instruction):
    code = compile_model(host_sampler().content(), host_target(CPU_BY_NAME[name])).code
    with toolchain.source_folder(code) as folder:
        command = [
            needs.program(compiler),
            "-O2",
            f"-march={march}",
            *WARNINGS,
            "-S",
            "net.c",
            "-o-",
        ]
        assert instruction in check(command, folder)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs a compiler for x86")
def test_avx512_as_cpp_draws_no_warning_when_it_is_linked(dtype):
    """Link-time optimization forgets the pragmas that could silence one."""
    target = host_target(CPU_BY_NAME["AVX-512 VNNI"])
    flags = ["-O1", "-march=icelake-server", "-flto", "-shared", "-fPIC", *WARNINGS]
    with toolchain.source_folder(compile_model(host_sampler(dtype).content(), target).code) as here:
        check([needs.program("g++"), *flags, "net.c", "net-constants.c"], here)
