"""Prints the two files of `--serial`. The model's own files are the same with or without them."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from snugnet.codegen.c.build_id import BuildId
from snugnet.codegen.c.files import BANNER
from snugnet.codegen.c.serial import protocol
from snugnet.codegen.c.spelling import string_literal
from snugnet.codegen.program import CpuCode, Program


def tensor_places(program: Program) -> dict[str, int]:
    """The function that gives each input's and output's address, and the bytes there."""
    inputs = {f"input_{number}": tensor.bytes for number, tensor in enumerate(program.inputs)}
    outputs = {f"output_{number}": tensor.bytes for number, tensor in enumerate(program.outputs)}
    return ({"input_0_row": program.pushed.row_bytes} if program.pushed else inputs) | outputs


def serial_files(code: CpuCode) -> dict[str, str]:
    program, prefix = code.program, code.name
    templates = Environment(
        loader=PackageLoader("snugnet.codegen.c.serial", "templates"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    has_pools = bool(program.callers_pools)
    values = {
        "banner": BANNER,
        "net": prefix,
        "NET": prefix.upper(),
        "include_header": BuildId(prefix, code.build_id).include_header(),
        "protocol": protocol,
        "identity": string_literal("\n".join(protocol.identity_of(code))),
        "places": tensor_places(program),
        "run": "push" if program.pushed else "run",
        "has_layers": bool(program.layer_names),
        "has_pools": has_pools,
        "call": "_in(callers_pools)" if has_pools else "()",
        "poll": f"poll_in(const {prefix}_pools *pools)" if has_pools else "poll(void)",
    }
    return {
        f"{prefix}-serial.{kind}": templates.get_template(f"serial.{kind}.in").render(values)
        for kind in "hc"
    }
