import pytest

from support import needs


@pytest.fixture
def opencl():
    needs.package("pyopencl")
    return "opencl"


@pytest.fixture(params=["generic", "opencl"])
def cpu_or_gpu(request):
    return request.getfixturevalue("opencl") if request.param == "opencl" else request.param
