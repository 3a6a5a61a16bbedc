"""Finds the few lines of a large log that hold a search term, in one pass and flat memory."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Iterator

from ahocorasick_rs import BytesAhoCorasick, Implementation

Line = tuple[int, str, frozenset[str]]
"""A line's number, its text, and the terms in it."""

_LONGEST_LINE = 1 << 20
_KEPT_OF_A_LINE = 8192
_EDGE_LINES = 4
_FOLD = bytes(range(256)).lower().replace(b"\r", b"\n")
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,24}[A-Za-z]")
# What follows these is the same for every error of a code, and names causes that may not apply.
_BOILERPLATE = {"solution:", "possible cause:", "possible reason:"}
_END_OF_BOILERPLATE = "traceback (most"
# A six-digit number is as often a pid, a thread or a size as an error code.
_BEFORE_A_CODE = re.compile(
    rb"(?:code|result|\bret|\brc|fail(?:ed|ure)?|err(?:or)?(?:no)?|status|return(?:ed|s)?)"
    rb"(?: is| with| value)?[ =:,\[(]{0,4}$"
)


class Scanner:
    """Searches for lower-case terms, in any case. A number never matches part of a longer one.

    Only `anchors` make a line worth reading, so they must be rare in a healthy log. `others` are
    reported on those lines too.
    """

    def __init__(self, anchors: Iterable[str], others: Iterable[str]) -> None:
        rare = set(anchors)
        self._terms = sorted({*rare, *others, *_BOILERPLATE, _END_OF_BOILERPLATE})
        self._numeric = [term[-1].isdigit() and term[0] != "#" for term in self._terms]
        self._find_anchors, self._find_terms = (
            BytesAhoCorasick(
                [term.encode() for term in terms], implementation=Implementation.DFA
            ).find_matches_as_indexes
            for terms in (rare, self._terms)
        )

    def lines(self, chunks: Iterable[bytes]) -> Iterator[Line]:
        """The lines with an anchor, and a few at the edges of each chunk, which date the log."""
        number, rest = 1, b""
        for chunk in chunks:
            data = rest + chunk
            whole = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
            if len(data) - whole > _LONGEST_LINE:
                whole = len(data)
            block, rest = _clean(data[:whole]), data[whole:]
            number = yield from self._search(block, number)
        yield from self._search(_clean(rest), number)

    def _search(self, block: bytes, number: int) -> Generator[Line, None, int]:
        folded = block.translate(_FOLD)
        places = [start for _, start, _ in self._find_anchors(folded)]
        end, counted = -1, 0
        for place in sorted([*places, *_edges(folded)]):
            if place <= end:
                continue
            start = folded.rfind(b"\n", end + 1, place) + 1 or end + 1
            start = max(start, place - _KEPT_OF_A_LINE // 2)
            end = folded.find(b"\n", place, start + _KEPT_OF_A_LINE)
            if end < 0:
                end = start + _KEPT_OF_A_LINE
            number += block.count(b"\n", counted, start)
            counted = start
            yield (
                number,
                block[start:end].decode(errors="replace"),
                self._terms_in(folded[start:end]),
            )
        return number + block.count(b"\n", counted)

    def _terms_in(self, line: bytes) -> frozenset[str]:
        terms = []
        muted = False
        for index, start, stop in self._find_terms(line, True):
            term = self._terms[index]
            muted = term in _BOILERPLATE or (muted and term != _END_OF_BOILERPLATE)
            if not muted and (not self._numeric[index] or _stands_alone(line, start, stop)):
                terms.append(term)
        return frozenset(terms)


def _clean(block: bytes) -> bytes:
    """Drop what terminals and copying add. A carriage return ends a line but does not count."""
    if b"\0" in block:
        block = block.replace(b"\0", b"")
    if b"\x1b" in block:
        block = _COLOUR.sub(b"", block)
    if b"\xa0" in block:
        block = block.replace("\N{NO-BREAK SPACE}".encode(), b" ")
    if b"\n" not in block:
        block = block.replace(b"\r", b"\n")
    if b"\\" in block:  # A whole error block, quoted in JSON or by repr().
        block = block.replace(b"\\n", b"\r")
    return block


def _edges(block: bytes) -> Iterator[int]:
    """A place in each of the first and the last few lines."""
    first, last = 0, len(block)
    for _ in range(_EDGE_LINES if block else 0):
        yield from (first, last)
        first = block.find(b"\n", first) + 1
        last = max(block.rfind(b"\n", 0, last), 0)


def _stands_alone(line: bytes, start: int, stop: int) -> bool:
    if line[stop : stop + 1].isdigit():
        return False
    if stop - start == 6 and line[start:stop].isdigit():
        return _BEFORE_A_CODE.search(line, max(start - 24, 0), start) is not None
    return not line[max(start - 1, 0) : start].isalnum()
