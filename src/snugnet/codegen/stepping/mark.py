"""The word of the workspace by which a reset tells a paused run that it is abandoned.

A reset that wrote to the steps' own variables would keep those in every image. So a pause saves
this word and leaves a mark there instead, and only a run that finds its mark goes on.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from snugnet.codegen.addresses import Addresses
from snugnet.codegen.names import MODEL
from snugnet.graph.regions import Span
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Builder
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT32, Pointer
from snugnet.schedule.placed import PlacedSchedule
from snugnet.schedule.workspace import CURSOR

PAUSED = MODEL.then("paused").number(-0x005A3C19, "marks a run between two steps")
"""As a float it is no number, and as a streamed input's block it is out of range."""


class PauseMark(NamedTuple):
    offset: int
    is_in_state: bool
    """Then a reset overwrites it anyway."""

    def word(self, b: Builder, addresses: Addresses) -> Buffer:
        offset = MODEL.then("mark").offset(self.offset, INT32.bytes)
        return b.view("mark", addresses.of_workspace(offset, Pointer(INT32)), [])

    def write_removal(self, b: Builder, addresses: Addresses) -> None:
        """It writes nothing else, since another model may be using a pool of the caller's."""
        if not self.is_in_state:
            b.call(_removal(), self.word(b, addresses).data)


@cache
def _removal() -> Function:
    b, summary = Builder(), "Abandon a run that is between two steps."
    without_steps = Native("defined($WITHOUT_STEP)", ("(void)mark;",))
    with b.function("abandon_steps", linkage="inline", summary=summary, natives=[without_steps]):
        word = b.output("mark", INT32, [1])
        with b.when(word[0].equals(PAUSED)):
            b.store(word, 0, 0)
    return b.result


def find_mark(schedule: PlacedSchedule) -> PauseMark | None:
    """In the state, or else best in what a run computes. None if the workspace has no word."""
    graph, workspace = schedule.graph, schedule.workspace
    if graph.streams_input:
        return PauseMark(workspace.offsets[CURSOR], is_in_state=True)

    def first_word(start: int, stop: int) -> list[int]:
        bank = max((x for x in workspace.banks if x.start <= start), key=lambda x: x.start)
        offset = start + (bank.start - start) % INT32.bytes
        return [offset] if offset + INT32.bytes <= min(stop, bank.stop) else []

    def bytes_of(item: Span | Tensor) -> range:
        if isinstance(item, Tensor):
            return range(start := workspace.row_offset(item, 0), start + item.bytes)
        return range(start := workspace.offsets[item], start + item.stop - item.start)

    for state in graph.state:
        if PAUSED.value.to_bytes(4, "little", signed=True) not in state.pattern * 4:
            own = bytes_of(state.current)
            for offset in first_word(own.start, own.stop):
                return PauseMark(offset, is_in_state=True)

    # A whole run overwrites a word within a block, and so abandons a paused run as a reset does.
    edges = [bytes_of(item) for item in workspace.edges if isinstance(item, Span)]
    words = [
        offset
        for block in (bytes_of(item) for item in workspace.requests if isinstance(item, Span))
        for start in (block.start, *(edge.stop for edge in edges if edge.stop in block))
        for offset in first_word(start, block.stop)
    ] or [offset for bank in workspace.banks for offset in first_word(bank.start, bank.stop)]
    inputs = [bytes_of(tensor) for tensor in graph.inputs if tensor.count]

    def drawbacks(offset: int) -> tuple[bool, bool, int]:
        return _meets(offset, inputs), _meets(offset, edges), offset

    return PauseMark(min(words, key=drawbacks), is_in_state=False) if words else None


def _meets(word: int, ranges: Iterable[range]) -> bool:
    return any(each.start - INT32.bytes < word < each.stop for each in ranges)
