"""The pytest plugin sees a leak of every kind of handle that the simulator has."""

from internals import KIND_ROWS
from libraries import is_simulated

KINDS = [kind.name for kind in KIND_ROWS[1:] if not kind.release or is_simulated(kind.release)]

EVERY_KIND = """
    import ctypes, mmap, struct
    runtime = ctypes.CDLL("libascendcl.so")
    OUT, ZEROS, FILE, HUGE = object(), ctypes.create_string_buffer(64), __file__.encode(), 1 << 21
    PAGE = mmap.mmap(-1, 4096)
    PHYSICAL, POOL = struct.pack("5iQ", 0, 0, 4, 0, 1, 0), struct.pack("4iQ32x", 0, 0, 0, 1, HUGE)
    kept = []

    def call(name, *values):
        out = ctypes.c_uint64()
        words = [ctypes.c_uint64(v) if isinstance(v, int) else v for v in values]
        runtime[name](*(ctypes.byref(out) if word is OUT else word for word in words))
        return out.value

    reserve = lambda: call("aclrtReserveMemAddress", OUT, HUGE, 0, 0, 0)
    physical = lambda: call("aclrtMallocPhysical", OUT, HUGE, PHYSICAL, 0)
    MAKERS = dict(
        counting_notify=lambda: call("aclrtCntNotifyCreate", OUT, 0),
        device_memory=lambda: acl.rt.malloc(8, 0),
        host_memory=lambda: acl.rt.malloc_host(8),
        stream=acl.rt.create_stream,
        event=acl.rt.create_event,
        context=lambda: acl.rt.create_context(0),
        registered_memory=lambda: call(
            "aclrtHostRegister", ctypes.addressof(ctypes.c_char.from_buffer(PAGE)), 4096, 0, OUT
        ),
        virtual_range=reserve,
        physical_memory=physical,
        mapping=lambda: call("aclrtMapMem", reserve(), HUGE, 0, physical(), 0),
        memory_pool=lambda: call("aclrtMemPoolCreate", OUT, POOL),
        notify=lambda: call("aclrtCreateNotify", OUT, 0),
        ipc_memory=lambda: call("aclrtIpcMemImportByKey", OUT, b"key", 0),
        subscription=lambda: call("aclrtSubscribeReport", 1, acl.rt.create_stream()[0]),
        graph=lambda: call("aclmdlRIBuildBegin", OUT, 0),
        binary=lambda: call("aclrtBinaryLoadFromFile", FILE, 0, OUT),
        label=lambda: call("aclrtCreateLabel", OUT),
        dvpp_memory=lambda: acl.media.dvpp_malloc(8),
        model=lambda: acl.mdl.load_from_file(__file__),
        model_config=lambda: call("aclmdlCreateConfigHandle"),
        op_attr=lambda: call("aclopCreateAttr"),
        model_desc=acl.mdl.create_desc,
        dataset=acl.mdl.create_dataset,
        data_buffer=lambda: acl.create_data_buffer(0, 0),
        tensor_desc=lambda: call("aclCreateTensorDesc", 0, 2, ZEROS, 0),
        tensor=lambda: call("aclCreateTensor", ZEROS, 1, 0, ZEROS, 0, 0, ZEROS, 1, 0),
        scalar=lambda: call("aclCreateScalar", ZEROS, 0),
        int_array=lambda: call("aclCreateIntArray", ZEROS, 8),
        tensor_list=lambda: call("aclCreateTensorList", ZEROS, 0),
        scalar_list=lambda: call("aclCreateScalarList", ZEROS, 0),
        owned=lambda: kept.append(ag.Owned(1, print)),
    )

    @pytest.mark.parametrize("kind", MAKERS)
    def test_leak(kind):
        if kind in ("counting_notify", "device_memory"):  # Only a 950 has the first.
            acl.rt.reset_device_force(0)
            ag.sim.configure(chip="950" if kind == "counting_notify" else "910B")
        acl.rt.set_device(0)
        MAKERS[kind]()

    def test_after():
        acl.rt.free(acl.rt.malloc(8, 0)[0])
"""


def test_the_gate_can_fail_for_every_kind_of_handle(suite):
    result = suite(EVERY_KIND)
    assert result.problems.keys() == {f"test_leak[{kind}]" for kind in KINDS}
    for kind in KINDS:
        assert f" {kind.replace('_', ' ')} " in result.problems[f"test_leak[{kind}]"]
    result.stdout.fnmatch_lines(
        [
            "*= acl-guard =*",
            "test_it.py::test_leak[[]mapping]: leaks: 3 handles (6.0 MiB) leaked at 3 call sites",
            f"... and {len(KINDS) - 10} more",
        ]
    )
