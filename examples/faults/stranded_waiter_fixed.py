"""The guard puts off the reset until every wait has run.

export ACL_GUARD_RUNTIME=sim ACL_GUARD_SIM=cann=8.1
python examples/faults/stranded_waiter_fixed.py
"""

import acl_guard as ag

with (
    ag.no_leaks(),
    ag.Device(0),
    ag.Stream() as producer,
    ag.Stream() as first,
    ag.Stream() as second,
    ag.Event() as ready,
):
    ready.record(producer)
    first.wait_event(ready)
    second.wait_event(ready)
    ready.reset(first)
    first.synchronize()
    second.synchronize(timeout=5)
print("both streams finished")
