"""Uses torch_npu's memory, streams and events, which need no operator. `--leak` leaks beside it."""

import os
import sys

import acl
import torch
import torch_npu

torch_npu.npu.set_device(int(os.environ.get("LOCAL_RANK", "0")))
data = torch.arange(1000, dtype=torch.int32)
side = torch.npu.Stream()
with torch.npu.stream(side):
    batch = data.pin_memory().to("npu", non_blocking=True)
    arrived = side.record_event()
torch.npu.current_stream().wait_event(arrived)
assert batch.cpu().tolist() == data.tolist()
weights = torch.empty(24 << 20, dtype=torch.uint8, device="npu")  # Still there at exit.

try:
    torch.empty(1 << 40, dtype=torch.uint8, device="npu")
except torch.OutOfMemoryError:
    torch.npu.empty_cache()

if "--leak" in sys.argv:
    acl.rt.malloc(1000 * (1 + int(os.environ["RANK"])), 0)  # the leak
