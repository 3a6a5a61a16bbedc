"""Creating a stream fails with 207008: each batch makes one, and none is destroyed.

export ACL_GUARD_RUNTIME=sim ACL_GUARD_SIM=chip=310P
python examples/faults/streams.py
"""

import sys

import acl

acl.init()
acl.rt.set_device(0)
for batch in range(2000):
    stream, code = acl.rt.create_stream()
    if code:
        sys.exit(f"batch {batch}: aclrtCreateStream returned {code}")
    acl.rt.synchronize_stream(stream)
print("ran 2000 batches")
