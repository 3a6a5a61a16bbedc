"""The two files of a dead process, packed into one. They are mostly zeroes."""

from __future__ import annotations

import zlib
from typing import NamedTuple

from acl_guard.errors import InputError
from acl_guard.runtime import layout

PACKED = b"ACGZ"
"""How a packed ledger starts."""


class Remains(NamedTuple):
    """The contents of a ledger's files, which will not change again."""

    ledger: bytes
    names: bytes

    @property
    def has_exited(self) -> bool:
        """Whether the process ran its exit handlers."""
        return self._is_set(layout.EXITED_AT)

    @property
    def has_handles(self) -> bool:
        """Whether it left any handle unreleased."""
        return self._is_set(layout.NEWEST_SLOT_AT)

    def _is_set(self, offset: int) -> bool:
        return any(self.ledger[offset : offset + 4])

    def pack(self) -> bytes:
        """Both as the content of one small file."""
        size = len(self.ledger).to_bytes(8, "little")
        return PACKED + size + zlib.compress(self.ledger + self.names, 1)

    @staticmethod
    def unpack(packed: bytes) -> Remains:
        """The reverse of `pack`."""
        size = int.from_bytes(packed[4:12], "little")
        try:
            both = zlib.decompress(packed[12:])
        except zlib.error as error:
            raise InputError(f"A packed ledger is damaged ({error}).") from None
        return Remains(both[:size], both[size:])
