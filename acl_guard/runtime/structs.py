"""The types of the ledger's structs, which csrc/layout.h explains. Their values are cffi's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acl_guard.runtime._native import Chars


class RawFrame:
    """`ag_frame`."""

    file: int
    function: int
    position: int


class Usage:
    """`ag_usage`."""

    count: int
    bytes: int
    peak_count: int
    peak_bytes: int


class SiteKey:
    """`ag_site_key`."""

    stack: int
    tag: int
    function: int
    kind: int
    device: int
    by_cann: int


class RawGroup:
    """`ag_group`."""

    count: int
    bytes: int
    last_serial: int
    site: int
    gate: int
    outcome: int
    kind: int
    device: int
    cohort_counts: Sequence[int]
    cohort_bytes: Sequence[int]


class FindingKey:
    """`ag_finding_key`."""

    misuse: int
    gate: int
    function: int
    stack: int
    site: int
    other_function: int
    other_stack: int
    code: int


class RawFinding:
    """`ag_finding`."""

    key: FindingKey
    count: int
    serial: int
    thread: int
    other_thread: int
    message: int
    family: int


class RawHolder:
    """`ag_holder`."""

    count: int
    bytes: int
    site: int


class RawShortage:
    """`ag_shortage`."""

    time_ns: int
    code: int
    recovered: int
    request: RawHolder
    holders: Sequence[RawHolder]


class ThreadRecord:
    """`ag_thread_record`."""

    id: int
    taken: int
    function: int
    stack: int
    in_flight: int
    started_ns: int
    stream: int
    event: int
    name: Chars


class RawBlindCall:
    """`ag_blind_call`."""

    serial: int
    gap: int
    gate: int
    name: int


class RawStreamOp:
    """`ag_stream_op`."""

    stream: int
    event: int
    context: int
    stack: int
    function: int
    op: int
    latching: int


class RawDevice:
    """`ag_device`."""

    used: int
    set_count: int
    contexts: int
    default_context: int
    sampled_ns: int
    free_bytes: int
    total_bytes: int
    free_streams: int
    free_events: int
    torch_allocated: int
    torch_reserved: int


class Header:
    """`ag_header`."""

    magic: int
    layout: int
    pid: int
    exited: int
    is_simulated: int
    started_ns: int
    host: Chars
    program: Chars
    chip: Chars
    rank: Chars
    attempt: Chars
    visible_devices: Chars
    serial: int
    slot_count: int
    names_size: int
    finding_count: int
    init_count: int
    gaps: int
    gap_details: Sequence[int]
    step: int
    call_count: int
    last_finding: int
    last_lost_finding: int
    shortage_count: int
    stream_op_count: int
    successes: Sequence[int]
    usage: Sequence[Usage]
    devices: Sequence[RawDevice]
    threads: Sequence[ThreadRecord]
    findings: Sequence[RawFinding]
    blind_calls: Sequence[RawBlindCall]
    shortages: Sequence[RawShortage]
    stream_ops: Sequence[RawStreamOp]
