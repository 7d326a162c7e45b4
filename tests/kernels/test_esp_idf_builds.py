"""The ESP32s' output builds without warnings, and is right, under ESP-IDF's and Arduino's flags."""

import re
import subprocess
from functools import cache

import pytest

from snugnet.job import Job
from snugnet.options import Options
from snugnet.runners import toolchain
from snugnet.runners.arrays import run_all
from snugnet.runners.code_size import linked_code_bytes, measure_code
from support import needs
from support.builds import WARNINGS, compile_model, emulator
from support.models import Model, small_network
from support.reference import assert_same, micro_outputs

CHIPS = ["esp32", "esp32-s3"]

ALWAYS = (
    "-mlongcalls -fno-builtin-memcpy -fno-builtin-memset -fno-builtin-bzero -ffunction-sections "
    "-fdata-sections -fno-jump-tables -fno-tree-switch-conversion -fstrict-volatile-bitfields "
    "-std=gnu2x -ggdb -Wwrite-strings -Wl,--fatal-warnings,--warn-common -Wa,--fatal-warnings"
)
DEFAULT = "-Og -fno-shrink-wrap"
ARDUINO = "-Os -freorder-blocks -fstack-protector"
FROM_THE_MENU = [
    "-O0 -fstack-protector-all -mtext-section-literals",
    "-Os -mno-target-align -fno-omit-frame-pointer -flto -fno-merge-constants",
]
BEFORE_GCC_13 = "-U__XCHAL_HAVE_MAC16 -U__XCHAL_HAVE_LOOPS -U__XCHAL_MAX_INSTRUCTION_SIZE"
"""Clang does not name the core's options either."""

_STACK_GUARD = """\
__attribute__((used)) unsigned long __stack_chk_guard = 0x5A3C9E17;
__attribute__((used)) void __stack_chk_fail(void) { __builtin_trap(); }
"""


@cache
def prepared(chip, dtype):
    m = Model(dtype)
    x = m.conv(m.input((1, 6, 12, 3)), 32, activation="relu")
    x = m.add(x, m.conv(m.depthwise(x), 32, 1))
    m.depthwise(m.pool("max", x, (1, 4)), activation="relu")
    m.softmax(m.dense(m.conv(x, 4, 1), 9, depth=6 * 12 * 4))
    content, samples = m.content(), m.samples(1)
    return compile_model(content, chip).code, samples, micro_outputs(content, samples)


def gcc_for(code):
    return toolchain.cross_gcc(code.target) or needs.missing("no Xtensa GCC")


def assert_right(chip, dtype, flags, folder):
    """Returns the instructions of a run."""
    code, samples, expected = prepared(chip, dtype)
    (folder / "guard.c").write_text(_STACK_GUARD)
    runner = emulator(
        code, gcc_for(code), [*ALWAYS.split(), *flags.split(), str(folder / "guard.c")]
    )
    assert_same(run_all(code.program, samples, lambda: runner), expected)
    return runner.cost.instructions


@pytest.mark.sweep
@pytest.mark.parametrize("chip", CHIPS)
def test_esp_idfs_default_level_is_right_and_nearly_as_fast(chip, dtype, tmp_path):
    default, optimized = (assert_right(chip, dtype, x, tmp_path) for x in (DEFAULT, "-O2"))
    assert default < 1.25 * optimized


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("flags", [ARDUINO, *FROM_THE_MENU])
@pytest.mark.sweep
def test_other_settings_are_right(chip, dtype, flags, tmp_path):
    assert_right(chip, dtype, flags, tmp_path)


def notes_of(flags, folder):
    """Which kernels a build of the S3's code says that it lacks."""
    code = prepared("esp32-s3", "int8")[0]
    command = [*gcc_for(code).command, *WARNINGS, "-Wundef", *flags, "-I", folder]
    with toolchain.source_folder(code) as sources:
        arguments = [*command, "-fsyntax-only", sources / "net.c"]
        done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    return set(re.findall(r"lacks the (\w+) kernels", done.stderr))


@pytest.mark.parametrize(
    ("chip", "flags", "lacking"),
    [
        ("ESP32S3", "", set()),
        ("ESP32S3", "-x c++ -std=gnu++2b", set()),
        ("ESP32S3", BEFORE_GCC_13, set()),
        ("ESP32", BEFORE_GCC_13, {"PIE"}),
        ("ESP32S2", f"{BEFORE_GCC_13} -D__XTENSA_SOFT_FLOAT__", {"PIE", "Xtensa"}),
        ("ESP32S2", "-U__XCHAL_HAVE_MAC16 -D__XCHAL_HAVE_MAC16=0", {"PIE", "Xtensa"}),
        ("ESP32S3", "-mabi=call0", {"PIE", "Xtensa"}),
    ],
)
def test_the_guards_choose_only_what_the_chip_has(chip, flags, lacking, tmp_path):
    (tmp_path / "sdkconfig.h").write_text(f"#define CONFIG_IDF_TARGET_{chip} 1\n")
    assert notes_of(flags.split(), tmp_path) == lacking


def test_a_float_sum_that_starts_at_zero_does_not_crash_gcc():
    """Xtensa's GCC fails in `postreload` if it may load a known constant into the FPU."""
    m = Model("float32")
    inputs = [m.input((1, 2, 2, 5)), m.input((1, 3, 3, 5)), m.constant((5,))]
    options = {"strideH": 1, "strideW": 1, "depthMultiplier": 1, "fusedActivationFunction": 1}
    output = m.tensor((1, 2, 2, 5))
    m.apply("DEPTHWISE_CONV_2D", inputs, output, "DepthwiseConv2DOptions", **options)

    content, samples = m.content(), m.samples(1)
    code = compile_model(content, "esp32").code
    runner = emulator(code, gcc_for(code), ["-O1"])
    assert_same(run_all(code.program, samples, lambda: runner), micro_outputs(content, samples))


@pytest.mark.parametrize("chip", CHIPS)
def test_the_self_test_passes(chip, tmp_path):
    path = small_network("int8").save(tmp_path / "net.tflite")
    code = Job(path, chip, "net", Options(self_test=True)).compile().code
    flags = [*ALWAYS.split(), *DEFAULT.split(), "-Wl,-u,net_self_test"]
    assert emulator(code, gcc_for(code), flags).call("self_test") == 0


def test_the_flash_figure_is_close_to_what_is_linked():
    code = prepared("esp32", "int8")[0]
    linked = emulator(code, gcc_for(code)).cost.flash_bytes - code.program.constant_bytes
    assert measure_code(code).bytes == pytest.approx(linked, rel=0.1)
    assert linked_code_bytes(code, gcc_for(code)) == pytest.approx(linked, rel=0.02)
