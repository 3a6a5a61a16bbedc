"""A reset strands a second waiter: it runs behind the first wait, and before the second.

export ACL_GUARD_RUNTIME=sim ACL_GUARD_SIM=cann=8.1
python examples/faults/stranded_waiter.py
"""

import sys

import acl

acl.init()
acl.rt.set_device(0)
producer, first, second = (acl.rt.create_stream()[0] for _ in range(3))
ready, _ = acl.rt.create_event_with_flag(1)  # ACL_EVENT_SYNC, which stays set until a reset.

acl.rt.record_event(ready, producer)
acl.rt.stream_wait_event(first, ready)
acl.rt.stream_wait_event(second, ready)
acl.rt.reset_event(ready, first)  # The old advice, to get the ID back.
acl.rt.synchronize_stream(first)
if code := acl.rt.synchronize_stream_with_timeout(second, 200):
    sys.exit(f"the second stream never finishes: error {code}")
print("both streams finished")
