"""Dead ledgers take little room, however many workers come and go, and lose nothing."""

import sys

import pytest
from commands import ledger_count, snapshot_of
from programs import execute, line_of, tracked, write

# Together, the ledgers of its workers would take 28 MiB.
CHURN = """
    import contextlib, multiprocessing, os, pathlib, signal, sys, time
    if sys.argv[1] == "gated":
        import acl_guard
        acl_guard.snapshot()
    from acl import rt

    def work(mistake=""):
        rt.set_device(0)
        memory, _ = rt.malloc(64, 0)  # acquired
        for _ in range({"forget": 0, "kill": 0, "twice": 2}.get(mistake, 1)):
            rt.free(memory)
        if mistake == "kill":
            os.kill(os.getpid(), signal.SIGKILL)

    def linger():  # So that the pool has to kill it.
        os.write(say, b"!")
        signal.pause()

    def used():
        with contextlib.suppress(FileNotFoundError):
            files = pathlib.Path(os.environ["ACL_GUARD_DIR"]).iterdir()
            return sum(file.stat().st_size for file in files if file.suffix != ".card")
        return used()

    lingering, say = os.pipe()
    first = multiprocessing.Process(target=work, args=sys.argv[1:])
    first.start(), first.join()
    for _ in range(150):
        with multiprocessing.Pool(1) as pool:
            pool.apply(work)
            pool.apply_async(linger)
            os.read(lingering, 1)
    while used() >= 8 << 20:
        time.sleep(0.01)
    print(first.pid)
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setenv("ACL_GUARD_DIR", str(tmp_path / "ledgers"))
    return write(tmp_path, CHURN)


@pytest.mark.parametrize(
    ("mistake", "verdict", "where"),
    [("forget", "leaks", "leaks"), ("twice", "misuse", "findings"), ("kill", "incomplete", "held")],
)
def test_the_first_workers_mistake_outlasts_its_ledger(tmp_path, program, mistake, verdict, where):
    done = tracked(tmp_path, sys.executable, program, mistake)
    (found,) = done.report[where]
    assert (done.report["verdict"], found["pid"]) == (verdict, int(done.stdout))
    stack = found["sites"]["acquired"] if "sites" in found else found["stack"]
    assert stack[0]["line"] == line_of(program, "# acquired")
    assert done.report["calls"]["aclrtMalloc"] == len(done.report["processes"]) == 151
    if mistake == "kill":  # Idle workers have not pushed out the one that restart advice needs.
        assert len(snapshot_of(found["pid"])) == 1


def test_a_correct_job_is_clean(tmp_path, program):
    report = tracked(tmp_path, sys.executable, program, "none").report
    assert report["verdict"] == "clean"
    assert [process["state"] for process in report["processes"]].count("killed") == 150


def test_the_same_holds_without_run(program):
    done = execute(sys.executable, program, "gated")
    assert done.returncode == 0, done.stderr
    assert 8 < ledger_count() < 150


def test_a_ledger_that_was_emptied_is_named(tmp_path):
    source = """
        import os, pathlib
        from acl import rt
        rt.set_device(0)
        rt.malloc(64, 0)
        (ledger,) = pathlib.Path(os.environ["ACL_GUARD_DIR"]).glob("*.ledger")
        ledger.write_bytes(b"")
        os._exit(0)
    """
    program = write(tmp_path, source)
    report = tracked(tmp_path, sys.executable, program, ACL_GUARD_DIR=tmp_path / "ledgers").report
    assert report["verdict"] == "incomplete"
    assert "someone has emptied it" in report["gaps"][0]
