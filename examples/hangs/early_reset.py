"""Hangs: the first of two waiters resets the event, and the second never sees it.

acl-guard run --sim --stall 2 -- python examples/hangs/early_reset.py
"""

import acl

ACL_EVENT_SYNC = 1

acl.init()
acl.rt.set_device(0)
producer, first, second = (acl.rt.create_stream()[0] for _ in range(3))
ready, _ = acl.rt.create_event_with_flag(ACL_EVENT_SYNC)

acl.rt.record_event(ready, producer)
acl.rt.stream_wait_event(first, ready)
acl.rt.stream_wait_event(second, ready)
acl.rt.reset_event(ready, first)  # Nothing makes this wait for the second stream.
acl.rt.synchronize_stream(first)
acl.rt.synchronize_stream(second)
