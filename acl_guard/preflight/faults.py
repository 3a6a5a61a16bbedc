"""Checks what the device plugin, NodeD and ClusterD say about a node and its chips."""

import dataclasses
import re
import socket
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from acl_guard.errors import InputError
from acl_guard.preflight import stamps
from acl_guard.preflight.cluster import Cluster, ConfigMap
from acl_guard.preflight.documents import field, parse_json, show
from acl_guard.preflight.results import Check, Observation, Verdict, some, weigh

NAME = "faults"

_HARMLESS = {"", "NotHandle", "NotHandleFault", "Healthy", "NormalNPU", "NormalNetwork"}
_DEGRADED = {"SubHealthFault", "SubHealthy"}
_CHIP_RESETS = {"RestartRequest", "RestartBusiness", "FreeRestartNPU", "RestartNPU", "Recovering"}
_OUT_OF_SERVICE = {
    *("PreSeparateNPU", "SeparateNPU", "ManuallySeparateNPU"),
    *("PreSeparateFault", "SeparateFault", "PreSeparate", "Separate", "UnHealthy"),
    *("RestartRequest", "RestartRequestFault"),  # On a switch, these make the node unhealthy.
}
_REMEDIES: dict[Verdict, str] = {
    "ready": "",
    "wait": "Wait for the chip to be reset, which can take 150 s",
    "blocked": "Run the job on other hardware, or have the fault repaired and cleared",
    "unknown": "Look that level up in the MindCluster manual",
}
_NODE_MAP = re.compile(r"mindx-dl-(?:device|node|switch)info-(.*)", re.DOTALL)
_SHARD_KEY = re.compile(r"cluster-info-(device|switch|node)-\w+")


class _Fact(NamedTuple):
    observation: Observation
    chip: int | None = None
    """None when it concerns the whole node."""


class _Record(NamedTuple):
    """One piece of a node's state. The node is empty when the input does not name it."""

    node: str
    kind: str
    facts: list[_Fact]


def check_faults(cluster: Cluster, node: str, chips: Sequence[int]) -> Iterator[Check]:
    """Judge `node` by its `chips`. With no node, judge this host if listed, or else every node."""
    records: dict[str, list[_Record]] = defaultdict(list)
    for found in cluster.config_maps:
        for key in found.data:
            try:
                for record in _records(found, key):
                    records[record.node].append(record)
            except InputError as error:
                text = f"cannot read {key} of {found.origin}: {error}"
                fact = _Fact(Observation("unknown", text, "Print or mount it again"))
                records[_node_of(found.name)].append(_Record("", "device", [fact]))
    for name, is_ready in cluster.node_is_ready.items():
        down = Observation("blocked", "the node is not Ready", _REMEDIES["blocked"])
        records[name].append(_Record(name, "condition", [] if is_ready else [_Fact(down)]))
    if records:
        host = socket.gethostname().lower()
        yield from _judge_nodes(records, node or (host if host in records else ""), chips)


def _judge_nodes(
    records: dict[str, list[_Record]], node: str, chips: Sequence[int]
) -> Iterator[Check]:
    unnamed = records.pop("", [])
    has_chips = any(record.kind == "device" for own in records.values() for record in own)
    if node or len(records) <= 1:
        node = node or next(iter(records), "")
        yield _judge(node, records.get(node, []) + unnamed, chips, has_chips, sorted(records))
        return
    checks = {name: _judge(name, records[name] + unnamed, chips, False, []) for name in records}
    hint = "If the job does not run on this node, name its own with --node"
    for check in checks.values():
        if check.verdict != "ready":
            yield dataclasses.replace(check, remedy=f"{check.remedy}. {hint}")
    if healthy := [name for name, check in checks.items() if check.verdict == "ready"]:
        warnings = [f"{name}: {text}" for name in healthy for text in checks[name].warnings]
        message = f"{some(healthy)}: no fault stands in the way"
        yield Check(NAME, "ready", message, warnings=(some(warnings, 3, "; "),) * bool(warnings))


def _judge(
    node: str, records: list[_Record], chips: Sequence[int], needs_chips: bool, others: list[str]
) -> Check:
    facts = [fact for record in records for fact in record.facts]
    relevant = [fact.observation for fact in facts if not chips or fact.chip in (None, *chips)]
    kinds = {record.kind for record in records}
    if not kinds or (needs_chips and "device" not in kinds):
        text = "the input has nothing on its chips"
        text += f", and covers {some(others)}" if others else ""
        remedy = f"Add ConfigMap mindx-dl-deviceinfo-{node}, or correct --node"
        relevant.append(Observation("unknown", text, remedy))
    if "device" in kinds:
        all_well = (
            f"no fault stands in the way on {f'chip {some(chips, 16)}' if chips else 'any chip'}"
        )
    else:
        all_well = "healthy, as far as the input goes: it has nothing on the chips"
    check = weigh(NAME, relevant, all_well)
    return dataclasses.replace(check, message=f"{node or 'this node'}: {check.message}")


def _records(found: ConfigMap, key: str) -> Iterator[_Record]:
    node = _node_of(found.name)
    if key == "DeviceInfoCfg":
        yield _Record(node, "device", _unwrap(found.json(key), "DeviceInfo", _device_facts))
    elif key == "NodeInfo":
        facts = _unwrap(found.json(key), "NodeInfo", _node_facts)
        stamp = _parse_time(found.data.get("updateTime"))
        yield _Record(node, "node", [*facts, *map(_Fact, stamps.clock_warnings(key, stamp))])
    elif key == "SwitchInfoCfg" and not _is_blank(found.data[key]):
        yield _Record(node, "switch", list(_switch_facts(found.json(key))))
    elif key == "ManuallySeparateNPU":
        isolated = _chips(field(found.data, key, str))
        yield _Record(node, "isolation", [_chip_fact(chip, key) for chip in isolated])
    elif shard := _SHARD_KEY.fullmatch(key):
        yield from _shard_records(found, key, shard[1])


