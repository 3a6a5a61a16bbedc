"""wait_stream borrows each event from a pool with a bound on IDs.

export ACL_GUARD_RUNTIME=sim ACL_GUARD_SIM=chip=310P
python examples/faults/event_ids_fixed.py
"""

import acl_guard as ag

with ag.no_leaks(), ag.Device(0), ag.Stream() as copy, ag.Stream() as compute:
    for _ in range(5000):
        compute.wait_stream(copy)
print("ran 5000 steps")
