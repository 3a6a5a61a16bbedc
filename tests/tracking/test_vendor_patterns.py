"""What the vendor's runtime allows, and what its own libraries do, gets no finding."""

import ctypes
import json
import struct
import sys
from pathlib import Path

import pytest
import raw_calls as raw
from programs import compile_c, fake_runtime, python, tracked, write

import acl_guard as ag
from acl_guard import sim

SYNC, PERSISTENT, PAGE = 0x1, 0x4, 2 << 20


@pytest.fixture
def device():
    raw.ok("aclrtSetDevice", 0)
    yield
    raw.call("aclrtResetDeviceForce", 0)
    sim.clear_violations()


@pytest.fixture
def pair(device):
    streams = [raw.make("aclrtCreateStream") for _ in range(2)]
    event = raw.make("aclrtCreateEventWithFlag", SYNC)
    yield *streams, event
    for stream in streams:
        raw.ok("aclrtDestroyStreamForce", stream)
    raw.ok("aclrtDestroyEvent", event)


def codes_of(program):
    with pytest.raises(ag.LeakError) as caught, ag.no_leaks():
        program()
    return [finding.code for finding in caught.value.findings]


def pages_on(index):
    return raw.make("aclrtMallocPhysical", PAGE, struct.pack("5iQ", 0, 0, 4, index, 1, 0), 0)


def test_a_double_buffer_starts_with_a_wait_on_an_ex_event(pair):
    a, b, _ = pair
    with ag.no_leaks():
        event = raw.make("aclrtCreateEventExWithFlag", SYNC)
        for _ in range(3):
            raw.ok("aclrtStreamWaitEvent", a, event)
            raw.ok("aclrtRecordEvent", event, b)
        raw.ok("aclrtSynchronizeDevice")
        raw.ok("aclrtDestroyEvent", event)


@pytest.mark.parametrize("reset_first", [False, True])
def test_a_wait_may_come_before_its_record(pair, reset_first):
    a, b, event = pair
    with ag.no_leaks():
        for _ in range(200):
            raw.ok("aclrtStreamWaitEvent", a, event)
            steps = [("aclrtRecordEvent", event, b), ("aclrtResetEvent", event, a)]
            for step in reversed(steps) if reset_first else steps:
                raw.ok(*step)
            raw.ok("aclrtSynchronizeStream", a)


@pytest.mark.parametrize("recorded_behind_it", [False, True])
@pytest.mark.acl_allow_leaks(reason="misuses the runtime")
def test_a_wait_whose_record_never_comes_is_a_finding(pair, recorded_behind_it):
    a, _, event = pair

    def program():
        raw.ok("aclrtStreamWaitEvent", a, event)
        if recorded_behind_it:
            raw.ok("aclrtRecordEvent", event, a)

    assert codes_of(program) == ["wait-without-record"]


@pytest.mark.parametrize("link", ["notify", "value"])
@pytest.mark.parametrize("wait_first", [False, True])
def test_notifies_and_values_order_streams(pair, link, wait_first):
    a, b, event = pair
    with ag.no_leaks():
        notify, cell = raw.make("aclrtCreateNotify", 0), raw.make("aclrtMalloc", 8, 0)
        raw.ok("aclrtMemset", cell, 8, 0, 8)
        for step in range(1, 4):
            signal, wait = {
                "notify": [
                    ("aclrtRecordNotify", notify, b),
                    ("aclrtWaitAndResetNotify", notify, a, 0),
                ],
                "value": [
                    ("aclrtValueWrite", cell, step, 0, b),
                    ("aclrtValueWait", cell, step, 0, a),
                ],
            }[link]
            raw.ok("aclrtRecordEvent", event, a)
            rest = [("aclrtStreamWaitEvent", b, event), ("aclrtResetEvent", event, b), signal]
            for call in [wait, *rest] if wait_first else [*rest, wait]:
                raw.ok(*call)
        raw.ok("aclrtSynchronizeDevice")
        raw.ok("aclrtDestroyNotify", notify)
        raw.ok("aclrtFree", cell)