def _shard_records(found: ConfigMap, key: str, kind: str) -> Iterator[_Record]:
    entries = {} if _is_blank(found.data[key]) else field({key: found.json(key)}, key, dict)
    reader = {"device": _device_facts, "node": _node_facts, "switch": _switch_facts}[kind]
    for name, state in entries.items():
        yield _Record(_node_of(str(name)) or str(name), kind, list(reader(state)))
    if kind == "node":  # Only nodes with a fault are listed, so it speaks for all the others.
        yield _Record("", kind, [])


def _unwrap(value: Any, key: str, reader: Callable[[Any], Iterator[_Fact]]) -> list[_Fact]:
    state = field(value, key, dict)
    return [*reader(state), *map(_Fact, stamps.code_warnings(key, state, value.get("CheckCode")))]


def _device_facts(state: Any) -> Iterator[_Fact]:
    lists = field(state, "DeviceList", dict)
    if not lists:
        raise InputError("it has no DeviceList")
    by_suffix: dict[str, list[str]] = defaultdict(list)
    for name in map(str, lists):
        by_suffix[name.rpartition("-")[2]].append(field(lists, name, str))
    facts = [
        _listed_fault(fault)
        for text in filter(str.strip, by_suffix["Fault"])
        for fault in field({"Fault": parse_json(text)}, "Fault", list)
    ]
    facts += [_chip_fact(chip, "Recovering") for chip in _chips(",".join(by_suffix["Recovering"]))]
    # A chip is also listed as unhealthy while it is reset, so a fault's own level decides.
    explained = {fact.chip for fact in facts if fact.observation.verdict != "ready"}
    for level, texts in by_suffix.items():
        if level.endswith("Unhealthy"):
            chips = _chips(",".join(texts))
            facts += [_chip_fact(chip, level) for chip in chips if chip not in explained]
    yield from facts
    yield from map(_Fact, stamps.clock_warnings("the chip state", state.get("UpdateTime"), True))


def _listed_fault(fault: Any) -> _Fact:
    kind, codes = field(fault, "fault_type", str), field(fault, "fault_code", str)
    synonyms = ("fault_handling", "fault_level", "large_model_fault_level")
    level = next(filter(None, (field(fault, key, str) for key in synonyms)), "")
    details = " ".join(filter(None, [kind, codes]))
    chips = _chips(field(fault, "npu_name", str))
    if kind == "NodeUnhealthy" or not chips:
        return _Fact(_observe("the node", level or "UnHealthy", details))
    return _chip_fact(chips[0], level or "of no stated level", details)


def _node_facts(state: Any) -> Iterator[_Fact]:
    for fault in field(state, "FaultDevList", list):
        part = f"{field(fault, 'DeviceType', str)} {field(fault, 'DeviceId', int)}"
        level = field(fault, "FaultLevel", str)
        if level not in _HARMLESS:
            yield _Fact(_observe(part, level, _codes(fault)))
    if not field(state, "NodeStatus", str) and "FaultDevList" not in state:
        raise InputError("it has no NodeStatus")
    if (status := field(state, "NodeStatus", str)) not in _HARMLESS:
        yield _Fact(_observe("the node", status))


def _switch_facts(state: Any) -> Iterator[_Fact]:
    for subject, key in (("the switch", "FaultLevel"), ("the node", "NodeStatus")):
        if (level := field(state, key, str)) not in _HARMLESS:
            yield _Fact(_observe(subject, level, _codes(state) if key == "FaultLevel" else ""))
    yield from map(_Fact, stamps.clock_warnings("the switch state", state.get("UpdateTime")))


def _chip_fact(chip: int, level: str, details: str = "") -> _Fact:
    observation = _observe(f"chip {chip}", level, details)
    if level in _CHIP_RESETS:
        observation = Observation("wait", observation.text, _REMEDIES["wait"])
    return _Fact(observation, chip)


def _observe(subject: str, level: str, details: str = "") -> Observation:
    is_out = level in _OUT_OF_SERVICE or level.endswith("Unhealthy")
    verdict: Verdict = "blocked" if is_out else "unknown"
    if level in _HARMLESS or level in _DEGRADED:
        verdict = "ready"
    text = f"{subject} is {level}" + (f" ({details})" if details else "")
    if level.startswith("PreSeparate"):
        text += ", so it takes no new work"
    elif level.endswith("SeparateNPU"):
        text += ", so it is isolated"
    return Observation(verdict, text, _REMEDIES[verdict])


def _codes(fault: Any) -> str:
    return some([c if isinstance(c, str) else show(c) for c in field(fault, "FaultCode", list)], 4)


def _chips(names: str) -> list[int]:
    """The physical id ends each name, whatever the resource is called."""
    ids = [name.rpartition("-")[2] for name in names.replace(",", " ").split()]
    if not all(re.fullmatch(r"[0-9]{1,9}", text) for text in ids):
        raise InputError(f"{show(names)} is not a list of chips")
    return list(map(int, ids))


def _node_of(map_name: str) -> str:
    match = _NODE_MAP.fullmatch(map_name)
    return match[1].strip() if match else ""


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _parse_time(value: Any) -> float | None:
    try:
        text = value.strip().replace("Z", "+00:00") if isinstance(value, str) else None
        return float((datetime.fromisoformat(text) if text else value).timestamp())
    except (ValueError, AttributeError, OverflowError):
        return None
