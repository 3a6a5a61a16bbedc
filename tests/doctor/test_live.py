import tempfile
from pathlib import Path

import internals
import pytest
from commands import json_of, output_of
from recordings import (
    Call,
    DeviceState,
    Finding,
    Frame,
    Group,
    Process,
    Sample,
    Shortage,
    Site,
    State,
    StreamOp,
    append,
    as_snapshot,
    dump,
)
from vendor_lines import START, error

NOW = 10_000
HANDLES = {"a": 0xA, "b": 0xB, "c": 0xC, "x": 0x1, "y": 0x2, "-": 0}
SYNC = "aclrtSynchronizeStream"


def line(number):
    return (Frame("train.py", number, "step"),)


def call(function=SYNC, ago=30, in_flight=True, stream=None, event=None, thread=1):
    return Call(thread, f"t{thread}", function, NOW - ago, in_flight, line(99), stream, event)


def snapshot(*calls, ops="", latching=True, rank=None, state="live", started=0, **fields):
    """`ops` is like "record a x; wait b x", and each op has its own line, counted from 1."""
    steps = tuple(
        StreamOp(op, HANDLES[stream], HANDLES[event], 7, line(number), latching)
        for number, (op, stream, event) in enumerate(
            map(str.split, ops.split(";") if ops else ()), 1
        )
    )
    process = Process(
        f"{rank}{started}", "node", 100 + (rank or 0), "train.py", started, state, rank
    )
    return State(process, NOW, calls=calls, stream_ops=steps, **fields)


def diagnose(job, read=json_of):
    """What `doctor` makes of dumps of these processes."""
    with tempfile.TemporaryDirectory() as folder:
        return read("doctor", *(dump(one, Path(folder, str(n))) for n, one in enumerate(job)))


def summary_of(stuck):
    report = diagnose([stuck])
    return report["cause"], report["certainty"], [item["line"] for item in report["evidence"][1:]]


HANG, BLOCKED = "event-wait-hang", "blocked-in-runtime"


@pytest.mark.parametrize(
    ("ops", "cause", "certainty", "lines"),
    [
        ("wait a x", HANG, "known", [1]),
        ("wait b y; record b x; wait a x", HANG, "known", [3, 2, 1]),
        ("record b x; created - x; wait a x", HANG, "known", [3]),
        ("record b x; reset b x; stream_done b -; wait a x", HANG, "known", [4, 1, 2]),
        ("record b x; wait a x; reset a x; wait a x", HANG, "known", [4, 1, 3]),
        ("record b x; wait c x; reset c x; wait a x", HANG, "likely", [4, 1, 3]),
        ("record b x; wait a x; wait c x; reset c x", HANG, "likely", [2, 1, 4]),
        ("record b x; wait a x; reset a x; record b x; wait a x", HANG, "likely", [5, 4, 3]),
        ("wait a x; wait b y; record a y; record b x", "deadlock", "known", [1, 4, 2, 3]),
        ("wait a x; record b x; reset b x", HANG, "likely", [1, 2, 3]),
        ("wait a x; record a x", "deadlock", "known", [1, 2]),
        # Near twins, in which every wait can pass.
        ("record b x; wait a x", BLOCKED, "likely", [2, 1]),
        ("wait a x; record b x", BLOCKED, "likely", [1]),
        ("record b x; wait a x; reset a x", BLOCKED, "likely", [2, 1]),
        ("wait c y; record b x; record c x; wait a x", BLOCKED, "likely", [4, 3]),
        ("wait b y", BLOCKED, "likely", []),
        ("record b x; wait a x; waits_done - x; reset c x", BLOCKED, "likely", []),
        ("record b x; wait a x; record a y; wait b y; reset b x", BLOCKED, "likely", [2, 1]),
        (
            "record b x; reset b x; context_done - -; record c x; wait a x",
            BLOCKED,
            "likely",
            [5, 4],
        ),
    ],
)
def test_a_blocked_stream_is_explained_by_its_lines(ops, cause, certainty, lines):
    assert summary_of(snapshot(call(stream=0xA), ops=ops)) == (cause, certainty, lines)


@pytest.mark.parametrize("ops", ["wait a x", "wait a x; wait b y; record a y; record b x"])
def test_a_wait_that_is_bound_to_an_earlier_record_cannot_hang_by_itself(ops):
    assert diagnose([snapshot(call(stream=0xA), ops=ops, latching=False)])["cause"] == BLOCKED