def test_the_hosts_order_means_nothing_on_streams_of_a_model(pair):
    event = pair[2]
    with ag.no_leaks():
        model = raw.make("aclmdlRIBuildBegin", 0)
        a, b = (raw.make("aclrtCreateStreamWithConfig", 0, PERSISTENT) for _ in range(2))
        for stream in (a, b):
            raw.ok("aclmdlRIBindStream", model, stream, 0)
        for _ in range(2):
            raw.ok("aclrtRecordEvent", event, b)
            raw.ok("aclrtStreamWaitEvent", a, event)
            raw.ok("aclrtResetEvent", event, a)
        raw.ok("aclrtStreamWaitEvent", a, event)
        for stream in (a, b):
            raw.ok("aclmdlRIUnbindStream", model, stream)
            raw.ok("aclrtDestroyStream", stream)
        raw.ok("aclmdlRIDestroy", model)


def test_memory_that_is_mapped_without_access(device):
    with ag.no_leaks():
        address, pages = raw.make("aclrtReserveMemAddress", PAGE, 0, 0, 0), pages_on(0)
        raw.ok("aclrtMemMapNoAccess", address, PAGE, 0, pages, 0)
        raw.ok("aclrtUnmapMem", address)
        raw.ok("aclrtFreePhysical", pages)
        raw.ok("aclrtReleaseMemAddress", address)


def test_physical_memory_is_on_the_device_that_its_properties_name(device):
    before = ag.snapshot()  # Such handles may outlive the reset that ends an earlier test.
    with ag.no_leaks():
        raw.ok("aclrtSetDevice", 1)
        address = raw.make("aclrtReserveMemAddress", PAGE, 0, 0, 0)
        raw.ok("aclrtSetDevice", 0)
        pages = pages_on(1)
        raw.ok("aclrtMapMem", address, PAGE, 0, pages, 0)
        devices = {group.kind: group.site.device for group in ag.snapshot().diff(before)}
        assert (devices["physical_memory"], devices["mapping"]) == (1, 1)
        raw.ok("aclrtResetDeviceForce", 0)
        raw.ok("aclrtSetDevice", 1)
        raw.ok("aclrtUnmapMem", address)
        raw.ok("aclrtFreePhysical", pages)
        raw.ok("aclrtReleaseMemAddress", address)
        raw.ok("aclrtResetDeviceForce", 1)


def test_a_subscription_ends_with_its_stream(device):
    with ag.no_leaks():
        stream = raw.make("aclrtCreateStream")
        raw.ok("aclrtSubscribeReport", 77, stream)
        raw.ok("aclrtDestroyStream", stream)
        raw.ok("aclrtSubscribeReport", 77, 0)
        raw.ok("aclrtResetDeviceForce", 0)


def test_null_and_the_default_streams_handle_are_one_stream(pair):
    a, _, event = pair
    with ag.no_leaks():
        default = raw.make("aclrtCtxGetCurrentDefaultStream")
        raw.ok("aclrtSubscribeReport", 77, 0)
        raw.ok("aclrtUnSubscribeReport", 77, default)
        for _ in range(2):
            raw.ok("aclrtRecordEvent", event, a)
            raw.ok("aclrtStreamWaitEvent", default, event)
            raw.ok("aclrtResetEvent", event, 0)
            raw.ok("aclrtSynchronizeStream", default)
        assert ag.Stream.from_handle(default).handle == 0


@pytest.mark.acl_allow_leaks(reason="misuses the runtime")
def test_the_default_stream_cannot_be_destroyed(device):
    default = raw.make("aclrtCtxGetCurrentDefaultStream")
    assert codes_of(lambda: raw.call("aclrtDestroyStream", default)) == ["unknown-release"]


def test_the_branches_of_a_conditional_graph_are_their_parents(pair):
    class Choice(ctypes.Structure):
        _fields_ = (
            ("handle", ctypes.c_uint64),
            ("type", ctypes.c_int),
            ("count", ctypes.c_uint32),
            ("branches", ctypes.c_void_p),
        )

    outer, inner, _ = pair
    graph, handle, branches = ctypes.c_uint64(), ctypes.c_uint64(), (ctypes.c_uint64 * 2)()
    with ag.no_leaks():
        raw.ok("aclmdlRICaptureBegin", outer, 2)
        raw.ok("aclmdlRICaptureGetInfo", outer, ctypes.byref(ctypes.c_int()), ctypes.byref(graph))
        raw.ok("aclmdlRICondHandleCreate", graph, 0, 1, ctypes.byref(handle))
        raw.ok("aclmdlRIAddCondTask", Choice(handle, 0, 2, ctypes.addressof(branches)), outer, 0)
        for branch in branches:
            raw.ok("aclmdlRICaptureToModelRIBegin", inner, branch, 2)
            raw.ok("aclmdlRICaptureEnd", inner, ctypes.byref(handle))
        raw.ok("aclmdlRICaptureEnd", outer, ctypes.byref(graph))
        raw.ok("aclmdlRICaptureBegin", inner, 2)
        raw.ok("aclmdlRICaptureEnd", inner, ctypes.byref(handle))
        assert sum(g.count for g in ag.snapshot().by_site() if g.kind == "graph") == 2
        raw.ok("aclmdlRIDestroy", graph)
        raw.ok("aclmdlRIDestroy", handle)


