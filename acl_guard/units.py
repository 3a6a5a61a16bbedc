"""Sizes and durations, as people write them."""

import math
import re

from acl_guard.errors import InputError

_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def parse_size(text: str) -> int:
    """Read `4096`, `2 GiB`, `2Gi` or `2G` (powers of 1024), or `2GB` (powers of 1000)."""
    number, unit = _split(text)
    if unit not in _BYTES:
        raise InputError(f"{text!r} is not a size. Write it like 4096, 512MiB or 2GB.")
    return round(number * _BYTES[unit])


def parse_duration(text: str) -> float:
    """Read `90`, `500ms`, `90s`, `15m`, `6h` or `2d` as seconds."""
    number, unit = _split(text)
    if unit not in _SECONDS:
        raise InputError(f"{text!r} is not a duration. Write it like 90, 15m, 6h or 2d.")
    return number * _SECONDS[unit]


def format_size(nbytes: float) -> str:
    """Write a byte count in the largest binary unit that it fills."""
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if abs(nbytes) >= 1024**power:
            return f"{nbytes / 1024**power:.1f} {unit}"
    return f"{nbytes:.0f} B"


def format_duration(seconds: float) -> str:
    """Write a duration in the largest unit that it fills twice."""
    for length, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if abs(seconds) >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.1f} s"


def _split(text: str) -> tuple[float, str | None]:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d*)?|\.\d+)\s*([a-z]*)", text.strip().lower())
    return (float(match[1]), match[2]) if match else (math.nan, None)