def test_a_record_that_may_be_older_than_the_history_is_not_called_missing():
    stuck = snapshot(call(stream=0xA), ops="wait a x", stream_ops_complete=False)
    assert diagnose([stuck])["cause"] == BLOCKED


def test_a_short_history_still_shows_a_reset_or_a_reported_missing_record():
    short = snapshot(call(stream=0xA), ops="reset a x; wait a x", stream_ops_complete=False)
    assert summary_of(short) == (HANG, "known", [2, 1])
    misuse = Finding("wait-without-record", "", {"misused": line(2)})
    short = short._replace(stream_ops=short.stream_ops[1:], findings=(misuse,))
    assert summary_of(short) == (HANG, "likely", [2])


@pytest.mark.parametrize(
    ("waiting", "ops", "cause"),
    [
        (call("aclrtSynchronizeDevice"), "wait b x", HANG),
        (call("aclrtSynchronizeEvent", event=2), "wait b x; record b y", HANG),
        (call("aclrtSynchronizeEvent", event=2), "record b y; wait b x", BLOCKED),
        (call("aclrtMalloc"), "wait b x", BLOCKED),
    ],
)
def test_only_what_the_call_waits_for_is_blamed(waiting, ops, cause):
    assert diagnose([snapshot(waiting, ops=ops)])["cause"] == cause


@pytest.mark.parametrize(("ops", "cause"), [("wait a x", HANG), ("record b x; wait a x", "none")])
@pytest.mark.parametrize("function", ["aclrtStreamQuery", SYNC])
def test_a_loop_that_polls_a_stranded_stream_is_not_progress(ops, cause, function):
    polling = call(function, ago=0, in_flight=False, stream=0xA)
    assert diagnose([snapshot(polling, ops=ops)])["cause"] == cause


def test_with_no_thread_in_acl_the_script_is_at_fault():
    text = diagnose([snapshot(call("aclrtMalloc", in_flight=False))], output_of)
    assert "the script is at fault" in text
    assert "train.py:99\n    thread 1 (t1) last called aclrtMalloc, 30.0 s ago" in text


@pytest.mark.parametrize("in_flight", [True, False])
def test_nothing_is_reported_before_the_limit(in_flight):
    stuck = snapshot(call(stream=0xA, in_flight=in_flight), ops="wait a x")
    assert internals.diagnose([as_snapshot(stuck)], stalled_after=60).cause == "none"


@pytest.mark.parametrize(
    ("state", "words"), [("live", "in its script"), ("killed", "killed"), ("exited", "exited")]
)
def test_the_rank_that_stopped_calling_is_named(state, words):
    absent = snapshot(call("aclrtMemcpy", ago=40, in_flight=False), rank=1, state=state)
    report = diagnose([snapshot(call(), rank=0), absent, snapshot(call(), rank=2)])
    assert (report["cause"], report["process"]["rank"]) == ("peer-rank-stuck", 1)
    assert words in report["summary"]
    assert [process["rank"] for process in report["affected"]] == [0, 2]


def test_a_rank_that_was_killed_inside_a_call_is_the_culprit():
    report = diagnose([snapshot(call(), rank=0), snapshot(call(ago=29), rank=1, state="killed")])
    assert (report["cause"], report["process"]["rank"]) == ("peer-rank-stuck", 1)


def test_a_ranks_own_helper_process_is_no_absent_peer():
    helper = snapshot(call(ago=900, in_flight=False), rank=0, state="exited", started=5)
    helper = helper._replace(process=helper.process._replace(pid=7))
    assert diagnose([snapshot(call(), rank=0), helper])["cause"] == BLOCKED


def test_a_rank_with_a_hang_of_its_own_leads():
    hung = snapshot(call(stream=0xA, ago=20), ops="wait a x", rank=1)
    report = diagnose([snapshot(call(), rank=0), hung])
    assert (report["cause"], report["process"]["rank"]) == (HANG, 1)


def test_when_all_ranks_wait_the_first_to_stop_is_named():
    report = diagnose([snapshot(call(ago=ago), rank=r) for r, ago in enumerate([20, 90, 30])])
    assert (report["cause"], report["process"]["rank"]) == (BLOCKED, 1)


def test_an_earlier_attempt_is_left_out():
    old = snapshot(call(ago=900, stream=0xA), ops="wait a x", rank=0, state="killed")
    new = snapshot(call(ago=0), rank=0, started=NOW - 100)
    assert diagnose([old, new])["cause"] == "none"


