"""Which C compiler is taken, on each system. `make test-windows` runs it under Wine."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from snugnet.codegen.c import saving
from snugnet.runners.toolchain import temporary_files
from snugnet.support import programs
from snugnet.support.errors import InputError, ToolError
from snugnet.support.programs import ZIG_CC, command_in, host_compiler
from support import needs
from support.builds import check
from support.models import small_network


def on(system, monkeypatch, module=programs):
    monkeypatch.setattr(module, "sys", SimpleNamespace(platform=system))


@pytest.mark.parametrize(
    ("system", "text", "words"),
    [
        ("win32", r"C:\mingw\bin\gcc.exe -m64", [r"C:\mingw\bin\gcc.exe", "-m64"]),
        ("win32", r'"C:\Program Files\cc.exe" -I"a b\c"', [r"C:\Program Files\cc.exe", r"-Ia b\c"]),
        ("win32", r"\\server\O'Brien\#1\gcc", [r"\\server\O'Brien\#1\gcc"]),
        ("linux", r"ccache 'my cc' a\ b", ["ccache", "my cc", "a b"]),
        ("linux", " ", []),
    ],
)
def test_a_command_is_split_as_its_system_would(system, text, words, monkeypatch):
    on(system, monkeypatch)
    monkeypatch.setenv("NVCC", text)
    assert command_in("NVCC") == words


def test_an_open_quote_names_its_variable(monkeypatch):
    monkeypatch.setenv("NVCC", '"nvcc')
    with pytest.raises(ToolError, match="NVCC has a quote"):
        command_in("NVCC")


def test_a_programs_path_needs_no_quotes(monkeypatch, tmp_path):
    program = tmp_path / "my cc"
    program.touch(0o755)
    monkeypatch.setenv("CC", str(program))
    assert host_compiler() == [str(program)]


def test_a_relative_path_still_names_the_program_in_another_folder(monkeypatch, tmp_path):
    (tmp_path / "gcc").touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", "./gcc -g")
    assert host_compiler() == [str(tmp_path / "gcc"), "-g"]


@pytest.mark.parametrize(
    ("system", "has_gcc", "has_zig", "command"),
    [
        ("linux", True, True, ["gcc"]),
        ("linux", False, True, list(ZIG_CC)),
        ("win32", True, True, list(ZIG_CC)),
        ("win32", True, False, ["gcc"]),
        ("win32", False, False, ["cc"]),
    ],
)
def test_when_zig_is_taken(system, has_gcc, has_zig, command, monkeypatch, tmp_path):
    on(system, monkeypatch)
    (tmp_path / "gcc").touch(0o755 if has_gcc else 0o644)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(programs, "has_zig", lambda: has_zig)
    assert host_compiler() == command


@pytest.mark.sweep
def test_zig_alone_builds_for_this_machine(monkeypatch, tmp_path):
    needs.package("ziglang")
    model = small_network()
    model.save(tmp_path / "net.tflite")
    np.save(tmp_path / "x.npy", model.samples(1)[0])
    command = [sys.executable, "-m", "snugnet", "run", "net.tflite", "--input", "x.npy", "-o"]
    check([*command, "usual.npz"], tmp_path)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    check([*command, "zig.npz", "--target", "host"], tmp_path)
    assert (tmp_path / "zig.npz").read_bytes() == (tmp_path / "usual.npz").read_bytes()


def test_loaded_libraries_do_not_pile_up(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for text in ("first", "second"):
        with temporary_files({"code.dll": text}):
            pass
    assert [path.read_text() for path in tmp_path.glob("*/*")] == ["second"]


def test_windows_devices_are_refused_as_names(monkeypatch, tmp_path):
    on("win32", monkeypatch, saving)
    with pytest.raises(InputError, match="device"):
        saving.save_generated(tmp_path, "Aux", {"Aux.h": ""})
    assert saving.save_generated(tmp_path, "aux2", {"aux2.h": ""}) == [tmp_path / "aux2.h"]
