"""aclInit's file, the default device, and the traces that failures and questions leave."""

import ctypes
import json

import pytest

from acl_guard import sim

PRELUDE = """
import ctypes, threading
from acl_guard import sim
sim.settings()
lib = ctypes.CDLL(sim.library_path())
value = ctypes.c_uint64(9)
out = ctypes.byref(value)
"""


@pytest.fixture
def config(tmp_path):
    def config(text):
        path = tmp_path / f"{len([*tmp_path.iterdir()])}.json"
        path.write_text(text)
        return bytes(path)

    return config


@pytest.fixture
def with_default_device(run, config):
    settings = {"dump": [1.5e3, None, 'a"b'], "defaultDevice": {"x": {}, "default_device": "1"}}
    prelude = PRELUDE + f"assert lib.aclInit({config(json.dumps(settings))}) == 0\n"
    return lambda program: run(program, prelude).splitlines()


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("", 0),
        (' { "other": { "default_device": "7" } } ', 0),
        ('{"a": 1,}', 100006),
        ('{"a": "unfinished', 100006),
        ("[" * 1000, 100006),
        ('{"defaultDevice": {"default_device": 0}}', 500001),
        ('{"defaultDevice": {"default_device": "01"}}', 500001),
        ('{"defaultDevice": {"default_device": "2"}}', 107001),
    ],
    ids=lambda value: str(value)[:50],
)
def test_the_file_is_read_and_a_failed_init_does_not_count(run, config, text, code):
    program = f"print(lib.aclInit({config(text)}), lib.aclInit(None))"
    assert run(program, PRELUDE) == f"{code} {0 if code else 100002}"


def test_only_the_first_files_content_is_accepted_after_a_finalize(run, config):
    first, same, other = config("{}"), config("{}"), config("{ }")
    program = f"""
        print(lib.aclInit({first}), lib.aclInit({other}))
        print(lib.aclFinalizeReference(out), value.value)
        print(lib.aclFinalize(), lib.aclInit({other}), lib.aclInit(None), lib.aclInit({same}))
    """
    assert run(program, PRELUDE).splitlines() == ["0 100002", "0 1", "0 100000 100000 0"]


def test_each_thread_takes_one_hidden_reference_to_the_default_device(with_default_device):
    printed = with_default_device("""
        def work():
            print(lib.aclrtSynchronizeDevice(), lib.aclrtSynchronizeDevice())
        thread = threading.Thread(target=work)
        thread.start(), thread.join(), work()
        for _ in range(3):
            print(sim.usage().open_devices, lib.aclrtResetDevice(1))
    """)
    assert printed == ["0 0", "0 0", "(1,) 0", "(1,) 0", "() 507007"]


def test_the_default_device_returns_after_a_context_and_ends_at_finalize(with_default_device):
    printed = with_default_device("""
        lib.aclrtCreateContext(out, 0), lib.aclrtDestroyContext(value)
        print(lib.aclrtSynchronizeDevice(), sim.usage().open_devices)
        lib.aclrtResetDevice(1), lib.aclFinalize()
        print(lib.aclrtSynchronizeDevice(), sim.usage().open_devices)
    """)
    assert printed == ["0 (1,)", "107002 ()"]


def test_questions_leave_no_trace_but_asking_for_text_opens_the_device(with_default_device):
    printed = with_default_device("""
        print(lib.aclrtGetCurrentContext(out), lib.aclrtGetVersion(out, out, out))
        print(lib.aclrtGetDevice(out), value.value)
        print(lib.aclrtGetPrimaryCtxState(1, None, out), value.value)
        print(sim.usage().open_devices, sim.logged_errors(), lib.aclrtPeekAtLastError(0))
        print(lib.aclGetRecentErrMsg(), sim.usage().open_devices, sim.logged_errors())
        print(lib.aclrtGetPrimaryCtxState(1, None, out), value.value)
    """)
    assert printed == ["107002 0", "0 1", "0 0", "() [] 0", "0 (1,) []", "0 1"]


def test_asking_for_text_with_no_context_is_itself_an_error(idle):
    assert idle.SetDevice(5) == 107001
    sim.clear_logged_errors()
    text = idle.text("aclGetRecentErrMsg")
    assert text.index("device 5") < text.index("context pointer null")
    assert {line.partition(" ")[0] for line in sim.logged_errors()} == {"[ERROR]"}
    assert [idle.PeekAtLastError(0), idle.GetLastError(0), idle.GetLastError(0)] == [107002] * 2 + [
        0
    ]


@pytest.mark.parametrize(
    ("call", "code", "is_logged", "is_last"),
    [
        (("SetDevice", 5), 107001, True, True),
        (("SynchronizeStreamWithTimeout", 0, 0), 107000, True, True),
        (("SynchronizeStreamWithTimeout", 0, -2), 107000, True, False),
        (("ResetDeviceForce", 1), 507007, True, False),
        (("CreateStream", None), 100000, True, False),
        (("MemcpyAsync", b"a", 1, b"b", 1, 0, 0), 207000, False, False),
    ],
)
@pytest.mark.acl_allow_leaks(reason="misuses the runtime")
def test_which_failures_are_logged_and_which_set_the_last_error(rt, call, code, is_logged, is_last):
    rt.GetLastError(0)
    assert getattr(rt, call[0])(*call[1:]) == code
    assert (bool(sim.logged_errors()), rt.GetLastError(0)) == (is_logged, code if is_last else 0)


@pytest.mark.acl_allow_leaks(reason="misuses the runtime")
def test_the_default_streams_handle_and_null_are_one_stream(rt):
    handle = rt.get("CtxGetCurrentDefaultStream")
    assert rt.get("StreamGetId", handle, at=1) == rt.get("StreamGetId", 0, at=1)
    assert rt.elsewhere("CtxGetCurrentDefaultStream", ctypes.byref(ctypes.c_size_t())) == 107002
