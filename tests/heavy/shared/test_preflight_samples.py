"""Every public rank table and cluster sample gets the diagnosis that its index gives."""

from pathlib import Path

import pytest

from acl_guard import preflight

SAMPLES = Path(__file__).parents[3] / "../shared/samples"
CHIPS_0_AND_4 = "blocked", "chip 0 is PreSeparateNPU", "81078603", "chip 4 is SeparateNPU"
DIAGNOSES = {
    "ranktable/bad_count_mismatch.json": ("blocked", "server_count is 3", "lists 2"),
    "ranktable/bad_duplicate_rank.json": ("blocked", "rank 1 appears twice", "rank 2 is missing"),
    "ranktable/bad_interleaved_ranks.json": ("blocked", "interleave"),
    "ranktable/bad_missing_ip.json": ("blocked", "device_ip is empty"),
    "ranktable/describe_cm_completed.txt": ("ready", "completed", "check its mount"),
    "ranktable/describe_cm_initializing.txt": ("wait", "initializing", "annotation"),
    "ranktable/describe_pod_annotated.txt": ("ready", "has the device annotation", "controller"),
    "ranktable/describe_pod_no_annotation.txt": ("blocked", "device plugin", "-volcanoType=false"),
    "ranktable/group_list_completed.json": ("ready", "1 rank on", "legacy"),
    "ranktable/group_list_lab.json": ("ready", "1 rank on", "legacy"),
    "ranktable/group_list_two_pods.json": ("ready", "2 ranks"),
    "ranktable/initializing.json": ("wait", "initializing"),
    "ranktable/job_mount.yaml": ("wait", "name and mount path are right"),
    "ranktable/v1_0_single_server_no_ip.json": ("ready", "8 ranks on 1 server"),
    "ranktable/v1_0_two_servers.json": ("ready", "4 ranks"),
    "ranktable/v1_2_super_pod.json": ("ready", "16 ranks", "2 super pods"),
    "ranktable/v2_0_rank_list.json": ("ready", "4 ranks"),
    "cluster/describe_cluster_info_device.txt": ("blocked", "node-a: chip 0", "chip 2", "node-b"),
    "cluster/describe_cluster_info_node.txt": ("ready", "node-a: healthy"),
    "cluster/describe_cluster_info_switch.txt": ("ready", "node-a: healthy"),
    "cluster/describe_nodeinfo_unhealthy.txt": ("blocked", "CPU 1 is SeparateFault"),
    "cluster/deviceinfo_faulty.value.json": CHIPS_0_AND_4,
    "cluster/deviceinfo_manually_separated.yaml": ("blocked", "chip 0 is ManuallySeparateNPU"),
    "cluster/get_deviceinfo_faulty.json": CHIPS_0_AND_4,
    "cluster/get_deviceinfo_faulty.yaml": CHIPS_0_AND_4,
    "cluster/get_deviceinfo_healthy.json": ("ready", "no fault"),
    "cluster/get_list.json": ("blocked", "chip 4", "CPU 1", "ready   faults: node-b"),
    "cluster/get_reset_config_flushing.yaml": ("wait", "FaultFlushing"),
    "cluster/reset_clean.json": ("ready", "no fault"),
    "cluster/reset_fault.json": ("wait", "rank 1 has status fault", "rank 100", "Do not start"),
    "cluster/reset_recovered.json": ("ready", "every rank recovered", "2 restarts"),
    "cluster/reset_unrecovered.json": ("wait", "rank 1 has status unrecovered"),
}
INDEXED = [
    line.split("\t")[0]
    for line in (SAMPLES / "index.tsv").read_text("utf-8").splitlines()
    if line.startswith(("ranktable/", "cluster/"))
]


@pytest.mark.parametrize("name", INDEXED)
def test_sample_gets_its_diagnosis(name):
    verdict, *evidence = DIAGNOSES[name]
    options = ["cluster"]
    if "reset" in name:
        options.append("reset_config")
    elif name.startswith("ranktable") and name.endswith(".json"):
        options.append("rank_table")
    for option in options:
        report = preflight.check(**{option: SAMPLES / name})
        assert report.verdict == verdict
        assert [text for text in evidence if text not in str(report)] == []


@pytest.mark.parametrize(
    ("dumps", "culprit"),
    [
        (["cm_completed", "pod_annotated"], "the mount is at fault"),
        (["cm_initializing", "pod_no_annotation"], "the device plugin is at fault"),
        (["cm_initializing", "pod_annotated"], "up to the controller"),
    ],
)
def test_troubleshooting_guide_is_followed(tmp_path, dumps, culprit):
    cluster = [SAMPLES / f"ranktable/describe_{name}.txt" for name in dumps]
    for table in (tmp_path / "hccl.json", SAMPLES / "ranktable/initializing.json"):
        report = preflight.check(rank_table=table, cluster=cluster)
        assert not report
        assert culprit in str(report)


@pytest.mark.parametrize(
    ("name", "where", "verdict"),
    [
        ("get_list.json", {"node": "node-a", "chips": 1}, "blocked"),
        ("get_list.json", {"node": "node-b"}, "ready"),
        ("describe_cluster_info_device.txt", {"node": "node-a", "chips": "3-7"}, "ready"),
        ("deviceinfo_manually_separated.yaml", {"chips": "1-7"}, "ready"),
    ],
)
def test_verdict_depends_on_where_the_job_runs(name, where, verdict):
    assert preflight.check(cluster=SAMPLES / "cluster" / name, **where).verdict == verdict


def test_published_check_code_verifies():
    report = preflight.check(cluster=SAMPLES / "cluster/deviceinfo_faulty.value.json")
    assert "check code" not in str(report)
