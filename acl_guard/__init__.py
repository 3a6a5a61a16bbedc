"""Makes Ascend NPU resources hard to leak, and a leak easy to find."""
