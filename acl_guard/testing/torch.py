"""What a block leaves behind in torch_npu: tensors, pinned tensors and events.

The ledger sees only the segments that torch's allocators cache, so this asks torch. Whenever its
counters have moved, a census notes in which period each live thing first appeared. Nothing here
imports or initialises torch_npu.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import wrapt  # Not at the first gate: a child forked during that import would hang at its own.

from acl_guard.frameworks.torch import running_torch_npu
from acl_guard.ledger import own
from acl_guard.ledger.findings import rank_of
from acl_guard.ledger.model import Frame, Group, Site, Stack
from acl_guard.ledger.snapshot import merge
from acl_guard.scopes import blocks as scopes

_OUR_FOLDER = f"{Path(__file__).parent.parent}/"
_MOST_FRAMES = 32
_TRACE_ENTRIES = 256  # Each census copies them.


class Mark:
    """The start of a period."""

    __slots__ = ("__weakref__", "period")

    def __init__(self, period: int) -> None:
        self.period = period


@dataclass(slots=True)
class _Thing:
    period: int
    nbytes: int
    describe: Callable[[], Site]
    identity: Any = None
    """What tells it from a later thing at the same address."""
    is_kept: bool = False


class _Census:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.period = 0
        self.marks: weakref.WeakSet[Mark] = weakref.WeakSet()
        self.counters: list[tuple[int, int]] = []
        self.pinned_counter = 0
        self.blocks: dict[int, _Thing] = {}
        self.pinned: dict[int, _Thing] = {}
        self.events: weakref.WeakKeyDictionary[Any, _Thing] = weakref.WeakKeyDictionary()

    def take(self) -> None:
        """Put what has appeared since the last census down to the present period."""
        if (npu := running_torch_npu()) is not None:
            with contextlib.suppress(RuntimeError):  # A pluggable allocator has no counters.
                self._count_blocks(npu)
            self._count_pinned(npu)
            _record_history()

    def since(self, start: Mark) -> list[_Thing]:
        """What is alive, and appeared after `start`."""
        self.take()
        # Copying the references is atomic, and other threads may be making events.
        events = (self.events.get(event) for ref in self.events.keyrefs() if (event := ref()))
        things = (*self.blocks.values(), *self.pinned.values(), *events)
        return [thing for thing in things if thing and thing.period >= start.period]

    def _count_blocks(self, npu: Any) -> None:
        stats = map(npu.memory_stats_as_nested_dict, range(npu.device_count()))
        counts = (device["allocation"]["all"] for device in stats)
        counters = [(count["allocated"], count["current"]) for count in counts]
        if counters == self.counters:
            return
        blocks = {}
        if any(current for _, current in counters):
            snapshot = npu.memory._snapshot()
            renewed = _allocated_lately(snapshot, self.counters, counters)
            for device, block in _tensor_blocks(snapshot):
                address, nbytes = block["address"], block["requested_size"]
                frames = block.get("frames", [])
                old = None if address in renewed else self.blocks.get(address)
                if old and (old.nbytes, old.identity) == (nbytes, frames):
                    blocks[address] = old
                else:
                    describe = functools.partial(_block_site, device, frames)
                    blocks[address] = _Thing(self.period, nbytes, describe, frames)
        self.blocks, self.counters = blocks, counters

    def _count_pinned(self, npu: Any) -> None:
        """The counters only say when to look: they lag until a copy's event has been polled."""
        self.pinned = {at: old for at, old in self.pinned.items() if not old.identity.expired()}
        stats: Any = getattr(npu, "host_memory_stats_as_nested_dict", dict)()
        # The first name is from torch_npu 2.10. Before 2.7 there are no counters, so always look.
        if requests := stats.get("active_requests") or stats.get("allocation"):
            if requests["allocated"] == self.pinned_counter:
                return
            self.pinned_counter = requests["allocated"]
        if not requests or requests["current"] > len(self.pinned):
            from torch.multiprocessing.reductions import StorageWeakRef

            for storage in _pinned_storages():
                if (address := storage.data_ptr()) not in self.pinned:
                    describe = functools.partial(_pinned_site, address)
                    self.pinned[address] = _Thing(
                        self.period, storage.nbytes(), describe, StorageWeakRef(storage)
                    )


_census = _Census()


def mark() -> Mark:
    """Start a period. It is nearly free while torch_npu is not in use."""
    _hook_import()
    with _census.lock:
        _census.take()
        _census.period += 1
        start = Mark(_census.period)
        _census.marks.add(start)
    return start


def leaks_since(start: Mark, away: Iterable[tuple[Mark, Mark]] = ()) -> list[Group]:
    """The tensors and events that any thread made after `start`, and that are still alive.

    Left out are those made in a `keep` block, or between the two marks of a pair in `away`.
    """
    if "torch_npu" not in sys.modules:
        return []
    spans = [range(began.period, ended.period) for began, ended in away]

    def look() -> list[_Thing]:
        with _census.lock:
            things = _census.since(start)
        return [t for t in things if not t.is_kept and not any(t.period in span for span in spans)]

    if not look():
        return []
    gc.collect()
    pid, rank = os.getpid(), rank_of(own.header())
    return merge(Group(thing.describe(), 1, thing.nbytes, pid=pid, rank=rank) for thing in look())


