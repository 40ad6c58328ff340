import signal

import pytest

from ptxrw.errors import UnavailableError
from ptxrw.gpu.runner import Gpu


def pytest_configure():
    """A shell that runs the tests in the background has them ignore SIGINT, and every child would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Tests marked `gpu` are skipped, with the driver's own reason, where there is no GPU."""
    marked = [item for item in items if item.get_closest_marker("gpu")]
    if marked and (reason := _why_no_gpu()):
        for item in marked:
            item.add_marker(pytest.mark.skip(reason=reason))


def _why_no_gpu():
    try:
        Gpu().close()
    except UnavailableError as error:
        return str(error)
    return None


@pytest.fixture(scope="session")
def gpu():
    with Gpu() as device:
        yield device


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PTXRW_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
