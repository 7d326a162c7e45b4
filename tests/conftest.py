import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture(params=["generic", "host", "cortex-m4"])
def target(request):
    return request.param


@pytest.fixture(params=["int8", "float32"])
def dtype(request):
    return request.param
