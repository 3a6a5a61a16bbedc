"""Warnings from the timestamps and check codes that come with fault state."""

import hashlib
import json
import time
from collections.abc import Iterator
from typing import Any

from acl_guard.preflight.results import Observation
from acl_guard.units import format_duration

_TOLERANCE = 60
_TWO_REPORTING_PERIODS = 600


def clock_warnings(what: str, stamp: object, periodic: bool = False) -> Iterator[Observation]:
    """Warn of a stamp in the future, or of a stale one on state that is rewritten regularly."""
    if not isinstance(stamp, int | float) or not 0 < stamp < 1e15:
        return
    age = time.time() - (stamp / 1000 if stamp > 1e11 else stamp)  # Some are in milliseconds.
    if age < -_TOLERANCE:
        text = f"{what} is dated {format_duration(-age)} in the future, so the clocks are apart"
        yield Observation("ready", text)
    elif periodic and age > _TWO_REPORTING_PERIODS:
        text = f"{what} is {format_duration(age)} old, so it is stale or the clocks are apart"
        yield Observation("ready", text)


def code_warnings(what: str, content: Any, check_code: object) -> Iterator[Observation]:
    """Only warn of a wrong check code, since some that the vendor published do not verify."""
    if isinstance(check_code, str) and check_code.strip():
        compact = json.dumps(content, separators=(",", ":"))
        if hashlib.sha256(compact.encode()).hexdigest() != check_code.strip():
            yield Observation("ready", f"{what} does not match its check code")
