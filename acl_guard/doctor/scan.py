"""Finds the few lines of a large log that hold a search term, in one pass and flat memory."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from operator import itemgetter

from ahocorasick_rs import BytesAhoCorasick, Implementation

Line = tuple[int, str, frozenset[str]]
"""A line's number, its text, and the terms in it."""

_LONGEST_LINE = 1 << 20
_KEPT_OF_A_LINE = 8192
_EDGE_LINES = 3
_NO_TERM = -1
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

    Each key of `anchors` makes a line worth reading, so it must be rare in a healthy log. Its value
    is the terms to look for on such a line.
    """

    def __init__(self, anchors: Mapping[str, Iterable[str]]) -> None:
        terms = sorted({*anchors, *_BOILERPLATE, _END_OF_BOILERPLATE})
        self._terms = [
            (term, _is_numeric(term), [(t, t.encode()) for t in anchors.get(term, ())])
            for term in terms
        ]
        self._automaton = BytesAhoCorasick(
            [term.encode() for term in terms], implementation=Implementation.DFA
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
        matches = self._automaton.find_matches_as_indexes(folded, overlapping=True)
        matches += [(_NO_TERM, place, place) for place in _edges(folded)]
        matches.sort(key=itemgetter(1))
        end, counted, at = -1, 0, 0
        while at < len(matches):
            first, place = at, matches[at][1]
            start = folded.rfind(b"\n", end + 1, place) + 1 or end + 1
            if place - start > _KEPT_OF_A_LINE // 2:
                start = place - _KEPT_OF_A_LINE // 2
            end = folded.find(b"\n", place, start + _KEPT_OF_A_LINE)
            if end < 0:
                end = start + _KEPT_OF_A_LINE
            while at < len(matches) and matches[at][1] <= end:
                at += 1
            number += block.count(b"\n", counted, start)
            counted = start
            terms = self._terms_in(folded, start, end, matches[first:at])
            yield number, block[start:end].decode("utf-8", "replace"), terms
        return number + block.count(b"\n", counted)

    def _terms_in(
        self, folded: bytes, start: int, end: int, matches: list[tuple[int, int, int]]
    ) -> frozenset[str]:
        terms = []
        muted = False
        for index, place, stop in matches:
            if index == _NO_TERM:
                continue
            term, is_numeric, companions = self._terms[index]
            muted = term in _BOILERPLATE or (muted and term != _END_OF_BOILERPLATE)
            if muted or (is_numeric and not _stands_alone(folded, place, stop)):
                continue
            terms.append(term)
            for other, spelling in companions:
                found = folded.find(spelling, start, end)
                if found >= 0 and (
                    not _is_numeric(other) or _stands_alone(folded, found, found + len(spelling))
                ):
                    terms.append(other)
        return frozenset(terms)


def _is_numeric(term: str) -> bool:
    return term[-1].isdigit() and term[0] != "#"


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


def _stands_alone(text: bytes, start: int, stop: int) -> bool:
    if text[stop : stop + 1].isdigit():
        return False
    if stop - start == 6 and text[start:stop].isdigit():
        return _BEFORE_A_CODE.search(text, max(start - 24, 0), start) is not None
    return not text[max(start - 1, 0) : start].isalnum()
