"""A week of acquiring and releasing costs no more memory or file than a minute."""

import json

import pytest
from programs import python

CYCLES = """
    import json, os, pathlib
    import acl_guard as ag

    def cycles(count):
        for _ in range(count // 1000):
            with ag.Stream(), ag.Event(), ag.HostBuffer(64), ag.DeviceBuffer(64):
                for _ in range(996):
                    with ag.DeviceBuffer(64):
                        pass

    def sizes():
        files = pathlib.Path(os.environ["ACL_GUARD_DIR"]).iterdir()
        pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE"), sum(file.stat().st_size for file in files)

    with ag.Device(0):
        measured = []
        for count in (1_000_000, 9_000_000):
            cycles(count)
            measured.append(sizes())
        print(json.dumps([*measured, ag.snapshot().coverage.calls["aclrtFree"]]))
"""


@pytest.mark.timeout(300)
def test_ten_million_cycles_leave_memory_and_files_flat(tmp_path):
    done = python(tmp_path, CYCLES, ACL_GUARD_DIR=tmp_path / "ledgers")
    assert done.returncode == 0, done.stderr
    (memory_before, files_before), (memory_after, files_after), frees = json.loads(done.stdout)
    assert frees == 9_970_000
    assert files_after == files_before < 1 << 20
    assert memory_after - memory_before < 1 << 20
