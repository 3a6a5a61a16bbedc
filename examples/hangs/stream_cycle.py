"""Hangs: each of two streams waits for a record that is queued behind the other's wait.

acl-guard run --sim --stall 2 -- python examples/hangs/stream_cycle.py
"""

import acl

ACL_EVENT_SYNC = 1

acl.init()
acl.rt.set_device(0)
copy, compute = (acl.rt.create_stream()[0] for _ in range(2))
filled, drained = (acl.rt.create_event_with_flag(ACL_EVENT_SYNC)[0] for _ in range(2))

acl.rt.stream_wait_event(copy, drained)  # The first round has nothing to wait for.
acl.rt.record_event(filled, copy)
acl.rt.stream_wait_event(compute, filled)
acl.rt.record_event(drained, compute)
acl.rt.synchronize_stream(compute)
