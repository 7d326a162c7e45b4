"""Plants one fault at a time in a copy of the compiler, and checks that the tests catch each."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Fault:
    kind: str
    summary: str
    file: str
    right: str
    wrong: str
    nearest_tests: str
    """They run first, which only saves time. If they pass, the whole suite runs."""


FAULTS = (
    Fault(
        "rounding",
        "negative ties round upward in the portable kernel",
        "numerics/fixed_point.py",
        "(mask >> 1) - (product >> 31)",
        "mask >> 1",
        "compiler/test_graphs.py",
    ),
    Fault(
        "rounding",
        "negative ties round upward on the Cortex-M0+",
        "targets/arm/m0/requantize.py",
        "asm.add(value, spare)",
        "pass",
        "kernels/test_thumb1.py",
    ),
    Fault(
        "rounding",
        "the first rounding truncates under a ReLU on the Cortex-M4",
        "targets/arm/dsp/requantize.py",
        "np.where(shifts > 0, 1 << (left_shifts - 2), 0)",
        "np.where(shifts > 0, 0, 0)",
        "kernels/test_dsp_filters.py",
    ),
    Fault(
        "rounding",
        "negative ties round upward in plain C",
        "kernels/plain/arithmetic.py",
        "(product + ((total >> 31) << 1))",
        "product",
        "kernels/test_plain_filters.py",
    ),
    Fault(
        "rounding",
        "negative ties round upward in Helium's matrix product",
        "targets/arm/helium/product.py",
        'asm.apply("add", results, results, self._column)',
        "pass",
        "kernels/test_products.py",
    ),
    Fault(
        "padding",
        "im2col pads with zero, not the zero point",
        "kernels/filters/gemm.py",
        "b.store(to, (i, 0), patches.padding)",
        "b.store(to, (i, 0), 0)",
        "kernels/test_plain_filters.py",
    ),
    Fault(
        "padding",
        "the odd element of padding goes before",
        "graph/window.py",
        "self.padded(before, total - before)",
        "self.padded(total - before, before)",
        "compiler/test_operators.py",
    ),
    Fault(
        "padding",
        "an average counts the padding on its left",
        "ops/window/pooling.py",
        "- maximum(first, 0)",
        "- first",
        "compiler/test_operators.py",
    ),
    Fault(
        "padding",
        "a convolution absorbs padding of any value",
        "ops/movement/pad.py",
        "self.fill == source.zero_point and ",
        "",
        "compiler/test_operators.py",
    ),
    Fault(
        "row addresses",
        "the second run of a window's rows starts a tap late",
        "codegen/calls.py",
        "select(tap < split, before, after)",
        "select(tap <= split, before, after)",
        "schedule",
    ),
    Fault(
        "row addresses",
        "the first byte of a pool is taken for the pool before",
        "codegen/addresses.py",
        'binary("<", offset, first_of(stop))',
        'binary("<=", offset, first_of(stop))',
        "boards/test_board_builds.py",
    ),
    Fault(
        "row addresses",
        "every item of a batch reads the first one's rows",
        "schedule/steps.py",
        "top, length = item * height,",
        "top, length = 0,",
        "compiler/test_operators.py",
    ),
    Fault(
        "lifetimes",
        "part of a block dies a turn early",
        "schedule/live_ranges.py",
        "= time + 1",
        "= max(time, 1)",
        "schedule",
    ),
    Fault(
        "lifetimes",
        "a result takes the place of an input that the next turn reads",
        "schedule/in_place.py",
        "(times > time)",
        "(times > time + 1)",
        "schedule",
    ),
    Fault(
        "lifetimes",
        "a streamed input's cursor lives only in the first turn",
        "schedule/workspace.py",
        "CURSOR.alignment, (0, end)",
        "CURSOR.alignment, (0, 1)",
        "schedule",
    ),
    Fault(
        "alignment",
        "scratch is not aligned",
        "schedule/workspace.py",
        "scratch.bytes, scratch.alignment,",
        "scratch.bytes, 1,",
        "fuzz/test_differential.py",
    ),
    Fault(
        "alignment",
        "constants are aligned to two bytes at most",
        "codegen/constants.py",
        "alignment=max(constant.alignment for constant in group)",
        "alignment=min(group[0].alignment, 2)",
        "fuzz/test_differential.py",
    ),
    Fault(
        "alignment",
        "a short block is not aligned to its elements",
        "schedule/workspace.py",
        "block.region.dtype.itemsize,",
        "1,",
        "fuzz/test_differential.py",
    ),
    Fault(
        "windows",
        "after a reset, kept rows are those of stored zeros and not of real ones",
        "sliding/rest.py",
        "np.full(shape, window.zero_point, window.dtype)",
        "np.zeros(shape, window.dtype)",
        "cli/test_hop_commands.py",
    ),
    Fault(
        "windows",
        "a trimmed filter has its padding at the wrong end",
        "sliding/trimming.py",
        "unpadded.padded(before, after)",
        "unpadded.padded(after, before)",
        "compiler/test_trimming.py",
    ),
)


def planted(fault: Fault, text: str) -> str:
    if text.count(fault.right) != 1:
        raise ValueError(f"{fault.file} no longer has {fault.right!r} exactly once")
    return text.replace(fault.right, fault.wrong)


def first_failure(fault: Fault) -> str | None:
    """The test that catches it."""
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copytree(ROOT / "src", Path(folder, "src")) / "snugnet" / fault.file
        path.write_text(planted(fault, path.read_text(encoding="utf-8")), encoding="utf-8")

        for tests in ([f"tests/{fault.nearest_tests}"], ["-n", "auto"]):
            done = subprocess.run(
                [sys.executable, "-m", "pytest", "-x", "-q", "--tb=no", *tests],
                cwd=ROOT,
                env=os.environ | {"PYTHONPATH": str(Path(folder, "src"))},
                capture_output=True,
                text=True,
                check=False,
            )
            if failure := re.search(r"^FAILED (\S+)", done.stdout, re.MULTILINE):
                return failure[1]
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, default=range(len(FAULTS)))
    failures = []
    for number in parser.parse_args().numbers:
        fault = FAULTS[number]
        failures.append(first_failure(fault))
        print(f"{number}. {fault.kind}: {fault.summary}: {failures[-1] or 'MISSED'}", flush=True)
    raise SystemExit(None in failures)


if __name__ == "__main__":
    main()
