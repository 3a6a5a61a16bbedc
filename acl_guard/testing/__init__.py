"""Leak gates and fault injection for test suites."""
