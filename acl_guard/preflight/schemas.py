"""The rules of each rank table schema, and the one model that they all give."""

import itertools
import re
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from acl_guard.errors import InputError
from acl_guard.preflight.documents import show
from acl_guard.preflight.results import some
from acl_guard.preflight.rows import InvalidTableError, Rows, numeral_in, repeated

_PORT_KEYS = ("device_port", "host_port", "backup_device_port")
_PORT_RANGE = "a port from 1 to 65535"
_EID = re.compile(r"(?:0x)?[0-9a-fA-F]{32}")
_LINK_PORT = re.compile(r"\d+/\d+|d2h")  # The second is a host's network card.


@dataclass(slots=True)
class Table:
    """A consistent table. Each list has one entry a device, or is empty if the schema lacks it."""

    schema: str
    device_ids: list[int]
    ranks: list[int] = field(default_factory=list)
    servers: list[str] = field(default_factory=list)
    pods: list[str] = field(default_factory=list)
    addresses: list[str] = field(default_factory=list)
    super_pods: dict[str, str] = field(default_factory=dict)
    """The super pod of each server that is in one."""
    warnings: list[str] = field(default_factory=list)


def validate(document: dict[str, Any], hccs_between_servers: bool) -> Table:
    """Raise `InvalidTableError` for the first broken rule, or `InputError` for a new schema."""
    root = Rows([document])
    version = root.column("version", str, "")[0]
    if version == "2.0":
        return _rank_list(root)
    if version in ("1.0", "1.2"):
        table = _server_list(root, version)
    elif version:
        raise InputError(f"its version is {show(version)}, and only 1.0, 1.2 and 2.0 are known")
    elif "server_list" in document or "rank_list" in document:
        raise InvalidTableError("version is missing, which only a table with group_list allows")
    else:
        table = _group_list(root)
    _require_addresses(table, hccs_between_servers)
    return table


def packed_address(text: str) -> bytes:
    """The 4 or 16 bytes of an IP address, or none if it is not one."""
    try:
        return socket.inet_pton(socket.AF_INET6 if ":" in text else socket.AF_INET, text)
    except (OSError, ValueError):
        return b""


def _group_list(root: Rows) -> Table:
    groups = root.children("group_list")
    instances = groups.children("instance_list")
    devices = instances.children("devices")
    server_ids = _server_ids(instances)
    _require_count(root, "group_count", groups.sizes)
    _require_count(groups, "instance_count", instances.sizes)
    bounds = list(itertools.pairwise([0, *itertools.accumulate(instances.sizes)]))
    device_counts = [sum(devices.sizes[start:end]) for start, end in bounds]
    is_oldest = "device_num" in groups.records[0]
    _require_count(groups, "device_num" if is_oldest else "device_count", device_counts)
    if "server_num" in groups.records[0]:
        _require_count(groups, "server_num", [len(set(server_ids[a:b])) for a, b in bounds])
    pod_names = instances.column("pod_name", str, "" if is_oldest else None)
    instances.require_unique("pod_name", [name or None for name in pod_names])
    table = _devices("legacy", devices, server_ids)
    table.pods = devices.inherit(pod_names)
    if "rank_id" in instances.records[0]:
        ranks = instances.numerals("rank_id")
        _require_every_rank(ranks)
        table.ranks = ranks if len(instances) == len(devices) else []
    return table


def _server_list(root: Rows, version: str) -> Table:
    servers = root.children("server_list")
    if version == "1.0" or "server_count" in root.records[0]:
        _require_count(root, "server_count", servers.sizes)
    server_ids = _server_ids(servers)
    servers.require_unique("server_id", server_ids)
    devices = servers.children("device")
    table = _devices(version, devices, server_ids)
    table.ranks = devices.numerals("rank_id")
    _require_every_rank(table.ranks)
    bounds = itertools.pairwise([0, *itertools.accumulate(devices.sizes)])
    for server, (start, end) in zip(server_ids, bounds, strict=True):
        ranks = sorted(table.ranks[start:end])
        if ranks[-1] - ranks[0] >= len(ranks):
            raise InvalidTableError(
                f"ranks interleave across servers: {server} has {some(ranks)}, "
                "but each server's ranks must be consecutive"
            )
    if version == "1.2":
        _add_super_pods(root, devices, table)
        _add_ports(devices, table)
    return table


def _devices(schema: str, devices: Rows, server_ids: list[str]) -> Table:
    table = Table(schema, devices.numerals("device_id"), servers=devices.inherit(server_ids))
    placed = list(zip(table.servers, table.device_ids, strict=True))
    devices.require_unique("device_id", placed, " on one server")
    table.addresses = devices.column("device_ip", str, "")
    packed = [packed_address(text) if text else None for text in table.addresses]
    if b"" in packed:
        raise devices.error(packed.index(b""), "device_ip", "an IP address")
    devices.require_unique("device_ip", packed)
    if len({len(address) for address in packed if address}) > 1:
        raise InvalidTableError("device_ip mixes IPv4 and IPv6 addresses")
    return table


def _add_super_pods(root: Rows, devices: Rows, table: Table) -> None:
    if not root.records[0].get("super_pod_list"):
        return
    pods = root.children("super_pod_list")
    pod_ids = pods.column("super_pod_id", str)
    pods.require_unique("super_pod_id", pod_ids)
    members = pods.children("server_list")
    names = members.checked("server_id", str, set(table.servers).__contains__, "in server_list")
    members.require_unique("server_id", names)
    table.super_pods = dict(zip(names, members.inherit(pod_ids), strict=True))
    ids = devices.checked("super_device_id", str, numeral_in(0, 2**32 - 1), "a number", "")
    if "" in (given := [record.get("super_device_id") for record in devices.records]):
        raise devices.error(given.index(""), "super_device_id", "a number, or left out")
    placed = [
        (table.super_pods[server], int(number)) if number and server in table.super_pods else None
        for server, number in zip(table.servers, ids, strict=True)
    ]
    devices.require_unique("super_device_id", placed, " in one super pod")


