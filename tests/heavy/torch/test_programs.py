"""The real torch_npu wheel on the simulator."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest
from internals import FUNCTIONS, ROWS, lib
from libraries import SIMULATOR_FOLDER, simulator
from programs import execute, line_of, tracked

HERE = Path(__file__).parent
CLIENT = HERE / "client.py"
REFERENCE_CLIENT = HERE.parents[3] / "shared/conformance/torch_npu_client.py"
COUNTED = [
    n for n, at in FUNCTIONS.items() if ROWS[at].action not in (lib.AG_UNWATCHED, lib.AG_USE)
]


@pytest.mark.parametrize(
    ("client", "layout", "allocator"),
    [
        (REFERENCE_CLIENT, ".", None),
        (CLIENT, "split", None),
        (CLIENT, ".", "expandable_segments:True"),
    ],
)
def test_a_client_is_clean_and_every_call_is_seen(tmp_path, client, layout, allocator):
    if not client.exists():
        pytest.skip("the reference client is not shipped")
    done = tracked(
        *(tmp_path, sys.executable, client),
        ACL_GUARD_RUNTIME=simulator(layout),
        ACL_GUARD_SIM=f"report={tmp_path}/simulator.json",
        PYTORCH_NPU_ALLOC_CONF=allocator,
    )
    report = done.report
    # It only loads, which gets a note if it takes long enough to be sampled.
    notes = [note for note in report["notes"] if "no recurring work" not in note]
    assert (done.returncode, report["verdict"], notes) == (0, "clean", []), done.stderr
    held = Counter()
    for group in report["held"]:
        held[group["kind"]] += group["count"]
        assert group["held"] == "torch_npu"
        assert group["indirect"] == group["kind"].endswith("_memory")
    assert held["stream"] == 33
    assert "33 streams" in done.stderr

    theirs = json.loads((tmp_path / "simulator.json").read_text())["calls"]
    assert report["calls"]["aclrtCreateStreamWithConfig"] == 34
    assert {n: report["calls"].get(n) for n in COUNTED} == {n: theirs.get(n) for n in COUNTED}


def test_two_torchrun_workers_give_one_report_by_rank(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    # They meet through a file, as torch's TCP store would listen on every interface.
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--rdzv-endpoint=meeting"]
    command = [*launcher, *meeting, "--local-addr=127.0.0.1", CLIENT, "--leak"]
    done = tracked(tmp_path, *command, TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1)
    report, line = done.report, line_of(CLIENT, "# the leak")
    assert (done.returncode, report["gaps"], report["findings"]) == (1, [], []), done.stderr
    assert [process["rank"] for process in report["processes"]] == [0, 1]
    leaks = [(g["rank"], g["device"], g["bytes"], g["stack"][0]["line"]) for g in report["leaks"]]
    assert leaks == [(1, 1, 2000, line), (0, 0, 1000, line)]
    assert done.stderr.count("acl-guard:") == 1
    assert "in rank 1 (pid" in done.stderr


@pytest.mark.parametrize("order", ["guards-first", "torch-first"])
def test_guards_share_torchs_device_streams_and_tensors(tmp_path, order):
    done = execute(
        *(sys.executable, HERE / "sharing.py", order),
        LD_LIBRARY_PATH=SIMULATOR_FOLDER,
        ACL_GUARD_SIM=f"report={tmp_path}/simulator.json",
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout.splitlines()[-1])
    assert not {"aclrtResetDevice", "aclFinalize"} & seen["simulator_calls"].keys()
    assert seen["new_calls"]["aclrtMallocAlign32"] == 1
    assert seen["new_calls"]["aclrtCreateEventExWithFlag"] >= 1
    assert seen["bytes"] == seen["torch_bytes"]
    assert seen["bytes"][0] > 30 << 20
    assert seen["findings"] == []
    assert ("late-attach" in seen["gaps"]) if order == "torch-first" else seen["gaps"] == []

    at_exit = json.loads((tmp_path / "simulator.json").read_text())
    assert at_exit["violations"] == []
    assert at_exit["calls"]["aclrtResetDevice"] == 1  # torch_npu's own.
    assert at_exit["calls"]["aclFinalize"] == 1  # Its own too: its aclInit succeeds either way.
