"""pyACL programs that make one mistake when `wrong` is true. A comment names each site's role.

Usage: mistakes.py right|wrong|crash. Each runs in a child of its own, with its number as its rank.
"""

import ctypes
import os
import resource
import sys
import threading
import warnings

import acl
from acl import rt

SYNC = 1


def fatal():
    if sys.argv[1] == "crash":
        ctypes.CDLL(os.environ["ACL_GUARD_RUNTIME"]).crash_in_next_call()


def double_release(wrong):
    rt.set_device(0)
    memory, _ = rt.malloc(64, 0)  # acquired
    rt.free(memory)  # released
    memory = memory if wrong else rt.malloc(64, 0)[0]
    fatal()
    rt.free(memory)  # misused


def unknown_release(wrong):
    rt.set_device(0)
    memory, _ = rt.malloc(128, 0)  # acquired
    fatal()
    rt.free(memory + 32 * wrong)  # misused


def wrong_release(wrong):
    rt.set_device(0)
    memory, _ = rt.malloc_host(64)  # acquired
    fatal()
    (rt.free if wrong else rt.free_host)(memory)  # misused


def use_after_release(wrong):
    rt.set_device(0)
    stream, _ = rt.create_stream()  # acquired
    if wrong:
        rt.destroy_stream(stream)  # released
    fatal()
    rt.synchronize_stream(stream)  # misused
    if not wrong:
        rt.destroy_stream(stream)


def release_after_reset(wrong):
    rt.set_device(0)
    memory, _ = rt.malloc(64, 0)  # acquired
    if wrong:
        rt.reset_device(0)  # reset
    fatal()
    rt.free(memory)  # misused


def no_context(wrong):
    def work():
        if not wrong:
            rt.set_context(context)
        fatal()
        memory, _ = rt.malloc(64, 0)  # misused
        rt.free(memory)

    rt.set_device(0)  # device set
    context, _ = rt.get_context()
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def wrong_context(wrong):
    rt.set_device(0)
    first, _ = rt.get_context()
    stream, _ = rt.create_stream()  # acquired
    second, _ = rt.create_context(0)
    if not wrong:
        rt.set_context(first)
    fatal()
    rt.destroy_stream(stream)  # misused
    rt.destroy_context(second)


def wait_without_record(wrong):
    rt.set_device(0)
    event, _ = rt.create_event()  # acquired
    if not wrong:
        rt.record_event(event, 0)
    fatal()
    rt.stream_wait_event(0, event)  # misused
    if not wrong:
        rt.synchronize_stream(0)
        rt.destroy_event(event)


def early_event_reuse(wrong):
    rt.set_device(0)
    (producer, _), (consumer, _) = rt.create_stream(), rt.create_stream()
    event, _ = rt.create_event_with_flag(SYNC)  # acquired
    rt.record_event(event, producer)
    rt.stream_wait_event(consumer, event)
    rt.reset_event(event, consumer)  # reset
    if not wrong:
        rt.synchronize_stream(consumer)
    fatal()
    rt.record_event(event, producer)  # misused
    rt.destroy_stream(producer)
    rt.destroy_stream(consumer)
    rt.destroy_event(event)


def call_after_fork(wrong):
    def child():
        fatal()
        rt.set_device(0)  # misused

    if wrong:
        acl.init()
    in_child(child)


def in_child(function, *arguments):
    warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, on forking with threads.
    if not os.fork():
        function(*arguments)
        os._exit(0)
    os.wait()


MISTAKES = [
    *(double_release, unknown_release, wrong_release, use_after_release, release_after_reset),
    *(no_context, wrong_context, wait_without_record, early_event_reuse, call_after_fork),
]

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for rank, mistake in enumerate(MISTAKES):
        os.environ["RANK"] = str(rank)
        in_child(mistake, sys.argv[1] != "right")
