"""Write the code that resets state, and that updates it at the end of a run."""

from snugnet.graph.graph import State
from snugnet.ir import Builder
from snugnet.lowering.addresses import Addresses
from snugnet.lowering.byte_runs import BYTES, READ_ONLY_BYTES, copying, filling


def write_reset(b: Builder, state: State, addresses: Addresses) -> None:
    place, size = addresses.of_tensor(state.current, BYTES), state.current.bytes
    if state.is_filled_with_one_byte:
        b.call(filling(), size, place, state.initial.tobytes()[0])
    else:
        b.call(copying(), size, place, addresses.of_initial(state, READ_ONLY_BYTES))


def write_update(b: Builder, state: State, addresses: Addresses) -> None:
    if state.value is not state.current:
        place = addresses.of_tensor(state.current, BYTES)
        b.call(
            copying(),
            state.current.bytes,
            place,
            addresses.of_tensor(state.value, READ_ONLY_BYTES),
        )
