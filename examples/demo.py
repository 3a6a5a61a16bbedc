"""A pipeline over three streams on the simulator, and then the same with a leak planted in it."""

import os

import numpy as np

import acl_guard as ag

os.environ["ACL_GUARD_RUNTIME"] = "sim"
BATCHES = np.arange(8 * 1024, dtype=np.float32).reshape(8, 1024)


def pipeline(batches, after_batch=None):
    """Upload, copy on the device and download each batch, with the three stages overlapping."""
    row = batches[0].nbytes
    with (
        ag.Stream() as upload,
        ag.Stream() as compute,
        ag.Stream() as download,
        ag.HostBuffer(batches.nbytes) as staging,
        ag.HostBuffer(batches.nbytes) as results,
        ag.DeviceBuffer(batches.nbytes) as inputs,
        ag.DeviceBuffer(batches.nbytes) as outputs,
    ):
        staging.copy_from(batches)
        for start in range(0, batches.nbytes, row):
            part = slice(start, start + row)
            inputs[part].copy_from(staging[part], stream=upload)
            compute.wait_stream(upload)
            outputs[part].copy_from(inputs[part], stream=compute)  # A kernel would go here.
            download.wait_stream(compute)
            outputs[part].copy_to(results[part], stream=download)
            if after_batch:
                after_batch()
        return results.to_numpy(batches.dtype, batches.shape)  # Waits for the downloads.


def main():
    with ag.Device(0) as device:
        with ag.no_leaks():
            np.testing.assert_array_equal(pipeline(BATCHES), BATCHES)
        print(f"{len(BATCHES)} batches went through three streams of a simulated", end=" ")
        print(f"{device.limits.chip}: the data is right and nothing leaked.")

        print("\nNow with a scratch buffer for each batch that is never closed:\n")
        scratch = []

        def leak():
            scratch.append(ag.DeviceBuffer(1 << 20))

        try:
            with ag.no_leaks():
                pipeline(BATCHES, after_batch=leak)
        except ag.LeakError as error:
            print(f"LeakError: {error}")
        else:
            raise SystemExit("The planted leak was not found.")
        for buffer in scratch:
            buffer.close()


if __name__ == "__main__":
    main()
