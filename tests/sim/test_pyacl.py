def test_a_program_in_the_style_of_the_vendors_samples(run):
    run("""
        import numpy as np
        assert acl.init() == rt.set_device(0) == 0
        context, ret = rt.create_context(0)
        assert rt.get_context() == (context, 0)
        stream, ret = rt.create_stream()
        data = np.arange(6, dtype=np.float32).tobytes()
        picture, ret = acl.media.dvpp_malloc(24)
        host, ret = rt.malloc_host(24)
        assert rt.memcpy(picture, 24, acl.util.bytes_to_ptr(data), 24, 1) == 0
        assert rt.memcpy_async(host, 24, picture, 24, 2, stream) == 0
        assert rt.stream_query(stream) == (1, 0)
        assert rt.synchronize_stream(stream) == 0
        assert acl.util.ptr_to_bytes(host, 24) == data
        assert acl.util.ptr_to_numpy(host, (2, 3), 11).tolist() == [[0, 1, 2], [3, 4, 5]]

        dataset, buffer = acl.mdl.create_dataset(), acl.create_data_buffer(picture, 24)
        assert acl.mdl.add_dataset_buffer(dataset, buffer) == (dataset, 0)
        assert acl.mdl.get_dataset_num_buffers(dataset) == 1
        found = acl.mdl.get_dataset_buffer(dataset, 0)
        assert acl.get_data_buffer_addr(found) == picture
        assert acl.get_data_buffer_size_v2(found) == 24

        assert acl.destroy_data_buffer(buffer) == acl.mdl.destroy_dataset(dataset) == 0
        assert acl.media.dvpp_free(picture) == rt.free_host(host) == rt.destroy_stream(stream) == 0
        assert rt.destroy_context(context) == rt.reset_device(0) == acl.finalize() == 0
        assert rt.malloc(8, 0) == (0, 107002)
    """)


def test_callbacks_run_on_the_subscribed_thread(run):
    run("""
        import threading
        seen, stop = [], threading.Event()
        def serve(arguments):
            while not arguments[0].is_set():
                rt.process_report(10)
        rt.set_device(0)
        stream, _ = rt.create_stream()
        thread, _ = acl.util.start_thread(serve, [stop])
        assert rt.subscribe_report(thread, stream) == 0
        note = lambda arguments: seen.append((arguments, threading.get_ident()))
        assert rt.launch_callback(note, [5], 1, stream) == 0
        assert rt.synchronize_stream(stream) == 0
        assert seen == [([5], thread)]
        stop.set()
        assert rt.unsubscribe_report(thread, stream) == acl.util.stop_thread(thread) == 0
    """)


def test_what_is_not_simulated_says_so(start):
    assert "acl.mdl.execute is not simulated" in start("acl.mdl.execute(1, 2, 3)").communicate()[1]


def test_the_default_stream_is_zero_and_not_none(start):
    errors = start("rt.synchronize_stream(None)").communicate()[1]
    assert "TypeError: args parse failed: aclrtSynchronizeStream takes an integer" in errors


def test_it_never_imports_acl_guard(run):
    assert run("rt.set_device(0); print('acl_guard' in sys.modules)") == "False"


def test_it_is_found_only_when_the_simulator_is_chosen(run):
    source = "from importlib.util import find_spec; print(find_spec('acl'))"
    for runtime in ("", "/usr/local/Ascend/cann/lib64/libacl_rt.so"):
        assert "_acl_guard" not in run(source, "", ACL_GUARD_RUNTIME=runtime, PYTHONPATH="")


def test_the_controls_see_what_it_did_before_they_were_imported(run, folder):
    source = "rt.set_device(0); from acl_guard import sim; print(sim.usage().devices)"
    for runtime in ("sim", folder / "split/libascendcl.so", folder / "old/libascendcl.so"):
        assert run(source, ACL_GUARD_RUNTIME=runtime) == "1"
