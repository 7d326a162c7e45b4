import pytest

from snugnet.targets.names import TARGET_NAMES

pytest.register_assert_rewrite("support")


@pytest.fixture(params=TARGET_NAMES)
def target(request):
    return request.param


@pytest.fixture(params=["int8", "float32"])
def dtype(request):
    return request.param
