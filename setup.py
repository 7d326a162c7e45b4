"""Compiles the planner's inner loops, with zig from PyPI if this machine has no C compiler.

If that fails too, they stay Python, and are slower.
"""

import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from Cython.Build import cythonize
from setuptools import Extension, errors, setup
from setuptools.command.build_ext import build_ext, customize_compiler, new_compiler

PACKING = Path("src/snugnet/memory/packing")
FLAGS = [] if sys.platform == "win32" else ["-O3", "-g0"]

ZIG = (
    "ziglang>=0.14; sys_platform in 'linux darwin win32'"
    " and platform_machine in 'x86_64 AMD64 aarch64 arm64 ARM64'"
)
ZIG_FLAGS = {
    "darwin": ["-undefined", "dynamic_lookup"],
    "win32": [
        "-DMS_WIN64",  # Python's headers work this out only for MSVC.
        f"-L{sys.base_prefix}/libs",
        f"-lpython{sysconfig.get_config_var('VERSION')}",
    ],
}


def has_compiler():
    compiler = new_compiler()
    customize_compiler(compiler)
    with TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text("#include <stdio.h>\n")
        try:
            compiler.compile([str(source)], folder)
        except (errors.CCompilerError, errors.BaseError):
            return False
    return True


def pip_lacks_zig():
    """Offline, say. A build requirement that cannot be met would end the whole installation."""
    # -E leaves the build's isolation, which hides pip. Under uv there is no pip to ask.
    query = "-E -m pip index versions ziglang --only-binary :all: --retries 0 --no-input"
    answer = subprocess.run([sys.executable, *query.split()], capture_output=True, check=False)
    return answer.returncode != 0 and b"No module named pip" not in answer.stderr


class BuildWithZig(build_ext):
    def build_extension(self, extension):
        module = Path(self.get_ext_fullpath(extension.name))
        module.parent.mkdir(parents=True, exist_ok=True)

        # Zig would otherwise tune for this very CPU, and a wheel may go elsewhere.
        command = [sys.executable, "-m", "ziglang", "cc", "-shared", "-mcpu=baseline", "-O2", "-s"]
        command += [f"-I{folder}" for folder in self.include_dirs]
        command += [*extension.sources, *ZIG_FLAGS.get(sys.platform, []), "-o", str(module)]
        self.spawn(command)


extensions = cythonize(
    [
        Extension(
            f"snugnet.memory.packing.{source.stem}", [source.as_posix()], extra_compile_args=FLAGS
        )
        for source in sorted(PACKING.glob("*.py"))
        if "\nimport cython\n" in source.read_text(encoding="utf-8")
    ],
    build_dir="build/cython",
    include_path=["src"],
    compiler_directives={
        "language_level": 3,
        "boundscheck": False,
        "cdivision": True,
        "initializedcheck": False,
        "wraparound": False,
    },
)
for extension in extensions:
    extension.optional = True  # cythonize drops this if it is set earlier.

with_zig = {}
if not has_compiler():
    with_zig["cmdclass"] = {"build_ext": BuildWithZig}
    if not find_spec("ziglang") and not pip_lacks_zig():
        with_zig["setup_requires"] = [ZIG]

setup(ext_modules=extensions, options={"build_ext": {"parallel": True}}, **with_zig)
