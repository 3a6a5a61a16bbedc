# The types of csrc/api.h and csrc/layout.h. A test checks that they name the same things.
from pathlib import Path
from typing import Final, TypeAlias

from cffi import FFI

from acl_guard.runtime._native_ledger import LedgerLib

CORE_NAME: Final[str]
IS_GUEST: Final[bool]
BINARIES: Final[Path]

Chars: TypeAlias = FFI.CData

def text(characters: Chars) -> str: ...

class Row:
    name: Chars
    action: int
    kind: int
    op: int
    returns: int
    bytes: int

class KindRow:
    name: Chars
    in_bytes: bool
    release: int
    turn: int
    takes: int

class Slot:
    serial: int
    handle: int
    bytes: int
    context: int
    site: int
    flags: int
    kind: int
    device: int

# ---- The tables, and attaching ----

class _Tables:
    AG_NO_DEVICE: Final[int]
    AG_CLOSED: Final[int]
    AG_BUSY: Final[int]
    AG_PENDING: Final[int]
    AG_MISSING: Final[int]
    AG_NO_ROOM: Final[int]
    AG_CAPTURED: Final[int]
    AG_OVERLAP: Final[int]
    AG_ELSEWHERE: Final[int]
    AG_WRONG_KIND: Final[int]
    AG_RECLAIMED: Final[int]
    AG_DROPPED: Final[int]
    AG_TORN_DOWN: Final[int]
    AG_VIEWED: Final[int]
    AG_STUCK: Final[int]
    AG_BORROWED: Final[int]
    AG_GUARDED: Final[int]
    AG_MARKED: Final[int]
    AG_CLOSING: Final[int]
    AG_RECORDED: Final[int]
    AG_DEVICE_MEMORY: Final[int]
    AG_HOST_MEMORY: Final[int]
    AG_STREAMS: Final[int]
    AG_EVENTS: Final[int]
    AG_NOTIFIES: Final[int]
    AG_MODELS: Final[int]
    AG_EX_EVENTS: Final[int]
    AG_COUNTED_RESETS: Final[int]
    AG_DEFERRED_DESTROY: Final[int]
    AG_UNALIGNED_COPIES: Final[int]
    def ag_row_of(self, function: int, /) -> Row: ...
    def ag_kind_of(self, kind: int, /) -> KindRow: ...
    def ag_resource_behind(self, code: int, function: int, /) -> int: ...
    def ag_runtime_has(self, feature: int, /) -> bool: ...
    def ag_runtime_offers(self, function: int, /) -> bool: ...
    def ag_attach(self) -> None: ...
    def ag_use_runtime(self, path: bytes, /) -> None: ...
    def ag_provider(self, function: int, /) -> Chars: ...
    def ag_hook_for(self, address: int, /) -> int: ...
    def ag_hide_frames(self, folder: bytes, /) -> None: ...

# ---- Guards ----

class _Guards:
    def ag_guard_call(self, function: int, a: int, b: int, c: int, /) -> int: ...

class _Lib(LedgerLib, _Tables, _Guards): ...

lib: Final[_Lib]
ffi: Final[FFI]
