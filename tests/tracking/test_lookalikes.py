"""Correct programs that look suspicious, and near misses of the checks, inside a gate."""

import ctypes
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import acl
import pytest
from acl import rt
from programs import fake_runtime, tracked, write

import acl_guard as ag
from acl_guard import check as ok

SYNC, TIME_LINE, EXTERNAL = 0x1, 0x8, 0x20
raw = ctypes.CDLL(ag.sim.library_path())


@pytest.fixture(autouse=True)
def _device_0():
    ok(rt.set_device(0))
    yield
    rt.reset_device_force(0)
    ag.sim.clear_violations()


@pytest.fixture
def streams():
    made = [ok(rt.create_stream()) for _ in range(3)]
    yield made
    for stream in made:
        ok(rt.destroy_stream_force(stream))


@pytest.fixture
def events():
    made = [ok(rt.create_event_with_flag(SYNC)) for _ in range(2)]
    yield made
    for event in made:
        ok(rt.destroy_event(event))


def codes_of(program):
    with pytest.raises(ag.LeakError) as caught, ag.no_leaks():
        program()
    return [finding.code for finding in caught.value.findings]


def hand_off(event, producer, consumer):
    ok(rt.record_event(event, producer))
    ok(rt.stream_wait_event(consumer, event))
    ok(rt.reset_event(event, consumer))


def test_two_events_that_ping_pong(streams, events):
    with ag.no_leaks():
        for _ in range(500):  # More than the ring of stream ops holds.
            hand_off(events[0], streams[0], streams[1])
            hand_off(events[1], streams[1], streams[0])
        ok(rt.synchronize_device())


@pytest.mark.parametrize("proof", ["stream", "device", "query", "event"])
def test_reuse_after_the_host_has_seen_the_reset_run(streams, events, proof):
    with ag.no_leaks():
        for _ in range(3):
            hand_off(events[0], streams[0], streams[1])
            if proof == "stream":
                ok(rt.synchronize_stream(streams[1]))
            elif proof == "device":
                ok(rt.synchronize_device())
            elif proof == "query":
                while ok(rt.stream_query(streams[1])):
                    pass
            else:
                fence = ok(rt.create_event())
                ok(rt.record_event(fence, streams[1]))
                ok(rt.synchronize_event(fence))
                ok(rt.destroy_event(fence))


@pytest.mark.parametrize("create", [rt.create_event, lambda: rt.create_event_ex_with_flag(SYNC)])
def test_events_that_do_not_latch_are_recorded_again_at_once(streams, create):
    with ag.no_leaks():
        event = ok(create())
        for _ in range(5):
            ok(rt.record_event(event, streams[0]))
            ok(rt.stream_wait_event(streams[1], event))
            ok(rt.stream_wait_event(streams[2], event))
        ok(rt.destroy_event(event))


def test_an_event_that_only_times(streams):
    with ag.no_leaks():
        start, end = (ok(rt.create_event_with_flag(SYNC | TIME_LINE)) for _ in range(2))
        for stream in streams:
            ok(rt.record_event(start, stream))
            ok(rt.record_event(end, stream))
            ok(rt.synchronize_stream(stream))
            ok(rt.event_elapsed_time(start, end))
        ok(rt.destroy_event(start))
        ok(rt.destroy_event(end))


def test_an_external_event_may_be_waited_on_first(streams):
    with ag.no_leaks():
        event = ok(rt.create_event_with_flag(EXTERNAL))
        ok(rt.stream_wait_event(streams[1], event))
        ok(rt.record_event(event, streams[0]))
        ok(rt.synchronize_stream(streams[1]))
        ok(rt.destroy_event(event))


@pytest.mark.acl_allow_leaks(reason="misuses the runtime")
def test_a_reset_behind_one_waiter_may_strand_another(streams, events):
    def program():
        rt.record_event(events[0], streams[0])
        rt.stream_wait_event(streams[1], events[0])
        rt.stream_wait_event(streams[2], events[0])
        rt.reset_event(events[0], streams[1])

    assert codes_of(program) == ["early-event-reuse"]


@pytest.mark.acl_allow_leaks(reason="misuses the runtime")
def test_a_latched_event_lets_the_next_wait_pass_early(streams, events):
    def program():
        for _ in range(2):
            rt.record_event(events[0], streams[0])
            rt.stream_wait_event(streams[1], events[0])
            rt.synchronize_stream(streams[1])

    assert codes_of(program) == ["early-event-reuse"]


def test_addresses_are_reused_across_sizes_and_kinds():
    pairs = [
        (lambda size: rt.malloc(size, 0), rt.free),
        (rt.malloc_host, rt.free_host),
        (acl.media.dvpp_malloc, acl.media.dvpp_free),
    ]
    seen = []
    with ag.no_leaks():
        for size in (64, 64, 4096, 64):
            for allocate, free in pairs:
                seen.append(ok(allocate(size)))
                ok(rt.memset(seen[-1] + 32, 32, 0, 32))
                ok(rt.memset(seen[-1], size, 0, size))
                ok(free(seen[-1]))
    assert len(set(seen)) < len(seen)


def test_imported_memory_gets_a_freed_blocks_address():
    imported = ctypes.c_void_p()
    with ag.no_leaks():
        ok(raw.aclrtIpcMemImportByKey(ctypes.byref(imported), b"key", 0))
        ok(raw.aclrtIpcMemClose(b"key"))
        sizes = [1 << bits for bits in range(6, 28)]
        freed = [ok(rt.malloc(size - 32, 0)) for size in sizes]
        for address in freed:
            ok(rt.free(address))
        ok(raw.aclrtIpcMemImportByKey(ctypes.byref(imported), b"key", 0))
        assert imported.value in freed
        ok(rt.memset(imported.value, 1, 0, 1))
        ok(raw.aclrtIpcMemClose(b"key"))


