"""Memory of which only the driver knows whether it outlives its device."""

import sys

import pytest
from programs import SUPPORT, line_of, tracked, write

PHYSICAL = "make('aclrtMallocPhysical', 2 << 20, struct.pack('5iQ', 0, 0, 4, 0, 1, 0), 0)"
MEMORY = {
    "physical": (PHYSICAL, "aclrtFreePhysical"),
    "managed": ("make('aclrtMemAllocManaged', 64, 1)", "aclrtFree"),
}


def report_of(folder, acquisition, ending, lasting):
    source = f"""
        import struct
        from raw_calls import call, make, ok
        ok("aclrtSetDevice", 0)
        handle = {acquisition}
        ok("aclrtResetDevice", 0)
        {ending}
    """
    settings = {"ACL_GUARD_SIM": f"lasting_memory={lasting:d}", "PYTHONPATH": SUPPORT}
    done = tracked(folder, sys.executable, write(folder, source), **settings)
    assert "Traceback" not in done.stderr
    return done.report


@pytest.mark.parametrize("kind", MEMORY)
def test_a_release_that_succeeds_is_right(tmp_path, kind):
    acquisition, release = MEMORY[kind]
    report = report_of(tmp_path, acquisition, f"ok('{release}', handle)", lasting=True)
    assert report["verdict"] == "clean"


@pytest.mark.parametrize("kind", MEMORY)
def test_a_release_that_fails_is_a_finding_and_no_leak(tmp_path, kind):
    acquisition, release = MEMORY[kind]
    report = report_of(tmp_path, acquisition, f"call('{release}', handle)", lasting=False)
    (finding,) = report["findings"]
    assert (finding["code"], report["leaks"]) == ("release-after-reset", [])
    reset = line_of(tmp_path / "program.py", "aclrtResetDevice")
    assert reset in [frame["line"] for frame in finding["sites"]["reset"]]


@pytest.mark.parametrize("lasting", [False, True])
def test_with_no_release_it_is_a_leak(tmp_path, lasting):
    acquisition, release = MEMORY["managed"]
    again = f"ok('aclrtSetDevice', 0), ok('{release}', {acquisition})"
    report = report_of(tmp_path, acquisition, again, lasting)
    assert (report["verdict"], report["gaps"]) == ("leaks", [])
    assert [leak["count"] for leak in report["leaks"]] == [1]


def test_a_binary_may_be_unloaded_after_the_reset(tmp_path):
    source = """
        import ctypes
        acl, kept, lost = ctypes.CDLL("libascendcl.so"), ctypes.c_void_p(), ctypes.c_void_p()
        acl.aclrtSetDevice(0)
        acl.aclrtBinaryLoadFromData(b"code", 4, None, ctypes.byref(kept))
        acl.aclrtBinaryLoadFromData(b"code", 4, None, ctypes.byref(lost))
        acl.aclrtResetDevice(0)
        assert acl.aclrtBinaryUnLoad(kept) == 0
    """
    report = tracked(tmp_path, sys.executable, write(tmp_path, source)).report
    assert [(leak["kind"], leak["stack"][0]["line"]) for leak in report["leaks"]] == [("binary", 5)]
    assert not report["findings"]
