from pathlib import Path

import pytest
import yaml
from cluster_dumps import FORMS, chip_state, config_map, device_info, pod, ring
from rank_tables import rank_table

from acl_guard import preflight

EXAMPLE = Path(__file__).parents[2] / "examples/kubernetes/job.yaml"


@pytest.fixture(params=FORMS)
def dump(request, save):
    """Print objects in each of kubectl's forms."""
    return lambda *items: save(FORMS[request.param](items), "dump")


def node_info(level, status):
    fault = {"DeviceType": "CPU", "DeviceId": 1, "FaultCode": ["11"], "FaultLevel": level}
    state = {"NodeInfo": {"FaultDevList": [fault], "NodeStatus": status}}
    return config_map("mindx-dl-nodeinfo-a", {"NodeInfo": state})


def shard(name, states):
    return config_map(f"cluster-info-{name}", {f"cluster-info-{name}": states})


@pytest.mark.parametrize(
    ("items", "verdict", "evidence"),
    [
        ([ring(rank_table()), pod()], "blocked", "the mount is at fault"),
        ([ring(), pod(annotated=False)], "blocked", "the device plugin is at fault"),
        ([ring(), pod(), pod("bert-1", annotated=False)], "blocked", "pod bert-1 lacks"),
        ([ring(), pod(), pod("gpt-0", "gpt", annotated=False)], "wait", "up to the controller"),
        ([ring(), pod(annotated=False, node="", phase="Pending")], "wait", "not been scheduled"),
        ([ring(), pod(mountPath="/config")], "blocked", "mounts rings-config-bert at /config"),
        ([ring(), pod(map="rings-config-old")], "blocked", "mounts rings-config-old"),
        ([ring(job="bret"), pod()], "blocked", "the ConfigMap is named rings-config-bret"),
        ([ring(), pod(subPath="hccl.json")], "blocked", "subPath"),
        (
            [ring(), pod(), pod("ascend-operator-x", job="", annotated=False, phase="Pending")],
            "blocked",
            "the controller is at fault",
        ),
    ],
)
def test_cluster_explains_a_missing_table(dump, tmp_path, items, verdict, evidence):
    report = preflight.check(rank_table=tmp_path / "hccl.json", cluster=dump(*items))
    assert report.verdict == verdict
    assert evidence in str(report)


def test_missing_table_alone_is_unknown(tmp_path):
    assert preflight.check(rank_table=tmp_path / "hccl.json").verdict == "unknown"


def test_mounted_table_that_lags_its_config_map_is_wait(dump, save):
    cluster = dump(ring(rank_table(servers=3)))
    assert preflight.check(rank_table=save(rank_table(servers=3)), cluster=cluster)
    assert preflight.check(rank_table=save(rank_table()), cluster=cluster).verdict == "wait"


def test_mounted_table_is_stale_once_its_config_map_starts_over(dump, save):
    table = save(rank_table())
    report = preflight.check(rank_table=table, cluster=dump(ring(), pod()))
    assert report.verdict == "wait"
    assert "rings-config-bert is still initializing" in str(report)
    assert preflight.check(rank_table=table, cluster=EXAMPLE).verdict == "ready"


def test_job_chooses_among_tables(dump):
    cluster = dump(ring(rank_table()), ring(job="gpt"))
    assert preflight.check(cluster=cluster).verdict == "wait"
    assert preflight.check(cluster=cluster, job="bert").verdict == "ready"


def test_clusterd_spells_completed_without_the_d(dump):
    table = rank_table() | {"status": "complete"}
    assert preflight.check(cluster=dump(config_map("job-summary-bert", {"hccl.json": table})))


@pytest.mark.parametrize(
    ("state", "verdict"),
    [
        ({"levels": {3: "NotHandleFault"}}, "ready"),
        ({"levels": {3: "SubHealthFault"}}, "ready"),
        ({"levels": {3: "RestartRequest"}}, "wait"),
        ({"levels": {3: "RestartNPU"}, "Unhealthy": "Ascend910-3"}, "wait"),
        ({"Recovering": "Ascend910-3"}, "wait"),
        ({"levels": {3: "PreSeparateNPU"}}, "blocked"),
        ({"levels": {3: "SeparateNPU"}, "resource": "npu"}, "blocked"),
        ({"levels": {3: "NotHandleFault"}, "Unhealthy": "Ascend910-3"}, "blocked"),
        ({"NetworkUnhealthy": "Ascend910-3,Ascend910-12"}, "blocked"),
        ({"isolated": "Ascend910-3"}, "blocked"),
        ({"levels": {3: "Melting"}}, "unknown"),
    ],
)
def test_chip_fault_counts_only_for_a_job_on_that_chip(dump, state, verdict):
    cluster = dump(device_info(**state))
    assert preflight.check(cluster=cluster).verdict == verdict
    assert preflight.check(cluster=cluster, chips="2-3").verdict == verdict
    assert preflight.check(cluster=cluster, chips=[0, 1]).verdict == "ready"


