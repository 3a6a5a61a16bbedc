"""Blocks that say something about the handles acquired in them: labels, keeps and gates."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ContextDecorator, ExitStack
from contextvars import ContextVar

from acl_guard.errors import InputError, InputTypeError
from acl_guard.runtime.core import lib

_MOST_LABELS = 4096
_MOST_CHARACTERS = 200

current_scope: ContextVar[int] = ContextVar("acl_guard.scope", default=0)
"""The innermost block as the core takes it: a gate's number << 32 | a tag."""

around_keep: list[Callable[[], AbstractContextManager[None]]] = []
"""Entered with each `keep` block, for what the ledger cannot see, such as torch's tensors."""

_current_block: ContextVar[Block | None] = ContextVar("acl_guard.block", default=None)
_tags: dict[tuple[str, str], int] = {}


class _ThreadBlocks(threading.local):
    """The blocks that a thread is in. Its tasks may leave them in any order."""

    def __init__(self) -> None:
        self.open: list[Block] = []


_thread = _ThreadBlocks()


class Block:
    """One pass through a block. It keeps from the block around it whatever it does not set."""

    __slots__ = ("_thread_blocks", "gate", "is_open", "label", "outer", "reason", "scope")

    def __init__(self, *, gate: int = 0, label: str = "", reason: str = "") -> None:
        outer = _innermost_open(_current_block.get())
        self.gate: int = gate or (outer.gate if outer else 0)
        self.label: str = label or (outer.label if outer else "")
        self.reason: str = reason or (outer.reason if outer else "")
        self.scope = self.gate << 32 | tag(self.label, self.reason)
        self.resume()

    def resume(self) -> None:
        """Make it the innermost block: of this task for guards, of this thread for other code."""
        self.outer: Block | None = _innermost_open(_current_block.get())
        self.is_open = True
        self._thread_blocks = _thread.open
        self._thread_blocks.append(self)
        _current_block.set(self)
        current_scope.set(self.scope)
        lib.ag_set_thread_scope(self.scope)

    def leave(self) -> None:
        """Go back to the block around it."""
        if self.is_open:
            self.is_open = False
            self._thread_blocks.remove(self)
            block = _innermost_open(_current_block.get())
            _current_block.set(block)
            current_scope.set(block.scope if block else 0)
            lib.ag_set_thread_scope(_thread.open[-1].scope if _thread.open else 0)


def tag(label: str, reason: str) -> int:
    """The core's number for a label and a reason to keep. Past a limit, new texts share one."""
    if not (label or reason):
        return 0
    if (label, reason) not in _tags:
        if len(_tags) >= _MOST_LABELS:
            label, reason = label and "(other)", reason and "(other)"
        text = f"{label}\0{reason}".encode(errors="surrogatepass")
        _tags[label, reason] = lib.ag_tag(text, len(text))
    return _tags[label, reason]


class _Tagging(ContextDecorator):
    def __init__(self, field: str, text: str) -> None:
        if not isinstance(text, str):
            raise InputTypeError(f"A {field} is a string, not {text!r}.")
        if not text.strip():
            raise InputError(f"A {field} cannot be empty: reports show it.")
        self._field, self._text = field, text.replace("\0", " ")[:_MOST_CHARACTERS]
        self._blocks: list[Block] = []

    def _recreate_cm(self) -> _Tagging:  # A decorated function may be running on several threads.
        return _Tagging(self._field, self._text)

    def __enter__(self) -> None:
        block = Block(label=self._text) if self._field == "label" else Block(reason=self._text)
        self._blocks.append(block)

    def __exit__(self, *exc_info: object) -> None:
        self._blocks.pop().leave()


class _Keeping(_Tagging):
    def __init__(self, reason: str) -> None:
        super().__init__("reason", reason)
        self._around: list[ExitStack] = []

    def _recreate_cm(self) -> _Tagging:
        return _Keeping(self._text)

    def __enter__(self) -> None:
        self._around.append(ExitStack())
        for manager in around_keep:
            self._around[-1].enter_context(manager())
        super().__enter__()

    def __exit__(self, *exc_info: object) -> None:
        with self._around.pop():
            super().__exit__(*exc_info)


def label(name: str) -> _Tagging:
    """Tag the handles acquired in this block, so that reports show them apart and by name."""
    return _Tagging("label", name)


def keep(reason: str) -> _Tagging:
    """Say that the handles acquired in this block are meant to stay, as in a lazy cache.

    They fail no gate. Reports list them as held, and still show it if they grow.
    """
    return _Keeping(reason)


def _innermost_open(block: Block | None) -> Block | None:
    while block and not block.is_open:
        block = block.outer
    return block


def _forget_parent() -> None:
    """Tags are places in the parent's ledger."""
    _tags.clear()
    for block in _thread.open:
        block.is_open = False
    _thread.open.clear()
    _current_block.set(None)
    current_scope.set(0)


os.register_at_fork(after_in_child=_forget_parent)
