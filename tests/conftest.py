import shutil
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def own_locks(tmp_path_factory):
    """No test depends on a time, so none need wait for another's, or hold up a real run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELPIPE_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    """Other projects' op lists and results, which the project does not ship."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public data in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def c_tools():
    if not all(map(shutil.which, ("cc", "make"))) or not Path("/usr/include/CL/cl.h").exists():
        pytest.skip("needs make, a C compiler and OpenCL's headers")


@pytest.fixture(scope="session")
def device():
    """The first CPU device that works."""
    from kernelpipe.backends.probe import choose_devices

    return choose_devices(["cpu"])[0]


@pytest.fixture(scope="session")
def queue(device):
    from kernelpipe.backends.opencl.devices import open_queue

    return open_queue(device, profiling=True)
