"""`--package`: the manifests, the examples against mocks of each SDK, and saving."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pytest

import snugnet
from snugnet.options import PACKAGES
from snugnet.packages.files import package_files
from snugnet.packages.kinds import KINDS
from snugnet.targets.registry import find_target
from support import needs
from support.builds import check, compile_model, emulator
from support.commands import command, snapshot
from support.models import Model
from support.needs import ROOT
from support.sdks import EXAMPLES, run_example

DIGITS = ROOT / "examples/digits/digits.tflite"

CALLERS_POOLS = """
[[workspace]]
name = "class"
owner = "caller"

[[constants]]
name = "QSPI */ \\"flash\\""
owner = "caller"
"""

_IDF_EARLY_EXPANSION = """\
macro(idf_build_get_property variable)
    set(${variable} "${CMAKE_SOURCE_DIR}")
endmacro()
macro(idf_component_register)
    return()
endmacro()
include("${CMAKE_SOURCE_DIR}/${FOLDER}/CMakeLists.txt")
"""


def small(dtype="float32"):
    model = Model(dtype)
    model.dense(model.input((1, 4)), 3)
    return model.content()


@cache
def built(package, **options):
    return snugnet.compile(small(), package=package, **{"name": "net", **options})


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_the_option_knows_every_kind():
    assert tuple(KINDS) == PACKAGES == tuple(EXAMPLES)


@pytest.mark.parametrize("package", PACKAGES)
def test_the_example_runs_the_self_test_and_prints_the_time(package, tmp_path):
    built(package).save(tmp_path / "net")
    printed = run_example(package, tmp_path / "net", tmp_path / "mocks")
    assert printed == "net: the self-test passed\nnet: a run took 7 us, and returned 0\n"


@pytest.mark.sweep
@pytest.mark.parametrize("package", ["arduino", "zephyr"])
def test_the_example_provides_all_that_a_build_asks_of_its_caller(package, board, tmp_path):
    options = {"stream_input": True, "layer_hooks": True, "threads": 2}
    build = snugnet.compile(DIGITS, package=package, board=board(CALLERS_POOLS), **options)
    build.save(tmp_path / "net")
    printed = run_example(package, tmp_path / "net", tmp_path / "mocks")
    assert printed == "digits: the self-test passed\ndigits: a run took 7 us, and returned 0\n"


@pytest.mark.sweep
@pytest.mark.parametrize("package", ["arduino", "zephyr"])
def test_with_the_serial_program_the_example_goes_on_to_serve_it(package, tmp_path):
    built(package, serial=True, layer_hooks=True).save(tmp_path / "net")
    printed = run_example(package, tmp_path / "net", tmp_path / "mocks")
    assert printed.startswith("net: the self-test passed") and printed.endswith("\nlistening\n")


@pytest.mark.sweep
@pytest.mark.parametrize("package", ["arduino", "esp-idf"])
def test_the_example_tells_of_a_failed_self_test(package, tmp_path):
    built(package).save(tmp_path / "net")
    test = tmp_path / "net/src/net-self-test.c"
    test.write_text(re.sub(r"!= 0x\w+\)", "!= 0u)", test.read_text()))
    assert "FAILED with -2" in run_example(package, tmp_path / "net", tmp_path / "mocks")


def test_the_manifests_name_every_source(tmp_path):
    for package in PACKAGES:
        built(package).save(tmp_path / package)
    sources = {"src/net.c", "src/net-constants.c", "src/net-self-test.c"}

    for manifest in ("esp-idf/CMakeLists.txt", "zephyr/zephyr/CMakeLists.txt"):
        text = (tmp_path / manifest).read_text()
        assert set(re.findall(r"src/[\w-]+\.c", text)) == sources and " -O2)" in text

    pack = ElementTree.parse(tmp_path / "cmsis/snugnet.net.pdsc")
    assert sources < {x.get("name") for x in pack.iter("file")} < files_in(tmp_path / "cmsis")
    assert (pack.findtext("vendor"), pack.findtext("name")) == ("snugnet", "net")

    library = json.loads((tmp_path / "platformio/library.json").read_text())
    assert library["build"] == {"flags": ["-O2"], "unflags": ["-Os"]}

    lines = (tmp_path / "arduino/library.properties").read_text().splitlines()
    properties = dict(line.split("=", 1) for line in lines if not line.startswith("#"))
    assert properties["includes"] == "net.h"
    assert properties["version"] == f"1.0.0+{built('arduino').report['build_id']}"


@pytest.mark.sweep
@pytest.mark.parametrize("package", ["arduino", "cmsis"])
def test_where_a_package_cannot_set_flags_the_code_is_still_built_for_speed(package):
    needs.program("arm-none-eabi-gcc")
    code = compile_model(DIGITS.read_bytes(), "generic").code
    files = package_files(package, code, None, 0)
    files = {name: files[f"src/{name}"] for name in code.files}
    code = replace(code, files=files, target=find_target("cortex-m4"))

    def instructions(*flags):
        runner = emulator(code, flags=flags)
        runner.run([np.zeros((1, 8, 8, 1), np.int8)])
        return runner.cost.instructions

    allowed = 1.05 * instructions("-O2")
    assert instructions("-Os") < allowed < instructions("-Os", f"-D{code.name.upper()}_KEEP_OS")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("dtype", "target", "needs_fpu"),
    [("int8", "cortex-m4", False), ("float32", "cortex-m4", True), ("int8", "cortex-m55", True)],
)
def test_a_zephyr_module_asks_for_the_fpu_only_if_it_uses_it(dtype, target, needs_fpu, tmp_path):
    build = snugnet.compile(small(dtype), package="zephyr", target=target)
    build.save(tmp_path)
    settings = (tmp_path / "samples/self_test/prj.conf").read_text()

    assert ("CONFIG_FPU=y" in settings) == needs_fpu
    assert ("imply FPU_SHARING" in (tmp_path / "zephyr/Kconfig").read_text()) == needs_fpu
    assert int(re.search(r"STACK_SIZE=(\d+)", settings)[1]) > build.report["stack_bytes"] + 1024


@pytest.mark.sweep
def test_a_zephyr_module_places_a_boards_sections_or_does_not_link(tmp_path):
    gcc = needs.program("arm-none-eabi-gcc")
    snugnet.compile(DIGITS, package="zephyr", board="stm32h7", name="net").save(tmp_path)

    def link(regions):
        (tmp_path / "script.ld").write_text(
            f"MEMORY {{ FLASH : o = 0, l = 1M RAMABLE_REGION : o = 0x24000000, l = 1M {regions} }}"
            "SECTIONS { .text : { *(.text* .rodata*) } > FLASH INCLUDE zephyr/sections.ld }"
        )
        sources = ["src/net.c", "src/net-constants.c"]
        check([gcc, "-mcpu=cortex-m7", "-nostartfiles", "-Tscript.ld", *sources], tmp_path)
        return check(["arm-none-eabi-nm", "a.out"], tmp_path)

    symbols = link("DTCM : o = 0x20000000, l = 128K")
    assert "20000000 b net_dtcmram\n" in symbols and "24000000 b net_ram_d1\n" in symbols
    with pytest.raises(AssertionError, match="This board has no region DTCM"):
        link("")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("folder", "clashes"),
    [("app/log", True), ("app/main", True), ("app/kws", False), ("components/kws", False)],
)
def test_an_esp_idf_package_replaces_no_other_component(folder, clashes, tmp_path):
    (tmp_path / "components/log").mkdir(parents=True)
    built("esp-idf").save(tmp_path / folder)
    (tmp_path / "idf.cmake").write_text(_IDF_EARLY_EXPANSION)
    words = [needs.program("cmake"), f"-DFOLDER={folder}", "-P", "idf.cmake"]
    result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode != 0, "would replace" in result.stderr) == (clashes, clashes)


def test_an_esp_idf_example_makes_room_for_a_large_model(board, tmp_path):
    model = Model("int8")
    model.dense(model.input((1, 1024)), 700)
    pools = 'target = "esp32-s3"\n[[workspace]]\nname = "psram"\nsize = "8M"\n'
    pools += 'section = ".ext_ram.bss.snugnet"'
    build = snugnet.compile(model.content(), package="esp-idf", board=board(pools), name="net")
    build.save(tmp_path / "net")

    example = tmp_path / "net/examples/self_test"
    settings = (example / "sdkconfig.defaults").read_text()
    for setting in ('TARGET="esp32s3"', "SPIRAM=y", "SEG_EXTERNAL_MEMORY=y", "FLASHSIZE_2MB=y"):
        assert setting in settings
    partition = int((example / "partitions.csv").read_text().split()[-1], 16)
    assert build.report["flash_bytes"] + 300_000 < partition < 2 << 20

    preprocess = ["cc", "-E", "-DESP_PLATFORM", "-I.", "net/src/net.c"]
    (tmp_path / "sdkconfig.h").touch()
    check([*preprocess, "-DCONFIG_SPIRAM_ALLOW_BSS_SEG_EXTERNAL_MEMORY"], tmp_path)
    with pytest.raises(AssertionError, match="A pool is in PSRAM"):
        check(preprocess, tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"package": "zefyr"}, "no kind of package 'zefyr'.*zephyr"),
        ({"package": True}, "package"),
        ({"package": "ESP_IDF", "board": "rp2040"}, "ESP-IDF does not build for cortex-m0plus"),
        ({"package": "cmsis", "target": "esp32"}, "CMSIS does not build for esp32"),
        ({"package": "arduino", "target": "cuda"}, "Arduino does not build for cuda"),
        ({"package": "zephyr", "target": "host"}, "Zephyr does not build for host"),
        ({"package": "platformio", "name": "library"}, "PlatformIO's own library.json"),
        ({"package": "arduino", "name": "arduino"}, "Arduino's own Arduino.h"),
        ({"package": "arduino", "board": "stm32h7"}, "needs a rule in the linker script"),
    ],
)
def test_what_a_tool_cannot_build_is_refused(options, message):
    with pytest.raises(snugnet.InputError, match=message):
        snugnet.compile(small(), **options)


def test_a_package_says_why_it_needs_a_c_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(snugnet.ToolError, match=r"self-test, which every package.*no-such-comp"):
        snugnet.compile(small(), package="zephyr")


def test_a_folder_keeps_nothing_of_an_earlier_build_but_all_of_the_users(tmp_path):
    folder, own = tmp_path / "used", {"LICENSE", "src/net-mine.c", "examples/Mine/Mine.ino"}
    for name in own:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")

    builds = [built(None), *map(built, PACKAGES), built("cmsis", name="other"), built("zephyr")]
    for build in [*builds, built(None)]:
        written = {path.relative_to(folder).as_posix() for path in build.save(folder)}
        assert files_in(folder) == written | own
    assert all(any(path.iterdir()) for path in folder.rglob("*") if path.is_dir())


def test_plain_files_of_another_name_leave_a_package_whole(tmp_path):
    package = built("arduino").save(tmp_path)
    built(None, name="other").save(tmp_path)
    assert all(path.exists() for path in package)


@pytest.mark.parametrize("name", ["CMakeLists.txt", "README.md", "src/net.c"])
def test_a_users_file_in_the_way_is_refused_and_nothing_changes(name, tmp_path):
    built("arduino").save(tmp_path)
    (tmp_path / name).write_text("mine")
    before = snapshot(tmp_path)

    with pytest.raises(snugnet.InputError, match="snugnet did not write this file"):
        built("esp-idf").save(tmp_path)
    assert snapshot(tmp_path) == before


def test_an_example_that_became_the_users_project_stays(tmp_path):
    built("zephyr").save(tmp_path / "net")
    project = shutil.copytree(tmp_path / "net/samples/self_test", tmp_path / "project")
    own = files_in(project) | {x.relative_to(project).as_posix() for x in built(None).save(project)}
    assert "CMakeLists.txt" in own and files_in(project) == own

    before = snapshot(project)
    with pytest.raises(snugnet.InputError, match="snugnet did not write this file"):
        built(None, name="main").save(project / "src")
    assert snapshot(project) == before


def test_an_edited_manifest_of_another_model_is_refused(tmp_path):
    built("esp-idf").save(tmp_path)
    with (tmp_path / "CMakeLists.txt").open("a") as manifest:
        manifest.write("# mine")
    before = snapshot(tmp_path)

    with pytest.raises(snugnet.InputError, match="it is for net, not other"):
        built("esp-idf", name="other").save(tmp_path)
    assert snapshot(tmp_path) == before


def test_an_edited_example_stays_and_one_with_other_line_endings_does_not(tmp_path):
    folder = tmp_path / "net"
    built("platformio").save(folder)
    settings, manifest = folder / "examples/self_test/platformio.ini", folder / "library.json"
    edited = settings.read_text().replace("board = ", "board = my_")
    settings.write_text(edited)
    manifest.write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))

    model = shutil.copy(DIGITS, tmp_path / "net.tflite")
    printed = command("compile", model, "-o", folder, "--package", "platformio").output
    assert "Kept what you have edited: examples/self_test/platformio.ini." in printed
    assert json.loads((folder / "net.json").read_text())["build_id"] in manifest.read_text()

    built("arduino").save(folder)
    assert settings.read_text() == edited and not manifest.exists()