def test_a_dead_address_that_has_a_new_owner_is_accepted_by_the_runtime(tmp_path):
    source = """
        import ctypes
        acl = ctypes.CDLL("libascendcl.so")
        stream, pinned = ctypes.c_void_p(), ctypes.c_void_p()
        acl.aclrtSetDevice(0)
        acl.aclrtMallocHost(ctypes.byref(pinned), 64)
        acl.aclrtFreeHost(pinned)
        acl.aclrtMemcpy(pinned, 64, pinned, 64, 0)  # Pageable memory, by now.
        acl.aclrtCreateStream(ctypes.byref(stream))
        acl.aclrtDestroyStream(stream)
        acl.aclrtCtxGetCurrentDefaultStream(ctypes.byref(stream))
        acl.aclrtSynchronizeStream(stream)
        context = ctypes.c_void_p()
        acl.aclrtCreateContext(ctypes.byref(context), 0)
        acl.aclrtDestroyContext(context)
        acl.aclrtSetDevice(1)  # Its default context takes the address.
        acl.aclrtSetCurrentContext(context)
    """
    runtime = fake_runtime(tmp_path / "libascendcl.so")
    program = write(tmp_path, source)
    done = tracked(tmp_path, sys.executable, program, options=(), ACL_GUARD_RUNTIME=runtime)
    assert done.report["verdict"] == "clean", done.stderr


@pytest.mark.parametrize("kind", ["device", "pinned"])
@pytest.mark.acl_allow_leaks(reason="misuses the runtime")
def test_a_copy_of_freed_memory_is_still_found(kind):
    def program():
        address = ok(rt.malloc(64, 0) if kind == "device" else rt.malloc_host(64))
        (rt.free if kind == "device" else rt.free_host)(address)
        rt.memset(address, 64, 0, 64)

    assert codes_of(program) == ["use-after-release"]


@pytest.mark.acl_allow_leaks(reason="misuses the runtime")
def test_the_wrong_release_of_a_reused_address_is_not_a_second_release():
    def program():
        first = ok(rt.malloc(32, 0))
        ok(rt.free(first))
        picture = ok(acl.media.dvpp_malloc(32))
        assert picture == first
        rt.free(picture)
        acl.media.dvpp_free(picture)

    assert codes_of(program) == ["wrong-release"]


def test_probing():
    def probe():
        return [rt.get_context()[1], rt.get_device()[1], rt.free(0), rt.destroy_event(0)]

    with ag.no_leaks(), ThreadPoolExecutor(1) as fresh_thread:
        assert all(fresh_thread.submit(probe).result())
        assert all([rt.set_device(99), rt.reset_device(1), rt.set_context(0), rt.malloc(0, 0)[1]])


def test_a_program_that_recovers_from_running_out():
    with ag.no_leaks():
        hog = ok(rt.malloc(40 << 30, 0))
        assert rt.malloc(40 << 30, 0)[1] == 207001
        ok(rt.free(hog))
        ok(rt.free(ok(rt.malloc(40 << 30, 0))))


def test_threads_that_share_a_context_and_free_each_others_memory():
    context, handed_over = ok(rt.get_context()), []

    def work(_):
        ok(rt.set_context(context))
        for _ in range(200):
            stream, memory = ok(rt.create_stream()), ok(rt.malloc(64, 0))
            ok(rt.memset_async(memory, 64, 0, 64, stream))
            ok(rt.destroy_stream(stream))
            handed_over.append(memory)
            ok(rt.free(handed_over.pop(0)))

    with ag.no_leaks(), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_thread_that_sets_and_resets_a_shared_device():
    with ag.no_leaks():
        memory = ok(rt.malloc(64, 0))
        thread = threading.Thread(target=lambda: (rt.set_device(0), rt.reset_device(0)))
        thread.start()
        thread.join()
        ok(rt.free(memory))


def test_memory_outlives_the_context_that_it_was_made_in():
    default = ok(rt.get_context())
    with ag.no_leaks():
        context = ok(rt.create_context(0))
        memory = ok(rt.malloc(64, 0))
        ok(rt.destroy_context(context))
        ok(rt.set_context(default))
        ok(rt.free(memory))


def test_inference_as_the_vendors_samples_do_it():
    results, running = [], [True]

    def serve(context):
        ok(rt.set_context(context))
        while running:
            rt.process_report(10)

    with ag.no_leaks():
        context, stream = ok(rt.create_context(0)), ok(rt.create_stream())
        model, description = ok(acl.mdl.load_from_file(__file__)), acl.mdl.create_desc()
        dataset, picture = acl.mdl.create_dataset(), ok(acl.media.dvpp_malloc(4))
        ok(rt.memcpy(picture, 4, acl.util.bytes_to_ptr(b"data"), 4, 1))
        ok(acl.mdl.add_dataset_buffer(dataset, acl.create_data_buffer(picture, 4)))
        thread = ok(acl.util.start_thread(serve, context))
        ok(rt.subscribe_report(thread, stream))
        ok(rt.launch_callback(results.append, "done", 1, stream))
        ok(rt.synchronize_stream(stream))
        running.clear()
        ok(acl.util.stop_thread(thread))
        ok(rt.unsubscribe_report(thread, stream))
        buffer = acl.mdl.get_dataset_buffer(dataset, 0)
        ok(acl.media.dvpp_free(acl.get_data_buffer_addr(buffer)))
        ok(acl.destroy_data_buffer(buffer))
        ok(acl.mdl.destroy_dataset(dataset))
        ok(acl.mdl.unload(model))
        ok(acl.mdl.destroy_desc(description))
        ok(rt.destroy_stream(stream))
        ok(rt.destroy_context(context))
    assert results == ["done"]
