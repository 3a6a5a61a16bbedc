"""Seeded properties of the readers: no input crashes them, and none hides a fault."""

import json
import random

import pytest
from cluster_dumps import FORMS, chip_state, config_map, device_info, pod, ring
from hypothesis import given
from hypothesis import strategies as st
from rank_tables import SCHEMAS, rank_table

from acl_guard import preflight

ODD_VALUES = [None, True, -1, 2**70, 1.5, "", "0", "x\0\x1b\ud800", "9" * 5000, [], [[]], {}, [{}]]
RESET = {"RankList": [{"RankId": 1, "Status": "fault", "Policy": "reset"}], "UpdateTime": 5}


def places(value):
    """Every container and key inside a document."""
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutations(document):
    """The document with each odd value in each place. One mutant is good until the next."""
    mutant = json.loads(json.dumps(document))
    for container, key in list(places(mutant)):
        original = container[key]
        for container[key] in ODD_VALUES:
            yield mutant
        container[key] = original


def assert_one_plain_line_a_check(report):
    lines = str(report).split("\n")
    assert len(lines) == len(report.checks) > 0
    assert all(line.isprintable() for line in lines)
    assert json.loads(json.dumps(report.to_json()))["verdict"] == report.verdict


@pytest.mark.parametrize("schema", SCHEMAS)
def test_any_value_anywhere_in_a_table_gets_a_verdict(save, schema):
    for mutant in mutations(rank_table(schema, 1, 1)):
        assert_one_plain_line_a_check(preflight.check(rank_table=save(mutant)))


@pytest.mark.parametrize(
    "document",
    [
        {"kind": "List", "items": [device_info(), ring()]},
        pod(chips="Ascend910-0"),
        {"kind": "Job", "spec": {"tasks": [{"template": {"spec": pod()["spec"]}}]}},
        {"DeviceInfo": chip_state({0: "SeparateNPU"}), "CheckCode": "0"},
        {"NodeInfo": {"FaultDevList": [{"FaultCode": ["1"], "FaultLevel": "x"}], "NodeStatus": ""}},
        {"mindx-dl-switchinfo-a": {"FaultCode": ["1"], "FaultLevel": "Separate", "UpdateTime": 1}},
        RESET,
    ],
)
def test_any_value_anywhere_in_a_dump_gets_a_verdict(save, document):
    for mutant in mutations(document):
        assert_one_plain_line_a_check(preflight.check(cluster=save(mutant)))


@pytest.mark.parametrize("form", FORMS)
def test_damaged_text_gets_a_verdict(save, form):
    items = [device_info(), ring(), pod(), config_map("reset-config-bert", {"reset.json": RESET})]
    whole = FORMS[form](items).encode()
    chance = random.Random(form)
    scraps = [
        b"",
        b"\n",
        b"\xff",
        b"\0",
        b"*a ",
        b"&a ",
        b"!!int ",
        b"? [",
        b"<<: ",
        b": 2025-13-01\n",
    ]
    for _ in range(150):
        start = chance.randrange(len(whole))
        text = whole[:start] + chance.choice(scraps) + whole[start + chance.randrange(40) :]
        assert_one_plain_line_a_check(preflight.check(cluster=save(text)))


@given(st.binary(max_size=60) | st.text('{}[]":,-\n a1', max_size=60))
def test_noise_is_never_ready(save, content):
    assert not preflight.check(cluster=save(content))
    assert not preflight.check(rank_table=save(content))


@given(
    levels=st.dictionaries(st.integers(0, 15), st.sampled_from(["RestartNPU", "SeparateNPU"])),
    chips=st.sets(st.integers(0, 15), min_size=1),
    form=st.sampled_from(list(FORMS)),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_verdict_follows_the_faults_and_not_the_form(save, levels, chips, form, newline, encoding):
    text = FORMS[form]([device_info("a", levels=levels), device_info("b", "Ascend910-0")])
    path = save(text.replace("\n", newline).encode(encoding))
    met = {levels.get(chip) for chip in chips}
    expected = "blocked" if "SeparateNPU" in met else "wait" if "RestartNPU" in met else "ready"
    assert preflight.check(cluster=path, node="a", chips=chips).verdict == expected


@given(st.lists(st.integers(0, 6), min_size=6, max_size=6) | st.permutations(range(6)))
def test_table_is_valid_just_when_each_server_has_a_run_of_the_ranks(save, ranks):
    table = rank_table("1.0", 2, 3)
    devices = [device for server in table["server_list"] for device in server["device"]]
    for device, rank in zip(devices, ranks, strict=True):
        device["rank_id"] = str(rank)
    valid = sorted([sorted(ranks[:3]), sorted(ranks[3:])]) == [[0, 1, 2], [3, 4, 5]]
    assert preflight.check(rank_table=save(table)).verdict == ("ready" if valid else "blocked")


def alias_bomb():
    rows = [f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]" for n in range(1, 12)]
    return "\n".join(["kind: List", "a0: &a0 [x]", *rows, "items: *a11"])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: "[" * 500_000, "nested too deeply"),
        (lambda: '{"a":' * 200_000 + "1" + "}" * 200_000, "nested too deeply"),
        (lambda: "kind: List\nitems: " + "[" * 500_000, " nest"),  # libyaml may refuse first.
        (lambda: "- " * 500_000, "nested too deeply"),
        (lambda: "[" + "0," * 9_000_000 + "0]", "too large"),
        (alias_bomb, "too large"),
        (lambda: "kind: List\nitems: &a [*a]", "too large"),
    ],
)
def test_input_past_a_limit_is_refused(save, make, cause):
    path = save(make())
    for report in (preflight.check(rank_table=path), preflight.check(cluster=path)):
        assert report.verdict == "unknown"
        assert cause in str(report)


def test_oversized_file_is_refused(tmp_path):
    with (tmp_path / "hccl.json").open("wb") as file:
        file.truncate(1 << 40)
    assert "the limit is 256.0 MiB" in str(preflight.check(rank_table=tmp_path / "hccl.json"))
