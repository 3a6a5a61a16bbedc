# The part of `lib` that readers of the ledger use.
from collections.abc import Sequence
from typing import Final

from cffi import FFI

from acl_guard.runtime.structs import Header

class LedgerLib:
    AG_INDEX_WORDS: Final[int]
    AG_COHORTS: Final[int]
    AG_MAGIC: Final[int]
    AG_LAYOUT: Final[int]
    AG_GAP_FILE_FULL: Final[int]
    AG_GAP_LOST_RECORDS: Final[int]
    AG_GAP_LATE_ATTACH: Final[int]
    AG_GAP_LOST_HOOKS: Final[int]
    AG_GAP_UNKNOWN_FUNCTION: Final[int]
    AG_GAP_UNSEEN_CALLS: Final[int]
    AG_GAP_GUARDS_ONLY: Final[int]
    AG_GAP_NO_PYTHON_STACKS: Final[int]
    AG_GAP_REFUSED_CALLS: Final[int]
    AG_GAP_LOST_NAMES: Final[int]
    AG_GAP_LOST_FINDINGS: Final[int]
    AG_GAP_MANY_DEVICES: Final[int]
    AG_GAP_MANY_THREADS: Final[int]
    AG_PLACE_BITS: Final[int]
    AG_DOUBLE_RELEASE: Final[int]
    AG_UNKNOWN_RELEASE: Final[int]
    AG_WRONG_RELEASE: Final[int]
    AG_USE_AFTER_RELEASE: Final[int]
    AG_RELEASE_AFTER_RESET: Final[int]
    AG_NO_CONTEXT: Final[int]
    AG_WRONG_CONTEXT: Final[int]
    AG_WAIT_WITHOUT_RECORD: Final[int]
    AG_EARLY_EVENT_REUSE: Final[int]
    AG_CALL_AFTER_FORK: Final[int]
    AG_VIOLATION: Final[int]
    AG_OP_RECORD: Final[int]
    AG_OP_WAIT: Final[int]
    AG_OP_RESET: Final[int]
    AG_OP_STREAM_DONE: Final[int]
    AG_OP_EVENT_DONE: Final[int]
    AG_OP_WAITS_DONE: Final[int]
    AG_OP_CONTEXT_DONE: Final[int]
    AG_OP_CREATED: Final[int]
    AG_UNWATCHED: Final[int]
    AG_ACQUIRE: Final[int]
    AG_RELEASE: Final[int]
    AG_USE: Final[int]
    AG_ORDER: Final[int]
    AG_NAME_STREAM: Final[int]
    AG_INIT: Final[int]
    AG_FINALIZE: Final[int]
    AG_SET_DEVICE: Final[int]
    AG_RESET_DEVICE: Final[int]
    AG_SET_CONTEXT: Final[int]
    AG_UNLISTED: Final[int]
    AG_RETURNS_CODE: Final[int]
    AG_RETURNS_HANDLE: Final[int]
    AG_RETURNS_NOTHING: Final[int]
    AG_FROM_PROGRAM: Final[int]
    AG_FROM_CANN: Final[int]
    AG_FROM_MODEL_API: Final[int]
    def ag_origin_of_library(self, path: bytes, /) -> int: ...
    def ag_own_header(self) -> Header: ...
    def ag_own_names(self) -> FFI.CData: ...
    def ag_own_id(self) -> FFI.CData: ...
    def ag_group_slots(
        self, header: Header, slot_count: int, groups: FFI.CData, index: FFI.CData, capacity: int, /
    ) -> int: ...
    def ag_group_within(
        self,
        bounds: Sequence[int],
        count: int,
        groups: FFI.CData,
        index: FFI.CData,
        capacity: int,
        /,
    ) -> int: ...
    def ag_copy_header(self, header: Header, copy: Header, /) -> int: ...
    def ag_tag(self, text: bytes, size: int, /) -> int: ...
    def ag_hold(self, name: int, /) -> int: ...
    def ag_let_go(self, hold: int | FFI.CData, /) -> None: ...
    def ag_has_room_for_label(self) -> bool: ...
    def ag_set_thread_scope(self, scope: int, /) -> None: ...
    def ag_gate_open(self) -> int: ...
    def ag_anything_since(self, serial: int, /) -> bool: ...
    def ag_reset_peaks(self) -> None: ...
    def ag_step(self) -> None: ...
    def ag_fault_set(self, kind: int, function: int, after: int, code: int, /) -> bool: ...
    def ag_fault_fired(self) -> int: ...
    def ag_fault_clear(self) -> None: ...
