"""The templates of the host code, and what those of models and of functions have in common."""

from collections.abc import Mapping
from importlib.resources import files
from string import Template

from snugnet.codegen.c.spelling import string_literal
from snugnet.codegen.c.statements import indented
from snugnet.gpu.dialects import CUDA, Dialect

OPENCL_HEADERS = """\
#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#ifdef __APPLE__
#include <OpenCL/opencl.h>
#else
#include <CL/cl.h>
#endif"""

_PARTS = {
    "tables": "tables.c.in",
    "function_tables": "function_tables.c.in",
    "cuda_check": "cuda_check.cu.in",
    "opencl_build": "opencl_build.c.in",
}


def filled(name: str, fields: Mapping[str, str]) -> str:
    """A template, with its fields and with the parts that it names."""
    template = Template((files(__package__) / name).read_text("utf-8"))
    wanted = _PARTS.keys() & template.get_identifiers()
    parts = {part: filled(_PARTS[part], fields).strip() for part in wanted}
    return template.substitute(fields, **parts, opencl_headers=OPENCL_HEADERS)


def embedded(source: str, dialect: Dialect) -> str:
    """The kernels as the host code holds them: without their banner, or as strings."""
    if dialect is CUDA:
        return source.partition("\n")[2].strip()
    return "\n".join(indented(f"{string_literal(x)}," for x in source.splitlines(keepends=True)))


def kernel_entry(symbol: str, dialect: Dialect) -> str:
    """How a table of launches names a kernel."""
    return f"(const void *){symbol}" if dialect is CUDA else string_literal(symbol)
