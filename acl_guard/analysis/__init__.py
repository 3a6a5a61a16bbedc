"""Pure functions that judge snapshots: leaks, growth and the wait graph."""
