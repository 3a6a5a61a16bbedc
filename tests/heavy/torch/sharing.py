"""Guards beside torch_npu. Usage: sharing.py guards-first|torch-first"""

import importlib
import json
import sys
import warnings

import numpy as np

warnings.filterwarnings("ignore", "acl_guard: ACL was loaded before")
if sys.argv[1] == "guards-first":
    import acl_guard as ag

    device = ag.Device(0)
torch = importlib.import_module("torch")
source = torch.arange(256, dtype=torch.uint8).to("npu")
if sys.argv[1] == "torch-first":
    torch.npu.Event().record()  # It keeps the addresses that it has looked up.
    import acl_guard as ag

    device = ag.Device(0)

target, side = torch.empty_like(source), torch.npu.Stream()
with ag.no_leaks(), ag.Stream.from_handle(side) as theirs, ag.Stream() as ours:
    with torch.npu.stream(side):
        source.copy_(torch.full((256,), 7, dtype=torch.uint8).pin_memory(), non_blocking=True)
    ours.wait_stream(theirs)
    with (
        ag.DeviceBuffer.from_ptr(source.data_ptr(), 256, source) as before,
        ag.DeviceBuffer.from_ptr(target.data_ptr(), 256, target) as after,
        ag.DeviceBuffer(256) as between,
    ):
        between.copy_from(before, stream=ours)
        theirs.wait_stream(ours)
        after.copy_from(between, stream=theirs)
        assert (after.to_numpy(np.uint8, 256) == 7).all()
device.close()

calls_before = dict(ag.snapshot().coverage.calls)
torch.npu.Event().record()
large = torch.empty(30 << 20, dtype=torch.uint8, device="npu")
assert target.cpu().tolist() == [7] * 256
snapshot = ag.snapshot()
summary = {
    "new_calls": {n: c - calls_before.get(n, 0) for n, c in snapshot.coverage.calls.items()},
    "simulator_calls": dict(ag.sim.usage().calls),
    "bytes": [snapshot.devices[0].torch_allocated, snapshot.devices[0].torch_reserved],
    "torch_bytes": [torch.npu.memory_allocated(), torch.npu.memory_reserved()],
    "gaps": list(snapshot.coverage.gaps),
    "findings": [finding.message for finding in snapshot.findings],
}
print(json.dumps(summary))
