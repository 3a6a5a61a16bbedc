"""Devices, contexts, memory, streams, events and callbacks."""

import ctypes
import itertools
from collections.abc import Callable
from typing import Any

from acl._binding import HANDLE, INT, SIZE, UINT, Out, bind, refuse_others

set_device = bind("aclrtSetDevice", INT)
reset_device = bind("aclrtResetDevice", INT)
reset_device_force = bind("aclrtResetDeviceForce", INT)
get_device = bind("aclrtGetDevice", Out(INT))
get_device_count = bind("aclrtGetDeviceCount", Out(UINT))
get_run_mode = bind("aclrtGetRunMode", Out(INT))
synchronize_device = bind("aclrtSynchronizeDevice")
synchronize_device_with_timeout = bind("aclrtSynchronizeDeviceWithTimeout", INT)

create_context = bind("aclrtCreateContext", Out(HANDLE), INT)
destroy_context = bind("aclrtDestroyContext", HANDLE)
set_context = bind("aclrtSetCurrentContext", HANDLE)
get_context = bind("aclrtGetCurrentContext", Out(HANDLE))

create_stream = bind("aclrtCreateStream", Out(HANDLE))
create_stream_with_config = bind("aclrtCreateStreamWithConfig", Out(HANDLE), UINT, UINT)
destroy_stream = bind("aclrtDestroyStream", HANDLE)
destroy_stream_force = bind("aclrtDestroyStreamForce", HANDLE)
synchronize_stream = bind("aclrtSynchronizeStream", HANDLE)
synchronize_stream_with_timeout = bind("aclrtSynchronizeStreamWithTimeout", HANDLE, INT)
stream_query = bind("aclrtStreamQuery", HANDLE, Out(INT))
set_stream_failure_mode = bind("aclrtSetStreamFailureMode", HANDLE, ctypes.c_uint64)

malloc = bind("aclrtMalloc", Out(HANDLE), SIZE, INT)
malloc_align32 = bind("aclrtMallocAlign32", Out(HANDLE), SIZE, INT)
malloc_cached = bind("aclrtMallocCached", Out(HANDLE), SIZE, INT)
free = bind("aclrtFree", HANDLE)
malloc_host = bind("aclrtMallocHost", Out(HANDLE), SIZE)
free_host = bind("aclrtFreeHost", HANDLE)
get_mem_info = bind("aclrtGetMemInfo", INT, Out(SIZE), Out(SIZE))

memcpy = bind("aclrtMemcpy", HANDLE, SIZE, HANDLE, SIZE, INT)
memcpy_async = bind("aclrtMemcpyAsync", HANDLE, SIZE, HANDLE, SIZE, INT, HANDLE)
memset = bind("aclrtMemset", HANDLE, SIZE, INT, SIZE)
memset_async = bind("aclrtMemsetAsync", HANDLE, SIZE, INT, SIZE, HANDLE)

create_event = bind("aclrtCreateEvent", Out(HANDLE))
create_event_with_flag = bind("aclrtCreateEventWithFlag", Out(HANDLE), UINT)
create_event_ex_with_flag = bind("aclrtCreateEventExWithFlag", Out(HANDLE), UINT)
destroy_event = bind("aclrtDestroyEvent", HANDLE)
record_event = bind("aclrtRecordEvent", HANDLE, HANDLE)
reset_event = bind("aclrtResetEvent", HANDLE, HANDLE)
stream_wait_event = bind("aclrtStreamWaitEvent", HANDLE, HANDLE)
synchronize_event = bind("aclrtSynchronizeEvent", HANDLE)
synchronize_event_with_timeout = bind("aclrtSynchronizeEventWithTimeout", HANDLE, INT)
query_event = bind("aclrtQueryEvent", HANDLE, Out(INT))
query_event_status = bind("aclrtQueryEventStatus", HANDLE, Out(INT))
query_event_wait_status = bind("aclrtQueryEventWaitStatus", HANDLE, Out(INT))
event_elapsed_time = bind("aclrtEventElapsedTime", Out(ctypes.c_float), HANDLE, HANDLE)
set_op_wait_timeout = bind("aclrtSetOpWaitTimeout", UINT)

subscribe_report = bind("aclrtSubscribeReport", ctypes.c_uint64, HANDLE)
unsubscribe_report = bind("aclrtUnSubscribeReport", ctypes.c_uint64, HANDLE)
process_report = bind("aclrtProcessReport", INT)

_launch_callback = bind("aclrtLaunchCallback", HANDLE, HANDLE, INT, HANDLE)
_callbacks: dict[int, tuple[Callable[[Any], object], Any]] = {}
_tickets = itertools.count(1)


@ctypes.CFUNCTYPE(None, HANDLE)
def _run_callback(ticket: int) -> None:
    function, arguments = _callbacks.pop(ticket)
    function(arguments)


def launch_callback(
    function: Callable[[Any], object], arguments: Any, block_type: int, stream: int, /
) -> int:
    """Queue `function(arguments)` for the thread that is subscribed to the stream."""
    ticket = next(_tickets)
    _callbacks[ticket] = function, arguments
    address = ctypes.cast(_run_callback, ctypes.c_void_p).value
    if ret := _launch_callback(address, ticket, block_type, stream):
        del _callbacks[ticket]
    return ret


__getattr__ = refuse_others(__name__)
