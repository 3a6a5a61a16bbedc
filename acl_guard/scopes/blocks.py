"""Blocks that say something about the handles acquired in them: labels, keeps and gates."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from acl_guard.errors import InputError, InputTypeError
from acl_guard.runtime import ledger
from acl_guard.runtime.process import ProcessLocal
from acl_guard.runtime.tokens import current_scope

_Function = TypeVar("_Function")
_RECENT_TAGS = 1024
_MOST_CHARACTERS = 200

around_keep: list[Callable[[], contextlib.AbstractContextManager[None]]] = []
"""Entered with each `keep` block, for what the ledger cannot see, such as torch's tensors."""

_current_block: ContextVar[Block | None] = ContextVar("acl_guard.block", default=None)


class _ThreadBlocks(threading.local):
    """The blocks that a thread is in. Its tasks may leave them in any order."""

    def __init__(self) -> None:
        self.open: list[Block] = []


_thread = _ThreadBlocks()


class Block:
    """One pass through a block. It keeps from the block around it whatever it does not set.

    It is the innermost block from when it is made: of this task for guards, and of this thread for
    other code.
    """

    __slots__ = (
        "_given", "_keeping", "_suspended", "_tag", "_thread_blocks", "gate", "is_open", "label",
        "outer", "reason", "scope",
    )  # fmt: skip

    def __init__(self, *, gate: int = 0, label: str = "", reason: str = "") -> None:
        self._given = gate, label, reason
        self._suspended: list[Block] = []
        self._keeping: contextlib.ExitStack | None = None
        self.is_open = True
        self._enter(_innermost_open(_current_block.get()))
        _make_current(self)

    def suspend(self) -> None:
        """Step out of it, and of the blocks that are open inside it, as a generator does to yield.

        Tasks that were started in it stay in it.
        """
        around = list(open_blocks())
        depth = around.index(self) + 1 if self in around else 0
        self._suspended = around[:depth] or [self]
        for block in self._suspended:
            block._leave_thread()
        _make_current(around[depth] if depth < len(around) else None)

    def resume(self) -> None:
        """Step back in, inside whatever blocks the caller is in now."""
        blocks, self._suspended = self._suspended, []
        outer = None
        for around in reversed(list(open_blocks())):
            if around in blocks:
                break
            outer = around
        for block in reversed(blocks):
            if block.is_open:
                block._enter(outer)
                outer = block
        _make_current(outer)

    def leave(self) -> None:
        """End it, and go back to the block around it."""
        if self.is_open:
            self.is_open = False
            self._leave_thread()
            _make_current(_innermost_open(_current_block.get()))

    def _enter(self, outer: Block | None) -> None:
        gate, label, reason = self._given
        self.outer = outer
        self.gate: int = gate or (outer.gate if outer else 0)
        self.label: str = label or (outer.label if outer else "")
        self.reason: str = reason or (outer.reason if outer else "")
        self._tag = tag(self.label, self.reason)
        self.scope = self.gate << 32 | self._tag
        if reason and around_keep:
            self._keeping = contextlib.ExitStack()
            for manager in around_keep:
                self._keeping.enter_context(manager())
        self._thread_blocks = _thread.open
        self._thread_blocks.append(self)

    def _leave_thread(self) -> None:
        if self in self._thread_blocks:
            self._thread_blocks.remove(self)
        if self._keeping:
            self._keeping.close()


def open_blocks() -> Iterator[Block]:
    """The blocks that this task is in, innermost first."""
    block = _current_block.get()
    while block := _innermost_open(block):
        yield block
        block = block.outer


def take_innermost(blocks: list[Block]) -> Block:
    """Remove this task's own from the passes through a `with` object that several may share."""
    mine = (block for block in open_blocks() if block in blocks)
    block = blocks[0] if len(blocks) == 1 else next(mine, blocks[-1])
    blocks.remove(block)
    return block


def tag(label: str, reason: str) -> int:
    """The core's number for a label and a reason to keep. It is valid while the result is kept."""
    return _tags.recent(label, reason) if label or reason else 0


def _new_tag(label: str, reason: str) -> int:
    if label and not ledger.has_room_for_label():
        label = "(other)"
    return ledger.tag(f"{label}\0{reason}".encode(errors="surrogatepass"))


class _Tagging:
    def __init__(self, field: str, text: str) -> None:
        if not isinstance(text, str):
            raise InputTypeError(f"A {field} is a string, not {text!r}.")
        if not text.strip():
            raise InputError(f"A {field} cannot be empty: reports show it.")
        self._field, self._text = field, text.replace("\0", " ")[:_MOST_CHARACTERS]
        self._blocks: list[Block] = []

    def __enter__(self) -> None:
        self._blocks.append(self._open())

    def __exit__(self, *exc_info: object) -> None:
        take_innermost(self._blocks).leave()

    def __call__(self, function: _Function) -> _Function:
        from acl_guard.scopes.decorators import decorate

        return decorate(function, self._one_pass)

    def _open(self) -> Block:
        return Block(label=self._text) if self._field == "label" else Block(reason=self._text)

    @contextlib.contextmanager
    def _one_pass(self) -> Iterator[tuple[Block, Block]]:
        block = self._open()
        try:
            yield block, block
        finally:
            block.leave()


def label(name: str) -> _Tagging:
    """Tag the handles acquired in this block, so that reports show them apart and by name."""
    return _Tagging("label", name)


def keep(reason: str) -> _Tagging:
    """Say that the handles acquired in this block are meant to stay, as in a lazy cache.

    They fail no gate. Reports list them as held, and still show it if they grow.
    """
    return _Tagging("reason", reason)


def _make_current(block: Block | None) -> None:
    _current_block.set(block)
    current_scope.set(block.scope if block else 0)
    on_thread = _thread.open
    ledger.set_thread_scope(on_thread[-1].scope if on_thread else 0)


def _innermost_open(block: Block | None) -> Block | None:
    while block and not block.is_open:
        block = block.outer
    return block


class _Tags(ProcessLocal):
    """Tags are places in one process's ledger, so a forked child is in no block."""

    def __init__(self) -> None:
        self.recent = functools.lru_cache(_RECENT_TAGS)(_new_tag)
        while _thread.open:
            _thread.open.pop().is_open = False
        _current_block.set(None)
        current_scope.set(0)


_tags = _Tags()
