"""What a build reports is what a linker places, and what an emulated Cortex-M then uses."""

import subprocess

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import snugnet
from snugnet.report.summary import summarize
from snugnet.runners import toolchain
from snugnet.runners.arrays import run_all
from snugnet.targets.names import FAMILIES
from snugnet.targets.registry import find_target
from support import long_tail, needs
from support.builds import WARNINGS, check, compile_model, emulator
from support.models import Model, small_network
from support.reference import micro_outputs
from support.subgraphs import Nesting

FIRMWARE = needs.ROOT / "examples/firmware"
QEMU = "-machine mps2-an386 -display none -serial none -monitor none -semihosting -kernel a.out"
TWO_POOLS = """
target = "cortex-m4"
workspace = [
    { name = "sram", size = "6K", section = ".fast" },
    { name = "psram", size = "14K", section = ".slow", read_latency_cycles = 20 },
]
"""
CHECKING = """
static bool {name}_is_right()
{{
    static const int8_t input[] = {{{input}}}, output[] = {{{output}}};
    {name}_reset();
    memcpy({name}_input_0(), input, sizeof input);
    return {name}_run() == 0 && memcmp({name}_output_0(), output, sizeof output) == 0;
}}
"""


def compiler_for(find, target):
    return find(target) or needs.missing(f"{find.__name__} is not installed")


def sections(image):
    with image.open("rb") as file:
        return {section.name: section.header for section in ELFFile(file).iter_sections()}


def run_as_firmware(folder, models, find):
    """Link models into one C++ program, which fails unless each gives Micro's output."""
    (folder / "board.toml").write_text(TWO_POOLS)
    main, reports = ["#include <stdint.h>", "#include <string.h>"], []
    for name, path in models.items():
        build = snugnet.compile(path, name=name, board=folder / "board.toml")
        build.save(folder)
        reports.append(build.report)

        shape = (1, *build.report["inputs"][0]["shape"])
        sample = np.random.default_rng(0).integers(-128, 128, shape, "int8")
        (expected,) = micro_outputs(path.read_bytes(), [sample])
        given, wanted = (",".join(map(str, array.ravel())) for array in (sample, expected))
        main += [f'#include "{name}.h"', CHECKING.format(name=name, input=given, output=wanted)]

    checks = " && ".join(f"{name}_is_right()" for name in models)
    (folder / "main.cpp").write_text("\n".join([*main, f"int main() {{ return !({checks}); }}"]))
    includes = "\n".join(f"INCLUDE {name}.ld" for name in models)
    script = (FIRMWARE / "mps2-an386.ld").read_text().replace("INCLUDE net.ld", includes)
    (folder / "chip.ld").write_text(script)

    # Only GCC has a C library here, so it builds the program around the models.
    target = find_target("cortex-m4")
    around = [*WARNINGS, "-fno-exceptions", "-c", "main.cpp", str(FIRMWARE / "startup.c")]
    compiler_for(toolchain.cross_gcc, target).run(around, folder)

    compiler = compiler_for(find, target)
    inputs = sorted(path.name for path in folder.glob("*.[co]"))
    linking = ["-T", "chip.ld", "-L.", "-Wl,-e,reset", *compiler.link_flags, "-o", "a.out"]
    compiler.run([*WARNINGS, *inputs, *linking], folder)
    check(["timeout", "60", needs.program("qemu-system-arm"), *QEMU.split()], folder)
    return reports


def assert_fills_both_pools(folder, report):
    linked = sections(folder / "a.out")
    for pool, address in zip(report["pools"], (0x2000_0000, 0x2100_0000), strict=False):
        section = linked[pool["section"]]
        assert 0 < section.sh_size == pool["used_bytes"] <= pool["size_bytes"]
        assert (section.sh_addr, section.sh_type) == (address, "SHT_NOBITS")


def wide_residual(path):
    m = Model()
    x = m.conv(m.input((1, 32, 32, 3)), 16, activation="relu")
    x = m.add(x, m.conv(m.conv(x, 16, activation="relu"), 16))
    m.dense(m.pool("average", m.conv(x, 32, stride=2), 16), 10)
    return m.save(path)


@pytest.mark.parametrize("find", [toolchain.cross_gcc, toolchain.zig])
def test_firmware_runs_from_two_pools_of_the_reported_sizes(find, tmp_path):
    (report,) = run_as_firmware(tmp_path, {"net": wide_residual(tmp_path / "net.tflite")}, find)
    assert_fills_both_pools(tmp_path, report)


def test_resnet_runs_from_pools_of_6_and_14_kilobytes(tmp_path):
    models = {"net": needs.shared("models/mlperf_resnet_int8.tflite")}
    (report,) = run_as_firmware(tmp_path, models, toolchain.cross_gcc)
    assert_fills_both_pools(tmp_path, report)


def test_several_models_share_sections_in_one_program(tmp_path):
    small = small_network().save(tmp_path / "small.tflite")
    models = {"net": small, "net_2": small, "wide": wide_residual(tmp_path / "wide.tflite")}
    reports = run_as_firmware(tmp_path, models, toolchain.cross_gcc)

    padding = sections(tmp_path / "a.out")[".fast"].sh_size
    padding -= sum(report["pools"][0]["used_bytes"] for report in reports)
    assert 0 <= padding < 4 * len(models)


