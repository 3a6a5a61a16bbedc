"""A stream is drained and destroyed at the end of its block.

export ACL_GUARD_RUNTIME=sim ACL_GUARD_SIM=chip=310P
python examples/faults/streams_fixed.py
"""

import acl_guard as ag

with ag.no_leaks(), ag.Device(0):
    for _ in range(2000):
        with ag.Stream() as stream:
            stream.synchronize()
print("ran 2000 batches")
