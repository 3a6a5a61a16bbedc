"""Checks whether a job may start or resume here."""
