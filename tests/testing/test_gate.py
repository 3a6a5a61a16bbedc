"""What `no_leaks` calls a leak, and whose."""

import asyncio
import contextlib
import gc
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import programs
import pytest

import acl_guard as ag


@contextlib.contextmanager
def leaks_of_sizes(*sizes):
    """A gate that must fail with groups of exactly these sizes, or pass if there are none."""
    expectation = pytest.raises(ag.LeakError) if sizes else contextlib.nullcontext()
    with expectation as caught, ag.no_leaks():
        yield
    assert not sizes or [group.bytes for group in caught.value.leaks] == list(sizes)


def on_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.mark.any_runtime
def test_a_leak_is_an_assertion_that_shows_its_line_and_pickles(device):
    with pytest.raises(AssertionError) as caught, ag.no_leaks():
        stream = ag.Stream()  # The leak.
    stream.close()
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error).startswith("leaks: 1 handle leaked at 1 call site")
    assert "stream = ag.Stream()  # The leak." in str(error)
    assert [(group.kind, group.count) for group in error.leaks] == [("stream", 1)]


@pytest.mark.any_runtime
def test_releasing_an_older_handle_hides_nothing(leak):
    older = leak(64)
    with leaks_of_sizes(64):
        older.close()
        leak(64)


@pytest.mark.any_runtime
def test_a_block_that_fails_keeps_its_own_error(leak):
    with pytest.raises(KeyError), ag.no_leaks():
        raise KeyError(leak())


@pytest.mark.any_runtime
def test_what_is_held_is_not_leaked(leak):
    with ag.Stream() as first, ag.Stream() as second, leaks_of_sizes(8):
        first.wait_stream(second)
        with ag.keep("a cache"):
            leak(16)
        leak(8)


@pytest.mark.any_runtime
@pytest.mark.acl_allow_leaks(reason="leaves a guard for its device to close")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("keeps_guard", [True, False])
def test_a_handle_that_was_swept_away_is_still_a_leak(keeps_guard):
    with pytest.raises(ag.LeakError) as caught, ag.no_leaks(), ag.Device(0):
        _kept = [ag.DeviceBuffer(64)][:keeps_guard]
    assert [group.reclaimed for group in caught.value.leaks] == [True]


@pytest.mark.any_runtime
def test_a_view_is_a_leak_unless_it_is_garbage(device):
    with pytest.raises(ag.LeakError, match="view"), ag.no_leaks(), ag.HostBuffer(8) as host:
        view = host.array()
    del view
    with ag.no_leaks(), ag.HostBuffer(8) as host:
        cycle = [host.array()]
        cycle.append(cycle)
        del cycle


def test_the_end_of_a_view_frees_its_memory_however_threads_take_turns(device):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for _ in range(500):
            with ag.no_leaks():
                with ag.HostBuffer(8) as host:
                    view = host.array()
                del view
    finally:
        sys.setswitchinterval(interval)


def test_a_collection_on_another_thread_makes_no_false_leak(device):
    is_collecting, has_tried = threading.Event(), threading.Event()

    def note_a_collection(_frame, event, function):
        if event == "c_return" and function is gc.collect:
            has_tried.set()

    class Slow:
        def __del__(self):
            is_collecting.set()
            has_tried.wait()  # Until the gate has tried to collect, in vain.

    def collect():
        cycle = [Slow()]
        cycle.append(cycle)
        del cycle
        gc.collect()

    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as undo:
        undo.callback(has_tried.set)
        undo.callback(gc.enable)
        undo.callback(sys.setprofile, sys.getprofile())
        gc.disable()  # Or this thread might run the finalizer.
        with ag.no_leaks(), ag.HostBuffer(8) as host:
            pool.submit(collect)
            is_collecting.wait()
            cycle = [host.array()]
            cycle.append(cycle)
            del cycle
            sys.setprofile(note_a_collection)
        assert has_tried.is_set()


def test_garbage_is_collected_only_when_something_is_open(leak):
    leak()
    gc.disable()
    try:
        before = gc.get_stats()[2]["collections"]
        with ag.no_leaks(), ag.DeviceBuffer(8), ag.keep("a cache"):
            leak()
        assert gc.get_stats()[2]["collections"] == before
        with leaks_of_sizes(64):
            leak()
        assert gc.get_stats()[2]["collections"] == before + 1
    finally:
        gc.enable()


@pytest.mark.acl_allow_leaks(reason="frees twice")
def test_misuse_fails_its_own_gate_each_time_and_no_other(device):
    import acl

    for _ in range(2):
        pointer = ag.check(acl.rt.malloc(64, 0))
        acl.rt.free(pointer)
        with pytest.raises(ag.LeakError, match=r"^misuse: double-release") as caught, ag.no_leaks():
            acl.rt.free(pointer)
        assert [finding.count for finding in caught.value.findings] == [1]
        with ag.no_leaks():
            pass
    ag.sim.clear_violations()


