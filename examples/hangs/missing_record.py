"""Hangs: a stream waits for an event that one path through the code never records.

acl-guard run --sim --stall 2 -- python examples/hangs/missing_record.py
"""

import acl

ACL_EVENT_SYNC = 1

acl.init()
acl.rt.set_device(0)
copy, _ = acl.rt.create_stream()
compute, _ = acl.rt.create_stream()
copied, _ = acl.rt.create_event_with_flag(ACL_EVENT_SYNC)

batch = []
if batch:  # An empty batch skips the record, but not the wait.
    acl.rt.record_event(copied, copy)
acl.rt.stream_wait_event(compute, copied)
acl.rt.synchronize_stream(compute)
