"""32-bit RISC-V cores with a multiplier: the ESP32-C3 and C6, and the RP2350's Hazard3."""

from snugnet.ir.types import FLOAT32
from snugnet.kernels.filters.driver import faster_of
from snugnet.kernels.maps.direct import ScalarMap
from snugnet.kernels.maps.soft_floats import SoftFloatConversion
from snugnet.kernels.plain import plain_c
from snugnet.kernels.plain.maps import LinearAdd, ShortProduct, TableMap
from snugnet.kernels.plain.product import LeanProduct
from snugnet.kernels.recurrent.ring_filter import RingMicroKernel
from snugnet.kernels.selection import KernelSet
from snugnet.targets.platform import CodeCosts, CrossToolchain, CycleModel, FloatCycles, Platform
from snugnet.targets.riscv.assembler import IS_RV32IM
from snugnet.targets.riscv.convolution import RiscvMatmul
from snugnet.targets.riscv.copying import ForwardCopy
from snugnet.targets.riscv.dense import RiscvDense
from snugnet.targets.riscv.depthwise import RiscvDepthwise
from snugnet.targets.riscv.fft import riscv_fft
from snugnet.targets.riscv.maps import RiscvMap
from snugnet.targets.riscv.matvec import RiscvMatvec
from snugnet.targets.riscv.natives import PRODUCT_NATIVES
from snugnet.targets.riscv.pooling import RiscvMaxPool
from snugnet.targets.riscv.product import RiscvByteProduct
from snugnet.targets.riscv.sparse import SparseMatmul
from snugnet.targets.riscv.totals import RiscvTotals
from snugnet.targets.riscv.wide_product import RiscvWideProduct
from snugnet.targets.target import Feature, FlashCache, Floor, MultiplyFloor, StackFrame, Target


class _WideRing(RingMicroKernel):
    """Plain C, with as many accumulators as these cores have registers for."""

    block = 8


_KERNELS = KernelSet(
    "RV32",
    depthwise=[RiscvDepthwise],
    matmul=[faster_of(SparseMatmul, RiscvMatmul, pixels=6), SparseMatmul, RiscvDense],
    matvec=[RiscvMatvec],
    product=[RiscvByteProduct, RiscvWideProduct, LeanProduct],
    map=[RiscvMap, TableMap, LinearAdd, ShortProduct, SoftFloatConversion, ScalarMap],
    fold=[RiscvMaxPool, RiscvTotals],
    ring=[_WideRing],
    fft=[riscv_fft],
    # Software floats spend their time in the library, whatever the loop.
    fallback=plain_c(without_gemm=[FLOAT32]),
)

_TOOLCHAIN = CrossToolchain(
    gcc="riscv64-unknown-elf-gcc",
    c_library="picolibc.specs",
    link_flags=("-nostartfiles", "-lm"),
    esp_idf_gcc=("riscv32-esp-elf-gcc", "-march=rv32imc_zicsr_zifencei", "-mabi=ilp32"),
    zig_flags=("-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+c"),
)
# Debian builds picolibc for RV32IMAC but not RV32IMC. Nothing here uses the atomics.
_FLAGS = ("-march=rv32imac", "-mabi=ilp32", "--specs=picolibc.specs")
_CYCLES = CycleModel("Hazard3", load=2, load_after_load=1, store=1, taken_branch=1)
_FLOATS = FloatCycles(add=77, multiply=91, divide=175, other=28, library=2500)
"""Those of libgcc, without an FPU."""
_COMPRESSED = (
    r"(mv|j) .*",
    r"add (?P<sum>\w+), ((?P=sum), \w+|\w+, (?P=sum))",
    r"(addi|slli) (?P<own>\w+), (?P=own), -?[12]?\d",
    r"li \w+, -?[12]?\d",
    r"[ls]w \w+, 1?\d?\d\(sp\)",
)
_CODE = CodeCosts(
    c_margin=1.38,
    instructions=(("|".join(_COMPRESSED), 2), (r"li \w+, -?(\d{4,}|0x\w+)", 8), (".*", 4)),
    routine=56,  # The compiler saves up to twelve registers.
    soft_division=0,
)

RV32IMC = Target(
    name="rv32imc",
    requirement=(
        "Its fast kernels need GCC or Clang with -march=rv32imc, or more extensions than those. "
        "Any other build gives the same results more slowly."
    ),
    alignment=4,
    kernels=_KERNELS,
    natives={"copy_forward": (ForwardCopy().native(),), **PRODUCT_NATIVES},
    floor=Floor.of(MultiplyFloor(dense=1.3, depthwise=2.3), int16=MultiplyFloor(2.5, 2.3)),
    features=(Feature("RV32IM", IS_RV32IM, "-march=rv32imc"),),
    frame=StackFrame(fixed_bytes=160, word_bytes=4, library_bytes=256),
    platform=Platform(
        "unicorn", _FLAGS, _TOOLCHAIN, "riscv32", "rv32imac", _CYCLES, _CODE, _FLOATS
    ),
    flash_cache=FlashCache(16 * 1024, cycles_per_byte=9.5),  # The ESP32-C3's.
)

TARGETS = [RV32IMC]