def test_the_fragment_saves_flash_and_leaves_a_vendors_section_alone(tmp_path):
    """With the input kept, no buffer can reuse its bytes, and so they go to the CCM."""
    path = small_network().save(tmp_path / "net.tflite")
    build = snugnet.compile(path, board="stm32f4", keep_inputs=True)
    build.save(tmp_path)
    (tmp_path / "main.c").write_text('int mine __attribute__((section(".ccmram"))) = 7;\n')
    (tmp_path / "chip.ld").write_text(
        "MEMORY { ROM : ORIGIN = 0, LENGTH = 1M\n CCMRAM : ORIGIN = 0x10000000, LENGTH = 64K }\n"
        "INCLUDE net.ld\n"
        "SECTIONS { .text : { *(.text*) } > ROM\n .ccmram : { *(.ccmram*) } > CCMRAM AT > ROM }\n"
    )
    gcc = compiler_for(toolchain.cross_gcc, find_target("cortex-m4"))
    sources = [path.name for path in tmp_path.glob("*.c")]
    gcc.run([*sources, "-T", "chip.ld", *gcc.link_flags], tmp_path)

    linked = sections(tmp_path / "a.out")
    vendors, ours = linked[".ccmram"], linked[".ccmram.snugnet"]
    assert (vendors.sh_size, vendors.sh_type) == (4, "SHT_PROGBITS")
    assert (ours.sh_size, ours.sh_type) == (build.report["pools"][0]["used_bytes"], "SHT_NOBITS")


def test_the_fragment_does_not_link_without_its_regions(tmp_path):
    path = small_network().save(tmp_path / "net.tflite")
    snugnet.compile(path, board="stm32h7").save(tmp_path)
    (tmp_path / "chip.ld").write_text(
        "MEMORY { ROM : ORIGIN = 0x8000000, LENGTH = 1M }\nINCLUDE net.ld\n"
        "SECTIONS { .text : { *(.text*) } > ROM }\n"
    )
    gcc = [needs.program("arm-none-eabi-gcc"), "-mcpu=cortex-m7", "-nostartfiles", "-Tchip.ld"]
    with pytest.raises(AssertionError, match=r"net\.ld needs the region RAM_D1"):
        check([*gcc, "net.c", "net-constants.c"], tmp_path)


def every_kind_of_layer():
    """In int8, int16 and float, with a loop and with state."""
    m = Nesting()
    for m.dtype, m.weight_type in (("int16", "int8"), ("float32", "float32"), ("int8", "int8")):
        m.fineness = 1 / 256 if m.dtype == "int16" else 1
        x = m.conv(m.input((1, 6, 5, 3)), 4, activation="relu")
        m.softmax(m.dense(m.pool("max", m.depthwise(x)), 5))

    coding = {"scale": 0.04, "zero_point": -9}
    x, handle = m.input((1, 4, 4, 4), **coding), m.handle("total")
    _, x = m.while_(
        [m.flag(True), m.add(x, m.read(handle, x), **coding)],
        lambda s, go, x: [go],
        lambda s, go, x: [s.flag(False), s.conv(x, 4, **coding)],
    )
    m.assign(handle, x)
    return m


def large_angles():
    m = Model("float32")
    long_tail.unary(m, "SIN", m.input((1, 8), within=(1e20, 1e30)))
    return m


def tall_windows():
    """The driver has many arrays of row pointers."""
    m = Model()
    for height in range(8, 17):
        m.conv(m.input((1, height, 1, 4)), 4, (height, 1), padding="valid")
    return m


def assert_agrees_with_its_image(model, target):
    compilation = compile_model(model.content(), target)
    code, report = compilation.code, summarize(compilation)

    has_zig = bool(code.target.platform.toolchain.zig_flags)
    for find in (toolchain.cross_gcc, *[toolchain.zig] * has_zig):
        compiler = compiler_for(find, code.target)
        runner = emulator(code, compiler)
        run_all(code.program, model.samples(2), lambda runner=runner: runner)
        assert 0 < runner.cost.stack_bytes <= report["stack_bytes"]

        # Newlib's mathematics bring its errno.
        library_bytes = 128 * (find is toolchain.cross_gcc and "<math.h>" in code.files["net.c"])
        assert 0 <= runner.cost.static_ram_bytes - report["ram_bytes"] <= library_bytes

        with toolchain.source_folder(code) as folder:
            compiler.run(["-c", "net-constants.c", "-o", "constants.o"], folder)
            stored = sections(folder / "constants.o")
        constants = sum(s.sh_size for name, s in stored.items() if name.startswith(".rodata"))
        assert constants == report["constant_bytes"]


@pytest.mark.sweep
@pytest.mark.parametrize("target", FAMILIES)
def test_ram_constants_and_stack_are_as_reported(target):
    assert_agrees_with_its_image(every_kind_of_layer(), target)


@pytest.mark.parametrize(
    ("case", "target"),
    [(large_angles, "cortex-m0plus"), (large_angles, "cortex-m4"), (tall_windows, "cortex-m55")],
)
def test_the_stack_bound_covers_what_libraries_and_vectorizers_add(case, target):
    assert_agrees_with_its_image(case(), target)


def test_a_cpu_with_a_narrow_int_is_refused_by_name(tmp_path):
    needs.program("clang")
    code = compile_model(small_network().content(), "generic").code
    for name, text in code.files.items():
        (tmp_path / name).write_text(text)

    avr = ["clang", "--target=avr", "-ffreestanding", "-E", "net.c"]
    built = subprocess.run(avr, cwd=tmp_path, capture_output=True, text=True)
    assert 'error: "This code needs an int of 32 bits' in built.stderr
