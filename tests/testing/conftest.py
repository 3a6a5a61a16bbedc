"""Leaks that are tidied up after the test."""

import contextlib

import pytest

import acl_guard as ag


@pytest.fixture
def leak(device):
    """Allocates a buffer through a guard, on any thread, and keeps it until the test is over."""
    with contextlib.ExitStack() as kept:
        yield lambda nbytes=64: kept.enter_context(ag.DeviceBuffer(nbytes, device=device))


@pytest.fixture
def leak_raw(device):
    """The same through pyACL, on a thread that has the device."""
    import acl

    kept = []
    yield lambda nbytes=64: kept.append(ag.check(acl.rt.malloc(nbytes, 0)))
    for pointer in kept:
        acl.rt.free(pointer)
