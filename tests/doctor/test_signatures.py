import pytest
from vendor_lines import NO_CONTEXT, NO_MEMORY, NO_STREAMS, entry, error, info, torch_error

NULL_CONTEXT = "EE1001: The argument is invalid.Reason: rtGetDevMsg execute failed, reason=[context pointer null]"  # noqa: E501


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (207008, "streams-exhausted"),
        (207005, "streams-exhausted"),
        (207007, "events-exhausted"),
        (207009, "notifies-exhausted"),
        (207001, "device-out-of-memory"),
        (107002, "no-context"),
        (107003, "wrong-context"),
        (507035, "kernel-fault"),
        (507048, "peer-rank-stuck"),
        (507046, "other"),
        (561002, "other"),
    ],
)
@pytest.mark.parametrize(
    "form",
    [torch_error, lambda code: [error(f"rtCall:ErrCode={code}")], lambda c: [f"call failed: {c}"]],
)
def test_the_code_alone_gives_the_cause(diagnose, form, code, cause):
    lines = form(code)
    report = diagnose(lines)
    if lines == ["call failed: 561002"]:  # Nothing marks this as the runtime's error.
        assert (report["cause"], report["exit"]) == ("none", 3)
    else:
        assert (report["cause"], report["exit"]) == (cause, 1)
        assert report["evidence"][0]["text"] == lines[0]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([*torch_error(207008), entry("expand failed, retCode=0x7110019")], "copy-queue-full"),
        ([error(NO_MEMORY), error("rtMallocHost:ErrCode=207001")], "host-out-of-memory"),
        ([error("Alloc sq cq fail, retCode=0x7020016")], "device-out-of-memory"),
        ([*torch_error(207005), entry("Failed to get id, retCode=0x7020019")], "events-exhausted"),
        (["EL0005: The resources are busy.", entry("rtSetDevice failed")], "device-busy"),
        (
            ["EJ0001: Failed. Reason: Maybe the last training process is running."],
            "restart-too-soon",
        ),
        (["EJ0001: Failed to initialize the HCCP process. Reason: no driver."], "other"),
        (["RuntimeError: Cannot re-initialize NPU in forked subprocess."], "fork-after-init"),
        (["EI0004: The ranktable or rank is invalid"], "bad-rank-table"),
        ([error("unbind model stream failed, stream is running")], "cleanup-in-signal-handler"),
        ([error("Unbind model stream failed, retCode=0x1")], "other"),
        (["E30008: timed out.", entry("fault op_name=IteratorGetNext")], "input-starvation"),
        ([error("Aicpu kernel execute failed"), error("GetNext: wrong shape")], "other"),
        (
            [
                error("rtMemQueueEnQueueBuff execute failed, reason=[hdc send msg fail]"),
                error("aicpu timeout in GetNext", 30),
            ],
            "other",
        ),
        (["[INFO][pid:4][dog.c:1](tid:5) watchdog timeout, moduleId 48"], "compile-stall"),
        (["ValueError: the batch is empty"], "other"),
        ([info("running"), "AssertionError"], "other"),
        ([info("running"), "run.sh: line 3:  41 Killed      python train.py"], "other"),
        ([info("running"), "E0506 10:00:00 failed (exitcode: -11) local_rank: 0"], "other"),
        (["step 1", "MemoryError"], "host-out-of-memory"),
        (["torch.OutOfMemoryError: CUDA out of memory"], "other"),
        (["RuntimeError: create: ACL_ERROR_RT_NO_EVENT_RESOURCE"], "events-exhausted"),
        ([error("rtEventCreate:ErrCode=207005")], "events-exhausted"),
        ([error("rtNotifyCreate:ErrCode=207005")], "notifies-exhausted"),
        (["Resource_Error(EE1023): Cannot get a Stream."], "streams-exhausted"),
        (["EI0006: Socket timed out. Reason: 2. the ranktable is invalid"], "peer-rank-stuck"),
        (["Reason: Too many streams are created"], "streams-exhausted"),
        (["step 1", *torch_error(207008), "too many asynchronous copy tasks"], "copy-queue-full"),
    ],
)
def test_a_cascade_gives_one_finding(diagnose, lines, cause):
    report = diagnose(lines)
    assert (report["cause"], report["findings"]) == (cause, [])


