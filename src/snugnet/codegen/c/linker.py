"""The fragment of a GNU linker script that gives each pool's section its place."""

from collections.abc import Sequence

from snugnet.codegen.c.build_id import BuildId
from snugnet.codegen.c.identifiers import Namespace, word
from snugnet.codegen.c.unit import UnitPrinter
from snugnet.codegen.program import PoolArray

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

_PROOFS = (
    "/* The code does not link without these. A script with its own rules defines them too. */"
)

# EXTERN keeps the symbols through link-time optimization. If the model is not linked, all is well.
_SAME_BUILD = """\
EXTERN({plain} {own})
ASSERT(!DEFINED({plain}) || DEFINED({own}),
       "{prefix}.ld is from another build than {prefix}.c. Use the files of one snugnet compile.")\
"""

# GNU ld only warns of a region that it does not know, and makes it an endless one at address 0.
_HAS_REGION = """\
ASSERT(LENGTH({region}) < 0xffffffff,
       "{prefix}.ld needs the region {region}. Add it to MEMORY, or give it with REGION_ALIAS.")"""

_DEMAND = """\
/* A linker puts a section that has no rule wherever it likes. So firmware demands symbols that come
 * with the rules. A PC, a toolchain that reads no GNU script, and your own macro need none. */
#if defined(__GNUC__) && defined(__ELF__) && !defined(__unix__) && !defined(__ARMCC_VERSION) && \\
    !defined({M}_SECTION)
#define {M}_DEMAND(symbol) __asm__ volatile("" : : "r"(&symbol))
#else
#define {M}_DEMAND(symbol)
#endif
"""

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


class LinkerFragment:
    """The file is written even with no rule, so that a script can include it for any model."""

    def __init__(self, pools: Sequence[PoolArray], unit: UnitPrinter) -> None:
        with_arrays = (pool for pool in pools if pool.image is not None or not pool.is_callers)
        placed, names = [pool for pool in with_arrays if pool.section], Namespace()
        regions = {pool: _region(pool, names) for pool in placed}

        self.is_needed, self._macro = bool(placed), unit.prefix.upper()
        self._regions = {
            pool: region
            for pool, region in regions.items()
            if pool.used_bytes and pool.section not in _STANDARD_SECTIONS
        }
        self._proofs = [
            unit.claim_name(f"{unit.global_name(pool.buffer.data)}_needs_{unit.prefix}_ld")
            for pool in self._regions
            if pool.needs_fragment
        ]
        """Symbols that the code refers to, and only a linker script defines."""

    def demand_macro(self) -> list[str]:
        """This macro precedes the section macro, as it tests whether the user has defined that."""
        if not self._proofs:
            return []
        return [
            _DEMAND.format(M=self._macro),
            *(f"extern const char {x};" for x in self._proofs),
            "",
        ]

    def demands(self) -> list[str]:
        return [f"{self._macro}_DEMAND({proof});" for proof in self._proofs]

    def text(self, banner: str, build: BuildId, function: str) -> str:
        """The code must define `function` both with and without the build's id."""
        check = _SAME_BUILD.format(plain=function, own=build.symbol(function), prefix=build.prefix)
        if not self._regions:
            return f"{banner}\n\n{_NO_RULES}\n\n{check}\n"

        sections = [
            f"    {_section(pool)}{' (NOLOAD)' * (pool.image is None)} : ALIGN({pool.alignment})\n"
            f"    {{\n        *({_section(pool)})\n    }} > {region}"
            for pool, region in self._regions.items()
        ]
        has_constants = any(pool.image is not None for pool in self._regions)
        script = _BOOT_ADVICE * has_constants + "SECTIONS\n{\n" + "\n\n".join(sections) + "\n}"
        advice = _ADVICE.format(region=next(iter(self._regions.values())))
        proofs = ["\n".join([_PROOFS, *(f"{x} = 1;" for x in self._proofs)])] * bool(self._proofs)
        regions = (
            _HAS_REGION.format(region=x, prefix=build.prefix) for x in self._regions.values()
        )
        return "\n\n".join([banner, advice, script, *regions, *proofs, check]) + "\n"


def _section(pool: PoolArray) -> str:
    return f'"{pool.section}"' if pool.section in _KEYWORDS else str(pool.section)


def _region(pool: PoolArray, names: Namespace) -> str:
    """LLD takes no quotes around this name."""
    name = word(pool.name).upper()
    return names.claim_as_spelled(f"{name}_POOL" if name in _KEYWORDS else name)
