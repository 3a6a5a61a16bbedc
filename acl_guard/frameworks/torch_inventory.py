"""torch_npu's live tensors, pinned tensors and events. Its counters say when to look."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import wrapt

from acl_guard.frameworks.protocol import MOST_FRAMES, Holding, SourceLine
from acl_guard.runtime.process import ProcessLocal

_TRACE_ENTRIES = 256  # Each update copies them.


class _Seen(NamedTuple):
    holding: Holding
    identity: Any
    """What tells it from a later one at the same address."""


class _TorchInventory(ProcessLocal):
    """See `Inventory`."""

    def __init__(self) -> None:
        self._counters: list[tuple[int, int]] = []
        self._pinned_counter = 0
        self._blocks: dict[int, _Seen] = {}
        self._pinned: dict[int, _Seen] = {}
        self._events: weakref.WeakKeyDictionary[Any, Holding] = weakref.WeakKeyDictionary()

    def watch(self, period: Callable[[], int]) -> None:
        def new_event(make: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
            event = make(*args, **kwargs)
            if now := period():
                note = f"a torch.npu.{type(event).__name__} that is still alive"
                lines = _lines_from(sys._getframe(1))
                self._events[event] = Holding(now, "event", note, frames=lines.copy)
            return event

        def hook(torch_npu: Any) -> None:
            for name in ("Event", "ExternalEvent"):
                if hasattr(torch_npu.npu, name):
                    wrapt.wrap_function_wrapper(getattr(torch_npu.npu, name), "__new__", new_event)
            torch_npu.npu._lazy_call(_record_history)

        wrapt.register_post_import_hook(hook, "torch_npu")

    def update(self, period: int) -> None:
        npu = sys.modules["torch_npu"].npu
        with contextlib.suppress(RuntimeError):  # A pluggable allocator has no counters.
            self._count_blocks(npu, period)
        self._count_pinned(npu, period)
        _record_history()

    def holdings(self) -> list[Holding]:
        # Copying the references is atomic, and other threads may be making events.
        events = (self._events.get(event) for ref in self._events.keyrefs() if (event := ref()))
        tensors = (*self._blocks.values(), *self._pinned.values())
        return [*(seen.holding for seen in tensors), *filter(None, events)]

    def _count_blocks(self, npu: Any, period: int) -> None:
        stats = map(npu.memory_stats_as_nested_dict, range(npu.device_count()))
        counts = (device["allocation"]["all"] for device in stats)
        counters = [(count["allocated"], count["current"]) for count in counts]
        if counters == self._counters:
            return
        blocks = {}
        if any(current for _, current in counters):
            snapshot = npu.memory._snapshot()
            renewed = _allocated_lately(snapshot, self._counters, counters)
            for device, block in _tensor_blocks(snapshot):
                address, nbytes = block["address"], block["requested_size"]
                frames = block.get("frames", [])
                old = None if address in renewed else self._blocks.get(address)
                if old and (old.holding.nbytes, old.identity) == (nbytes, frames):
                    blocks[address] = old
                else:
                    note, lines = "a tensor that is still alive", functools.partial(_lines, frames)
                    holding = Holding(
                        period, "device_memory", note, nbytes=nbytes, device=device, frames=lines
                    )
                    blocks[address] = _Seen(holding, frames)
        self._blocks, self._counters = blocks, counters

    def _count_pinned(self, npu: Any, period: int) -> None:
        """The counters only say when to look: they lag until a copy's event has been polled."""
        self._pinned = {at: old for at, old in self._pinned.items() if not old.identity.expired()}
        stats: Any = getattr(npu, "host_memory_stats_as_nested_dict", dict)()
        # The first name is from torch_npu 2.10. Before 2.7 there are no counters, so always look.
        if requests := stats.get("active_requests") or stats.get("allocation"):
            if requests["allocated"] == self._pinned_counter:
                return
            self._pinned_counter = requests["allocated"]
        if not requests or requests["current"] > len(self._pinned):
            from torch.multiprocessing.reductions import StorageWeakRef

            for storage in _pinned_storages():
                if (address := storage.data_ptr()) not in self._pinned:
                    note, nbytes = "a pinned tensor that is still alive", storage.nbytes()
                    holding = Holding(period, "host_memory", note, nbytes=nbytes, address=address)
                    self._pinned[address] = _Seen(holding, StorageWeakRef(storage))


inventory = _TorchInventory()


def _record_history() -> None:
    """Have torch keep each live block's Python stack, unless the program has asked for more."""
    native = sys.modules["torch_npu"]._C
    with contextlib.suppress(RuntimeError, AttributeError, TypeError):  # Then there are no lines.
        if not native._npu_isHistoryEnabled():
            native._npu_record_memory_history("all", "state", "python", _TRACE_ENTRIES)


def _lines_from(frame: FrameType | None) -> list[SourceLine]:
    lines: list[SourceLine] = []
    while frame and len(lines) < MOST_FRAMES:
        lines.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return lines


def _lines(frames: list[dict[str, Any]]) -> Iterator[SourceLine]:
    return ((frame["filename"], frame["line"], frame["name"]) for frame in frames)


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
