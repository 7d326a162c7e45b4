"""What a build needs of the firmware around it, as the templates ask for it."""

import re
from dataclasses import dataclass

from snugnet.boards import Board, read_board
from snugnet.boards.bundled import bundled_boards
from snugnet.codegen.c.callers_pools import pool_macros
from snugnet.codegen.c.identifiers import word
from snugnet.codegen.c.preamble import PSRAM_SECTION
from snugnet.codegen.program import CpuCode, PoolArray
from snugnet.codegen.stack import stack_bound

_KIB, _MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class ExampleKit:
    """A development board that an example is set up for, as each tool names it."""

    platform: str
    platformio: str
    """These two are empty if PlatformIO's own platforms have no Arduino core for the chip."""
    zephyr: str
    idf_target: str = ""


_STM32F4 = ExampleKit("ststm32", "disco_f407vg", "stm32f4_disco")
_KITS = {
    "generic": _STM32F4,
    "cortex-m0plus": ExampleKit("raspberrypi", "pico", "rpi_pico"),
    "cortex-m3": ExampleKit("ststm32", "nucleo_f207zg", "nucleo_f207zg"),
    "cortex-m4": _STM32F4,
    "cortex-m7": ExampleKit("ststm32", "nucleo_h743zi", "nucleo_h743zi"),
    "cortex-m33": ExampleKit("ststm32", "nucleo_u575zi_q", "nucleo_u575zi_q"),
    "cortex-m55": ExampleKit("", "", "mps3/corstone300/an547"),
    "rv32imc": ExampleKit("espressif32", "esp32-c3-devkitm-1", "esp32c3_devkitm", "esp32c3"),
    "esp32": ExampleKit("espressif32", "esp32dev", "esp32_devkitc_wroom/esp32/procpu", "esp32"),
    "esp32-s3": ExampleKit(
        "espressif32", "esp32-s3-devkitc-1", "esp32s3_devkitc/esp32s3/procpu", "esp32s3"
    ),
}
_KITS_OF_BOARDS = {
    "nrf52840": ExampleKit("nordicnrf52", "nrf52840_dk", "nrf52840dk/nrf52840"),
    "rp2350": ExampleKit("", "", "rpi_pico2/rp2350a/m33"),
    "esp32-c6": ExampleKit("", "", "esp32c6_devkitc", "esp32c6"),
}

_PLACED_BY_ZEPHYR = re.compile(r"[^.]|\.(bss|data|rodata|text|noinit|ext_ram)\b|\.(ccm|dtcm)_")
"""A section without a dot is taken for the name of a `zephyr,memory-region`."""

_ZEPHYR_REGIONS = {
    "CCMRAM": "CCM",
    "DDR": "DDR4",
    "DTCMRAM": "DTCM",
    "RAM": "RAMABLE_REGION",
    "RAM_D1": "RAMABLE_REGION",
    "SDRAM": "SDRAM2",
}
"""What Zephyr calls the memories of the bundled boards' pools."""

_IDF_OWN_BYTES = 384 * _KIB
"""Room for ESP-IDF's own code, without a radio."""
_IDF_APP_OFFSET = 64 * _KIB


@dataclass(frozen=True)
class PackageSettings:
    code: CpuCode
    board: Board | None
    flash_bytes: int

    @property
    def version(self) -> str:
        """The id lets a tool that keeps copies by version tell two builds apart."""
        return f"1.0.0+{self.code.build_id}"

    @property
    def call(self) -> str:
        """What follows the name of one of the model's functions in the example."""
        return "_in(&pools)" if self.code.program.callers_pools else "()"

    @property
    def sources(self) -> list[str]:
        return [name for name in self.code.files if name.endswith(".c")]

    @property
    def kernel_sources(self) -> list[str]:
        pattern = rf"{self.code.name}(-custom-\d+)?\.c"
        return [name for name in self.sources if re.fullmatch(pattern, name)]

    @property
    def has_fragment(self) -> bool:
        return f"{self.code.name}.ld" in self.code.files

    @property
    def has_serial(self) -> bool:
        return f"{self.code.name}-serial.c" in self.code.files

    @property
    def kit(self) -> ExampleKit:
        for name, kit in _KITS_OF_BOARDS.items():
            board = read_board(bundled_boards()[name])
            if board == self.board and board.target == self.code.target.name:
                return kit
        return _KITS[self.code.target.name]

    @property
    def stack_bytes(self) -> int:
        return stack_bound(self.code.program.run, self.code.target.frame)

    def task_stack(self, own_bytes: int) -> int:
        """The stack of a task that runs the model, in whole KiB."""
        return _rounded_up(self.stack_bytes + own_bytes, _KIB)

    @property
    def uses_fpu(self) -> bool:
        """Helium's registers are the FPU's, so its integer kernels count too."""
        return self._code_has(r"\b(float|double|__ARM_FEATURE_MVE)\b")

    @property
    def uses_math_library(self) -> bool:
        return self._code_has(r"<math\.h>")

    def _code_has(self, pattern: str) -> bool:
        return any(re.search(pattern, self.code.files[name]) for name in self.kernel_sources)

    @property
    def callers_pools(self) -> list[tuple[PoolArray, str, str]]:
        """Each pool, what its macros start with, and what the example passes for it."""
        program, header = self.code.program, self.code.files[f"{self.code.name}.h"]
        images = iter(re.findall(r"^extern const uint8_t (\w+)\[", header, re.MULTILINE))

        def argument(member: str, pool: PoolArray) -> str:
            if not pool.used_bytes:
                return "NULL"
            return f"pool_{member}" if pool.image is None else next(images)

        macros = pool_macros(program, self.code.name)
        return [(x, macros[x], argument(member, x)) for member, x in program.callers_pools.items()]

    @property
    def placed_pools(self) -> list[PoolArray]:
        """Those with an array in a section of its own."""
        pools = (pool for pool in self.code.program.pools if pool.used_bytes and pool.section)
        return [pool for pool in pools if pool.image is not None or not pool.is_callers]

    @property
    def zephyr_regions(self) -> list[tuple[PoolArray, str]]:
        return [
            (pool, _ZEPHYR_REGIONS.get(region := word(pool.name).upper(), region))
            for pool in self.placed_pools
            if pool.needs_fragment or not _PLACED_BY_ZEPHYR.match(str(pool.section))
        ]

    @property
    def proofs(self) -> list[str]:
        """The fragment's lines that define what the code demands of a linker script."""
        fragment = self.code.files.get(f"{self.code.name}.ld", "")
        return re.findall(r"^\w+ = 1;$", fragment, re.MULTILINE)

    @property
    def psram(self) -> PoolArray | None:
        return next((x for x in self.placed_pools if PSRAM_SECTION in str(x.section)), None)

    @property
    def idf_partition_bytes(self) -> int | None:
        """None if the application fits in the 1 MB of ESP-IDF's default table."""
        size = _rounded_up(self.flash_bytes + _IDF_OWN_BYTES, _IDF_APP_OFFSET)
        return size if size > _MIB else None

    @property
    def idf_flash_megabytes(self) -> int:
        end = _IDF_APP_OFFSET + (self.idf_partition_bytes or _MIB)
        return 1 << ((end - 1) // _MIB).bit_length()


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
