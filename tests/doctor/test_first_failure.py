import pytest
from vendor_lines import (
    KERNEL,
    NO_CONTEXT,
    NO_MEMORY,
    NO_STREAMS,
    NOTIFY_TIMEOUT,
    entry,
    error,
    info,
    started,
    stream_block,
    torch_error,
)

RETRY = "Get a block from the pool failed. This error log can be ignored."
DAY = 86400


def verdict(report):
    return report["cause"], report["process"]["pid"]


def test_the_first_failure_is_named_and_the_timeouts_after_it_are_victims(diagnose):
    report = diagnose(
        {
            "a/debug/plog/plog-7_1.log": [error(NOTIFY_TIMEOUT, 1840, pid=7)],
            "b/debug/plog/plog-7_1.log": [
                error(NO_MEMORY, 0, pid=7),
                error("free failed", 1, pid=7),
            ],
        }
    )
    assert (report["cause"], report["process"]["host"]) == ("device-out-of-memory", "b")
    assert ([p["host"] for p in report["affected"]], report["findings"]) == (["a"], [])


def test_a_script_error_on_one_rank_explains_the_timeouts_of_another(diagnose):
    victim = [*torch_error(507048, 1900, pid=8, rank=0), entry(NOTIFY_TIMEOUT)]
    report = diagnose(["[rank5]: KeyError: 'label'", *(f"[rank0]: {line}" for line in victim)])
    assert (report["cause"], report["process"]["rank"]) == ("other", 5)
    assert "KeyError" in report["evidence"][0]["text"]


@pytest.mark.parametrize(
    "prefix", ["(Server pid=2) (Worker pid={}) ", "{}: ", "[1,{}]<stderr>:", "[pod/job-{}/main] "]
)
def test_interleaved_workers_keep_their_own_lines(diagnose, prefix):
    late, early = torch_error(507048, 1900, pid=8, rank=0), torch_error(207007, 0, pid=9, rank=1)
    lines = [
        prefix.format(pid) + line
        for pair in zip(late, early, strict=True)
        for pid, line in zip((8, 9), pair, strict=True)
    ]
    assert verdict(diagnose(lines)) == ("events-exhausted", 9)


def test_an_error_that_is_a_timeouts_fallout_does_not_lead(diagnose):
    lines = [error("Task run failed"), error(NOTIFY_TIMEOUT, 0.01), error("abort", 9, pid=8)]
    assert diagnose(lines)["cause"] == "peer-rank-stuck"


def test_noise_at_start_up_does_not_lead(diagnose):
    lines = [error("dlopen failed"), error(NO_CONTEXT, 1), error(NOTIFY_TIMEOUT, 4000)]
    assert diagnose(lines)["cause"] == "peer-rank-stuck"


def test_an_out_of_memory_that_pytorch_retried_is_left_out(diagnose):
    recovered = [error("Msg send failed"), error(NO_MEMORY), error(RETRY, 0.1)]
    assert diagnose(recovered)["cause"] == "none"
    assert diagnose([*recovered, error(KERNEL, 5)])["cause"] == "kernel-fault"
    assert diagnose([*recovered, error(NO_MEMORY, 0.2)])["evidence"][0]["line"] == 4


def test_a_retry_excuses_errors_in_a_file_that_is_read_later(diagnose):
    files = {
        "run/plog/plog-41_1.log": [info(RETRY, 1)],
        "debug/plog/plog-41_1.log": [error(NO_MEMORY)],
    }
    assert diagnose(files)["cause"] == "none"


def test_an_error_that_the_process_long_outlived_is_only_likely(diagnose):
    report = diagnose([error(NO_MEMORY), info("step", DAY)])
    assert (report["certainty"], "got over" in report["summary"]) == ("likely", True)


def test_a_crash_explains_a_closed_channel_better_than_starvation(diagnose):
    files = {"plog-41_1.log": [error("HDC send err ret(25)"), error("IteratorGetNext failed")]}
    assert diagnose(files)["cause"] == "input-starvation"
    assert diagnose(files | {"stackcore_tracer_11.txt": ["crash reason:11"]})["cause"] == "other"


@pytest.mark.parametrize(
    ("began", "written", "cause"),
    [("0101090000", "0101100000", "none"), ("0506090000", "0506150000", "event-wait-hang")],
)
def test_a_trace_belongs_to_the_run_that_its_folders_date(diagnose, began, written, cause):
    folder = f"atrace/trace_7_7_2026{began}000000/schedule_event_7_2026{written}000000"
    dump = stream_block(3, 0, 1, {0: "wait 1"}, pid=7)
    files = {"log/run/plog/plog-41_1.log": started(), f"{folder}/schedule_tracer_ts_1.txt": dump}
    assert diagnose(files)["cause"] == cause


def test_the_same_words_about_a_collective_excuse_nothing_else(diagnose):
    lines = [
        error(NO_MEMORY),
        error("Process group work 1 done. This error log can be ignored.", 1),
    ]
    assert diagnose(lines)["cause"] == "device-out-of-memory"


@pytest.mark.parametrize("marker", ["HcclCommResume:success", "attr init success"])
def test_errors_before_a_resume_or_a_reused_pid_are_left_out(diagnose, marker):
    errors = [*(error(KERNEL, at) for at in range(0, 5000, 100)), error(NO_MEMORY, 6000)]
    report = diagnose(
        {"debug/plog/plog-41_1.log": errors, "run/plog/plog-41_1.log": [info(marker, 5500)]}
    )
    assert (report["cause"], report["findings"]) == ("device-out-of-memory", [])


