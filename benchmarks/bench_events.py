"""Hand-offs, leases and events against raw ctypes, on a do-nothing runtime."""

import ctypes

from benchmarks import harness

RAW = "raw ctypes: create, record, wait, destroy"
WAIT_STREAM = "Stream.wait_stream"
LEASE, EVENT = "a lease: lease, record, wait, close", "an Event: create, record, wait, close"


def raw_loop(raw):
    pointer = ctypes.c_void_p
    create, destroy = raw.raw_aclrtCreateEventExWithFlag, raw.raw_aclrtDestroyEvent
    record, wait = raw.raw_aclrtRecordEvent, raw.raw_aclrtStreamWaitEvent
    create.argtypes, destroy.argtypes = [ctypes.POINTER(pointer), ctypes.c_uint32], [pointer]
    record.argtypes = wait.argtypes = [pointer, pointer]

    def loop(count):
        producer, waiter = pointer(64), pointer(128)
        for _ in range(count):
            event = pointer()
            create(ctypes.byref(event), 1)
            record(event, producer)
            wait(waiter, event)
            destroy(event)

    return loop


def main():
    raw = harness.use_null_runtime()
    import acl_guard as ag

    with ag.Device(0), ag.Stream() as a, ag.Stream() as b, ag.EventPool() as pool:

        def wait_stream(count):
            for _ in range(count):
                b.wait_stream(a)

        def both_ways(count):
            for _ in range(count // 2):
                b.wait_stream(a)
                a.wait_stream(b)

        def each_time(make):
            def loop(count):
                for _ in range(count):
                    with make() as event:
                        event.record(a)
                        b.wait_event(event)

            return loop

        def kept(make):
            def loop(count):
                with make() as event:
                    for _ in range(count):
                        event.record(a)
                        b.wait_event(event)

            return loop

        loops = {
            RAW: raw_loop(raw),
            WAIT_STREAM: wait_stream,
            "Stream.wait_stream, to and fro": both_ways,
            LEASE: each_time(pool.lease),
            EVENT: each_time(ag.Event),
            "a kept lease: record, wait": kept(pool.lease),
            "a kept Event: record, wait": kept(ag.Event),
        }
        times = harness.measure(loops, count=4000)
    harness.show(
        "One stream waits for another", times, RAW, {WAIT_STREAM: 0.74, LEASE: 2.0, EVENT: 2.0}
    )


if __name__ == "__main__":
    main()