@pytest.mark.parametrize(
    "lines",
    [
        [*torch_error(107002), NULL_CONTEXT, entry("init failed, ret = 507008")],
        [*torch_error(107002), NULL_CONTEXT, entry("load failed, runtime result = 500001")],
        [*torch_error(100002), NULL_CONTEXT, entry("ctx is NULL![FUNC:GetDevErrMsg]")],
        [error("drvOpen: no such file"), error(NO_CONTEXT, 20)],
        ["KeyError: 'label'", *torch_error(107002)],
    ],
)
def test_a_null_context_after_a_failed_start_is_not_the_cause(diagnose, lines):
    assert diagnose(lines)["cause"] == "other"


@pytest.mark.parametrize(
    "line",
    [
        error("copy failed, size=207001, stream_id=507015", pid=207008),
        error("copy failed, ret = 2070081, retCode=0x70200199"),
        "E10001: [PID: 207007] bad value\n  Possible Cause: too many streams, or EL0004",
        "E30008: timed out.\n  Solution: 1. For the GetNext operator, check its preprocessing.",
        "E40021: bad op.\n  Possible Cause: 1. Bad shape.\n    2. Too many streams, so it failed.",
    ],
)
def test_numbers_and_boilerplate_are_not_taken_for_codes(diagnose, line):
    assert diagnose([line])["cause"] == "other"


@pytest.mark.parametrize(
    "line",
    [
        info("HCCL_EXEC_TIMEOUT set by default to [1836]s"),
        info(NO_STREAMS),
        error("aclrtProcessReport failed, ret = 107012"),
        "WARNING 05-06 10:00:00 [ops.py:21] Failed to import with ModuleNotFoundError: no module",
        "WARNING 05-06 10:00:00 [graph.py:9] Too many streams may be used with this setting",
        '    raise RuntimeError("NPU out of memory")',
        error("rtProcessReport:ErrCode=107012, desc=[thread subscribe]"),
        info("crimer rank [10.0.0.1/1] status[OK]"),
        "step 5 | tokens returned 207001",
        "Test Error: 0.31",
        "HBM Double Bit ECC error count: 0",
        "config: GetNext timeout = 1800",
        "  skip_on_oom ..... retry when NPU out of memory",
        "Downloading model-el0004.bin",
        "[rank0]:[W506 10:00:01.1 Group.cpp:9] Warning: too many streams can fail",
        "INFO 05-06 Received request 1: prompt: 'explain RuntimeError: NPU out of memory'",
    ],
)
def test_healthy_lines_give_no_finding(diagnose, line):
    report = diagnose([info("running"), line])
    assert (report["cause"], report["exit"]) == ("none", 0)


def test_out_of_memory_ranks_the_modules_as_they_stood_at_the_failure(diagnose):
    def stats(module, size, kind="DEV_MEM dev0"):
        text = f"module_name={module}; module_id=1; current_alloced_size={size}; alloc_cnt=1"
        return info(f"{kind} Mem stats (Bytes). ({text})")

    lines = [stats("HCCL", 2**20), stats("APP", 2**33), stats("GE", 2**35, "HOST_MEM")]
    report = diagnose([error(NO_MEMORY), *lines, stats("APP", 0)])
    assert [(item["line"], item["text"][:23]) for item in report["evidence"][1:]] == [
        (3, "module APP held 8.0 GiB"),
        (2, "module HCCL held 1.0 Mi"),
    ]


def test_a_users_signature_goes_before_the_built_in_ones(diagnose, tmp_path):
    mine = tmp_path / "mine.toml"
    mine.write_text(
        '[quota]\nmatch = ["207001 + Quota"]\ncause = "device-busy"\nsummary = "Over quota."'
    )
    report = diagnose([error(f"{NO_MEMORY} quota")], "--signatures", mine)
    assert (report["cause"], report["summary"]) == ("device-busy", "Over quota.")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[a", "not a TOML file"),
        ("a = 1", "must be a table"),
        ('[a]\nmatch = "x"', "list of strings"),
        ('[a]\nmatch = [""]', "none empty"),
        ('[a]\nmatch = ["x"]', "needs a summary"),
        ('[a]\nmach = ["x"]', "unknown key 'mach'"),
        ('[a]\nmatch = ["x"]\ncause = "gremlins"', "Use one of: streams-exhausted"),
        ('[a]\nmatch = ["x"]\nsummary = "s"\nneeds = ["b"]', "names 'b'"),
    ],
)
def test_a_bad_signature_file_is_refused(diagnose, tmp_path, text, complaint):
    (tmp_path / "mine.toml").write_text(text)
    report = diagnose([error(NO_MEMORY)], "--signatures", tmp_path / "mine.toml")
    assert report["exit"] == 2
    assert complaint in report["stderr"]
