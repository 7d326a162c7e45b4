"""How `snugnet_add_model` learns the core from a build. A few variables stand in for each SDK."""

import sys
from pathlib import Path

import pytest

from support import needs
from support.builds import check
from support.needs import ROOT

FINDING = [
    f"-Dsnugnet_DIR={ROOT / 'cmake'}",
    f"-DSNUGNET_EXECUTABLE={Path(sys.executable).with_name('snugnet')}",
]
DIGITS = ROOT / "examples/digits/digits.tflite"
PICO_2 = "set(PICO_PLATFORM rp2350-arm-s)"


def idf(chip):
    return f"set(ESP_PLATFORM 1)\nset(IDF_TARGET {chip})"


def zephyr(*options):
    return "\n".join(["set(ZEPHYR_BASE /zephyr)", *(f"set(CONFIG_{x} y)" for x in options)])


def flags(text):
    return f'set(CMAKE_CXX_FLAGS "{text}")'


def chosen(folder, setup, arguments=""):
    """The flags that the model would be compiled with, and any warning."""
    (folder / "empty.txt").touch()
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(user NONE)
        find_package(snugnet REQUIRED)
        function(_snugnet_compile folder arguments)
            list(FILTER arguments INCLUDE REGEX "^--(target|board)=")
            file(WRITE "${{CMAKE_BINARY_DIR}}/chosen" "${{arguments}}")
        endfunction()
        function(message level)
            if(level STREQUAL "WARNING")
                string(JOIN "" text ${{ARGN}})
                file(WRITE "${{CMAKE_BINARY_DIR}}/warning" "${{text}}")
            else()
                _message(${{ARGV}})
            endif()
        endfunction()
        function(_snugnet_add_sources)
        endfunction()
        add_library(app STATIC empty.txt)
        set_target_properties(app PROPERTIES LINKER_LANGUAGE C)
        set(CMAKE_C_CREATE_STATIC_LIBRARY none)
        {setup}
        snugnet_add_model(app net.tflite {arguments})
    """)
    check([needs.program("cmake"), "-B", "build", *FINDING], folder)
    values = [x.partition("=")[2] for x in (folder / "build/chosen").read_text().split(";")]
    return " ".join([*values, *(x.read_text() for x in folder.glob("build/warning"))])


@pytest.mark.parametrize(
    ("setup", "arguments", "expected"),
    [
        ("", "", ""),
        ("set(PICO_PLATFORM host)", "BOARD rp2040", "rp2040"),
        ("set(PICO_PLATFORM rp2040)", "", "cortex-m0plus"),
        (PICO_2, "", "cortex-m33"),
        (PICO_2, "OPTIONS --target generic", ""),
        (PICO_2, "BOARD rp2040 CPU cortex-m33", "cortex-m33 rp2040"),
        ("set(PICO_PLATFORM rp2350-riscv)", "", "rv32imc"),
        (idf("esp32"), "", "esp32"),
        (idf("esp32s3"), "BOARD ${IDF_TARGET}", "esp32-s3 esp32s3"),
        (idf("esp32s2"), "", "generic"),
        (idf("esp32h2"), "", "rv32imc"),
        (idf("linux"), "", ""),
        (zephyr(), "", ""),
        (zephyr("CPU_CORTEX_M4"), "BOARD nrf52840", "cortex-m4 nrf52840"),
        (zephyr("CPU_CORTEX_M33", "ARMV8_M_MAINLINE"), "", "cortex-m3"),
        (zephyr("CPU_CORTEX_M85", "ARMV8_1_M_MAINLINE", "ARMV8_1_M_MVEI"), "", "cortex-m55"),
        (zephyr("RISCV_ISA_RV32I", "RISCV_ISA_EXT_M"), "", "rv32imc"),
        (zephyr() + "\nset(CONFIG_SOC_SERIES esp32s3)", "", "esp32-s3"),
        (flags("-O2 -mcpu=cortex-m0 -mthumb"), "", "cortex-m0plus"),
        (flags("-mcpu=cortex-m55+nomve"), "", "cortex-m33"),
        (flags("-mcpu=cortex-m55+nomve.fp"), "", "cortex-m55"),
        (flags("-march=rv32imac_zicsr"), "", "rv32imc"),
        (flags("-march=rv32ec"), "", ""),
        ("target_compile_options(app PRIVATE -mcpu=cortex-m7)", "", "cortex-m7"),
        ("target_compile_options(app PRIVATE $<IF:1,-mcpu=cortex-m7,-mcpu=cortex-m4>)", "", ""),
        (
            "add_library(chip INTERFACE)\ntarget_compile_options(chip INTERFACE -mcpu=cortex-m3)\n"
            "target_link_libraries(app chip)",
            "",
            "cortex-m3",
        ),
    ],
)
def test_the_core_is_that_of_the_build(setup, arguments, expected, tmp_path):
    assert chosen(tmp_path, setup, arguments) == expected


@pytest.mark.sweep
def test_a_board_file_is_held_against_the_build(tmp_path):
    board = tmp_path / "board.toml"
    pools = '[[workspace]]\nname = "ram"\n'

    for line in ('# target = "cortex-m4"', "Target='Cortex_M33'"):
        board.write_text(f"{line}\n{pools}")
        assert chosen(tmp_path, PICO_2, "BOARD board.toml") == "cortex-m33 board.toml"

    board.write_text(f'target = "generic"\n{pools}')
    assert chosen(tmp_path, PICO_2, "BOARD board.toml") == "board.toml"

    board.write_text(f'TARGET = "Cortex-M0+"\n{pools}')
    assert "board.toml is for cortex-m0plus" in chosen(tmp_path, PICO_2, "BOARD board.toml")


def test_a_board_of_another_core_gives_its_memories_and_a_warning(tmp_path):
    result = chosen(tmp_path, PICO_2, "BOARD rp2040")
    assert result.startswith("cortex-m33 rp2040 The board rp2040 is for cortex-m0plus")
    assert "PICO_PLATFORM is rp2350-arm-s" in result


def test_a_package_is_refused(tmp_path):
    with pytest.raises(AssertionError, match=r"Leave\s+out\s+--package"):
        chosen(tmp_path, "", "OPTIONS --package zephyr")


@pytest.mark.sweep
def test_a_component_without_sources_can_hold_a_model(tmp_path):
    """The code of a pool in PSRAM includes sdkconfig.h, which only the component can find."""
    (tmp_path / "main.c").write_text('#include "net.h"\nint main(void) { return net_run(); }\n')
    (tmp_path / "board.toml").write_text('[[workspace]]\nname = "ram"\nsection = ".ext_ram.bss"')
    (tmp_path / "sdkconfig.h").write_text("#define CONFIG_SPIRAM_ALLOW_BSS_SEG_EXTERNAL_MEMORY 1")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(user C)
        find_package(snugnet REQUIRED)
        add_compile_definitions(ESP_PLATFORM)
        add_library(component INTERFACE)
        target_include_directories(component INTERFACE .)
        snugnet_add_model(component "{DIGITS.as_posix()}" NAME net BOARD board.toml)
        add_executable(user main.c)
        target_link_libraries(user component)
    """)
    cmake = needs.program("cmake")
    check([cmake, "-B", "build", *FINDING], tmp_path)
    check([cmake, "--build", "build"], tmp_path)
    assert check(["build/user"], tmp_path) == ""