def test_nested_gates_see_their_own_and_those_inside(leak, leak_raw):
    with leaks_of_sizes(32, 16, 8):
        leak(8)
        with leaks_of_sizes(32, 16):
            leak(16)
            leak_raw(32)


@pytest.mark.any_runtime
def test_a_gate_sees_other_threads(leak):
    with leaks_of_sizes(64):
        on_a_thread(leak)


@pytest.mark.parametrize("through", ["leak", "leak_raw"])
def test_gates_on_unrelated_threads_do_not_see_each_other(device, request, through):
    leak, barrier = request.getfixturevalue(through), threading.Barrier(3)

    def work(size):
        with device.current(), leaks_of_sizes(*[size] * bool(size)):
            barrier.wait()
            if size:
                leak(size)
            barrier.wait()

    with ThreadPoolExecutor(3) as pool:
        try:
            list(pool.map(work, [0, 8, 16]))
        finally:
            barrier.abort()  # After a failure, the others would wait for ever.


@pytest.mark.any_runtime
def test_a_gate_that_came_and_went_elsewhere_answers_for_itself(leak):
    def elsewhere():
        with leaks_of_sizes(64):
            leak()

    with leaks_of_sizes():
        on_a_thread(elsewhere)


@pytest.mark.any_runtime
def test_gates_in_tasks_see_their_own_tasks_only(leak):
    leaked = asyncio.Queue()

    async def child(size):
        await asyncio.sleep(0)
        leak(size)
        leaked.put_nowait(size)

    async def both_leaks():
        await leaked.get()
        await leaked.get()

    async def work(size):
        with leaks_of_sizes(*[size] * bool(size)):
            await (asyncio.create_task(child(size)) if size else both_leaks())
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(work(8), work(0), work(16))

    asyncio.run(main())


@pytest.mark.any_runtime
def test_a_task_that_outlives_its_gate_is_under_none(leak):
    async def late(go):
        await go.wait()
        leak()

    async def main():
        go = asyncio.Event()
        with ag.no_leaks():
            task = asyncio.create_task(late(go))
        with leaks_of_sizes(64):
            go.set()
            await task

    asyncio.run(main())


@pytest.mark.any_runtime
def test_threads_can_share_one_gate_or_keep_object(leak):
    gate, kept = ag.no_leaks(), ag.keep("a cache")
    first_is_in, second_is_in = threading.Event(), threading.Event()

    def first():
        with pytest.raises(ag.LeakError), gate:  # noqa: PT012
            with kept:
                first_is_in.set()
                second_is_in.wait()
            leak()

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(first)
        first_is_in.wait()
        with gate, kept:
            second_is_in.set()
            done.result()
            leak()


@pytest.mark.any_runtime
def test_only_a_strict_gate_fails_a_block_with_no_calls(device):
    with ag.no_leaks():
        pass
    with ag.no_leaks(strict=True), ag.DeviceBuffer(8):
        pass
    with pytest.raises(ag.LeakError, match=r"(?s)^incomplete.*No ACL call"):
        ag.no_leaks(strict=True)(lambda: None)()


def test_attaching_late_warns_once_and_fails_a_strict_gate(tmp_path):
    source = f"""
        import ctypes, sys
        runtime = ctypes.CDLL({ag.sim.library_path()!r})
        runtime.aclrtSetDevice(0)
        import acl_guard as ag
        for strict in (False, False, True):
            with ag.no_leaks(strict):
                runtime.aclrtSynchronizeDevice()
            print("passed", "pytest" in sys.modules)
    """
    done = programs.python(tmp_path, source, ACL_GUARD_RUNTIME=None, PYTHONWARNINGS="always")
    assert done.stdout == "passed False\n" * 2
    assert done.stderr.count("program.py:6: RuntimeWarning") == 1
    assert "LeakError: incomplete" in done.stderr


def test_a_forked_child_does_not_answer_for_its_parents_gate(tmp_path):
    source = """
        import os, acl_guard as ag
        with ag.no_leaks(strict=True):
            import acl
            descriptor = acl.mdl.create_desc()
            if child := os.fork():
                print(os.waitpid(child, 0)[1])
                acl.mdl.destroy_desc(descriptor)
    """
    done = programs.python(tmp_path, source)
    assert (done.returncode, done.stdout, done.stderr) == (0, "0\n", "")


def test_the_nearest_project_can_excuse_a_leak(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[[tool.acl_guard.suppress]]\nkind = "stream"\n')
    source = """
        import acl, acl_guard as ag
        with ag.no_leaks():
            acl.rt.set_device(0), acl.rt.create_stream(), acl.rt.create_event()
    """
    error = programs.python(tmp_path, source).stderr
    assert "1 handle leaked at 1 call site; 1 suppressed" in error
    assert "aclrtCreateStream" not in error
