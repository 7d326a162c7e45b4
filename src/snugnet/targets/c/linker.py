"""The fragment of a GNU linker script that gives each pool's section its place."""

from collections.abc import Sequence

from snugnet.targets.c.identifiers import Namespace, word
from snugnet.targets.program import PoolArray

_ADVICE = """\
/*
 * INCLUDE this file in your linker script, between MEMORY and SECTIONS. There its rules go before
 * the script's own, and the pools lie below the heap. A workspace is NOLOAD: it takes no flash, and
 * needs no clearing. So keep variables that need an initial value out of its section.
 *
 * Each section goes to the region that is named after its pool. If yours is called otherwise, say
 * so before the INCLUDE:
 *
 *     REGION_ALIAS("{region}", YOUR_NAME);
 */"""

_BOOT_ADVICE = """\
/* If constants go to the region that starts with the vector table, INCLUDE this after SECTIONS. */
"""

_NO_RULES = "/* This build puts nothing in a section of its own. */"

# Every script places these. A rule here would take all of their contents from its start-up code.
_STANDARD_SECTIONS = (".bss", ".data", ".rodata", ".text")

_KEYWORDS = frozenset(
    """
    ABSOLUTE ADDR AFTER ALIGN ALIGNOF ALIGN_WITH_INPUT ASCIZ ASSERT AT BEFORE BIND BLOCK BYTE COMMON
    CONSTANT CONSTRUCTORS COPY DEFINED DSECT ENTRY EXCLUDE_FILE EXTERN FILL FLOAT GROUP HIDDEN HLL
    INCLUDE INFO INPUT INSERT KEEP LENGTH LOADADDR LOG2CEIL LONG MAP MAX MEMORY MIN NEXT NOCROSSREFS
    NOFLOAT NOLOAD OPTIONAL ORIGIN OUTPUT OVERLAY PHDRS PROVIDE QUAD READONLY REGION_ALIAS REVERSE
    SECTIONS SHORT SIZEOF SORT SPECIAL SQUAD STARTUP SUBALIGN SYSLIB TARGET TYPE VERSION
    . l len o org
    """.split()  # noqa: SIM905
)


def linker_fragment(pools: Sequence[PoolArray], banner: str) -> str:
    """It may have no rule, so that a script that includes it links whatever the model's size."""
    names = Namespace()
    regions = {pool: _region(pool, names) for pool in pools}
    pools = [pool for pool in pools if pool.used_bytes and pool.section not in _STANDARD_SECTIONS]
    if not pools:
        return f"{banner}\n\n{_NO_RULES}\n"

    sections = [
        f"    {_section(pool)}{' (NOLOAD)' * (pool.image is None)} : ALIGN({pool.alignment})\n"
        f"    {{\n        *({_section(pool)})\n    }} > {regions[pool]}"
        for pool in pools
    ]
    has_constants = any(pool.image is not None for pool in pools)
    script = _BOOT_ADVICE * has_constants + "SECTIONS\n{\n" + "\n\n".join(sections) + "\n}"
    return "\n\n".join([banner, _ADVICE.format(region=regions[pools[0]]), script]) + "\n"


def _section(pool: PoolArray) -> str:
    return f'"{pool.section}"' if pool.section in _KEYWORDS else str(pool.section)


def _region(pool: PoolArray, names: Namespace) -> str:
    """LLD takes no quotes around this name."""
    name = word(pool.name).upper()
    return names.claim_as_spelled(f"{name}_POOL" if name in _KEYWORDS else name)