def _add_ports(devices: Rows, table: Table) -> None:
    devices.checked("backup_device_ip", str, packed_address, "an IP address", "")
    for key in _PORT_KEYS:
        ports = devices.checked(key, str, numeral_in(1, 65535), _PORT_RANGE, "")
        table.warnings += _reserved_ports(key, {int(port) for port in set(ports) if port})
        if key == "host_port":
            pairs = zip(table.servers, ports, strict=True)
            placed = [(server, int(port)) if port else None for server, port in pairs]
            devices.require_unique(key, placed, " on one server")


def _rank_list(root: Rows) -> Table:
    ranks = root.children("rank_list", most=65536)
    if root.column("rank_count", int) != [len(ranks)]:
        raise root.error(0, "rank_count", f"{len(ranks)}, the number listed")
    table = Table("2.0", [])
    ports: dict[str, set[int]] = {key: set() for key in _PORT_KEYS}
    for batch in ranks.batches():
        batch.checked("local_id", int, range(65).__contains__, "from 0 to 64")
        table.device_ids += batch.checked("device_id", int, range(65).__contains__, "from 0 to 64")
        table.ranks += batch.column("rank_id", int)
        for key, used in ports.items():
            used.update(batch.checked(key, int, range(1, 65536).__contains__, _PORT_RANGE, 65535))
        levels = batch.children("level_list", most=8)
        _require_layers(levels)
        _require_rank_addresses(levels.children("rank_addr_list", least=0, most=24))
    _require_every_rank(table.ranks)
    for key, used in ports.items():
        table.warnings += _reserved_ports(key, used)
    return table


def _require_layers(levels: Rows) -> None:
    layers = levels.checked("net_layer", int, range(8).__contains__, "from 0 to 7")
    levels.checked("net_instance_id", str, lambda text: len(text) <= 1024, "1,024 long at most")
    known = ("TOPO_FILE_DESC", "CLOS")
    types = levels.checked("net_type", str, known.__contains__, " or ".join(known))
    firsts = {0, *itertools.accumulate(levels.sizes)}
    for index, layer in enumerate(layers):
        if layer != 0 if index in firsts else layer <= layers[index - 1]:
            raise levels.error(index, "net_layer", "ascending from 0")
        if layer == 0 and types[index] != known[0]:
            raise levels.error(index, "net_type", f"{known[0]} in layer 0")


def _require_rank_addresses(addresses: Rows) -> None:
    tests: dict[str, Callable[[str], object]] = {
        "EID": _EID.fullmatch,
        "IPV4": lambda text: len(packed_address(text)) == 4,
        "IPV6": lambda text: len(packed_address(text)) == 16,
    }
    types = addresses.checked("addr_type", str, lambda t: t.upper() in tests, "EID, IPv4 or IPv6")
    for index, (kind, text) in enumerate(zip(types, addresses.column("addr", str), strict=True)):
        if not tests[kind.upper()](text):
            raise addresses.error(index, "addr", f"an address of type {kind}")
    ports = addresses.column("ports", list)
    if max(map(len, ports), default=0) > 16 or not _are_links(ports):
        index = next(i for i, own in enumerate(ports) if len(own) > 16 or not _are_links([own]))
        raise addresses.error(index, "ports", "at most 16 strings such as '1/0' (die/port)")


def _are_links(ports: list[list[Any]]) -> bool:
    try:
        return all(map(_LINK_PORT.fullmatch, set(itertools.chain.from_iterable(ports))))
    except TypeError:
        return False


def _server_ids(rows: Rows) -> list[str]:
    return rows.checked("server_id", str, lambda text: 0 < len(text) <= 64, "1 to 64 characters")


def _require_count(rows: Rows, key: str, listed: Sequence[int]) -> None:
    for index, count in enumerate(rows.numerals(key)):
        if count != listed[index]:
            raise InvalidTableError(
                f"{rows.path(index, key)} is {count}, but the table lists {listed[index]}"
            )


def _require_every_rank(ranks: list[int]) -> None:
    expected, found = set(range(len(ranks))), set(ranks)
    if found != expected:
        faults = {
            "appears twice or more": repeated(ranks),
            "is out of range": found - expected,
            "is missing": expected - found,
        }
        evidence = [f"rank {some(sorted(ids), 4)} {fault}" for fault, ids in faults.items() if ids]
        raise InvalidTableError(f"{', '.join(evidence)} (rank_id must be 0 to {len(ranks) - 1})")


def _require_addresses(table: Table, hccs_between_servers: bool) -> None:
    servers = set(table.servers)
    if "" not in table.addresses:
        return
    if len(servers) == 1:
        table.warnings.append("device_ip is empty, which a first-generation 910 does not accept")
        return
    super_pods = {table.super_pods.get(server) for server in servers}
    in_one_super_pod = len(super_pods) == 1 and None not in super_pods
    if not (in_one_super_pod and hccs_between_servers):
        index = table.addresses.index("")
        reason = "HCCL_INTER_HCCS_DISABLE" if in_one_super_pod else "a table of several servers"
        raise InvalidTableError(
            f"device_ip is empty for device {table.device_ids[index]} of {table.servers[index]}, "
            f"and {reason} needs it"
        )


def _reserved_ports(key: str, ports: set[int]) -> list[str]:
    reserved = sorted(port for port in ports if port < 1024)
    return [f"{key} {some(reserved)} is below 1024, so reserved by the system"] if reserved else []
