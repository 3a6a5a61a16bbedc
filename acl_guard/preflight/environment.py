"""What this process's environment says about the job, and whether a rank table agrees."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from acl_guard.errors import InputError
from acl_guard.preflight.documents import Files, decode, show
from acl_guard.preflight.results import Observation, counted, some
from acl_guard.preflight.schemas import Table, packed_address

_TOTALS = ("RANK_SIZE", "WORLD_SIZE", "MS_WORKER_NUM")
_LOCAL_TOTALS = ("LOCAL_WORLD_SIZE", "MS_LOCAL_WORKER")
# The operator's RANK is a pod's index and torchrun's is a rank. Either is below the total.
_INDICES = ("RANK_ID", "RANK", "MS_NODE_RANK")
_MAX_CHIP = 64
_REMEDY = "Correct the job's settings, or generate the rank table again for these pods"


def parse_chips(text: str) -> list[int]:
    """Read `0,1`, `0-3` or `Ascend910-0,Ascend910-1` as ascending ids."""
    chips: set[int] = set()
    for word in text.replace(",", " ").split():
        match = re.fullmatch(r"(?:[A-Za-z]\w*-)?(\d{1,2})|(\d{1,2})-(\d{1,2})", word, re.ASCII)
        span = range(int(match[1] or match[2]), int(match[1] or match[3]) + 1) if match else ()
        if not span or span[-1] > _MAX_CHIP:
            raise InputError(f"{show(text)} is not a list of ids such as 0,1 or 0-7")
        chips.update(span)
    return sorted(chips)


def chips_in(text: str) -> list[int]:
    """Like `parse_chips`, but gives none for `void`, virtual NPUs and the like."""
    try:
        return parse_chips(text)
    except InputError:
        return []


def job_chips(devices: Sequence[int], assigned: str) -> list[int]:
    """The physical ids of the chips that the job may use, or none if nothing tells.

    `devices` are the runtime's indices, and `assigned` is what the scheduler gave the pod.
    """
    mounted = _mounted_chips() or chips_in(assigned)
    usable = chips_in(os.environ.get("ASCEND_RT_VISIBLE_DEVICES", ""))
    if mounted and not usable:
        return mounted
    # The runtime numbers the device files from 0, and a privileged container has them all.
    files = (path.name.removeprefix("davinci") for path in Path("/dev").glob("davinci[0-9]*"))
    physical = chips_in(",".join(files)) or mounted
    return [physical[index] if index < len(physical) else index for index in usable or devices]


def read_addresses(hccn_conf: Path, files: Files) -> dict[int, str]:
    """Each chip's address on this node."""
    pattern = r"^[ \t]*(?:IPv6)?address_(\d{1,2})[ \t]*=[ \t]*(\S+)"
    found = re.findall(pattern, decode(files.read(hccn_conf)), re.MULTILINE)
    addresses: dict[int, str] = defaultdict(str)
    for chip, address in found:
        addresses[int(chip)] = f"{addresses[int(chip)]} {address}".strip()
    return dict(addresses)


def disagreements(table: Table, addresses: dict[int, str]) -> Iterator[Observation]:
    """Compare a table with this process's variables, and with the addresses of this node."""
    total = len(table.device_ids)
    numbers = {}
    for name in (*_TOTALS, *_LOCAL_TOTALS, *_INDICES):
        text = os.environ.get(name, "").strip()
        if re.fullmatch(r"[0-9]{1,10}", text):
            numbers[name] = int(text)
        elif text and (name, text) != ("RANK", "-1"):
            yield _conflict(f"{name} is {show(text)}, which is not a number")
    for name, number in numbers.items():
        if number != total if name in _TOTALS else name in _INDICES and number >= total:
            yield _conflict(f"{name} is {number}, but the table has {counted(total, 'rank')}")
    own = table.ranks.index(numbers["RANK_ID"]) if numbers.get("RANK_ID") in table.ranks else None
    mounted = set(_mounted_chips())
    if own is not None and mounted and table.device_ids[own] not in mounted:
        yield _conflict(
            f"the table puts rank {table.ranks[own]} on device {table.device_ids[own]}, "
            f"but ASCEND_VISIBLE_DEVICES has only {some(sorted(mounted))}"
        )
    elif table.servers:
        server = _own_server(table, own, addresses)
        pods = _possible_pods(table, server)
        yield from _compare_sizes(numbers, {len(rows) for rows in pods})
        local_total = max(numbers.get(name, 0) for name in _LOCAL_TOTALS)
        may_share = local_total <= len(mounted) if local_total else own is not None
        chips = [{table.device_ids[row] for row in rows} for rows in pods]
        yield from _compare_chips(mounted, chips, may_share)
        yield from _compare_addresses(table, server, addresses)
    elif mounted and mounted.isdisjoint(table.device_ids):
        yield from _compare_chips(mounted, [set(table.device_ids)], may_share=False)


