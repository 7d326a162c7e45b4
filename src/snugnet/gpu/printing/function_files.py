"""Print a user's function for a GPU: its header, its kernels, and host code that launches them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from snugnet.codegen.c import preamble
from snugnet.codegen.c.byte_arrays import initialized
from snugnet.codegen.c.files import BANNER, code_text
from snugnet.codegen.c.function_header import FunctionHeader, layouts, prototype
from snugnet.codegen.c.identifiers import Namespace, default_prefix
from snugnet.codegen.c.standalone import FUNCTION_BANNER
from snugnet.codegen.c.statements import indented
from snugnet.codegen.c.unit import UnitPrinter
from snugnet.gpu.dialects import CUDA, Dialect
from snugnet.gpu.functions.lowering import DeviceFunction
from snugnet.gpu.printing.host_code import OPENCL_HEADERS, embedded, filled, kernel_entry
from snugnet.gpu.printing.kernels import print_kernels
from snugnet.ir.types import Pointer

_HOST_NAMES = ("arguments", "failure", "launch_all", "memory", "queue", "sizes", "stream")
"""What the body of `NAME_run` refers to."""
_REQUIREMENTS = {
    "opencl": "Build it as C99, with -lOpenCL. It needs OpenCL 1.2 and an in-order queue.",
    "cuda": "Build the .cu file with nvcc.",
}
_ABOUT_RUN = (
    "Enqueues the kernels on buffers in device memory, and does not wait for them. Returns 0, the "
    "driver's error code, or 1 after a failed assertion. All calls must be for one device, and a "
    "call's kernels must have ended before those of the next start."
)


@dataclass(frozen=True)
class GpuFunctionCode:
    name: str
    lowered: DeviceFunction
    source: str = field(repr=False)
    """The kernels, in the target's dialect."""
    symbols: tuple[str, ...]
    files: Mapping[str, str] = field(repr=False)


def print_gpu_function(lowered: DeviceFunction, dialect: Dialect) -> GpuFunctionCode:
    function, is_cuda = lowered.function, dialect is CUDA
    prefix = default_prefix(function.name)
    source, symbols = print_kernels(lowered.kernels, prefix, dialect)
    source = source.replace(BANNER, FUNCTION_BANNER, 1)

    header, taken = FunctionHeader(prefix, _REQUIREMENTS[dialect.name]), Namespace()
    for name in _HOST_NAMES:
        taken.reserve(name)
    names = header.names(function, taken)
    parameters = [
        f"cl_mem {name}"
        if isinstance(var.type, Pointer) and not is_cuda
        else header.declaration(var.type, name)
        for var, name in names.items()
    ]
    run = prototype(
        f"int {prefix}_run", [*parameters, "void *stream" if is_cuda else "cl_command_queue queue"]
    )
    if not is_cuda:
        header.sections.append(OPENCL_HEADERS)
    header.add(run, _ABOUT_RUN, *layouts(function, names))
    header.add(f"const char *{prefix}_error(void)", "After a failure: its cause.")

    host = UnitPrinter(f"{prefix}_host", [], {}, reports_messages=True)
    measure = lowered.measure
    numbers = [names[var] for var in measure.parameters[:-1]]
    given = ", ".join([*numbers, "sizes", *["&failure"] * measure.can_fail])
    places = [*names.values(), *(f"memory[{number}]" for number in range(len(lowered.memory)))]
    fields = {
        "prefix": prefix,
        "banner": FUNCTION_BANNER,
        "source": embedded(source, dialect),
        "run": run,
        "measure": f"{host.function_name(measure)}({given});",
        "host": code_text(host, [], []).strip(),
        "arguments": "\n".join(indented(indented(_argument(x, is_cuda) for x in places))),
        **_tables(lowered, symbols, dialect),
    }

    files = {f"{prefix}.h": header.text()}
    if is_cuda:
        files[f"{prefix}.cu"] = filled("cuda_function.cu.in", fields)
    else:
        files[f"{prefix}.cl"] = source
        files[f"{prefix}.c"] = filled("opencl_function.c.in", fields)
    return GpuFunctionCode(prefix, lowered, source, symbols, files)


def _argument(place: str, is_cuda: bool) -> str:
    return f"&{place}," if is_cuda else f"{{sizeof {place}, &{place}}},"


def _tables(lowered: DeviceFunction, symbols: tuple[str, ...], dialect: Dialect) -> dict[str, str]:
    launches = [
        f"{{{kernel_entry(symbol, dialect)}, {{{', '.join(map(str, shape.threads))}}}}},"
        for symbol, shape in zip(symbols, lowered.shapes, strict=True)
    ]
    images, contents = [], []
    for number, image in enumerate(lowered.memory.values()):
        contents.append("NULL" if image is None else f"image_{number}")
        if image is not None:
            array = f"static const uint8_t image_{number}[{len(image)}]"
            images += [preamble.LITTLE_ENDIAN_ONLY, f"{initialized(array, image)};"]
    return {
        "launches": "\n".join(indented([*launches, "{NULL, {0, 0, 0}},"])),
        "images": "".join(f"{text}\n\n" for text in images),
        "contents": ", ".join([*contents, "NULL"]),
    }