@pytest.mark.parametrize(
    ("variables", "verdict"),
    [
        ("ASCEND_VISIBLE_DEVICES=0-3", "ready"),
        ("ASCEND_VISIBLE_DEVICES=Ascend910-4,Ascend910-5", "blocked"),
        ("ASCEND_VISIBLE_DEVICES=4,5 ASCEND_RT_VISIBLE_DEVICES=0", "ready"),
        ("ASCEND_VISIBLE_DEVICES=4,5 ASCEND_RT_VISIBLE_DEVICES=1", "blocked"),
        ("ASCEND_RT_VISIBLE_DEVICES=5", "blocked"),
        ("ASCEND_VISIBLE_DEVICES=Ascend910-4c-100-5", "blocked"),
    ],
)
def test_visible_devices_tell_the_chips(save, monkeypatch, variables, verdict):
    for setting in variables.split():
        monkeypatch.setenv(*setting.split("="))
    assert preflight.check(cluster=save(device_info(isolated="Ascend910-5"))).verdict == verdict


def test_pod_tells_the_node_and_the_chips(dump):
    nodes = device_info("a", "Ascend910-0"), device_info("b", "Ascend910-1")
    assert preflight.check(cluster=dump(*nodes, pod(node="b", chips="Ascend910-0")))
    assert not preflight.check(cluster=dump(*nodes, pod(node="b", chips="Ascend910-1")))


def test_only_the_named_node_counts_and_an_absent_one_is_unknown(dump, monkeypatch):
    states = {
        "mindx-dl-deviceinfo-a": chip_state({0: "SeparateNPU"}),
        "mindx-dl-deviceinfo- b ": chip_state(),
    }
    cluster = dump(shard("device-0", states), shard("node-cm", ""))
    assert [check.verdict for check in preflight.check(cluster=cluster).checks] == [
        "blocked",
        "ready",
    ]
    for node, verdict in {"a": "blocked", "b": "ready", "c": "unknown"}.items():
        monkeypatch.setenv("NODE_NAME", node)
        assert preflight.check(cluster=cluster).verdict == verdict


@pytest.mark.parametrize(
    ("item", "verdict"),
    [
        (node_info("NotHandleFault", "Healthy"), "ready"),
        (node_info("PreSeparateFault", "PreSeparate"), "blocked"),
        (node_info("SeparateFault", "Healthy"), "blocked"),
        (shard("switch-0", {"mindx-dl-switchinfo-a": {"FaultLevel": "SubHealthFault"}}), "ready"),
        (shard("switch-0", {"mindx-dl-switchinfo-a": {"FaultLevel": "RestartRequest"}}), "blocked"),
        (config_map("mindx-dl-nodeinfo-a", {}), "unknown"),
        (config_map("mindx-dl-nodeinfo-a", {"NodeInfo": '{"NodeInfo":{"Fau'}), "unknown"),
    ],
)
def test_node_and_switch_faults_count_for_every_chip(dump, item, verdict):
    assert preflight.check(cluster=dump(device_info(), item), chips=0).verdict == verdict


def test_node_that_is_down_cannot_report_its_own_fault(save):
    node = "Name:    a\nRoles:   worker\nConditions:\n  Type   Status\n  Ready  Unknown  Mon\n"
    report = preflight.check(cluster=[save(device_info(), "chips"), save(node)])
    assert report.verdict == "blocked"
    assert "not Ready" in str(report)


def test_mounted_config_map_is_read_with_all_its_keys(save):
    for key, value in device_info(isolated="Ascend910-1")["data"].items():
        folder = save(value, f"mount/{key}").parent
    for path in (folder, folder / "DeviceInfoCfg", folder / "ManuallySeparateNPU"):
        assert "chip 1 is ManuallySeparateNPU" in str(preflight.check(cluster=path))