@pytest.mark.acl_allow_leaks(reason="misuses the runtime")
def test_a_conditional_copy_of_freed_memory_is_found(pair):
    def program():
        gone, kept = (raw.make("aclrtMalloc", 64, 0) for _ in range(2))
        raw.ok("aclrtFree", gone)
        raw.call("aclrtMemcpyAsyncWithCondition", kept, 64, gone, 64, 3, pair[0])
        raw.ok("aclrtFree", kept)

    assert codes_of(program)[0] == "use-after-release"


@pytest.mark.parametrize("cann", ["8.5", "9"])
@pytest.mark.parametrize(
    "ending",
    [
        "rt.destroy_context(rt.create_context(0)[0]); rt.set_device(0)",
        "rt.set_device(0); rt.reset_device(0)",
        "in_thread(lambda: rt.free(rt.malloc(64, 0)[0])); rt.reset_device(0)",
    ],
)
def test_a_default_device_has_references_of_its_own(tmp_path, cann, ending):
    settings = {"defaultDevice": {"default_device": "0"}}
    (tmp_path / "acl.json").write_text(json.dumps(settings))
    source = f"""
        import threading, acl
        from acl import rt
        def in_thread(work):
            thread = threading.Thread(target=work)
            thread.start(), thread.join()
        acl.init("acl.json")
        memory, _ = rt.malloc(64, 0)
        {ending}
        assert (rt.memset(memory, 64, 0, 64), rt.free(memory)) == (0, 0)
    """
    done = tracked(tmp_path, sys.executable, write(tmp_path, source), ACL_GUARD_SIM=f"cann={cann}")
    assert (done.returncode, done.report["verdict"]) == (0, "clean"), done.stderr


EXECUTOR = """
    static void *arguments, *scratch, *stream;
    int aclmdlLoadFromFile(char *path, unsigned *id) {
        *id = 1;
        aclrtCreateStream(&stream);
        return aclrtMalloc(&arguments, 4096, 0);
    }
    int refresh(void) { return aclrtMemset(arguments, 64L, 0, 64L); }
    int grow(void) { return aclrtMalloc(&scratch, 4096L, 0); }
    int give(void **output) { return aclrtMalloc(output, 4096L, 0); }
    int aclmdlUnload(unsigned id) {
        if (scratch) aclrtFree(scratch);
        return aclrtDestroyStream(stream) || aclrtFree(arguments);
    }
"""


def run_model(folder, library, steps):
    """A program with an executor that uses the public calls, as CANN's does."""
    executor = compile_c(write(folder, EXECUTOR, f"{library}.c"), "-shared", link=False)
    runtime = Path(sim.library_path()).parent / "split" / "libacl_rt.so"
    source = f"""
        from ctypes import CDLL, RTLD_GLOBAL, byref, c_void_p
        rt, cann, block = CDLL("{runtime}", RTLD_GLOBAL), CDLL("{executor}"), c_void_p()
        def churn():
            assert not rt.aclrtMalloc(byref(block), 4096, 0) and not rt.aclrtFree(block)
        rt.aclrtSetDevice(0), churn()
        assert not cann.aclmdlLoadFromFile(b"model.om", byref(c_void_p()))
        {steps}
    """
    return tracked(folder, sys.executable, write(folder, source), ACL_GUARD_RUNTIME=runtime)


@pytest.mark.parametrize("library", ["libgert", "libdavinci_executor", "libacl_mdl_impl"])
def test_what_cann_acquires_in_one_call_and_uses_in_another(tmp_path, library):
    done = run_model(
        tmp_path, library, "cann.refresh(), cann.grow(), cann.aclmdlUnload(1), churn()"
    )
    assert (done.returncode, done.report["verdict"]) == (0, "clean"), done.stderr


