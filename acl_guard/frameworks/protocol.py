"""What the rest of the package asks of a framework."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

MOST_FRAMES = 32

SourceLine = tuple[str, int, str]
"""A file, a line and a function."""


class Memory(NamedTuple):
    """The bytes in a framework's allocator on one device."""

    allocated: int
    reserved: int


class Holding:
    """A live object of a framework's, such as a tensor. The ledger sees only the pool around it."""

    __slots__ = ("address", "device", "frames", "is_kept", "kind", "nbytes", "note", "period")

    def __init__(
        self,
        period: int,
        kind: str,
        note: str,
        *,
        nbytes: int = 0,
        device: int | None = None,
        frames: Callable[[], Iterable[SourceLine]] = tuple,
        address: int = 0,
    ) -> None:
        self.period = period
        """The period of the census in which it appeared."""
        self.kind, self.note, self.nbytes, self.device = kind, note, nbytes, device
        self.frames = frames
        """Gives the stack that made it, innermost first."""
        self.address = address
        """If the framework keeps no stack: the block in the ledger whose stack stands in."""
        self.is_kept = False


class Inventory(Protocol):
    """Follows a framework's live objects in this process."""

    def watch(self, period: Callable[[], int]) -> None:
        """Hook the framework, now or when it is imported. `period` gives 0 while nobody looks."""

    def update(self, period: int) -> None:
        """Put what has appeared since the last update down to `period`. Only while it runs."""

    def holdings(self) -> Iterable[Holding]:
        """What was alive at the last update. Each is the same object for as long as it lives."""


class Framework(Protocol):
    """One framework. Nothing here imports or starts it."""

    name: str
    """The module that drives the NPU. Reports give it as the reason that its handles are held."""
    title: str
    """What reports call the owner of its tensors."""
    packages: tuple[str, ...]
    """Those whose frames are not the user's own."""
    tensor_kind: str
    """The kind under which its allocated memory is judged. That has no site."""
    tensor_advice: str
    """How to find the tensors behind growth of that kind."""
    allocated_figure: str
    """The field of a device's state that stores `Memory.allocated`."""
    reserved_figure: str

    def owns_library(self, path: str) -> bool:
        """Whether a native library is one of its own, which keep handles by design."""

    def handle_reader(self, stream: object) -> Callable[[], int] | None:
        """For its own stream, a function that launches pending work and gives the handle."""

    def inventory(self) -> Inventory:
        """Its inventory. The first call may be slow."""

    def is_running(self) -> bool:
        """Whether it has started on the NPU. The methods below are for when it has."""

    def memory(self, device: int) -> Memory:
        """What its allocator has now."""

    def peak_allocated(self, device: int) -> int:
        """The most bytes that were allocated at once since `reset_peak`."""

    def reset_peak(self, device: int) -> None:
        """Give back what the allocator only caches, and start the peak again."""
