"""What differs between the generations of CANN."""

import ctypes
import mmap
import subprocess

import pytest

from acl_guard import sim

pytestmark = pytest.mark.acl_allow_leaks(reason="misuses the runtime, and tidies up by a reset")

GENERATIONS = [5, 8.1, 8.5, 9]
SYNC = 1


@pytest.fixture(params=GENERATIONS)
def cann(request, idle):
    sim.configure(cann=request.param)
    return request.param


@pytest.mark.parametrize(("name", "minor"), [("5", 1), ("8.1", 13), ("8.5", 16), ("9", 17)])
def test_the_environment_chooses_the_version(run, name, minor):
    program = "from acl_guard import sim; print(acl.get_version(), sim.settings()['cann'])"
    assert run(program, ACL_GUARD_SIM=f"cann={name}") == f"(1, {minor}, 0, 0) {name}"


@pytest.mark.parametrize(
    ("since", "function", "arguments"),
    [
        (5, "GetDeviceCount", ()),
        (8.1, "CreateStreamWithConfig", (0, 0)),
        (8.5, "CreateNotify", (0,)),
        (8.5, "GetEventAvailNum", ()),
        (9, "MemAllocManaged", (64, 1)),
    ],
)
def test_a_function_is_refused_until_its_generation(idle, cann, since, function, arguments):
    idle.SetDevice(0)
    assert idle.ask(function, *arguments)[0] == (0 if cann >= since else 207000)
    assert sim.logged_errors() == []
    if cann < since:
        assert f"CANN {cann} has no aclrt{function}" in idle.text("aclGetRecentErrMsg")


def test_cann_5_has_exactly_the_runtime_functions_that_the_old_library_exports(run, folder):
    def exports(library):
        names = subprocess.check_output(["nm", "-Dj", "--defined-only", library], text=True)
        return {name for name in names.split() if name.startswith(("aclrt", "aclmdlRI"))}

    names = exports(folder / "libascendcl.so")
    program = f"""
        import ctypes
        library = ctypes.CDLL({str(folder / "libascendcl.so")!r})
        for name in {sorted(names)}:
            if library[name](*[None] * 14) != 207000:
                print(name)
    """
    present = run(program, ACL_GUARD_SIM="cann=5")
    assert set(present.split()) == exports(folder / "old/libascendcl.so")


def test_no_context_is_success_and_null_before_9(idle, cann):
    context = ctypes.c_size_t(1)
    code = idle.elsewhere("GetCurrentContext", ctypes.byref(context))
    assert (code, context.value) == ((107002, 1) if cann == 9 else (0, 0))
    assert sim.logged_errors() == []


def test_one_reset_ends_the_device_for_everyone_before_8_5(idle, cann):
    assert idle.SetDevice(1) == idle.SetDevice(1) == idle.ResetDevice(1) == 0
    assert sim.usage().open_devices == ((1,) if cann >= 8.5 else ())
    assert idle.ResetDevice(1) == (0 if cann >= 8.5 else 507007)


@pytest.mark.parametrize(("name", "again"), [("5", 100002), ("8.1", 100002), ("8.5", 0)])
def test_init_works_once_before_8_5(run, name, again):
    codes = run("print(acl.init(), acl.finalize(), acl.init())", ACL_GUARD_SIM=f"cann={name}")
    assert codes == f"0 0 {again}"


def test_an_event_must_outlive_its_waits_before_8_5(idle, cann):
    idle.SetDevice(0)
    producer, consumer = idle.streams(2)
    event = idle.get("CreateEventWithFlag", SYNC)
    idle.RecordEvent(event, producer), idle.StreamWaitEvent(consumer, event)
    assert idle.DestroyEvent(event) == 0
    assert idle.violations() == ([] if cann >= 8.5 else ["freed-while-queued"])


def test_unaligned_and_empty_copies_came_late(idle, cann):
    idle.SetDevice(0)
    target, source = idle.device(), idle.device()
    assert idle.MemcpyAsync(target + 1, 8, source, 8, 3, 0) == (0 if cann >= 8.5 else 107008)
    assert idle.Memcpy(target, 8, source, 0, 3) == (0 if cann == 9 else 107000)


@pytest.mark.parametrize(
    ("name", "function", "byte"),
    [(8.1, "MemcpyAsync", 0), (8.1, "MemcpyAsyncWithCondition", 0xA5), (8.5, "MemcpyAsync", 0xA5)],
)
def test_which_copies_of_pageable_memory_finish_in_the_call(idle, name, function, byte):
    sim.configure(cann=name)
    idle.SetDevice(0)
    source = idle.device()
    idle.Memset(source, 1, 0xA5, 1)
    with mmap.mmap(-1, 4096) as page:
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        assert getattr(idle, function)(address, 1, source, 1, 2, 0) == 0
        assert page[0] == byte
        idle.SynchronizeStream(0)
