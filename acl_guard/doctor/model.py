"""What the doctor concludes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

CAUSES = (
    "streams-exhausted", "events-exhausted", "notifies-exhausted", "copy-queue-full",
    "device-out-of-memory", "host-out-of-memory", "device-busy", "restart-too-soon",
    "cleanup-in-signal-handler", "no-context", "wrong-context", "fork-after-init",
    "event-wait-hang", "deadlock", "blocked-in-runtime", "peer-rank-stuck", "compile-stall",
    "input-starvation", "kernel-fault", "bad-rank-table", "other", "none",
)  # fmt: skip

Certainty = Literal["known", "likely", "unknown"]
"""The evidence states the cause, only points to it, or shows no more than a symptom."""

RECLAIM_SECONDS = 60
"""How long the driver may take to get back what a killed process held."""


class Evidence(NamedTuple):
    """A quoted line of a log, or a fact about a line of the program."""

    text: str
    file: str = ""
    line: int = 0


class Subject(NamedTuple):
    """A process, as far as the evidence identifies it."""

    pid: int | None = None
    rank: int | None = None
    device: int | None = None
    host: str = ""

    def __str__(self) -> str:
        fields = {
            "rank": self.rank,
            "pid": self.pid,
            "device": self.device,
            "on": self.host or None,
        }
        named = [f"{name} {value}" for name, value in fields.items() if value is not None]
        return ", ".join(named) or "an unnamed process"


@dataclass(frozen=True)
class Finding:
    """One cascade of errors, told by its first cause."""

    cause: str
    certainty: Certainty
    summary: str
    evidence: tuple[Evidence, ...] = ()
    advice: str = ""
    process: Subject = field(default_factory=Subject)
    """The process that failed or stopped first."""
    affected: tuple[Subject, ...] = ()
    """Those that failed or stopped after it."""
    time: float | None = None


@dataclass(frozen=True)
class Diagnosis:
    """The first cause, any further findings, and notes on what was left out."""

    first: Finding
    further: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def cause(self) -> str:
        """The first cause, which is `none` when nothing was found."""
        return self.first.cause
