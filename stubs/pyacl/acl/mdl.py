"""Datasets, and models that load and unload but do not run."""

from acl._binding import HANDLE, SIZE, TEXT, UINT, Out, bind, refuse_others

load_from_file = bind("aclmdlLoadFromFile", TEXT, Out(UINT))
load_from_file_with_mem = bind(
    "aclmdlLoadFromFileWithMem", TEXT, Out(UINT), HANDLE, SIZE, HANDLE, SIZE
)
load_from_mem = bind("aclmdlLoadFromMem", HANDLE, SIZE, Out(UINT))
load_from_mem_with_mem = bind(
    "aclmdlLoadFromMemWithMem", HANDLE, SIZE, Out(UINT), HANDLE, SIZE, HANDLE, SIZE
)
unload = bind("aclmdlUnload", UINT)

create_desc = bind("aclmdlCreateDesc", result=HANDLE)
destroy_desc = bind("aclmdlDestroyDesc", HANDLE)

create_dataset = bind("aclmdlCreateDataset", result=HANDLE)
destroy_dataset = bind("aclmdlDestroyDataset", HANDLE)
get_dataset_num_buffers = bind("aclmdlGetDatasetNumBuffers", HANDLE, result=SIZE)
get_dataset_buffer = bind("aclmdlGetDatasetBuffer", HANDLE, SIZE, result=HANDLE)
_add_dataset_buffer = bind("aclmdlAddDatasetBuffer", HANDLE, HANDLE)


def add_dataset_buffer(dataset: int, data_buffer: int, /) -> tuple[int, int]:
    """Append a data buffer, and give the dataset back beside `ret`."""
    return dataset, _add_dataset_buffer(dataset, data_buffer)


__getattr__ = refuse_others(__name__)
