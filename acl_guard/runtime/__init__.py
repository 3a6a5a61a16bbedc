"""Finds and loads the ACL runtime, and holds the binding to the C core."""
