"""Memory grows until 207001: one path through the loop skips the free.

export ACL_GUARD_RUNTIME=sim ACL_GUARD_SIM=memory=1GiB
python examples/faults/memory_growth.py
"""

import sys

import acl

acl.init()
acl.rt.set_device(0)
for request in range(1000):
    memory, code = acl.rt.malloc(16 << 20, 0)
    if code:
        sys.exit(f"request {request}: aclrtMalloc returned {code}")
    if request % 10 == 9:
        continue  # A bad request is skipped, and so is its free.
    acl.rt.memset(memory, 64, 0, 64)
    acl.rt.free(memory)
print("served 1000 requests")
