"""The frameworks that share the runtime with us. Asking never imports or starts one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Protocol

from acl_guard.frameworks.torch import running_torch_npu


class FrameworkStream(Protocol):
    """A framework's own stream object, such as `torch.npu.Stream`."""

    @property
    def npu_stream(self) -> int:
        """The `aclrtStream`."""


def is_any_running() -> bool:
    """Whether one may rely on devices that it has not set itself, and will reset them at exit."""
    return running_torch_npu() is not None


def handle_reader(stream: object) -> Callable[[], int] | None:
    """For a framework's stream, a function that launches what it holds back and gives its handle."""
    return (
        functools.partial(getattr, stream, "npu_stream") if hasattr(stream, "npu_stream") else None
    )