@contextlib.contextmanager
def _keeping() -> Iterator[None]:
    start = mark() if _census.marks and "torch_npu" in sys.modules else None
    try:
        yield
    finally:
        if _census.marks and "torch_npu" in sys.modules:
            with _census.lock:
                for thing in _census.since(start or Mark(0)):
                    thing.is_kept = True


@functools.cache
def _hook_import() -> None:
    scopes.around_keep.append(_keeping)
    wrapt.register_post_import_hook(_watch, "torch_npu")


def _watch(torch_npu: Any) -> None:
    for name in ("Event", "ExternalEvent"):
        if hasattr(torch_npu.npu, name):
            wrapt.wrap_function_wrapper(getattr(torch_npu.npu, name), "__new__", _note_event)
    torch_npu.npu._lazy_call(_record_history)


def _record_history() -> None:
    """Have torch keep each live block's Python stack, unless the program has asked for more."""
    native = sys.modules["torch_npu"]._C
    with contextlib.suppress(RuntimeError, AttributeError, TypeError):  # Then there are no lines.
        if not native._npu_isHistoryEnabled():
            native._npu_record_memory_history("all", "state", "python", _TRACE_ENTRIES)


def _note_event(make: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    event = make(*args, **kwargs)
    if _census.marks:
        frames: list[Frame] = []
        frame: FrameType | None = sys._getframe(1)
        while frame and len(frames) < _MOST_FRAMES:
            frames.append(Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
            frame = frame.f_back
        describe = functools.partial(_event_site, type(event).__name__, frames)
        _census.events[event] = _Thing(_census.period, 0, describe)
    return event


def _allocated_lately(
    snapshot: dict[str, Any], before: list[tuple[int, int]], now: list[tuple[int, int]]
) -> set[int]:
    """The addresses handed out between two readings of the counters, as far as torch recalls."""
    addresses: set[int] = set()
    for trace, (then, _), (total, _) in zip(snapshot["device_traces"], before, now, strict=False):
        allocations = [entry["addr"] for entry in trace if entry["action"] == "alloc"]
        addresses.update(allocations[then - total :] if total > then else ())
    return addresses


def _tensor_blocks(snapshot: dict[str, Any]) -> Iterator[tuple[int, dict[str, Any]]]:
    """The blocks in use, with their devices. Operators' workspaces are torch_npu's own."""
    entries = (entry for trace in snapshot["device_traces"] for entry in trace)
    workspaces = {entry["addr"] for entry in entries if entry["action"] == "workspace_snapshot"}
    for segment in snapshot["segments"]:
        for block in segment["blocks"]:
            if block["state"] == "active_allocated" and block["address"] not in workspaces:
                yield segment["device"], block


def _pinned_storages() -> Iterator[Any]:
    torch = sys.modules["torch"]
    holders = (torch.Tensor, torch.UntypedStorage)
    objects = gc.get_objects()
    types = {kind for kind in set(map(type, objects)) if issubclass(kind, holders)}
    for found in [found for found in objects if type(found) in types]:
        # Sparse and fake tensors have no storage to ask.
        with contextlib.suppress(RuntimeError), torch._C.DisableTorchFunction():
            if found.device.type == "cpu" and _is_pinned(found):
                yield found.untyped_storage() if isinstance(found, torch.Tensor) else found


def _is_pinned(holder: Any) -> bool:
    is_tensor = isinstance(holder, sys.modules["torch"].Tensor)
    return bool(holder.is_pinned() if is_tensor else holder.is_pinned("npu"))


def _without_ours(frames: Iterable[Frame]) -> Stack:
    return tuple(frame for frame in frames if not frame.file.startswith(_OUR_FOLDER))[:_MOST_FRAMES]


def _block_site(device: int, frames: list[dict[str, Any]]) -> Site:
    stack = _without_ours(Frame(f["filename"], f["line"], f["name"]) for f in frames)
    return Site("device_memory", stack, device, "torch_npu", note="a tensor that is still alive")


def _pinned_site(address: int) -> Site:
    """torch keeps no stack for these, but the ledger knows what made it ask for the block."""
    stack = own.site_at("host_memory", address).stack
    note = "a pinned tensor that is still alive"
    return Site("host_memory", stack, None, "torch_npu", indirect=bool(stack), note=note)


def _event_site(name: str, frames: list[Frame]) -> Site:
    note = f"a torch.npu.{name} that is still alive"
    return Site("event", _without_ours(frames), None, "torch_npu", note=note)


def _forget_parent() -> None:
    global _census
    _census = _Census()


os.register_at_fork(after_in_child=_forget_parent)
