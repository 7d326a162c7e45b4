"""Compiles the planner's inner loops. Without a C compiler they stay Python, and are slower."""

import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

PACKING = Path("src/snugnet/memory/packing")
FLAGS = [] if sys.platform == "win32" else ["-O3", "-g0"]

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

setup(ext_modules=extensions, options={"build_ext": {"parallel": True}})
