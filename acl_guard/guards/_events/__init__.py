"""What stands behind `Event`, `EventPool` and `Stream.wait_stream`."""
