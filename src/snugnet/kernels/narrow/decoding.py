"""The routines that turn codes into bytes. A core speeds them up with natives under their names."""

from dataclasses import dataclass
from functools import cache, lru_cache

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import ramp
from snugnet.ir.function import Function
from snugnet.ir.types import INT8, INT32, UINT16, UINT32, Pointer

STEP = 16
"""The weights that a palette's loop looks up in one trip. Their indices are whole halfwords."""
FIELD_BITS = (1, 2, 4)
EACH_BYTE = 0x01010101


@dataclass(frozen=True)
class Decoding:
    """What a core has for decoding."""

    lanes: int = 1
    """The words that `expanding_fields` takes at once."""
    gathered_bits: tuple[int, ...] = ()
    """The widths for which `looking_up_step` is a gather. Such a core has vectors of floats too."""
    slowness: float = 1.5
    """The instructions that compiled C takes for a field, over those of Thumb-2 with its UBFX."""


@cache
def expanding_fields(bits: int, lanes: int) -> Function:
    """The function `(steps, to, from, lows)`. Each byte of `lows` adds to that byte of each word.

    A step takes `lanes` words, and gives so many of their bytes' lowest fields, then of the next.
    """
    b, fields = Builder(), 8 // bits
    summary = f"Expand weights of {bits} bits to bytes."
    with b.function(f"expand_{bits}_bits_x{lanes}", summary=summary):
        steps = b.parameter("steps", INT32)
        to = b.output("to", UINT32, (steps, fields * lanes))
        source, lows = b.input("from", UINT32, (steps, lanes)), b.parameter("lows", UINT32)

        b.comment("The top bits are added apart, so that no byte carries into the next.")
        addends = b.bind("addends", lows & 0x7F * EACH_BYTE)
        tops = b.bind("tops", lows & 0x80 * EACH_BYTE)
        with b.serial("step", steps) as step:
            word = b.bind("word", source[step, ramp(0, lanes)])
            for field in range(fields):
                indices = (word >> field * bits) & (2**bits - 1) * EACH_BYTE
                b.store(to, (step, ramp(field * lanes, lanes)), (indices + addends) ^ tops)
    return b.result


@dataclass(frozen=True)
class LinePlaces:
    """Where a line of weights goes. Each place is an offset in bytes, and what is added there."""

    bits: int
    step: tuple[tuple[int, int], ...]
    stride: int
    """The bytes from one step's places to the next one's."""
    rest: tuple[tuple[int, int], ...]
    """The places after the last step, counted as a further step's are."""

    @property
    def is_contiguous(self) -> bool:
        return self.step == _neighbours()


def _neighbours() -> tuple[tuple[int, int], ...]:
    return tuple((offset, 0) for offset in range(STEP))


@lru_cache(maxsize=256)
def looking_up(scatter: LinePlaces) -> Function:
    """The function `(steps, to, indices, table)`."""
    b, bits = Builder(), scatter.bits
    summary = f"Look up a line of weights by indices of {bits} bits."
    with b.function("look_up_weights", summary=summary):
        steps, to = b.parameter("steps", INT32), b.parameter("to", Pointer(INT8))
        indices = b.parameter("indices", Pointer(UINT16, readonly=True))
        table = b.parameter("table", Pointer(INT8, readonly=True))

        def operands(step: Expr) -> tuple[Expr, Expr, Expr]:
            return to.advanced(step * scatter.stride), indices.advanced(step * bits), table

        with b.serial("step", steps) as step:
            if scatter.is_contiguous:
                b.call(looking_up_step(bits), *operands(step))
            elif scatter.step:
                _look_up(b, bits, scatter.step, *operands(step))
        if scatter.rest:
            _look_up(b, bits, scatter.rest, *operands(steps))
    return b.result


@cache
def looking_up_step(bits: int) -> Function:
    """The intrinsic `(to, indices, table)`, for a step of neighbouring weights."""
    b = Builder()
    with b.function(f"look_up_{STEP}_by_{bits}_bits", linkage="inline"):
        to = b.parameter("to", Pointer(INT8))
        indices = b.parameter("indices", Pointer(UINT16, readonly=True))
        table = b.parameter("table", Pointer(INT8, readonly=True))
        _look_up(b, bits, _neighbours(), to, indices, table)
    return b.result


def _look_up(
    b: Builder, bits: int, places: tuple[tuple[int, int], ...], to: Expr, first: Expr, table: Expr
) -> None:
    weights = b.view("weights", to, (places[-1][0] + 1,))
    indices: Buffer = b.view("halves", first, (-(-len(places) * bits // 16),))
    entries = b.view("entries", table, (2**bits,))

    @cache
    def half(at: int) -> Expr:
        return b.bind("half", indices[at].cast(INT32))

    for number, (offset, addend) in enumerate(places):
        at, shift = divmod(number * bits, 16)
        string = half(at) >> shift
        if shift + bits > 16:
            string |= half(at + 1) << (16 - shift)
        b.store(weights, offset, entries[string & (2**bits - 1)].cast(INT32) + addend)
