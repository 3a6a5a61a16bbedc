"""A job's own file, in which its processes name the programs that start out of sight.

`csrc/job.c` writes it. It has a fixed size, however many programs start.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import struct
from pathlib import Path

from acl_guard.ledger import folder
from acl_guard.runtime.core import Escape, escape_of

_HEAD = struct.Struct("II")
_ENTRY = struct.Struct("QB119s")
_SIZE = _HEAD.size + 255 * _ENTRY.size
_MEMBERS_BYTE = 1

_TOOL = re.compile(
    r"ldconfig(\.real)?|uname|lscpu|lsb_release|hostname|file|getconf|git(-.*)?|npu-smi"
    r"|cat|grep|ls|ps|id|true|false|which|cc|gcc|g\+\+|c\+\+|ld|nm|objdump|readelf|addr2line"
    r"|sleep|echo|date|nproc|free|df|du|wc|head|tail|mkdir|rm|cp|mv|ln|chmod|touch|readlink"
    r"|tee|logger|gzip|jq|rg|ninja|ping|u?mount|wandb-core|torch_shm_manag(er)?"
    r"|sed|sort|uniq|cut|tr|seq|stat|basename|dirname|realpath|pwd|whoami|printf|test|cmp|diff"
    r"|(md5|sha\d+)sum|tar|unzip|gunzip|bzip2|xz|zstd|curl|wget|lspci|lsblk|lsmod|pgrep|uptime"
    r"|(\w+-(\w+-)?linux-gnu-)?(cc|c\+\+|gcc|g\+\+|clang(\+\+)?|cpp|as|ar|ld|strip)(-[\d.]+)?"
)
_NAMES_ACL = re.compile(rb"libascendcl|libacl_rt|libnnopbase|torch_npu|(import|from) acl")
_HEAD_OF_PROGRAM = 1 << 20  # A binary's libraries are named near its start.
_ESCAPES: dict[int, str] = {
    Escape.ENVIRONMENT: "was started without acl-guard's LD_PRELOAD and ACL_GUARD_* variables, "
    "so its calls were not seen. Pass the environment on to it.",
    Escape.STATIC: "is linked statically or for another machine, so what it started may not "
    "have been seen. Have it start `acl-guard run`, and not the other way round.",
    Escape.PRIVILEGED: "runs with other rights than its user's, as setuid programs do, so the "
    "loader ignored LD_PRELOAD and its calls were not seen. Start `acl-guard run` as that user.",
    Escape.SANDBOX: "was started where acl-guard's library or ledger folder is out of reach, so "
    "its calls were not seen. Start `acl-guard run` inside the sandbox.",
}


def is_tool(name: str, file: str) -> bool:
    """Whether a program is known neither to use ACL nor to run scripts that may.

    Its `file` tells a tool from a program of the user's that has the same name.
    """
    if not _TOOL.fullmatch(name):
        return False
    try:
        with os.fdopen(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as program:
            return not _NAMES_ACL.search(program.read(_HEAD_OF_PROGRAM) or b"")
    except OSError:  # A tool is found on PATH, and not from some folder that the job was in.
        return Path(file).is_absolute() or file == name


class Roll:
    """Makes the file, and marks it as in use until it is closed. Raises OSError if it cannot."""

    def __init__(self, path: Path, program: str) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        folder.hold(self._file)
        with contextlib.suppress(OSError):  # Without room, processes use the job's socket.
            os.posix_fallocate(self._file, 0, _SIZE)
        # No process of the job sees the first one start.
        self._first = program, escape_of(shutil.which(program) or program)

    def close(self) -> None:
        """Let go of the file."""
        os.close(self._file)

    def has_members(self) -> bool:
        """Whether a process still has it mapped, even one that /proc does not show."""
        return folder.is_held(self._file, _MEMBERS_BYTE, against=fcntl.F_WRLCK)

    def lost_pid(self) -> int:
        """A process that could use neither the folder nor the socket, or 0."""
        return int(_HEAD.unpack_from(self._read())[0])

    def gaps(self) -> list[str]:
        """A sentence for each program that escaped."""
        content = self._read()
        escaped = [self._first] + [
            (os.fsdecode(path.rstrip(b"\0")), escape)
            for _, escape, path in _ENTRY.iter_unpack(content[_HEAD.size :])
        ]
        gaps = [
            f"{program} {_ESCAPES[escape]}"
            for program, escape in dict.fromkeys(escaped)
            if escape in _ESCAPES and not is_tool(Path(program).name, program)
        ]
        if _HEAD.unpack_from(content)[1]:
            gaps.append("More programs were started out of sight than there is room to name.")
        return gaps

    def _read(self) -> bytes:
        return os.pread(self._file, _SIZE, 0).ljust(_SIZE, b"\0")
