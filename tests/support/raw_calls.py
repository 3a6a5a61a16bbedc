"""Plain ACL calls through ctypes, as other code in the process would make them."""

import ctypes

import libraries


def call(name, *values):
    words = (ctypes.c_uint64(value) if isinstance(value, int) else value for value in values)
    return getattr(ctypes.CDLL(libraries.runtime()), name)(*words)


def ok(name, *values):
    assert call(name, *values) == 0, name


def make(name, *values):
    """Call a function whose first argument is its output, and give that."""
    handle = ctypes.c_uint64()
    ok(name, ctypes.byref(handle), *values)
    return handle.value


def context():
    """The calling thread's context, or None."""
    handle = ctypes.c_uint64()
    return None if call("aclrtGetCurrentContext", ctypes.byref(handle)) else handle.value or None
