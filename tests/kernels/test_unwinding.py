"""At every instruction of an assembly routine, a debugger finds the caller and its registers."""

import re
import shutil
from dataclasses import replace
from functools import cache, partial

import pytest

from snugnet.codegen.c.unwinding import FrameDescriber
from snugnet.runners import toolchain
from snugnet.runners.image import read_image
from snugnet.runners.toolchain import cross_gcc
from support import needs
from support.builds import WARNINGS, check, compile_model, emulator
from support.models import Model
from support.unwinder import Unwinder, assembly_functions, mark_registers

sweep = pytest.mark.sweep
TOLD = "-fomit-frame-pointer -DNET_UNWIND=1"


@cache
def prepared(core, dtype="int8"):
    m = Model(dtype)
    x = m.conv(m.input((1, 4, 6, 3)), 12, activation="relu")
    x = m.add(x, m.conv(m.depthwise(x), 12, 1))
    m.dense(m.pool("max", x, (1, 2)), 5, depth=4 * 3 * 12)
    return compile_model(m.content(), core).code, [each[0] for each in m.samples(1)]


def gcc(target):
    return cross_gcc(target) or needs.missing(f"no GCC for {target.name} is installed")


def clang(target):
    needs.program("ld.lld")
    triple = "riscv32" if target.name == "rv32imc" else "arm-none-eabi"
    flags = [flag for flag in target.platform.flags if "specs" not in flag]
    command = (needs.program("clang"), f"--target={triple}", *flags, "-ffreestanding")
    link_flags = ("-nostdlib", "-fuse-ld=lld", "-Wl,--unresolved-symbols=ignore-all")
    relaxing = ["-mno-relax"] * (triple == "riscv32")
    return toolchain.Compiler(
        "clang", (*command, *relaxing, "-isystem", str(toolchain.SUPPORT)), link_flags
    )


def unwound(core, dtype, find, flags, monkeypatch, tmp_path):
    def keeping(path):
        shutil.copy(path, tmp_path / "image")
        return read_image(path)

    monkeypatch.setattr("snugnet.runners.image.read_image", keeping)
    code, inputs = prepared(core, dtype)
    runner = emulator(code, find(code.target), ["-g", *flags.split()])
    unwinder = Unwinder(runner, tmp_path / "image", assembly_functions(code.files["net.c"]))
    mark_registers(runner)
    runner.run(inputs)
    assert len(unwinder.visited) > 200
    return unwinder


@pytest.mark.parametrize(
    ("core", "dtype", "find", "flags"),
    [
        ("cortex-m0plus", "int8", gcc, ""),
        ("cortex-m4", "int8", gcc, "-O0"),
        ("rv32imc", "int8", gcc, "-fno-omit-frame-pointer"),
        pytest.param("cortex-m0plus", "int8", gcc, "-O0", marks=sweep),
        pytest.param("cortex-m3", "int8", gcc, "-Os -fno-omit-frame-pointer", marks=sweep),
        pytest.param("cortex-m4", "int8", gcc, "-flto", marks=sweep),
        pytest.param("cortex-m4", "float32", gcc, "", marks=sweep),
        pytest.param("rv32imc", "int8", gcc, "-O0", marks=sweep),
        pytest.param("cortex-m0plus", "int8", clang, f"-O0 {TOLD}", marks=sweep),
        pytest.param("cortex-m4", "float32", clang, TOLD, marks=sweep),
        pytest.param("rv32imc", "int8", clang, TOLD, marks=sweep),
    ],
)
def test_the_caller_is_found_at_every_instruction(core, dtype, find, flags, monkeypatch, tmp_path):
    unwinder = unwound(core, dtype, find, flags, monkeypatch, tmp_path)
    assert unwinder.wrong == unwinder.ended == []


def test_without_the_directives_it_is_not(monkeypatch, tmp_path):
    unwinder = unwound("cortex-m0plus", "int8", gcc, "-DNET_UNWIND=0", monkeypatch, tmp_path)
    assert len(unwinder.wrong) > len(unwinder.visited) / 2


