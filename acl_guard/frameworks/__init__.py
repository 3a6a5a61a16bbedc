"""The frameworks that share the runtime with us. Asking never imports or starts one."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Protocol

from acl_guard.frameworks.protocol import Framework as Framework
from acl_guard.frameworks.torch import Torch

ALL: tuple[Framework, ...] = (Torch(),)
BY_TENSOR_KIND = {framework.tensor_kind: framework for framework in ALL}
NAMES = frozenset(framework.name for framework in ALL)


class FrameworkStream(Protocol):
    """A framework's own stream object, such as `torch.npu.Stream`."""

    @property
    def npu_stream(self) -> int:
        """The `aclrtStream`."""


def is_any_imported() -> bool:
    """Whether one may hold anything. Every gate asks."""
    return not sys.modules.keys().isdisjoint(NAMES)


def running() -> list[Framework]:
    """Those that have started on the NPU."""
    return [framework for framework in ALL if framework.is_running()]


def is_any_running() -> bool:
    """Whether one may rely on devices that it has not set itself, and will reset them at exit."""
    return is_any_imported() and bool(running())


def handle_reader(stream: object) -> Callable[[], int] | None:
    """For a framework's stream, a function that launches pending work and gives its handle."""
    return next(filter(None, (framework.handle_reader(stream) for framework in ALL)), None)


def owner_of(library: str) -> str:
    """The name of the framework that a native library belongs to, or ""."""
    return next((framework.name for framework in ALL if framework.owns_library(library)), "")
