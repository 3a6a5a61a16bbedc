"""Guards from import to exit, each in a process of its own."""

import json
import os
import sys
from pathlib import Path

import pytest
from programs import execute, fake_runtime, line_of, python, tracked, write

from acl_guard import sim


def calls_of(folder, source, **variables):
    """Run a program, and give the simulator's count of its calls."""
    report = folder / "sim.json"
    source = f"import acl_guard as ag\n{source}"
    done = python(
        folder, source, ACL_GUARD_SIM=f"{os.environ['ACL_GUARD_SIM']},report={report}", **variables
    )
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(report.read_text())["calls"]


def test_importing_loads_no_runtime_and_no_numpy(tmp_path):
    done = python(
        tmp_path,
        """
        import sys, acl_guard as ag
        print([name for name in ("numpy", "_acl_guard._core") if name in sys.modules])
        ag.Device, ag.DeviceBuffer, ag.no_leaks
        maps = open("/proc/self/maps").read()
        print("numpy" in sys.modules, "pytest" in sys.modules, "ascendcl" in maps)
        print(all(getattr(ag, name) for name in ag.__all__))
        """,
    )
    assert done.stdout.splitlines() == ["[]", "False False False", "True"]


@pytest.mark.parametrize("guard", ["Device()", "DeviceBuffer(8)", "HostBuffer(8)", "Stream()"])
def test_without_cann_the_error_says_how_to_choose_the_simulator(tmp_path, guard):
    done = python(tmp_path, f"import acl_guard as ag; ag.{guard}", ACL_GUARD_RUNTIME=None)
    assert "RuntimeNotFoundError" in done.stderr
    assert "ACL_GUARD_RUNTIME=sim" in done.stderr


def test_acl_is_finalized_once_at_exit(tmp_path):
    calls = calls_of(tmp_path, "ag.Device(0).close(); ag.Device(1)")
    assert (calls["aclInit"], calls["aclFinalize"], calls["aclrtResetDevice"]) == (1, 1, 2)


@pytest.mark.parametrize(
    "source",
    [
        "import acl; acl.init(); ag.Device(0).close()",
        "ag.Device(0).close(); import acl; acl.init()",
        "ag.Device(0).close(); import acl; acl.rt.set_device(1)",
    ],
)
def test_acl_is_not_finalized_under_other_code(tmp_path, source):
    assert "aclFinalize" not in calls_of(tmp_path, source)


def test_a_guard_open_at_exit_is_a_leak_unless_an_exit_handler_closes_it(tmp_path):
    program = write(
        tmp_path,
        """
        import atexit, acl_guard as ag
        atexit.register(lambda: tidy.close())
        ag.Device(0)
        tidy = ag.DeviceBuffer(8)
        forgotten = ag.DeviceBuffer(16)
        """,
    )
    (leak,) = tracked(tmp_path, sys.executable, program).report["leaks"]
    assert (leak["bytes"], leak["stack"][0]["line"]) == (16, line_of(program, "forgotten"))


def test_a_forked_child_releases_nothing_of_its_parents(tmp_path):
    done = python(
        tmp_path,
        """
        import os, sys, acl_guard as ag
        with ag.no_leaks(), ag.Device(0), ag.Stream(), ag.DeviceBuffer(8) as buffer:
            ag.sim.reset_counts()
            if not os.fork():
                import atexit
                atexit.register(lambda: print(buffer.closed, ag.sim.usage().calls["aclrtFree"]))
                sys.exit(0)
            os.wait()
            print(buffer.closed)
        """,
    )
    assert (done.stdout.split(), done.stderr) == (["True", "0", "False"], "")


def test_a_forked_child_can_close_a_pool_that_another_thread_was_using(tmp_path):
    done = python(
        tmp_path,
        """
        import os, signal, threading, acl_guard as ag
        with ag.Device(0), ag.EventPool(16) as pool, pool.lease() as event:
            def poll():
                while not stop.is_set():
                    pool.stats()

            stop, poller = threading.Event(), threading.Thread(target=poll)
            poller.start()
            for _ in range(5):
                if not os.fork():
                    signal.alarm(5)
                    event.close(), pool.close(), os._exit(0)
                print(os.wait()[1])
            stop.set(), poller.join()
        """,
    )
    assert done.stdout.split() == ["0"] * 5


@pytest.mark.parametrize("cann", [5], indirect=True)
def test_a_runtime_without_the_newer_symbols_does_everything(tmp_path):
    done = python(
        tmp_path,
        """
        import asyncio, acl_guard as ag
        with ag.no_leaks(), ag.Device(0) as device, ag.Stream() as s, ag.DeviceBuffer(4) as buffer:
            with ag.sim.paused(s):
                buffer.fill(1, s)
                try:
                    s.synchronize(timeout=0.01)
                except ag.AclTimeoutError:
                    print(s.query())
            asyncio.run(s.done())
            device.synchronize(timeout=1)
            print(s.query(), buffer.to_numpy().sum())
        """,
        ACL_GUARD_RUNTIME=Path(sim.library_path()).parent / "old/libascendcl.so",
    )
    assert (done.stdout.split(), done.stderr) == (["False", "True", "4"], "")


