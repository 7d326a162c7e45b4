"""Write the code that resets state, and that updates it at the end of a run."""

from functools import cache

from snugnet.graph.graph import State
from snugnet.ir import Builder
from snugnet.ir.function import Function
from snugnet.ir.types import INT32, UINT8, Pointer
from snugnet.lowering.addresses import Addresses

_BYTES, _READ_ONLY_BYTES = Pointer(UINT8), Pointer(UINT8, readonly=True)


def write_reset(b: Builder, state: State, addresses: Addresses) -> None:
    place, size = addresses.of_tensor(state.current, _BYTES), state.current.bytes
    if state.is_filled_with_one_byte:
        b.call(_filling(), size, place, state.initial.tobytes()[0])
    else:
        b.call(_copying(), size, place, addresses.of_initial(state, _READ_ONLY_BYTES))


def write_update(b: Builder, state: State, addresses: Addresses) -> None:
    if state.value is not state.current:
        place = addresses.of_tensor(state.current, _BYTES)
        b.call(
            _copying(),
            state.current.bytes,
            place,
            addresses.of_tensor(state.value, _READ_ONLY_BYTES),
        )


@cache
def _copying() -> Function:
    b = Builder()
    with b.function("copy_forward", summary="The source may overlap the end of the destination."):
        size = b.parameter("size", INT32)
        to, source = b.output("to", UINT8, [size]), b.input("from", UINT8, [size])
        with b.serial("i", size) as i:
            b.store(to, i, source[i])
    return b.result


@cache
def _filling() -> Function:
    b = Builder()
    with b.function("fill"):
        size = b.parameter("size", INT32)
        to, value = b.output("to", UINT8, [size]), b.parameter("value", UINT8)
        with b.serial("i", size) as i:
            b.store(to, i, value)
    return b.result
