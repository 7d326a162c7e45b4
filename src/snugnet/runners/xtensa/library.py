"""Build the interpreter's C on first use, and load it."""

import ctypes
import hashlib
import platform
import sys
from contextlib import suppress
from ctypes import POINTER, c_bool, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path

from snugnet.runners.toolchain import (
    LIBRARY_SUFFIX,
    library_arguments,
    native_compiler,
    temporary_files,
)
from snugnet.runners.xtensa.pie_opcodes import pie_decoding_table
from snugnet.support.caches import cache_folder
from snugnet.support.errors import InputError, ToolError
from snugnet.support.files import write_files

_SOURCES = Path(__file__).parent / "interpreter"


class MappedRegion(ctypes.Structure):
    _fields_ = (("bytes", c_void_p), ("start", c_uint32), ("size", c_uint32), ("kind", c_int))


Observer = ctypes.CFUNCTYPE(None, c_int, c_uint32, c_uint32)

_WORDS = POINTER(c_uint32)
_SIGNATURES = {
    "create": (c_void_p, [POINTER(MappedRegion), c_uint32, c_bool]),
    "destroy": (None, [c_void_p]),
    "call": (None, [c_void_p, c_uint32, c_uint32, _WORDS, c_uint32]),
    "run": (c_int, [c_void_p, c_uint32, c_bool]),
    "result": (c_uint32, [c_void_p]),
    "pc": (c_uint32, [c_void_p]),
    "fault": (c_char_p, [c_void_p]),
    "instructions": (c_uint64, [c_void_p]),
    "cycles": (c_uint64, [c_void_p]),
    "spent": (None, [c_void_p, c_uint32, c_uint32, POINTER(c_uint64)]),
    "watch": (None, [c_void_p, Observer, _WORDS, c_uint32, c_uint32, c_uint32]),
}
"""Of the functions in machine.c, without their prefix."""


@cache
def interpreter() -> ctypes.CDLL:
    compiler, sources = native_compiler(), _sources()
    arguments = ["-std=c11", "-ffp-contract=off", *library_arguments(sources)]
    recipe = repr((sys.platform, platform.machine(), compiler.command, arguments, sources))
    digest = hashlib.sha256(recipe.encode()).hexdigest()[:16]
    cached = cache_folder() / f"interpreter-{digest}{LIBRARY_SUFFIX}"

    try:
        library = compiler.load(cached)
    except ToolError:
        with temporary_files(sources) as folder:
            built = folder / cached.name
            compiler.run([*arguments, "-o", built.name], folder)
            library = compiler.load(built)
            with suppress(InputError):  # Without a cache, each process builds its own.
                write_files({cached: built.read_bytes()})

    for name, (result, parameters) in _SIGNATURES.items():
        function = getattr(library, f"machine_{name}")
        function.restype, function.argtypes = result, parameters
    return library


def _sources() -> dict[str, str]:
    written = {path.name: path.read_text("utf-8") for path in sorted(_SOURCES.glob("*.[ch]"))}
    return written | {"pie_opcodes.c": pie_decoding_table()}
