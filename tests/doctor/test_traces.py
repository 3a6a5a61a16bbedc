import pytest
from vendor_lines import error, stream_block, wait_timeout

WAITER = [wait_timeout(3), *stream_block(3, 5, 7, {4: "record 1", 5: "wait 1", 6: "record 2"})]


@pytest.mark.parametrize(
    ("others", "cause", "words"),
    [
        ([], "event-wait-hang", "no record of it is pending"),
        (
            stream_block(2, 0, 2, {0: "FFTS", 1: "record 1"}),
            "event-wait-hang",
            "stream 2 pos 0 (FFTS)",
        ),
        (stream_block(2, 0, 2, {0: "FFTS", 1: "record 10"}), "event-wait-hang", "no record"),
        (stream_block(2, 2, 2, {0: "FFTS", 1: "record 1"}), "event-wait-hang", "no record"),
        (stream_block(2, 0, 2, {0: "FFTS", 1: "record 1"}, pid=9), "event-wait-hang", "no record"),
        (
            stream_block(2, 1023, 1, {1022: "record 1", 1023: "SDMA", 0: "record 1"}),
            "event-wait-hang",
            "queued at stream 2 pos 0. The blocker is stream 2 pos 1023 (SDMA)",
        ),
        (
            stream_block(2, 0, 2, {0: "wait 2", 1: "record 1"}),
            "deadlock",
            "3 -> stream 2 -> stream 3",
        ),
        (
            stream_block(2, 0, 2, {0: "Notify Wait", 1: "record 1"}),
            "peer-rank-stuck",
            "Notify Wait",
        ),
        (stream_block(2, 0, 2, {1: "record 1"}), "event-wait-hang", "not in the dump"),
    ],
)
def test_a_dump_is_followed_to_its_blocker(diagnose, others, cause, words):
    report = diagnose([*WAITER, *others])
    assert (report["cause"], report["findings"]) == (cause, [])
    assert 41 in [process["pid"] for process in (report["process"], *report["affected"])]
    assert words in report["summary"]


@pytest.mark.parametrize("kept", [-3, -16, -40])
def test_a_dump_that_is_cut_off_blames_no_task(diagnose, kept):
    cut = [*WAITER[:-2], WAITER[-2][:kept]]
    report = diagnose([error("wait task timeout, rtsq_id=3, type=5"), *cut])
    assert (report["cause"], "blocker" in report["summary"]) == ("event-wait-hang", False)


def test_every_candidate_record_is_listed(diagnose):
    holders = [line for n in (1, 2) for line in stream_block(n, 0, 2, {0: "FFTS", 1: "record 1"})]
    report = diagnose([*WAITER, *holders])
    assert "stream 1 pos 1 and at stream 2 pos 1" in report["summary"]
    assert report["certainty"] == "likely"


def test_a_later_dump_is_not_mixed_into_the_first(diagnose):
    later = [wait_timeout(2, at=600), *stream_block(2, 0, 2, {0: "wait 2", 1: "record 1"})]
    assert diagnose([*WAITER, *later])["cause"] == "event-wait-hang"


def test_a_dump_and_the_plog_of_its_process_give_one_finding(diagnose):
    report = diagnose(
        {
            "log/debug/plog/plog-41_1.log": [error("event wait timeout occurred", 0.1)],
            "atrace/trace_1_1_1/schedule_event_41_1/schedule_tracer_ts_2.txt": WAITER,
        }
    )
    assert "pos 5" in report["summary"]
    assert (report["process"]["device"], report["affected"]) == (2, [])


def compiling(operator, *states):
    return [f"Compile process detail:Thread Id:7|Op Id:{operator}|Op Type:Conv|{s}" for s in states]


STATUS = (
    "Compile process status. ThreadId:7|Total task cout:3|Finished task cout:1|Waiting task cout:2"
)
FINISH = "Finish subgraph compile. ThreadId:7|Total task cout:3"
WATCHDOG = "[INFO][pid:4][dog.c:1](tid:5) watchdog timeout, dogId 65584, timeout : 3s"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (compiling(1, "get gil lock", "init disk cache"), "compile-stall"),
        (compiling(1, "get mutex lock") + compiling(2, "reuse binary"), "compile-stall"),
        (compiling(1, "init disk cache", "reuset task cache"), "none"),
        ([STATUS], "compile-stall"),
        ([STATUS, FINISH], "none"),
        ([STATUS, FINISH.replace(":7", ":8")], "compile-stall"),
        ([WATCHDOG], "compile-stall"),
        ([WATCHDOG, STATUS, FINISH], "none"),
    ],
)
def test_a_compile_is_stalled_until_its_trace_says_otherwise(diagnose, lines, cause):
    assert diagnose(lines)["cause"] == cause


def test_finished_compile_traces_clear_a_watchdog_line_in_the_run_log(diagnose):
    files = {"log/run/plog/plog-4_1.log": [WATCHDOG], "atrace/fe.txt": [STATUS, FINISH]}
    assert diagnose(files)["cause"] == "none"


def thread(*frames):
    def line(depth, frame):
        library = (
            "/opt/Ascend/libruntime.so" if frame.startswith(("acl", "cce")) else "/lib/libc.so"
        )
        where = frame if "<" in frame else f"0x0000ffff0000{depth:04} in {frame} () from {library}"
        return f"#{depth}  {where}"

    return [line(depth, frame) for depth, frame in enumerate(frames)]


@pytest.mark.parametrize(
    ("lines", "cause", "words"),
    [
        (thread("cce::SendTask", "cce::Synchronize"), "blocked-in-runtime", "submitting"),
        (
            thread("poll") + thread("ioctl", "aclrtSynchronizeStream"),
            "blocked-in-runtime",
            "waiting",
        ),
        (thread("read", "PyEval") + thread("cce::Monitor"), "other", "script"),
        (thread("read", "PyEval") + thread("aclrtProcessReport"), "other", "script"),
        (thread("cce::Monitor") + thread("read", "Py_RunMain"), "other", "script"),
        (thread("??", "??"), "other", "no symbols"),
        (thread("acquire_lock_timed", "PyOS_AfterFork_Child"), "fork-after-init", "forked"),
        (thread("aclFinalize", "<signal handler called>"), "cleanup-in-signal-handler", "handler"),
        (["crash reason:11", *thread("aclrtSynchronizeStream")], "other", "SIGSEGV"),
        (["crash reason:35", *thread("aclrtSynchronizeStream")], "blocked-in-runtime", "waiting"),
    ],
)
def test_backtraces_are_judged_thread_by_thread(diagnose, lines, cause, words):
    report = diagnose(lines)
    assert report["cause"] == cause
    assert words in report["summary"]