def _mounted_chips() -> list[int]:
    return chips_in(os.environ.get("ASCEND_VISIBLE_DEVICES", ""))


def _conflict(text: str) -> Observation:
    return Observation("blocked", text, _REMEDY)


def _own_server(table: Table, own: int | None, addresses: dict[int, str]) -> str:
    """This process's server, if anything tells which it is."""
    if own is None and addresses:
        local = {packed_address(text) for texts in addresses.values() for text in texts.split()}
        matches = (i for i, text in enumerate(table.addresses) if packed_address(text) in local)
        own = next(matches, None)
    if own is not None:
        return table.servers[own]
    host = os.environ.get("XDL_IP", "")
    return host if host in table.servers else ""


def _possible_pods(table: Table, server: str) -> list[list[int]]:
    """The rows of each pod that this may be. A server counts as one pod if the table names none."""
    rows = defaultdict(list)
    for index, place in enumerate(itertools.zip_longest(table.servers, table.pods)):
        if server in ("", place[0]):
            rows[place].append(index)
    return list(rows.values())


def _compare_sizes(numbers: dict[str, int], sizes: set[int]) -> Iterator[Observation]:
    listed = f"the table gives this server {some(sorted(sizes), separator=' or ')}"
    for name in _LOCAL_TOTALS:
        if name in numbers and numbers[name] not in sizes:
            text = f"{name} is {numbers[name]}, but {listed}"
            # Several pods may share one server.
            yield _conflict(text) if numbers[name] > max(sizes) else Observation("ready", text)
    local_rank = os.environ.get("LOCAL_RANK", "")
    local_ranks = chips_in(local_rank)
    needed = local_ranks[0] + 1 if len(local_ranks) == 1 else len(local_ranks)
    if needed > max(sizes):
        yield _conflict(f"LOCAL_RANK is {local_rank}, which needs {needed} devices, but {listed}")


def _compare_chips(
    mounted: set[int], pods: list[set[int]], may_share: bool
) -> Iterator[Observation]:
    """`may_share` says that this container may be meant to run only some of its server's ranks."""
    if mounted and not any(chips <= mounted for chips in pods):
        closest = max(pods, key=lambda chips: len(chips & mounted))
        text = (
            f"the table needs device {some(sorted(closest - mounted))}, "
            f"but ASCEND_VISIBLE_DEVICES has only {some(sorted(mounted))}"
        )
        yield Observation("ready", text) if may_share and mounted < closest else _conflict(text)


def _compare_addresses(
    table: Table, server: str, addresses: dict[int, str]
) -> Iterator[Observation]:
    if not addresses or not any(table.addresses):
        return
    if not server:
        yield _conflict("no device_ip in the table is an address from this node's hccn.conf")
    for place, chip, listed in zip(table.servers, table.device_ids, table.addresses, strict=True):
        if place != server or not listed:
            continue
        actual = addresses.get(chip, "")
        if packed_address(listed) not in map(packed_address, actual.split()):
            yield _conflict(
                f"the table gives device {chip} of {server} the address {listed}, "
                f"but this node's hccn.conf has {actual or 'none'}"
            )