def told(*looks):
    """The first line of what `run --stall 10` says at each look. Looks are 6 s apart."""
    watcher = internals.StallWatcher(10)
    timed = (
        [as_snapshot(s._replace(time=NOW + 6 * n)) for s in look] for n, look in enumerate(looks)
    )
    return [watcher.look(look).partition("\n")[0].removeprefix("Cause: ") for look in timed]


def test_run_names_a_killed_rank_once_though_the_others_stop_at_different_times():
    killed = snapshot(call(ago=20, in_flight=False), rank=1, state="killed")
    job = [snapshot(call(ago=12), rank=0), killed, snapshot(call(ago=1), rank=2)]
    assert told(job, job, job) == ["peer-rank-stuck (likely)", "", ""]


def test_an_idle_process_hides_no_later_stall_from_run():
    idle = snapshot(call(in_flight=False))
    job = [idle, snapshot(call(ago=0, in_flight=False), started=1)]
    again = [idle, snapshot(call(ago=-13), started=1)]
    reports = told(job, job, job, again, again)
    assert reports == ["other (likely)", "", "other (likely)", "", f"{BLOCKED} (likely)"]


def test_run_reports_a_polling_loop_once_it_has_lasted():
    polls = (call("aclrtStreamQuery", -6 * n, in_flight=False, stream=0xA) for n in range(4))
    looks = ([snapshot(poll, ops="wait a x")] for poll in polls)
    assert told(*looks) == ["", "", f"{HANG} (likely)", ""]


def short_of_streams(ago, recovered=False, **fields):
    held = Group(Site("stream", line(5)), 1000, 0)
    shortage = Shortage(NOW - ago, 207008, Group(Site("stream", line(6)), 1, 0), (held,), recovered)
    last = call("aclFinalize", ago=1, in_flight=False)
    return snapshot(last, state="exited", shortages=(shortage,), **fields)


def test_a_final_shortage_names_its_holders_and_a_survived_one_is_left_out():
    report = diagnose([short_of_streams(ago=2)])
    assert (report["cause"], [item["line"] for item in report["evidence"]]) == (
        "streams-exhausted",
        [6, 5],
    )
    assert diagnose([short_of_streams(ago=600)])["cause"] == "none"
    assert diagnose([short_of_streams(ago=2, recovered=True)])["cause"] == "none"


@pytest.mark.parametrize(
    ("ago", "device", "cause"),
    [(20, 0, "restart-too-soon"), (200, 0, "streams-exhausted"), (20, 1, "streams-exhausted")],
)
def test_a_shortage_just_after_a_kill_on_that_device_is_a_restart(ago, device, cause):
    killed = snapshot(
        call(ago=ago, in_flight=False),
        state="killed",
        groups=(Group(Site("stream", line(5)), 1000, 0),),
        devices=(DeviceState(0, device),),
    )
    new = short_of_streams(ago=2, started=NOW - 5, devices=(DeviceState(0, 0),))
    assert diagnose([killed, new])["cause"] == cause


def test_a_misuse_that_has_a_cause_of_its_own_is_reported():
    misuse = Finding("call-after-fork", "A child called ACL.", {"misused": line(3)})
    ended = snapshot(call(in_flight=False), state="exited", findings=(misuse,))
    assert diagnose([ended])["cause"] == "fork-after-init"
    assert diagnose([snapshot(call(), findings=(misuse,))])["cause"] == "fork-after-init"
    assert diagnose([snapshot(call(ago=0), findings=(misuse,))])["cause"] == "none"


@pytest.mark.parametrize(
    ("pressure", "offset", "words"),
    [
        (85, 0, "85% round the timeout, against 2%"),
        (3, 0, "preprocessing"),
        (85, 9000, "no recording"),
    ],
)
def test_starvation_is_set_beside_the_io_pressure(doctor, tmp_path, pressure, offset, words):
    (tmp_path / "job.log").write_text(error("aicpu timeout in IteratorGetNext"))
    base, time = snapshot(state="exited"), START.timestamp() + offset
    samples = [(time - 3000, 2), (time - 30, pressure)]
    append(
        tmp_path / "job.aclrec",
        [Sample(base._replace(time=at), None, value) for at, value in samples],
    )
    report = doctor(tmp_path)
    assert report["cause"] == "input-starvation"
    assert words in f"{report['evidence'][-1]['text']} {report['summary'][60:]}"