def test_an_earlier_run_is_left_out(diagnose):
    report = diagnose([error(KERNEL, 0, pid=7), error(NO_MEMORY, DAY, pid=8)])
    assert (verdict(report), report["findings"]) == (("device-out-of-memory", 8), [])
    assert "job.log:1" in report["notes"][0]


@pytest.mark.parametrize("text", [NO_CONTEXT, "bad shape, device_id=0"])
def test_a_retry_minutes_later_is_a_run_of_its_own(diagnose, text):
    assert diagnose([error(KERNEL, 0, pid=7), error(text, 600, pid=8)])["process"]["pid"] == 8


def test_a_clean_run_after_a_failed_one_is_clean(diagnose):
    report = diagnose([*started(0, pid=7), error(KERNEL, 50, pid=7), *started(55, pid=8)])
    assert (report["cause"], len(report["notes"])) == ("none", 1)


def test_separate_failures_of_one_run_are_further_findings(diagnose):
    lines = [*started(0, 7), *started(0, 8, 1, 1), error(NO_MEMORY, 100, 7), error(KERNEL, 400, 8)]
    report = diagnose(lines)
    assert verdict(report) == ("device-out-of-memory", 7)
    assert [verdict(finding) for finding in report["findings"]] == [("kernel-fault", 8)]


def test_a_close_call_between_hosts_is_a_tie(diagnose):
    report = diagnose({"a/x.log": [error(KERNEL, 0)], "b/x.log": [error(KERNEL, 1)]})
    assert "either may have been first" in report["notes"][0]


def test_rotation_is_mentioned(diagnose):
    report = diagnose({f"plog/plog-41_{n}.log": [error(KERNEL, n)] for n in range(10)})
    assert "rotation" in report["notes"][0]


@pytest.mark.parametrize(
    ("gap", "device", "fails_after", "ending", "cause"),
    [
        (20, 0, 5, "step 9", "restart-too-soon"),
        (90, 0, 5, "step 9", "streams-exhausted"),
        (20, 1, 5, "step 9", "streams-exhausted"),
        (20, 0, 7200, "step 9", "streams-exhausted"),
        (20, 0, 5, "unregister all signo sigaction", "streams-exhausted"),
    ],
)
def test_a_restart_is_blamed_only_just_after_a_kill_on_that_device(
    diagnose, gap, device, fails_after, ending, cause
):
    before = [*started(-500, pid=7, device=device), info(ending, 0, pid=7)]
    after = [*started(gap, pid=8), error(NO_STREAMS, gap + fails_after, pid=8)]
    assert verdict(diagnose({"plog-7_1.log": before, "plog-8_1.log": after})) == (cause, 8)


def test_ranks_that_run_out_together_are_no_restart(diagnose):
    lines = [error(NO_STREAMS, 0, pid=7), error(NO_STREAMS, 3, pid=8)]
    assert verdict(diagnose(lines)) == ("streams-exhausted", 7)


def ranks(*errors):
    """Logs of one rank for each list of errors. Rank r has pid 100 + r and device r."""
    return {
        f"plog-{100 + rank}_1.log": [
            *started(0, 100 + rank, rank, rank),
            *(error(text, 2000 + rank, 100 + rank) for text in texts),
        ]
        for rank, texts in enumerate(errors)
    }


def test_the_rank_that_logged_nothing_is_the_suspect(diagnose):
    report = diagnose(ranks([NOTIFY_TIMEOUT], [], [NOTIFY_TIMEOUT]))
    assert (verdict(report), report["certainty"]) == (("peer-rank-stuck", 101), "likely")


def test_waits_are_followed_from_rank_to_rank(diagnose):
    def waits_for(rank):
        return [f"EI0002 no Notify record from remote rank: [{rank}]"]

    assert verdict(diagnose(ranks(waits_for(2), [], waits_for(3), []))) == ("peer-rank-stuck", 103)


def test_no_culprit_is_named_when_every_rank_timed_out(diagnose):
    report = diagnose(ranks([NOTIFY_TIMEOUT], [NOTIFY_TIMEOUT]))
    assert (verdict(report), len(report["affected"])) == (("peer-rank-stuck", None), 2)


def test_the_heartbeat_is_believed_and_stuck_outranks_lost(diagnose):
    lines = [
        info(f"crimer rank [10.0.0.{n}/{n}] status[{s}]") for n, s in enumerate(["LOST", "STUCK"])
    ]
    process = diagnose(lines)["process"]
    assert (process["host"], process["device"]) == ("10.0.0.1", 1)


@pytest.mark.parametrize(
    ("one", "other", "differ"),
    [
        ("AllReduce", "Broadcast", True),
        ("AllReduce", "AllReduce", False),
        ("Send", "Receive", False),
    ],
)
def test_different_collectives_at_one_index_are_found(diagnose, one, other, differ):
    def timeout(operator):
        return [
            f"[TaskExecStage][Timeout]Task run failed, {text}"
            for text in (
                f"base information is tag[{operator}_world]",
                "groupRank information is group:[world]",
                "opData information is index[4], count[8], dataType[int8]",
            )
        ]

    summary = diagnose(ranks(timeout(one), timeout(other)))["summary"]
    assert (f"rank 1 ran {other}" in summary) == differ
