"""Splits the errors of one process into cascades, and finds the root of each."""

from __future__ import annotations

import re
from dataclasses import dataclass

from acl_guard.doctor import console, facts
from acl_guard.doctor.model import Evidence, Finding
from acl_guard.doctor.processes import CASCADE_SECONDS, LEAD_IN_SECONDS, UNDATED, Hit, ProcessLog
from acl_guard.doctor.signatures import Signatures

COLLECTIVE_SECONDS = 2000
"""How long after a failure the other ranks time out, with HCCL's default limit."""

_QUOTED_LINES = 5
_STATED_LIMIT = re.compile(r"timeout[=:\[ ]+(\d{1,5})(?:\]| ?s)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Cascade:
    """Errors of one process that came close together. `root` explains the others."""

    process: ProcessLog
    hits: tuple[Hit, ...]
    root: Hit

    @property
    def role(self) -> str:
        """The role of the root's signature."""
        return self.root.signature.role

    @property
    def cause(self) -> str:
        """The cause that the root names."""
        return self.root.signature.cause

    @property
    def time(self) -> float | None:
        """When the root was logged."""
        return self.root.time if self.root.time > UNDATED else None

    @property
    def place(self) -> tuple[str, int]:
        """The root's file and line."""
        return self.root.evidence[0].file, self.root.evidence[0].line

    @property
    def reach(self) -> float:
        """How much earlier another process's failure could have led to this."""
        if self.role in ("cause", "fallout"):
            return 2 * CASCADE_SECONDS
        limits = (int(n) for line in self.root.evidence for n in _STATED_LIMIT.findall(line.text))
        return max(COLLECTIVE_SECONDS, max(limits, default=0) + 2 * CASCADE_SECONDS)

    def lead_over(self, other: Cascade) -> float | None:
        """How many seconds before `other` this came, if both are dated."""
        return other.time - self.time if self.time and other.time else None

    def finding(self) -> Finding:
        """The root, with the lines that bear it out."""
        signature = self.root.signature
        evidence = [*self.root.evidence, *self._corroboration()]
        if signature.name in ("error", "error-code"):
            evidence[1:] = (line for hit in self.hits if _is_error(hit) for line in hit.evidence)
        evidence = list(dict.fromkeys(evidence))[: max(_QUOTED_LINES, len(self.root.evidence))]
        if self.cause.endswith("out-of-memory"):
            on_host = self.cause.startswith("host")
            evidence += facts.largest_modules(self.process, on_host=on_host)
        return Finding(
            self.cause,
            signature.certainty,
            signature.summary,
            tuple(evidence),
            signature.advice,
            self.process.subject,
            time=self.time,
        )

    def _corroboration(self) -> list[Evidence]:
        signature = self.root.signature
        if len(self.root.evidence) > 1:  # A trace's reader has chosen its own lines.
            return []
        related = {signature.name, *signature.needs, *signature.overrides}
        if self.cause == "streams-exhausted":
            related.add("no-subscriber")
        hits = [
            hit
            for hit in self.hits
            if hit.signature.name in related or hit.signature.cause == self.cause != "other"
        ]
        return [line for hit in hits for line in hit.evidence]


def split(process: ProcessLog, signatures: Signatures, *, has_core: bool) -> list[Cascade]:
    """The cascades of `process`, earliest first. `has_core` if a crash may have been its own."""
    hits = process.hits
    seen = {hit.signature.name for hit in hits}
    if has_core:  # That is why the channel closed, so it says nothing about the input pipeline.
        seen.discard("channel-closed")
    groups: list[list[Hit]] = []
    # Traces and backtraces have no time. They are written at the end, so they go with the last.
    for hit in sorted(hits, key=lambda hit: hit.time <= UNDATED):
        if hit.signature.needs and seen.isdisjoint(hit.signature.needs):
            hit = hit._replace(signature=signatures["error"])
        if not groups or hit.time - groups[-1][-1].time > CASCADE_SECONDS:
            groups.append([])
        groups[-1].append(hit)
    roots = ((group, _root(group, process)) for group in groups)
    return [Cascade(process, tuple(group), root) for group, root in roots if root]


def _is_error(hit: Hit) -> bool:
    return hit.signature.role in ("error", "fallout")


def _root(hits: list[Hit], process: ProcessLog) -> Hit | None:
    overridden = {name for hit in hits for name in hit.signature.overrides}
    hits = [hit for hit in hits if hit.signature.name not in overridden]

    def first(*roles: str) -> Hit | None:
        named = (hit for hit in hits if hit.signature.name != "error")
        return next((hit for hit in named if hit.signature.role in roles), None)

    root = first("cause", "timeout") or first("error", "fallout", "symptom")
    plains = [hit for hit in hits if hit.signature.name == "error"]
    plain = next(iter(plains), None)
    # Plain errors lead in to every failure. Only one that came well before is a failure itself.
    is_weak = root is not None and root.signature.role != "cause"
    if plain and root and is_weak and UNDATED < plain.time < root.time - LEAD_IN_SECONDS:
        return plain
    # A script that has raised tears down in any order, and often trips over its context.
    if root and root.signature.cause == "no-context":
        root = next((hit for hit in plains if _raised_before(hit, root)), root)
    if root and root.signature.name == "error-code":
        root = next((h for h in hits if h.signature.role == "error" and _is_named(h)), root)
    if root or plain:
        return root or plain
    # A process that went on to shut down in order got over whatever was only slow.
    hints = [hit for hit in hits if hit.signature.role == "hint"]
    hints = [hit for hit in hints if hit.signature.cause == "other" or not process.exited]
    return min(hints, key=lambda hit: hit.signature.name == "banner", default=None)


def _raised_before(hit: Hit, other: Hit) -> bool:
    line, later = hit.evidence[0], other.evidence[0]
    is_before = line.file == later.file and line.line < later.line
    return is_before and bool(console.EXCEPTION.search(line.text))


def _is_named(hit: Hit) -> bool:
    return hit.signature.name not in ("error", "error-code")