@sweep
def test_clang_for_rv32_ends_a_backtrace_that_may_be_wrong(monkeypatch, tmp_path):
    """With a frame pointer, it describes its own epilogues wrongly."""
    run = partial(unwound, "rv32imc", "int8", clang, monkeypatch=monkeypatch, tmp_path=tmp_path)
    plain, framed = run(""), run("-fno-omit-frame-pointer")
    assert plain.ended and not plain.wrong
    assert set(framed.wrong) <= set(run("-fno-omit-frame-pointer -DNET_UNWIND=0").wrong)


def test_heliums_vectors_are_described_as_doubles():
    """Unicorn has no Helium."""
    assert FrameDescriber("net").after("vpush {d8-d9}") == [
        "NET_CFI_PUSHED(16)",
        "NET_CFI_SAVED(264, 0)",
        "NET_CFI_SAVED(265, 8)",
        'NET_EHABI(".pad #16")',
    ]


def built(code, compiler, flags):
    with toolchain.source_folder(code) as folder:
        compiler.run([*WARNINGS, *flags.split(), "-c", "net.c"], folder)
        return read_image(folder / "net.o").sections


@sweep
@pytest.mark.parametrize(("core", "find"), [("cortex-m55", gcc), ("rv32imc", gcc)])
def test_the_directives_take_no_flash(core, find):
    code, _ = prepared(core)
    compiler = find(code.target)
    assert built(code, compiler, "-g") == built(code, compiler, "-DNET_UNWIND=0")


@sweep
@pytest.mark.parametrize("core", ["cortex-m4", "rv32imc"])
def test_gcc_may_drop_debug_information_when_it_links(core):
    """With -flto, older releases do that unless the link has -g too."""
    code, _ = prepared(core)
    compiler = gcc(code.target)
    with toolchain.source_folder(code) as folder:
        compiler.run(["-g", "-flto", "-c", "net.c"], folder)
        linking = ["-nostdlib", "-Wl,-e,net_run,--unresolved-symbols=ignore-all", "net.o"]
        compiler.run(["-g0", "-flto", *linking, "-o", "image"], folder)
        assert "net_run" in read_image(folder / "image").symbols


@sweep
@pytest.mark.parametrize("flags", ["-funwind-tables", "-fexceptions"])
@pytest.mark.parametrize("core", ["cortex-m4", "rv32imc"])
def test_clang_builds_with_exception_tables_alone(core, flags):
    """It then claims to take the directives, but may not."""
    code, _ = prepared(core)
    assert built(code, clang(code.target), f"-O1 {flags}")


@sweep
@pytest.mark.parametrize(("core", "dtype"), [("cortex-m0plus", "int8"), ("cortex-m55", "int8")])
def test_arms_exception_tables_have_the_depth_of_the_stack(core, dtype):
    code, _ = prepared(core, dtype)
    compiler = replace(gcc(code.target), link_flags=())
    with toolchain.source_folder(code) as folder:
        compiler.run(["-g", "-funwind-tables", "-DNET_UNWIND_TABLES", "-c", "net.c"], folder)
        tables = check([needs.program("arm-none-eabi-readelf"), "-u", "net.o"], folder)
        frames = check(["arm-none-eabi-readelf", "--debug-dump=frames-interp", "net.o"], folder)

    def popped(entry):
        lists = re.findall(r"pop \{(.*)\}", entry)
        skipped = re.findall(r"vsp = vsp \+ (\d+)", entry)
        return 4 * sum(each.count(",") + 1 for each in lists) + sum(map(int, skipped))

    deepest = {
        int(start, 16): max(map(int, re.findall(r"r13\+(\d+)", rows)), default=0)
        for start, rows in re.findall(r"FDE .*?pc=(\w+)(.*?)\n\n", frames + "\n", re.DOTALL)
    }
    entries = re.findall(r"\n0x(\w+) <(\w+)>:(.*?)(?=\n\n)", tables + "\n", re.DOTALL)
    routines = assembly_functions(code.files["net.c"])
    depths = [(popped(e), deepest[int(at, 16)]) for at, name, e in entries if name in routines]
    assert len(depths) > 3 and all(a == b > 0 for a, b in depths if b), depths


@sweep
@pytest.mark.parametrize("core", ["esp32", "esp32-s3"])
def test_xtensa_routines_keep_the_chain_of_register_windows(core):
    source = prepared(core)[0].files["net.c"]
    writes = set(re.findall(r'" +([\w.]+) a[01],', source))
    assert writes == {"movsp"}