@pytest.mark.parametrize(("age", "warning"), [(200, ""), (3600, "old"), (-3600, "in the future")])
def test_clocks_apart_only_warn(save, age, warning):
    (check,) = preflight.check(cluster=save(device_info(age=age))).checks
    assert check.verdict == "ready"
    assert [warning in text for text in check.warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("state", "verdict"),
    [
        ({"status": "initializing"}, "ready"),
        ({}, "ready"),
        ({"RankList": None, "FaultFlushing": None, "GracefulExit": 0}, "ready"),
        ({"RankList": [{"Status": "recovered", "Policy": "reset"}]}, "ready"),
        ({"FaultFlushing": True}, "wait"),
        ({"RankList": [{"Status": "recovered"}, {"Status": "unrecovered"}]}, "wait"),
        ({"RankList": [{"Status": "fault"}]}, "wait"),
        ({"RankList": [{"Status": "failed"}]}, "blocked"),
        ({"RankList": [{"Status": "recovered", "Policy": "isolate"}]}, "blocked"),
        ({"FaultFlushing": True, "GracefulExit": 1}, "blocked"),
        ({"RankList": [{"Status": "odd"}]}, "unknown"),
        ({"RankList": "none"}, "unknown"),
    ],
)
def test_reset_state_in_a_file_a_mount_or_a_dump(save, state, verdict):
    path = save(state, "mount/reset.json")
    printed = save(FORMS["describe"]([config_map("reset-config-bert", {"reset.json": state})]))
    assert preflight.check(reset_config=path).verdict == verdict
    assert preflight.check(reset_config=path.parent).verdict == verdict
    assert preflight.check(cluster=printed).verdict == verdict


@pytest.mark.parametrize("content", ["", "{", rank_table(), {"status": "completed"}, "hello"])
def test_what_is_not_a_reset_json_never_passes(save, content):
    assert preflight.check(reset_config=save(content)).verdict == "unknown"


def test_mixed_forms_are_refused_and_not_half_read(save):
    parts = FORMS["describe"]([device_info()]), FORMS["yaml"]([device_info("b", "Ascend910-0")])
    for text in ("".join(parts), "".join(reversed(parts))):
        assert "separate files" in str(preflight.check(cluster=save(text)))


def test_example_job_mounts_its_maps_where_preflight_looks():
    report = preflight.check(cluster=EXAMPLE)
    assert [check.verdict for check in report.checks] == ["wait", "ready"]
    assert "name and mount path are right" in str(report)


def test_job_that_the_input_does_not_have_is_unknown(dump):
    cluster = dump(ring(), device_info())
    report = preflight.check(cluster=cluster, job="bret")
    assert report.verdict == "unknown"
    assert "nothing on job bret, and covers bert" in str(report)
    assert preflight.check(cluster=dump(device_info()), job="bert").verdict == "ready"


def test_mount_of_a_pod_is_checked_without_its_config_map(dump):
    assert preflight.check(cluster=dump(pod())).verdict == "ready"
    for broken in (pod(subPath="hccl.json"), pod(map="rings-config-old")):
        assert "blocked pods: the mount is at fault" in str(preflight.check(cluster=dump(broken)))


def test_fault_in_a_list_of_lists_is_not_overlooked(save):
    lists = [{"kind": "List", "items": [device_info(isolated="Ascend910-1")]}, device_info("b")]
    for content in (lists, yaml.safe_dump_all([device_info("c"), lists])):
        assert preflight.check(cluster=save(content)).verdict == "blocked"


def test_fault_in_a_map_whose_kind_is_mistyped_is_not_overlooked(save):
    items = [device_info(isolated="Ascend910-1") | {"kind": "configmap"}, device_info("b")]
    assert preflight.check(cluster=save(FORMS["yaml"](items))).verdict == "blocked"


def test_any_list_of_unhealthy_chips_counts(save):
    assert preflight.check(cluster=save(device_info(LinkUnhealthy="npu-3"))).verdict == "blocked"


@pytest.mark.parametrize(
    ("name", "content", "verdict"),
    [
        ("hccl.json", '{"status": "comp', "wait"),
        ("reset.json", {"status": "initializing"}, "ready"),
    ],
)
def test_file_of_a_mount_is_known_by_its_name(save, name, content, verdict):
    assert preflight.check(cluster=save(content, name)).verdict == verdict
