"""Reads what processes hold: snapshots, the ledgers on this host, and recordings."""
