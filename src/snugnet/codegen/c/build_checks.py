"""Preprocessor checks that tell the user when the compiler's flags do not suit the kernels."""

from snugnet.codegen.c.unit import UnitPrinter
from snugnet.codegen.c.unwinding import UNWIND_MACROS
from snugnet.targets.assembly import AND_CODE_IS_READABLE
from snugnet.targets.target import Target

# Unlike #warning, this pragma passes -Werror. Under an operating system, the build is a unit test.
_MISSING_FEATURE = """\
#if !({guard})
#if !defined(__unix__) && !defined(__APPLE__) && !defined(_WIN32) && !defined({M}_QUIET)
#pragma message("{prefix}: this build lacks the {name} kernels, and is several times slower. " \\
    "They need GCC or Clang with {flags}. Define {M}_QUIET to hide this note.")
#endif
#endif"""

# No macro names the PIC register, but GCC refuses to let assembly clobber it.
_PIC_REGISTER = """\
/* The kernels borrow r10, so an interrupt handler cannot find its data through that register. */
#if defined(__PIC__) && defined(__thumb__) && defined(__GNUC__) && !defined({M}_MAY_BORROW_R10)
static __attribute__((used)) void {function}(void)
{{
    __asm__("" : : : "r10"); /* Use -mpic-register=r9, or define {M}_MAY_BORROW_R10. */
}}
#endif"""

_LONG_ASSEMBLY = """\
#ifdef __clang__
#pragma clang diagnostic ignored "-Woverlength-strings" /* Assembly counts as a string. */
#endif"""


def build_checks(unit: UnitPrinter, target: Target) -> list[str]:
    """The checks for the natives that a unit has printed."""
    macro = unit.prefix.upper()
    guards = {native.guard.removesuffix(AND_CODE_IS_READABLE) for native in unit.last_natives}
    features = [feature for feature in target.features if feature.guard in guards]
    checks = [feature.detection for feature in features if feature.detection]
    checks += [
        _MISSING_FEATURE.format(
            M=macro, prefix=unit.prefix, name=feature.name, guard=feature.guard, flags=feature.flags
        )
        for feature in features
    ]

    assembly = [line for native in unit.last_natives if native.registers for line in native.lines]
    if assembly:
        checks.append(_LONG_ASSEMBLY)
    if unit.moves_stack:
        checks.append(UNWIND_MACROS.format(M=macro))
    if any("r10" in line for line in assembly):
        function = unit.claim_name(f"{unit.prefix}_check_pic_register")
        checks.append(_PIC_REGISTER.format(M=macro, function=function))
    return checks
