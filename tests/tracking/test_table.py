"""Every row of the table of calls, on both layouts of the library."""

import json
import sys
from pathlib import Path

import pytest
from internals import FUNCTIONS, KIND_NAMES, ROWS, lib
from libraries import is_simulated, simulator
from programs import SUPPORT, execute, fake_runtime, tracked, write

TABLE = {name: ROWS[number] for name, number in FUNCTIONS.items()}
OPS = ["record", "wait", "reset", "stream_done", "event_done", "waits_done", "context_done"]
# The simulator stands for CANN 9.1. These are tried on a library of their own.
NEWER = {"aclrtRecordEventWithFlag", "aclrtStreamWaitEventWithFlag"}
# test_unsimulated.py tries the pairs among these.
NOT_SIMULATED = {name for name in TABLE if not is_simulated(name)}


def named(*actions):
    return [n for n, row in TABLE.items() if row.action in actions and n not in NOT_SIMULATED]


@pytest.fixture(scope="module", params=[".", "split"])
def seen(request):
    runtime = simulator(request.param)
    program = Path(__file__).with_name("every_row.py")
    done = execute(sys.executable, program, ACL_GUARD_RUNTIME=runtime, PYTHONPATH=SUPPORT)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_each_acquisition_is_counted_and_each_release_undoes_it(seen):
    tried = {name for pair in seen["pairs"] for name in pair.split()}
    assert tried == set(named(lib.AG_ACQUIRE, lib.AG_RELEASE))
    for pair, result in seen["pairs"].items():
        acquirer = pair.split()[0]
        kind = KIND_NAMES[TABLE[acquirer].kind]
        member = {kind.removesuffix("_list"): 1}  # The simulator counts a list's members too.
        assert result == {
            "ledger": {kind: 1},
            "simulator": {kind: 1} | member,
            "function": acquirer,
            "bytes": 2 << 20 if TABLE[acquirer].bytes else 0,
            "undone": True,
        }, pair


def test_each_ordering_call_is_noted_with_its_stream_and_event(seen):
    for name in named(lib.AG_ORDER):
        row = TABLE[name]
        if row.op <= lib.AG_OP_WAIT and not row.event:  # Readers get no notifies or values.
            assert seen["uses"][name]["op"] == "stream_done", name
            continue
        expected = {"stream": row.stream and "stream", "event": row.event and "event"}
        assert seen["uses"][name] == {"op": OPS[row.op]} | {
            role: value or None for role, value in expected.items()
        }, name


def test_devices_and_the_library_are_counted(seen):
    assert seen["states"] == {
        "aclrtSetDevice": 3,
        "aclrtResetDevice": 2,
        "aclrtResetDeviceForce": 0,
        "aclFinalizeReference": 0,
        "aclInit": 1,
        "aclFinalize": 0,
    }


def test_every_watched_row_saw_as_many_calls_as_the_simulator(seen):
    assert set(TABLE) - set(seen["present"]) == NOT_SIMULATED
    assert {name for name in NOT_SIMULATED if TABLE[name].action == lib.AG_ORDER} == NEWER
    assert set(seen["calls"]) == set(TABLE) - set(named(lib.AG_UNWATCHED)) - NOT_SIMULATED - {
        "aclmdlRICaptureToModelRIBegin"  # It needs a conditional graph, and has a test of its own.
    }
    # The core asks for the first by itself, and a model may call the others.
    inner = {"aclrtGetMemInfo", "aclrtMalloc", "aclrtFree"}
    ours = {name: count for name, count in seen["calls"].items() if name not in inner}
    assert ours == {name: seen["simulator_calls"][name] for name in ours}
    assert seen["problems"] == []


def test_the_rows_that_are_newer_than_the_simulator(tmp_path):
    source = """
        import ctypes
        acl, event = ctypes.CDLL("libascendcl.so"), ctypes.c_void_p()
        acl.aclrtSetDevice(0)
        acl.aclrtCtxGetCurrentDefaultStream(ctypes.byref(ctypes.c_void_p()))
        acl.aclrtCreateEventWithFlag(ctypes.byref(event), 1)
        acl.aclrtStreamWaitEventWithFlag(None, event, 0, 1)  # A graph records it.
        acl.aclrtStreamWaitEventWithFlag(None, event, 0, 0)
        acl.aclrtRecordEventWithFlag(event, None, 0)  # Too late: it is behind the wait.
        acl.aclrtStreamWaitEventWithFlag(None, event, 0, 0)
    """
    runtime = fake_runtime(tmp_path / "libascendcl.so")
    program = write(tmp_path, source)
    done = tracked(tmp_path, sys.executable, program, options=(), ACL_GUARD_RUNTIME=runtime)
    assert set(done.report["calls"]) >= NEWER
    findings = [(f["code"], f["stack"][0]["line"]) for f in done.report["findings"]]
    assert findings == [("wait-without-record", 7)]
