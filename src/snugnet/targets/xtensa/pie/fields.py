"""The natives that expand weights of a few bits, a vector at a time."""

from snugnet.ir.function import Native
from snugnet.kernels.narrow.decoding import EACH_BYTE, FIELD_BITS, expanding_fields
from snugnet.targets.xtensa.pie.assembler import VECTOR_BYTES, PieRoutine, Q

LANES = 4


def field_natives() -> dict[str, tuple[Native, ...]]:
    return {expanding_fields(bits, LANES).name: (_expand(bits),) for bits in FIELD_BITS}


def _expand(bits: int) -> Native:
    """PIE's addition saturates, but the GEMM's weights are signed bytes, so none wraps."""
    asm, (fields, weights, masks, addends) = PieRoutine(), Q[:4]
    steps, to, source, lows, mask = asm.take_each("steps", "to", "from", "lows", "mask")
    asm.name(fields=fields, weights=weights, masks=masks, least_weights=addends)
    asm.set(mask, (2**bits - 1) * EACH_BYTE)
    for word in range(LANES):
        asm.set_word(masks, mask, word)
        asm.set_word(addends, lows, word)
    asm.set_right_shift(bits)

    with asm.repeat("vector of fields", steps):
        asm.load_vector(fields, source, VECTOR_BYTES)
        for field in range(8 // bits):
            if field:
                asm.shift_words("r", fields, fields)
            asm.bitwise("and", weights, fields, masks)
            asm.lanewise("vadds", 8, weights, weights, addends)
            asm.store_vector(weights, to, VECTOR_BYTES)
    return asm.finish()
