import json

import pytest
from rank_tables import SCHEMAS, address, rank_table

from acl_guard import preflight

DEVICE = "server_list.1.device.1"
INSTANCE = "group_list.0.instance_list.1"
LEVEL = "rank_list.2.level_list.1"


def altered(table, changes):
    """Set each dotted path to its value, or remove it for None."""
    for path, value in changes.items():
        *parents, last = [int(step) if step.isdigit() else step for step in path.split(".")]
        record = table
        for step in parents:
            record = record[step]
        if value is None:
            del record[last]
        else:
            record[last] = value
    return table


@pytest.mark.parametrize("schema", SCHEMAS)
def test_valid_table_is_ready_whatever_other_keys_it_has(save, schema):
    table = rank_table(schema, 4, 8) | {"metadata": {"by": "us"}, "kind": "lab"}
    report = preflight.check(rank_table=save(table))
    assert report.verdict == "ready"
    assert "32 ranks" in str(report)


@pytest.mark.parametrize(
    ("schema", "changes", "evidence"),
    [
        ("1.0", {"status": "complete"}, "status is 'complete'"),
        ("1.0", {"status": None}, "status is missing"),
        ("1.0", {"version": None}, "version is missing"),
        ("1.0", {"server_count": "3"}, "server_count is 3, but the table lists 2"),
        ("1.0", {"server_count": 2}, "must be a string"),
        ("1.0", {"server_list": []}, "server_list is empty"),
        ("1.0", {"server_list.1.server_id": "node0"}, "server_id 'node0' is used twice"),
        ("1.0", {"server_list.1.server_id": "n" * 65}, "1 to 64 characters"),
        ("1.0", {f"{DEVICE}.rank_id": "0"}, "rank 0 appears twice or more, rank 3 is missing"),
        ("1.0", {f"{DEVICE}.rank_id": "9"}, "rank 9 is out of range"),
        ("1.0", {f"{DEVICE}.rank_id": None}, "server_list[1].device[1].rank_id is missing"),
        ("1.0", {f"{DEVICE}.rank_id": "0", "server_list.0.device.0.rank_id": "3"}, "interleave"),
        ("1.0", {f"{DEVICE}.device_id": "0"}, "used twice on one server"),
        ("1.0", {f"{DEVICE}.device_ip": address(0)}, "device_ip '10.0.0.0' is used twice"),
        ("1.0", {f"{DEVICE}.device_ip": "10.0.0.256"}, "must be an IP address"),
        ("1.0", {f"{DEVICE}.device_ip": "fd00::1"}, "mixes IPv4 and IPv6"),
        ("1.0", {f"{DEVICE}.device_ip": ""}, "device_ip is empty for device 1 of node1"),
        ("1.2", {f"{DEVICE}.super_device_id": "0"}, "used twice in one super pod"),
        ("1.2", {f"{DEVICE}.super_device_id": ""}, "super_device_id is '', but must be a number"),
        ("1.2", {f"{DEVICE}.host_port": "20000"}, "host_port '20000' is used twice"),
        ("1.2", {f"{DEVICE}.device_port": "65536"}, "a port from 1 to 65535"),
        ("1.2", {"super_pod_list.0.server_list.1.server_id": "x"}, "must be in server_list"),
        ("legacy", {"group_count": "2"}, "group_count is 2"),
        ("legacy", {"group_list.0.device_count": "2"}, "device_count is 2, but the table lists 4"),
        ("legacy", {"group_list.0.instance_count": "1"}, "instance_count is 1"),
        ("legacy", {f"{INSTANCE}.pod_name": "0"}, "pod_name '0' is used twice"),
        ("oldest", {f"{INSTANCE}.rank_id": "0"}, "rank 1 is missing"),
        ("oldest", {"group_list.0.server_num": "4"}, "server_num is 4"),
        ("2.0", {"rank_count": 5}, "rank_count is 5"),
        ("2.0", {"rank_list.1.rank_id": "1"}, "must be an integer"),
        ("2.0", {"rank_list.1.rank_id": 0}, "rank 1 is missing"),
        ("2.0", {"rank_list.1.local_id": 65}, "from 0 to 64"),
        ("2.0", {f"{LEVEL}.net_layer": 0}, "ascending from 0"),
        ("2.0", {"rank_list.2.level_list.0.net_type": "CLOS"}, "TOPO_FILE_DESC in layer 0"),
        ("2.0", {f"{LEVEL}.rank_addr_list.1.addr_type": "IPv6"}, "rank_addr_list[1].addr is"),
        ("2.0", {f"{LEVEL}.rank_addr_list.0.ports": ["4"]}, "die/port"),
        ("2.0", {f"{LEVEL}.rank_addr_list.0.ports": ["0/1"] * 17}, "at most 16"),
        ("2.0", {f"{LEVEL}.rank_addr_list": [{}] * 25}, "the limit is 24"),
    ],
)
def test_broken_rule_blocks_and_is_named(save, schema, changes, evidence):
    report = preflight.check(rank_table=save(altered(rank_table(schema), changes)))
    assert report.verdict == "blocked"
    assert evidence in str(report)


@pytest.mark.parametrize(
    ("schema", "changes"),
    [
        ("1.2", {"server_count": None}),
        ("1.2", {f"{DEVICE}.device_ip": ""}),
        ("2.0", {f"{LEVEL}.net_layer": 3, f"{LEVEL}.rank_addr_list.0.ports": ["d2h"]}),
    ],
)
def test_what_a_schema_allows_is_ready(save, schema, changes):
    assert preflight.check(rank_table=save(altered(rank_table(schema), changes)))


