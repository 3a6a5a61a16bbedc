"""aclrtRecordEvent fails with 207007: each event that is recorded and kept holds an ID.

export ACL_GUARD_RUNTIME=sim ACL_GUARD_SIM=chip=310P
python examples/faults/event_ids.py
"""

import sys

import acl

acl.init()
acl.rt.set_device(0)
copy, compute = (acl.rt.create_stream()[0] for _ in range(2))
for step in range(5000):
    copied, _ = acl.rt.create_event()
    if code := acl.rt.record_event(copied, copy):
        sys.exit(f"step {step}: aclrtRecordEvent returned {code}")
    acl.rt.stream_wait_event(compute, copied)
print("ran 5000 steps")
