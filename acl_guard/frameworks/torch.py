"""PyTorch, through torch_npu."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

from acl_guard.frameworks.protocol import Framework, Inventory, Memory

_LIBRARY = r".*/(libtorch_npu\.so|torch_npu/[^/]*\.so|torch_npu/lib/[^/]*)"


class Torch(Framework):
    """See `Framework`."""

    name = "torch_npu"
    title = "torch"
    packages = ("torch", "torch_npu")
    tensor_kind = "torch_memory"
    tensor_advice = "torch_npu.npu.memory._record_memory_history() shows which"
    allocated_figure = "torch_allocated"
    reserved_figure = "torch_reserved"

    def owns_library(self, path: str) -> bool:
        return bool(re.fullmatch(_LIBRARY, path))

    def handle_reader(self, stream: object) -> Callable[[], int] | None:
        is_ours = hasattr(stream, "npu_stream")
        return functools.partial(getattr, stream, "npu_stream") if is_ours else None

    def inventory(self) -> Inventory:
        from acl_guard.frameworks.torch_inventory import inventory  # It needs wrapt.

        return inventory

    def is_running(self) -> bool:
        return bool(getattr(self._npu, "is_initialized", bool)())

    def memory(self, device: int) -> Memory:
        return Memory(self._npu.memory_allocated(device), self._npu.memory_reserved(device))

    def peak_allocated(self, device: int) -> int:
        return int(self._npu.max_memory_allocated(device))

    def reset_peak(self, device: int) -> None:
        self._npu.empty_cache()
        self._npu.reset_peak_memory_stats(device)

    @property
    def _npu(self) -> Any:
        return getattr(sys.modules.get(self.name), "npu", None)
