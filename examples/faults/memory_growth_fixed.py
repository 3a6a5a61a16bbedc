"""A buffer is freed on every way out of its block.

export ACL_GUARD_RUNTIME=sim ACL_GUARD_SIM=memory=1GiB
python examples/faults/memory_growth_fixed.py
"""

import acl_guard as ag

with ag.no_leaks(), ag.Device(0):
    for request in range(1000):
        with ag.DeviceBuffer(16 << 20) as memory:
            if request % 10 == 9:
                continue
            memory[:64].fill(0)
print("served 1000 requests")