def test_super_pod_needs_addresses_once_traffic_leaves_it(save, monkeypatch):
    no_address = {f"{DEVICE}.device_ip": ""}
    assert not preflight.check(rank_table=save(altered(rank_table("1.2", 4), no_address)))
    monkeypatch.setenv("HCCL_INTER_HCCS_DISABLE", "TRUE")
    assert not preflight.check(rank_table=save(altered(rank_table("1.2", 2), no_address)))


def test_newer_schema_is_unknown(save):
    assert preflight.check(rank_table=save(rank_table() | {"version": "3.0"})).verdict == "unknown"


@pytest.mark.parametrize("name", ["hccl.json", "table.json"])
def test_table_cut_at_any_byte_is_wait(save, name):
    table = rank_table("2.0", 1, 1) | {"note": ["é\N{ROCKET}", -1.5e-30, True, False, None]}
    for ascii_only in (True, False):
        whole = json.dumps(table, ensure_ascii=ascii_only).encode()
        for length in range(len(whole)):
            report = preflight.check(rank_table=save(whole[:length], name))
            assert report.verdict == "wait", whole[:length]
    assert preflight.check(rank_table=save(whole[:99] + bytes(99), name)).verdict == "wait"


def test_comment_is_a_fault_and_not_a_reason_to_wait(save):
    report = preflight.check(rank_table=save('{\n"status": "completed", // done\n"a": 1}'))
    assert report.verdict == "blocked"
    assert "line 2" in str(report)


def test_table_in_utf_16_is_refused_as_hccl_would(save):
    report = preflight.check(rank_table=save(json.dumps(rank_table()).encode("utf-16")))
    assert report.verdict == "blocked"
    assert "UTF-16" in str(report)


@pytest.mark.parametrize(
    ("variables", "evidence"),
    [
        ("RANK_SIZE=8 RANK_ID=7 ASCEND_VISIBLE_DEVICES=Ascend910-3", None),
        ("WORLD_SIZE=8 LOCAL_WORLD_SIZE=4 RANK=1 LOCAL_RANK=0,1,2,3", None),
        ("WORLD_SIZE=8 RANK=7 LOCAL_RANK=3 ASCEND_VISIBLE_DEVICES=0-7", None),
        ("RANK_SIZE=4", "RANK_SIZE is 4, but the table has 8 ranks"),
        ("MS_WORKER_NUM=16", "MS_WORKER_NUM is 16"),
        ("RANK_ID=8", "RANK_ID is 8"),
        ("RANK_ID=first", "not a number"),
        ("LOCAL_WORLD_SIZE=8", "the table gives this server 4"),
        ("LOCAL_RANK=4", "needs 5 devices"),
        ("RANK_ID=5 ASCEND_VISIBLE_DEVICES=2,3", "rank 5 on device 1"),
        ("ASCEND_VISIBLE_DEVICES=2-5", "needs device 0, 1"),
        ("ASCEND_VISIBLE_DEVICES=0,1", "needs device 2, 3"),
        ("ASCEND_VISIBLE_DEVICES=0,1 LOCAL_WORLD_SIZE=4", "needs device 2, 3"),
        ("ASCEND_VISIBLE_DEVICES=0,1 LOCAL_WORLD_SIZE=2", None),
    ],
)
def test_table_must_agree_with_the_environment(save, monkeypatch, variables, evidence):
    monkeypatch.setenv("RANK_TABLE_FILE", str(save(rank_table("1.0", 2, 4))))
    for setting in variables.split():
        monkeypatch.setenv(*setting.split("="))
    report = preflight.check()
    assert report.verdict == ("blocked" if evidence else "ready")
    assert (evidence or "8 ranks") in str(report)


@pytest.mark.parametrize(
    ("second", "first", "evidence"),
    [(3, 2, "4 ranks"), (9, 2, "hccn.conf has 10.0.0.9"), (9, 8, "no device_ip in the table")],
)
def test_addresses_must_be_this_nodes(save, second, first, evidence):
    conf = save(f"address_0={address(first)}\nnetmask_0=255.0.0.0\naddress_1={address(second)}\n")
    report = preflight.check(rank_table=save(rank_table(), "hccl.json"), hccn_conf=conf)
    assert bool(report) == (second == 3)
    assert evidence in str(report)


def test_named_hccn_conf_is_never_passed_over(save, tmp_path):
    table = save(rank_table(), "hccl.json")
    assert preflight.check(cluster=table, hccn_conf=tmp_path / "absent").verdict == "unknown"
    assert preflight.check(cluster=table, hccn_conf=save("address_0=10.9.9.9")).verdict == "blocked"
    assert preflight.check(rank_table=table, hccn_conf=save("hello")).verdict == "unknown"


def test_pods_that_share_a_server_each_need_only_their_own_devices(save, monkeypatch):
    changes = {f"{INSTANCE}.server_id": "node0"}
    changes |= {f"{INSTANCE}.devices.{n}.device_id": str(n + 2) for n in range(2)}
    table = save(altered(rank_table("legacy"), changes))
    for chips, verdict in {"2,3": "ready", "0-3": "ready", "1,2": "blocked"}.items():
        monkeypatch.setenv("ASCEND_VISIBLE_DEVICES", chips)
        assert preflight.check(rank_table=table).verdict == verdict


def test_table_without_servers_must_use_a_visible_device(save, monkeypatch):
    table = save(rank_table("2.0"))
    for chips, verdict in {"1,2": "ready", "4,5": "blocked"}.items():
        monkeypatch.setenv("ASCEND_VISIBLE_DEVICES", chips)
        assert preflight.check(rank_table=table).verdict == verdict


def test_fault_deep_in_a_large_table_is_located(save):
    table = altered(rank_table("2.0", 50, 8), {"rank_list.321.level_list.1.net_type": "MESH"})
    assert "rank_list[321].level_list[1].net_type" in str(preflight.check(rank_table=save(table)))
