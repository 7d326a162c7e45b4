"""`snugnet_add_model`, and the firmware example that calls it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import snugnet
from support import needs
from support.builds import check
from support.models import Model
from support.needs import ROOT

FINDING = [
    f"-Dsnugnet_DIR={ROOT / 'cmake'}",
    f"-DSNUGNET_EXECUTABLE={Path(sys.executable).with_name('snugnet')}",
]

# As in Zephyr, the model joins a library that another folder made and another target links.
PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.13)
        project(user C CXX)
        add_library(app STATIC main.cpp)
        add_executable(user empty.c)
        target_link_libraries(user app)
        add_subdirectory(models)
    """,
    "models/CMakeLists.txt": """
        find_package(snugnet REQUIRED)
        snugnet_add_model(app "my net-v2.tflite" BOARD board.toml PLUGINS plugin.py
            OPTIONS --optimize ram --json)
        snugnet_add_model(app other.tflite NAME second BOARD nrf52840 CPU generic OPTIONS --json)
    """,
    "models/board.toml": '[[workspace]]\nname = "ram"\n',
    "models/plugin.py": "print('The plugin ran.')",
    "empty.c": "",
    "main.cpp": """
        #include <cstdio>
        #include "my_net_v2.h"
        #include "second.h"
        int main() {
            std::printf("%d %d", MY_NET_V2_OUTPUT_0_COUNT, SECOND_OUTPUT_0_COUNT);
            return my_net_v2_run() | second_run();
        }
    """,
}


def classifier(path, classes):
    model = Model("float32")
    model.softmax(model.dense(model.input((1, 4)), classes))
    model.save(path)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "a project"
    (folder / "models").mkdir(parents=True)
    for name, text in PROJECT.items():
        (folder / name).write_text(text)
    classifier(folder / "models/my net-v2.tflite", 3)
    classifier(folder / "models/other.tflite", 2)
    return folder


@pytest.mark.sweep
def test_a_model_is_compiled_again_only_when_an_input_changes(project):
    cmake, models = needs.program("cmake"), project / "models"
    build = [cmake, "--build", "build"]

    assert "The plugin ran." in check([cmake, "-B", "build", *FINDING], project)
    assert "ram_bytes" not in check([cmake, "build"], project) + check(build, project)
    assert check(["build/user"], project) == "3 2"

    classifier(models / "my net-v2.tflite", 5)
    assert check(build, project).count('"format":') == 1
    assert check(["build/user"], project) == "5 2"

    (models / "plugin.py").write_text("print('Another plugin ran.')")
    assert "Another plugin ran." in check([cmake, "build"], project)

    (models / "board.toml").write_text('[[workspace]]\nname = "ram"\nsize = 8\n')
    failed = subprocess.run(build, cwd=project, capture_output=True, text=True, check=False)
    assert failed.returncode and "more bytes of RAM than the board's 'ram'" in failed.stderr


def test_the_package_is_found_beside_the_command_on_the_path(tmp_path):
    shutil.copytree(ROOT / "cmake", tmp_path / "env/share/cmake/snugnet")
    (tmp_path / "env/bin").mkdir()
    (tmp_path / "env/bin/snugnet").touch(0o755)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(user NONE)\n"
        "set(CMAKE_FIND_ROOT_PATH /sysroot)\nset(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)\n"
        "find_package(snugnet REQUIRED NO_CMAKE_FIND_ROOT_PATH)\n"
        'message(STATUS "${SNUGNET_EXECUTABLE}")\n'
    )
    path = f"PATH={tmp_path / 'env/bin'}{os.pathsep}{os.environ['PATH']}"
    printed = check(["env", path, needs.program("cmake"), "-B", "build"], tmp_path)
    assert str(tmp_path / "env/bin/snugnet") in printed


def test_the_firmware_example_is_as_accurate_as_the_model_on_this_machine(tmp_path):
    cmake, *_ = map(needs.program, ["cmake", "arm-none-eabi-gcc", "qemu-system-arm"])
    check([cmake, "-S", ROOT / "examples/firmware", "-B", tmp_path, *FINDING])
    printed = check([cmake, "--build", tmp_path, "--target", "run"])

    rows = np.loadtxt(ROOT / "examples/digits/unseen.txt")
    images = (np.floor(rows[:, 1:] / 16 * 255 + 0.5) - 128).astype("i1").reshape(-1, 1, 8, 8, 1)
    (scores,) = snugnet.compile(ROOT / "examples/digits/digits.tflite").run(images)
    right = np.sum(scores.argmax(axis=-1).ravel() == rows[:, 0])
    assert f"Accuracy: {right} of {len(rows)} unseen digits" in printed

    symbols = check(["arm-none-eabi-nm", tmp_path / "firmware.elf"])
    assert "_run" in symbols and "_step" not in symbols, "the linker drops what is never called"


def test_a_project_without_c_builds_the_model_as_cpp(tmp_path):
    classifier(tmp_path / "net.tflite", 2)
    (tmp_path / "main.cpp").write_text('#include "net.h"\nint main() { return net_run(); }\n')
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(user CXX)\nfind_package(snugnet REQUIRED)\n"
        "add_executable(user main.cpp)\nsnugnet_add_model(user net.tflite)\n"
    )
    cmake = needs.program("cmake")
    check([cmake, "-B", "build", *FINDING], tmp_path)
    check([cmake, "--build", "build"], tmp_path)
    assert check(["build/user"], tmp_path) == ""


@pytest.mark.sweep
def test_a_cross_build_computes_its_self_test_with_this_machines_compiler(tmp_path):
    cmake, _ = map(needs.program, ["cmake", "arm-none-eabi-gcc"])
    classifier(tmp_path / "net.tflite", 2)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(user C)\nfind_package(snugnet REQUIRED)\n"
        "add_library(user STATIC)\n"
        "snugnet_add_model(user net.tflite OPTIONS --self-test --hop 1)\n"
    )
    toolchain = f"-DCMAKE_TOOLCHAIN_FILE={ROOT / 'examples/firmware/cortex-m4.cmake'}"
    check([cmake, "-B", "build", toolchain, *FINDING], tmp_path)
    assert (tmp_path / "build/snugnet/user/net/net-self-test.c").exists()
    assert "#define NET_HOP_ROWS 1\n" in (tmp_path / "build/snugnet/user/net/net.h").read_text()


@pytest.mark.sweep
def test_a_sketch_is_compiled_again_when_a_model_that_it_reads_changes(tmp_path):
    (tmp_path / "pipeline.py").write_text(
        "import snugnet\ns = snugnet.Sketch()\n"
        "s.output(s.model('a; \u00e9.tflite', s.tensor((1, 4))))\n",
        "utf-8",
    )
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "pipeline.h"\n'
        'int main(void) { printf("%d", PIPELINE_OUTPUT_0_COUNT); return pipeline_run(); }\n'
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(user C)\nfind_package(snugnet REQUIRED)\n"
        "add_executable(user main.c)\nsnugnet_add_model(user pipeline.py)\n"
    )
    cmake = needs.program("cmake")
    classifier(tmp_path / "a; \u00e9.tflite", 2)
    assert "pipeline.h" in check([cmake, "-B", "build", *FINDING], tmp_path)
    assert "pipeline.h" not in check([cmake, "build"], tmp_path)

    classifier(tmp_path / "a; \u00e9.tflite", 5)
    check([cmake, "--build", "build"], tmp_path)
    assert check(["build/user"], tmp_path) == "5"
