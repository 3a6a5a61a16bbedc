"""The frameworks that share the runtime with us."""

import sys
from typing import Any


def running_torch_npu() -> Any:
    """`torch.npu` if it has been initialised, else None. Asking neither imports nor starts it."""
    npu = getattr(sys.modules.get("torch_npu"), "npu", None)
    return npu if getattr(npu, "is_initialized", bool)() else None
