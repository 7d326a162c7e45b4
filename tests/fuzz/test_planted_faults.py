"""`make faults` takes too long for the suite, but its faults must keep fitting the source."""

import pytest

from plant_faults import FAULTS, ROOT, planted


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.summary)
def test_a_fault_fits_its_file(fault):
    text = (ROOT / "src/snugnet" / fault.file).read_text(encoding="utf-8")
    compile(planted(fault, text), fault.file, "exec")
    assert (ROOT / "tests" / fault.nearest_tests).exists()
