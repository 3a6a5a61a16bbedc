"""Leak gates and fault injection for test suites."""

from acl_guard.testing.faults import fail
from acl_guard.testing.gate import no_leaks

__all__ = ["fail", "no_leaks"]
