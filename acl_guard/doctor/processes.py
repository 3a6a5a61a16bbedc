"""What the logs say about one process, kept in bounded space."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from acl_guard.doctor.model import Evidence, Subject
from acl_guard.doctor.signatures import Signature

CASCADE_SECONDS = 60
"""Errors further apart than this are not taken for one cascade."""

LEAD_IN_SECONDS = 5
"""How long before a failure the plain errors that belong to it may begin."""

UNDATED = 1e6
"""Times below this only order hits that have no time of their own."""

_KEPT_OF_A_BURST = 2
_KEPT_OF_A_SIGNATURE = 16
_KEPT_FACTS = 256


class Hit(NamedTuple):
    """A line that matched a signature, or the conclusion of a trace's reader."""

    time: float
    """From the line or the nearest one before it, or 0 when there is none."""
    sequence: int
    signature: Signature
    evidence: tuple[Evidence, ...]


@dataclass(eq=False)
class ProcessLog:
    """The hits of one process, with who it is and when it ran."""

    host: str
    pid: int | None = None
    rank: int | None = None
    ranks: int = 0
    """The size of the largest communicator seen, which `rank` is relative to."""
    device: int | None = None
    address: str = ""
    started: float | None = None
    """Known only from a run log. An error log begins with the first error."""
    first: float = math.inf
    last: float = -math.inf
    exited: bool = False
    """It logged an orderly shutdown."""
    facts: dict[tuple[str, ...], Evidence] = field(default_factory=dict)
    """Lines about its peers and its memory, by what each says."""
    _hits: dict[str, list[Hit]] = field(default_factory=dict)
    _latest: dict[str, float] = field(default_factory=dict)
    _horizon: float = 0
    _recovered: dict[str, float] = field(default_factory=dict)
    """When each signature was last put right. Its errors may be in a file that is read later."""

    @property
    def hits(self) -> list[Hit]:
        """Every hit that was kept, earliest first."""
        every = (hit for hits in self._hits.values() for hit in hits)
        return sorted(every, key=lambda hit: (hit.time, hit.sequence))

    @property
    def is_dated(self) -> bool:
        """Whether any of its lines had a time."""
        return self.first <= self.last

    @property
    def subject(self) -> Subject:
        """Who it is."""
        return Subject(self.pid, self.rank, self.device, self.host)

    def seen_at(self, time: float) -> None:
        """Note that it was running at `time`."""
        if time < self.first:
            self.first = time
        if time > self.last:
            self.last = time

    def wants(self, name: str, time: float) -> bool:
        """Whether a hit now would be among the first of a burst, which are all that is kept."""
        if UNDATED < time < max(self._horizon, self._recovered.get(name, 0)):
            return False
        latest = self._latest.get(name, -math.inf)
        self._latest[name] = time
        hits = self._hits.get(name, [])
        if abs(time - latest) > CASCADE_SECONDS or len(hits) < _KEPT_OF_A_BURST:
            return True
        return time < hits[-1].time - 1 or (
            0 <= time - hits[-1].time <= CASCADE_SECONDS < time - hits[-_KEPT_OF_A_BURST].time
        )

    def add(self, hit: Hit) -> None:
        """Keep a hit. Of many, the first and the latest stay."""
        hits = self._hits.setdefault(hit.signature.name, [])
        hits.append(hit)
        if len(hits) > _KEPT_OF_A_SIGNATURE:
            del hits[_KEPT_OF_A_SIGNATURE // 2]

    def note(self, key: tuple[str, ...], evidence: Evidence) -> None:
        """Keep the latest line that states a fact."""
        if key in self.facts or len(self.facts) < _KEPT_FACTS:
            self.facts[key] = evidence

    def recover(self, names: Sequence[str], time: float) -> None:
        """Forget these signatures so far, and the unexplained errors that came with them."""
        if time < math.inf:
            self._recovered |= dict.fromkeys(names, time)
        horizons = dict.fromkeys(("error", "error-code"), time - LEAD_IN_SECONDS)
        for name, since in (horizons | dict.fromkeys(names, -math.inf)).items():
            hits = self._hits.get(name, [])
            hits[:] = [hit for hit in hits if not since <= hit.time <= time]
            self._latest.pop(name, None)

    def begin_again(self, time: float) -> None:
        """Leave out all before `time`: the pid was reused, or the job resumed in place."""
        self._horizon = max(self._horizon, time)
        self._latest.clear()
        if self.last <= time + LEAD_IN_SECONDS:
            self.facts.clear()
        for hits in self._hits.values():
            hits[:] = [hit for hit in hits if not UNDATED < hit.time < time]

    def absorb(self, other: ProcessLog) -> None:
        """Take over what was read before this process was identified."""
        for hit in other.hits:
            self.add(hit)
        self.facts |= other.facts
        self.rank = other.rank if self.rank is None else self.rank
