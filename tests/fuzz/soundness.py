"""Whether the code for a damaged model that was accepted stays inside its buffers."""

import dataclasses
import functools
import hashlib
import types

import numpy as np

from ir.test_builtin_kernels import doubts_about
from snugnet.graph.control import Control, Loop
from snugnet.graph.structure import Join, View
from snugnet.graph.tensor import Tensor
from support.builds import run_program

SANITIZED = ["-O0", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
LAUNCHER = ["sh", "-c", 'ulimit -d "$(ulimit -H -d)" && exec timeout 5 "$@"', "sh"]
"""AddressSanitizer maps terabytes, and a damaged loop may never end."""
TIMED_OUT = 124
MOST_BYTES, MOST_MULTIPLIES = 2**20, 10**7
FEWEST_WEIGHTS = 17

_FINDINGS = {}
"""By kernel. Damage leaves most of a model's as they were."""


def structure_of(part):
    """A digest of all that the back end sees, but names and the values of weights."""
    numbers = {}

    def described(thing):
        if isinstance(thing, Tensor):
            if thing in numbers:
                return numbers[thing]
            numbers[thing], data = len(numbers), thing.data
            is_weights = thing.count >= FEWEST_WEIGHTS and thing.dtype.name not in (
                "int32",
                "int64",
            )
            values = (data is None) if is_weights else data
            return described((thing.shape, thing.dtype, thing.quantization, values))
        if isinstance(thing, np.ndarray):
            return thing.shape, thing.tobytes()
        if isinstance(thing, tuple | list):
            return list(map(described, thing))
        if isinstance(thing, dict):
            return described(list(thing.items()))
        if isinstance(thing, functools.partial):
            return described((thing.func, thing.args, thing.keywords))
        if isinstance(thing, types.FunctionType):
            # A rule's whole operation may be captured, with its scope and the file.
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            cells = [getattr(cell, "options", getattr(cell, "attributes", cell)) for cell in cells]
            return thing.__qualname__, thing.__code__.co_firstlineno, described(cells)
        if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
            names = [field.name for field in dataclasses.fields(thing) if field.name != "origin"]
            return type(thing).__name__, described([getattr(thing, name) for name in names])
        return repr(thing)

    return hashlib.sha256(repr(described(part)).encode()).digest()[:12]


def check_extents(graph):
    """What the bounds check takes on trust: that a tensor has the bytes that its shape says."""
    for node in graph.nodes:
        for tensor in (*node.inputs, node.output):
            assert min(tensor.shape, default=1) > 0, f"{node.origin} has {tensor}"
            assert tensor.data is None or tensor.data.nbytes == tensor.bytes, f"{tensor} is short"

        given = sum(tensor.bytes for tensor in node.inputs)
        if isinstance(node.operator, View):
            assert 0 <= node.operator.offset <= given - node.output.bytes, "a view leaves its input"
        elif isinstance(node.operator, Join):
            assert given == node.output.bytes, "a join differs from its parts"
        elif isinstance(node.operator, Control):
            for inner in node.operator.subgraphs:
                check_extents(inner)


def doubts(compilation):
    """The kernels in which the bounds check cannot prove every access, with its first finding."""
    steps = [step for each in compilation.schedule.with_subgraphs() for step in each.steps]
    calls = dict.fromkeys((step.layer, step.count) for step in steps)
    found = {}
    for layer, count in calls:
        node, kernel = layer.node, layer.kernel.name
        if isinstance(node.operator, Control):
            continue
        key = structure_of((node, kernel, count, compilation.code.target.name))
        if key not in _FINDINGS:
            _FINDINGS[key] = list(map(str, doubts_about(layer, count)))
        if _FINDINGS[key]:
            found[f"{node.operator.name} ({kernel})"] = _FINDINGS[key][0]
    return found


def run_sanitized(compilation, rng):
    """On random bytes. False if the program cannot be run to its end in little time."""
    program, schedule = compilation.code.program, compilation.schedule
    edges = (*program.inputs, *program.outputs)
    is_small = program.ram_bytes <= MOST_BYTES and schedule.multiplies <= MOST_MULTIPLIES
    if not (is_small and program.inputs and all(tensor.count for tensor in edges)):
        return False

    def sample(tensor):
        noise = np.frombuffer(rng.randbytes(2 * tensor.bytes), "u1")
        return (noise & 1 if tensor.dtype == bool else noise).view(tensor.dtype).reshape(2, -1)

    try:
        run_program(
            compilation.code, list(map(sample, program.inputs)), SANITIZED, launcher=LAUNCHER
        )
    except AssertionError as error:
        layers = [layer for each in schedule.with_subgraphs() for layer in each.kernels]
        if f"gave {TIMED_OUT}" in str(error) and any(
            isinstance(x.node.operator, Loop) for x in layers
        ):
            return False
        raise
    return True
