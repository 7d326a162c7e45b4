"""What each kind of package can hold, and what it cannot."""

from dataclasses import dataclass

from snugnet.codegen.program import Program
from snugnet.support.errors import InputError
from snugnet.support.text import quoted
from snugnet.targets.names import DEFAULT_TARGET, FAMILIES


@dataclass(frozen=True)
class PackageKind:
    """Its files are the templates in the folder of its name."""

    tool: str
    families: tuple[str, ...] = ("arm", "riscv", "xtensa")
    sets_flags: bool = True
    """Whether the manifest can give the compiler -O2."""
    takes_linker_rules: bool = True
    """Whether the package, or a script of the user's, can place a section."""
    taken_names: tuple[str, ...] = ()
    """The manifest and the example's headers, which a model's files of that name would hide."""

    @property
    def targets(self) -> list[str]:
        cores = [name for name, family in FAMILIES.items() if family.startswith(self.families)]
        return [*cores, DEFAULT_TARGET]


KINDS = {
    "arduino": PackageKind(
        "Arduino", sets_flags=False, takes_linker_rules=False, taken_names=("Arduino.h",)
    ),
    "platformio": PackageKind("PlatformIO", taken_names=("Arduino.h", "library.json")),
    "esp-idf": PackageKind(
        "ESP-IDF",
        families=("riscv", "xtensa"),
        takes_linker_rules=False,
        taken_names=("esp_timer.h", "sdkconfig.h"),
    ),
    "zephyr": PackageKind("Zephyr"),
    "cmsis": PackageKind(
        "CMSIS", families=("arm",), sets_flags=False, taken_names=("RTE_Components.h",)
    ),
}


def check_name(package: str, prefix: str) -> None:
    """Windows and macOS take arduino.h for Arduino.h."""
    kind = KINDS[package]
    for name in kind.taken_names:
        if name.lower().startswith(f"{prefix.lower()}."):
            raise InputError(
                f"a model named {prefix} would hide {kind.tool}'s own {name}. Give another --name."
            )


def check_target(package: str, target: str) -> None:
    kind = KINDS[package]
    if target not in kind.targets:
        raise InputError(
            f"{kind.tool} does not build for {target}. With --package {package}, "
            f"give a board or a target among {', '.join(kind.targets)}."
        )


def check_sections(package: str, program: Program) -> None:
    kind = KINDS[package]
    unplaced = [pool for pool in program.pools if pool.needs_fragment and pool.used_bytes]
    if unplaced and not kind.takes_linker_rules:
        raise InputError(
            f"the pool {quoted(unplaced[0].name)} needs a rule in the linker script, which a "
            f"package for {kind.tool} cannot add. Give --target in place of the board, or a "
            "board file whose pools have no `needs_fragment`."
        )
