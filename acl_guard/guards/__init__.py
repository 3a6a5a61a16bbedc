"""Context managers that own devices, memory, streams and events."""

from acl_guard.runtime import failures
from acl_guard.runtime.tables import Resource


def _holders(resource: Resource, function: str) -> tuple[list[str], str]:
    from acl_guard.report import holders

    return holders.describe(resource, function)


failures.holders = _holders
