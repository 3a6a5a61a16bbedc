"""Uses ACL, well and badly, and prints as JSON all that might tell it that it is being watched.

Arguments: the runtime's library, and a file of settings for aclInit.
"""

import ctypes
import json
import os
import re
import signal
import sys
import threading
from pathlib import Path

SENT = (signal.SIGTERM, signal.SIGUSR1)
LAST = signal.SIGRTMAX
BY_THREAD = 0

acl = ctypes.CDLL(sys.argv[1])
steps = []


def open_devices():
    count, is_open = ctypes.c_uint32(), ctypes.c_int32()
    acl.aclrtGetDeviceCount(ctypes.byref(count))
    return [
        device
        for device in range(count.value)
        if acl.aclrtGetPrimaryCtxState(device, None, ctypes.byref(is_open)) == 0 and is_open.value
    ]


def ask(function, *arguments):
    return getattr(acl, function)(*arguments) if hasattr(acl, function) else None


def call(function, *arguments):
    status = ask(function, *arguments)
    step = {"call": function, "status": status, "error": ask("aclrtPeekAtLastError", BY_THREAD)}
    if hasattr(acl, "aclrtGetPrimaryCtxState"):
        step["devices"] = open_devices()
    step["has_message"] = bool(ask("aclGetRecentErrMsg"))
    steps.append(step)
    ask("aclrtGetLastError", BY_THREAD)  # Clears it, so that each call answers for itself.
    return status


def acquire(function, *arguments):
    handle = ctypes.c_void_p()
    call(function, ctypes.byref(handle), *arguments)
    return handle


def use_memory(size=64):
    if memory := acquire("aclrtMalloc", ctypes.c_size_t(size), 0):
        call("aclrtFree", memory)


def on_another_thread(work, *arguments):
    thread = threading.Thread(target=work, args=arguments)
    thread.start()
    thread.join()


def use_acl():
    call("aclInit", os.fsencode(sys.argv[2]))
    ask("aclrtSetDevice", 1000)  # Its error must outlast the call that follows.
    call("aclrtSetDevice", 0)
    use_memory()
    use_memory(1 << 50)
    stream, event = acquire("aclrtCreateStream"), acquire("aclrtCreateEvent")
    call("aclrtRecordEvent", event, stream)
    call("aclrtSynchronizeStream", stream)
    call("aclrtDestroyEvent", event)
    call("aclrtDestroyStream", stream)
    on_another_thread(call, "aclrtFree", acquire("aclrtMalloc", ctypes.c_size_t(64), 0))
    call("aclrtDestroyContext", acquire("aclrtCreateContext", 0))
    if call("aclrtSetDevice", 1) == 0:
        use_memory()
        call("aclrtResetDevice", 1)
    call("aclrtResetDevice", 0)
    on_another_thread(use_memory)
    call("aclFinalize")


def library_of(function):
    answer = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(getattr(acl, function), answer)
    return [os.path.realpath(answer[0].decode()), answer[2].decode()]


def signal_settings():
    status = Path("/proc/self/status").read_text()
    return dict(re.findall(r"^Sig(Blk|Ign|Cgt):\s*(\w+)", status, re.MULTILINE))


def signals_received():
    print("ready", flush=True)
    while (number := signal.sigwaitinfo({*SENT, LAST}).si_signo) != LAST:
        print("received", flush=True)
        yield number


at_start = signal_settings()
signal.pthread_sigmask(signal.SIG_BLOCK, {*SENT, LAST})
use_acl()
portrait = {
    "signals": [at_start, signal_settings(), list(signals_received())],
    "libraries": [library_of(name) for name in ("aclInit", "aclrtMalloc", "aclrtGetSocName")],
    "steps": steps,
}
print(json.dumps(portrait))
