import sys

from programs import line_of, tracked, write

SOURCE = """
    from acl import rt
    rt.set_device(1)
    elsewhere, _ = rt.malloc(60 << 20, 0)
    rt.set_device(0)
    small, _ = rt.malloc(1 << 20, 0)  # small
    cache = [rt.malloc(10 << 20, 0)[0] for _ in range(5)]  # cache
    for _ in range(3):
        assert rt.malloc(20 << 20, 0)[1] == 207001  # request
    streams = []
    while not (made := rt.create_stream())[1]:  # streams
        streams.append(made[0])
    [rt.free(memory) for memory in (elsewhere, small, *cache)]
    [rt.destroy_stream(stream) for stream in streams]
"""


def test_a_shortage_keeps_the_holders_of_that_moment_and_is_no_misuse(tmp_path):
    program = write(tmp_path, SOURCE)
    done = tracked(tmp_path, sys.executable, program, ACL_GUARD_SIM="memory=64MiB,streams=8")
    assert (done.returncode, done.report["verdict"]) == (0, "clean")

    def brief(group):
        marker = program.read_text().splitlines()[group["stack"][0]["line"] - 1].split("# ")[1]
        return marker, group["count"], group["bytes"]

    memory, streams = done.report["shortages"][-2:]
    assert (memory["code"], brief(memory["request"])) == (207001, ("request", 1, 20 << 20))
    assert list(map(brief, memory["holders"])) == [("cache", 5, 50 << 20), ("small", 1, 1 << 20)]
    assert (streams["code"], list(map(brief, streams["holders"]))) == (207008, [("streams", 6, 0)])
    assert done.stderr.count("aclrtMalloc for 20.0 MiB failed with 207001") == 1
    line = line_of(program, "# cache")
    assert f"held then: 50.0 MiB of device memory in 5 blocks at program.py:{line}" in done.stderr