def test_only_guards_are_tracked_without_the_interposer(tmp_path):
    done = python(
        tmp_path,
        """
        import acl, acl_guard as ag
        with ag.Device(0), ag.Stream():
            acl.rt.malloc(8, 0)
            print([g.kind for g in ag.snapshot().by_site()], list(ag.snapshot().coverage.gaps))
        """,
        ACL_GUARD_INTERPOSE=0,
    )
    assert done.stdout == "['stream'] ['guards-only']\n"


def test_the_demo_shows_its_leak_at_the_line():
    demo = Path(__file__).parents[2] / "examples/demo.py"
    done = execute(sys.executable, demo, ACL_GUARD_RUNTIME=None)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"demo.py:{line_of(demo, 'scratch.append')} in leak()" in done.stdout


def test_guards_import_no_reader(tmp_path):
    source = """
        import sys
        from acl_guard import Device, DeviceBuffer
        with Device(0), DeviceBuffer(8):
            pass
        words = ("ledger.", "report", "analysis")
        print(sorted(name[10:] for name in sys.modules if name[10:].startswith(words)))
        """
    assert python(tmp_path, source).stdout == "['ledger.folder', 'ledger.remains']\n"


@pytest.mark.parametrize("cann", [9, 8.5], indirect=True)  # Older ones start only once.
def test_acl_is_initialised_again_after_other_code_finalized_it(tmp_path):
    source = "import acl; acl.init(); ag.Device(0).close(); acl.finalize(); ag.Device(0).close()"
    calls = calls_of(tmp_path, source)
    assert (calls["aclInit"], calls["aclFinalize"]) == (2, 2)


def test_a_later_init_by_other_code_is_not_ours_to_finalize(tmp_path):
    source = "ag.Device(0).close(); import acl; acl.finalize(); acl.init()"
    assert calls_of(tmp_path, source)["aclFinalize"] == 1


def test_nothing_is_released_after_other_code_has_finalized(tmp_path):
    source = "import acl; acl.init(); ag.Device(0); kept = ag.DeviceBuffer(8); acl.finalize()"
    assert not {"aclrtFree", "aclrtResetDevice"} & set(calls_of(tmp_path, source))


def test_a_failed_allocation_is_not_repeated_when_other_code_loaded_the_runtime(tmp_path):
    source = f"""
        import ctypes, acl_guard as ag
        with ag.testing.fail("device_memory"):
            ctypes.CDLL({sim.library_path()!r}).aclrtSetDevice(0)
            ag.DeviceBuffer(8)
        """
    assert "OutOfMemoryError" in python(tmp_path, source, ACL_GUARD_RUNTIME=None).stderr


def test_an_old_runtime_is_not_given_an_unaligned_copy_to_queue(tmp_path, cann):
    source = """
with ag.Device(0), ag.Stream() as stream, ag.DeviceBuffer(128) as buffer:
    buffer[:64].fill(1, stream)
    buffer[64:].copy_from(buffer[:64], stream)
    buffer[64:].fill(2, stream)
    buffer[1:3].copy_from(buffer[64:66], stream)
    assert buffer.to_numpy()[:4].tolist() == [1, 2, 2, 1]
"""
    assert calls_of(tmp_path, source)["aclrtMemcpyAsync"] == (1 if cann < 8.5 else 2)


def test_a_forked_child_is_refused_a_real_device(tmp_path):
    source = "import os, acl_guard as ag; a = ag.Device(); os.wait() if os.fork() else ag.Device()"
    runtime = fake_runtime(tmp_path / "libascendcl.so")
    assert "'spawn' start method" in python(tmp_path, source, ACL_GUARD_RUNTIME=runtime).stderr


@pytest.mark.parametrize("ending", ["asyncio.run(main())", "work()"])
def test_after_ctrl_c_in_another_form_busy_memory_is_left_at_once(tmp_path, ending):
    source = f"""
import asyncio, contextlib, os, signal, sys, acl_guard as ag
signal.signal(signal.SIGINT, signal.default_int_handler)
pause = contextlib.ExitStack()

@contextlib.contextmanager
def busy():
    with ag.Device(0), ag.Stream() as stream, ag.DeviceBuffer(8) as buffer:
        pause.enter_context(ag.sim.paused(stream))
        buffer.fill(1, stream)
        yield stream

async def main():
    with busy() as stream:
        os.kill(os.getpid(), signal.SIGINT)
        await stream.done()

def work():
    with busy():
        try:
            os.kill(os.getpid(), signal.SIGINT)
            signal.pause()
        except KeyboardInterrupt:
            sys.exit(1)

{ending}
"""
    assert "failed too: Gave up after 0.1 s" in python(tmp_path, source).stderr
