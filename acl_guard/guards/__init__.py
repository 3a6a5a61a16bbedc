"""Context managers that own devices, memory, streams and events."""
