"""The whole suite runs on the simulator, unless ACL_GUARD_RUNTIME names another library."""

import atexit
import os
import shutil
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import acl_guard as ag

# A shell starts background jobs with Ctrl-C ignored, and several tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.setdefault("ACL_GUARD_RUNTIME", "sim")
os.environ["ACL_GUARD_DIR"] = tempfile.mkdtemp(prefix="acl_guard-tests-")
atexit.register(shutil.rmtree, os.environ["ACL_GUARD_DIR"], ignore_errors=True)
ag.snapshot()  # Attaches before any test can load the runtime by itself.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest_plugins = ["event_setups", "pytester", "suites"]


def pytest_ignore_collect(collection_path, config):
    """Other modules may import the simulator's pyACL, which a real runtime does not bring."""
    if config.option.markexpr == "any_runtime" and collection_path.name.startswith("test_"):
        return "any_runtime" not in collection_path.read_text() or None
    return None


@pytest.fixture
def device():
    with ag.Device(0) as opened:
        yield opened


@pytest.fixture
def configure():
    """`sim.configure`, undone after the test. Ask for it before `device`."""
    before = ag.sim.settings()
    yield ag.sim.configure
    ag.sim.configure(**before)
