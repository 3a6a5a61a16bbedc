"""Every log, trace and console sample gets the diagnosis in the samples' index."""

from pathlib import Path

import pytest
from commands import json_of, output_of

SAMPLES = Path(__file__).parents[3].parent / "shared" / "samples"

# By pattern: the cause, and words that the report must have.
EXPECTED = {
    "plog/stream_id_exhausted/*": ("streams-exhausted", "wait 60 s"),
    "plog/console_process_report_107012.txt": ("none",),
    "plog/watchdog_timeout/*": ("compile-stall", "(likely)"),
    "plog/unbind_in_signal_handler/*": ("cleanup-in-signal-handler",),
    "plog/ee1023_graph_streams/*": ("streams-exhausted", "graph capture"),
    "plog/ee1023_streams/*": ("streams-exhausted",),
    "plog/ee1023_*notify/*": ("notifies-exhausted",),
    "plog/ee1023_events/*": ("events-exhausted",),
    "plog/ee1023_copy_queue/*": ("copy-queue-full",),
    "plog/aicore_exception_2025": ("kernel-fault", "GatherV3", "msaicerr"),
    "plog/aicore_exception_2025/debug/plog/*": ("kernel-fault", "GatherV3"),
    "plog/aicore_exception_2025/run/*/*": ("none",),
    "plog/grammar/*": ("none",),
    "plog/hccl_heartbeat/*": ("peer-rank-stuck", "names 198.51.100.1/1"),
    "plog/hccl_op_mismatch": ("peer-rank-stuck", "index 21", "rank 1 ran AllGather"),
    "plog/ranktable_errors.log": ("bad-rank-table",),
    "plog/hccl_identity_and_env.log": ("none",),
    "plog/getnext_e30008": ("input-starvation",),
    "plog/getnext_e30008/*": ("input-starvation",),
    "plog/getnext_storage": ("input-starvation", "First to stop: pid 5120", "stopped: pid 5121"),
    "plog/getnext_storage/console.txt": ("other", "AI CPU"),
    "plog/device_oom/*": ("device-out-of-memory", "APP held 60.2 GiB"),
    "plog/console_ej0001_restart_too_soon.txt": ("restart-too-soon", "(likely)", "device 0"),
    "plog/console_ee1002_sync_timeout.txt": ("other", "symptom", "rank 3"),
    "plog/console_el0004_oom.txt": ("device-out-of-memory", "APP"),
    "plog/wait_timeouts.log": ("event-wait-hang", "First to stop: pid 80029", "pid 80030"),
    "plog/hccl_two_workers": ("other", "SDMA", "stop: rank 0, pid 1382, device 11, on worker-0"),
    "plog/hccl_connect_chain": (
        "peer-rank-stuck",
        "stop: rank 9, pid 114652, device 1, on worker-1",
    ),
    "plog/console_el9999_hdc_send.txt": ("other", "channel"),
    "trace/event_wait_one_stream": ("event-wait-hang", "pos 47", "no record of it is pending"),
    "trace/event_wait_chain": ("event-wait-hang", "blocker is stream 2 pos 0 (FFTS)"),
    "trace/event_wait_cycle": ("deadlock", "stream 3 -> stream 2 -> stream 3"),
    "trace/event_wait_ring_wrap": ("event-wait-hang", "blocker is stream 2 pos 2047"),
    "trace/fe_compile_ok": ("none", "cache was cold"),
    "trace/fe_compile_ok/*/*/*": ("none",),
    "trace/fe_compile_stalled": ("compile-stall", "GatherV2"),
    "trace/fe_compile_stalled/*Global*": ("compile-stall", "139857456973568", "4 of 6"),
    "trace/ts_core_exception": ("kernel-fault",),
    "trace/stacks/stackcore*": ("other", "signal 6"),
    "trace/stacks/stack_sendtask.txt": ("blocked-in-runtime", "SendTask"),
    "trace/stacks/stack_synchronize.txt": ("blocked-in-runtime", "stream dump"),
    "trace/stacks/gdb_fork_deadlock.txt": ("fork-after-init", "spawn"),
    "console/graph_capture_streams.log": ("streams-exhausted", "graph capture"),
    "console/streams_reported_as_memory.log": ("streams-exhausted", "graph capture"),
    "console/thread_without_context.log": ("no-context",),
    "console/previous_job_still_running.log": ("restart-too-soon", "(likely)"),
    "console/kernel_fault_at_record_event.log": ("kernel-fault",),
    "console/init_failure_shown_as_no_context.log": ("other", "507008"),
}


def test_every_sample_is_covered():
    rows = (SAMPLES / "index.tsv").read_text().splitlines()
    files = [
        SAMPLES / row.split("\t")[0] for row in rows if row.startswith(("plog", "trace", "con"))
    ]
    covered = {path for pattern in EXPECTED for path in SAMPLES.glob(pattern)}
    assert files
    assert [file for file in files if covered.isdisjoint([file, *file.parents])] == []


@pytest.mark.parametrize("pattern", EXPECTED)
def test_a_sample_gets_its_diagnosis(pattern):
    cause, *phrases = EXPECTED[pattern]
    for path in SAMPLES.glob(pattern):
        report = json_of("doctor", path)
        assert (report["cause"], report["findings"]) == (cause, []), path
        text = " ".join(output_of("doctor", path).split())
        assert [phrase for phrase in phrases if phrase not in text] == [], text


@pytest.mark.parametrize(
    "template",
    [b"[rank2]: %s\r\n", b"\x1b[36m(Worker pid=9)\x1b[0m INFO 05-06 \xff%s\n", b"node-3 | %s\0\n"],
)
def test_prefixes_and_stray_bytes_change_no_samples_cause(tmp_path, template):
    for folder in ("plog", "trace", "console"):
        for path in filter(Path.is_file, (SAMPLES / folder).rglob("*")):
            copy = tmp_path / path.name
            copy.write_bytes(b"".join(template % line for line in path.read_bytes().splitlines()))
            assert json_of("doctor", copy)["cause"] == json_of("doctor", path)["cause"], path