def test_what_an_executor_keeps_is_held_and_only_the_model_is_a_leak(tmp_path):
    report = run_model(tmp_path, "libhybrid_executor", "cann.grow()").report
    assert [leak["kind"] for leak in report["leaks"]] == ["model"]
    held = sorted((group["kind"], group["held"]) for group in report["held"])
    assert held == [("device_memory", "CANN")] * 2 + [("stream", "CANN")]


def test_outputs_that_cann_allocates_are_the_programs_to_free(tmp_path):
    steps = "[cann.give(byref(block)) for _ in range(3)], rt.aclrtFree(block), cann.aclmdlUnload(1)"
    (leak,) = run_model(tmp_path, "libacl_mdl_impl", steps).report["leaks"]
    assert (leak["kind"], leak["count"]) == ("device_memory", 2)


BELOW = """
    int rtMalloc(void **, long), aclrtMemset(void *, long, int, long), aclrtFree(void *);
    int rtStreamCreate(void **), aclrtDestroyStream(void *);
    void *memory, *stream;
    int take(void) { return rtMalloc(&memory, 64) || rtStreamCreate(&stream); }
    int give_back(void *old_memory, void *old_stream) {
        return aclrtMemset(old_memory, 64, 0, 64) || aclrtFree(old_memory) ||
               aclrtDestroyStream(old_stream);
    }
"""


@pytest.mark.parametrize(("library", "verdict"), [("libgert", "clean"), ("libmine", "incomplete")])
def test_a_handle_from_the_layer_below_may_have_a_dead_ones_address(tmp_path, library, verdict):
    runtime = fake_runtime(tmp_path / "libascendcl.so")
    user = compile_c(write(tmp_path, BELOW, f"{library}.c"), "-shared", link=False)
    source = f"""
        from ctypes import CDLL, RTLD_GLOBAL, byref, c_void_p
        acl, user = CDLL("libascendcl.so", RTLD_GLOBAL), CDLL("{user}")
        memory, stream = c_void_p(), c_void_p()
        acl.aclrtSetDevice(0)
        acl.aclrtMalloc(byref(memory), 64, 0), acl.aclrtFree(memory)
        acl.aclrtCreateStream(byref(stream)), acl.aclrtDestroyStream(stream)
        user.take(), user.give_back(memory, stream)
    """
    program = write(tmp_path, source)
    done = tracked(tmp_path, sys.executable, program, options=(), ACL_GUARD_RUNTIME=runtime)
    assert (done.report["verdict"], done.report["findings"]) == (verdict, []), done.stderr


def test_a_process_on_the_simulator_is_not_blamed_for_a_real_device(tmp_path):
    killed = "import os, acl_guard as ag; kept = ag.Device(0), ag.Stream(); os.kill(os.getpid(), 9)"
    assert python(tmp_path, killed, ACL_GUARD_DIR=tmp_path / "ledgers").returncode == -9
    source = """
        import acl_guard as ag
        with ag.Device(0), ag.testing.fail("stream"):
            ag.Stream()
    """
    runtime = fake_runtime(tmp_path / "libascendcl.so")
    said = python(tmp_path, source, ACL_GUARD_DIR=tmp_path / "ledgers", ACL_GUARD_RUNTIME=runtime)
    assert "StreamsExhaustedError" in said.stderr
    assert "killed" not in said.stderr


@pytest.mark.parametrize("holds_a_block", [False, True])
def test_an_empty_request_to_a_pool_acquires_nothing(pair, holds_a_block):
    stream, block, before = pair[0], ctypes.c_uint64(), ag.snapshot()
    with ag.no_leaks():
        pool = raw.make("aclrtMemPoolCreate", struct.pack("4iQ32x", 0, 0, 0, 1, 64 << 20))
        for size in [64] * holds_a_block + [0]:
            raw.ok("aclrtMemPoolMallocAsync", ctypes.byref(block), size, pool, stream)
        sizes = [g.bytes for g in ag.snapshot().diff(before) if g.kind == "device_memory"]
        assert sizes == [64] * holds_a_block
        if holds_a_block:
            raw.ok("aclrtMemPoolFreeAsync", block, stream)
        raw.ok("aclrtSynchronizeStream", stream)
        raw.ok("aclrtMemPoolDestroy", pool)
