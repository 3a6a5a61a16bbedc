"""How many streams, events and notifies each chip has."""

import re
from typing import NamedTuple


class Limits(NamedTuple):
    """What one device offers to all its processes together. None where it is not published."""

    chip: str
    streams: int | None
    events: int | None
    notifies: int | None


# The first match wins. A bare "Ascend910B" is a first-generation 910, not an Atlas A2.
_CHIPS = (
    (r"Ascend310P", 1024, 1023, 1024),
    (r"Ascend310B", 512, 65536, 2048),
    (r"Ascend310", 1024, 1024, None),
    (r"Ascend910(B\d|_93)", 1984, 65536, 8192),
    (r"Ascend910", 2048, 65535, 1024),
    (r"Ascend950", 1984, 65536, 65535),
)


def limits_of(chip: str) -> Limits:
    """The vendor's published limits for a name that `aclrtGetSocName` gave."""
    for pattern, *limits in _CHIPS:
        if re.match(pattern, chip):
            return Limits(chip, *limits)
    return Limits(chip, None, None, None)
