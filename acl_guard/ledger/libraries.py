"""What it means that a native library made a call."""

import re

_BRIDGE = re.compile(r"(.*/)?(libffi|_ctypes\.|_cffi_backend\.|acl\.so$|libacl_guard)[^/]*")
_INTERPRETER = re.compile(r"(.*/)?(lib)?python[\d.]*[a-z]?(\.so[\d.]*)?")
_KEEPERS = {
    "torch_npu": re.compile(r".*/(libtorch_npu\.so|torch_npu/[^/]*\.so|torch_npu/lib/[^/]*)"),
    "CANN": re.compile(
        r".*/lib(ascendcl|acl_(rt|mdl|dvpp|dvpp_mpi|op_\w+|tdt_\w+)|hccl|hcomm|ge_\w+|opapi\w*"
        r"|nnopbase)\.so"
    ),
}


def is_bridge(library: str) -> bool:
    """Whether it only passes Python's calls on, so that its frames tell nothing."""
    return bool(_BRIDGE.fullmatch(library))


def is_interpreter(library: str) -> bool:
    """Whether it is CPython itself."""
    return bool(_INTERPRETER.fullmatch(library))


def keeper(library: str) -> str:
    """The framework that it belongs to, if that keeps handles by design; else ""."""
    return next((name for name, pattern in _KEEPERS.items() if pattern.fullmatch(library)), "")
