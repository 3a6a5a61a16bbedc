"""A long run outgrows none of the ledger's tables, and a table that does fill says so."""

import sys

import pytest
from programs import compile_c, fake_runtime, line_of, python, tracked, write

import acl_guard as ag

WANDER = """
    import acl_guard as ag

    def wander(path, then=lambda: ag.DeviceBuffer(64).close()):
        "Each `path` is a stack of its own."
        if path < 2:
            return then()
        if path % 2:
            return wander(path // 2, then)
        return wander(path // 2, then)
"""
CHURN = {
    "stacks": "wander(1 << 20 | step)",
    "functions": "exec(f'def made_{step}(): wander(1)\\nmade_{step}()')",
    "labels": "with ag.label(f'step {step}'): wander(1)",
}


def places(stack):
    return [(frame["function"], frame["line"]) for frame in stack]


@pytest.mark.parametrize("churn", CHURN)
def test_names_whose_handles_are_gone_take_no_room_from_others(tmp_path, churn):
    source = f"""{WANDER}
    import os, pathlib, acl
    with ag.Device(0):
        with ag.label("early"):
            acl.rt.malloc(1, 0)  # early leak
        freed, _ = acl.rt.malloc_host(8)  # acquired
        acl.rt.free_host(freed)
        with ag.keep("unused so far"):
            for step in range(70_000):
                {CHURN[churn]}
            acl.rt.malloc(4096, 0)
        with ag.no_leaks(), ag.Stream() as a, ag.Stream() as b:
            b.wait_stream(a)
        with ag.label("late"):
            acl.rt.malloc(2, 0)  # late leak
        acl.rt.free_host(freed)
        (names,) = pathlib.Path(os.environ["ACL_GUARD_DIR"]).glob(f"*-{{os.getpid()}}-*.names")
        print(names.stat().st_size, [g.site.held for g in ag.snapshot().groups if g.bytes == 4096])
    """
    program = write(tmp_path, source)
    done = tracked(tmp_path, sys.executable, program)
    size, held = done.stdout.split(" ", 1)
    assert int(size) < 3 << 20
    assert (held, done.report["gaps"]) == ("['unused so far']\n", [])
    assert {leak["label"]: places(leak["stack"]) for leak in done.report["leaks"]} == {
        when: [("<module>", line_of(program, f"{when} leak"))] for when in ("early", "late")
    }
    (finding,) = done.report["findings"]
    assert places(finding["sites"]["acquired"]) == [("<module>", line_of(program, "# acquired"))]


def test_labels_share_a_site_only_while_thousands_have_live_handles(tmp_path):
    source = """
        import acl_guard as ag

        def under(label):
            with ag.label(label):
                return ag.DeviceBuffer(64)

        with ag.Device(0):
            buffers = [under(f"held {step}") for step in range(30_000)]
            labels = {group.label for group in ag.snapshot().groups}
            assert len(labels) < 12_000 and "(other)" in labels
            for buffer in buffers:
                buffer.close()
            for step in range(20_000):
                under(f"brief {step}").close()
            with under("last"):
                assert [group.label for group in ag.snapshot().groups] == ["last"]
    """
    done = python(tmp_path, source)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_reader_never_takes_one_name_for_another(tmp_path):
    source = """
        import collections, os, sys, threading
        import acl_guard as ag

        def churn():
            window = collections.deque()
            with ag.Device(0):
                for size in range(1, 40_000):
                    with ag.label(str(size)):
                        exec(compile("window.append(ag.DeviceBuffer(size))", f"<{size}>", "exec"))
                    if len(window) > 50:
                        window.popleft().close()
                while window:
                    window.pop().close()

        sys.setswitchinterval(0.05)  # Long enough for a sweep in the middle of a reading.
        worker = threading.Thread(target=churn)
        worker.start()
        while worker.is_alive():
            for group in ag.snapshot().groups:
                assert (group.label, group.stack[0].file) == (str(group.bytes), f"<{group.bytes}>")
    """
    done = python(tmp_path, source)
    assert (done.returncode, done.stderr) == (0, "")


def test_without_room_for_names_nothing_is_called_a_leak_or_clean(tmp_path):
    source = """
        import resource
        import acl_guard as ag

        limits = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (64 << 20, limits[1]))  # The ledger takes a 32nd.
        ag.snapshot()
        resource.setrlimit(resource.RLIMIT_AS, limits)
        import acl
        acl.rt.set_device(0)
        try:
            with ag.no_leaks():
                for step in range(10_000):
                    with ag.keep(f"{step:0200}"):
                        acl.rt.malloc(64, 0)
        except ag.LeakError as error:
            print(len(error.leaks), error)
    """
    done = tracked(tmp_path, sys.executable, write(tmp_path, source))
    assert done.stdout.startswith("0 incomplete"), done.stderr
    assert done.report["verdict"] == "incomplete"
    assert "no room for more call sites" in done.report["gaps"][0]


def stack_at_depth(depth):
    def descend(left):
        return descend(left - 1) if left else ag.DeviceBuffer(64)

    with ag.label("deep"), descend(depth):
        return next(group.stack for group in ag.snapshot().groups if group.label == "deep")


def test_a_stack_is_whole_up_to_its_limit_and_then_loses_its_middle(device):
    stacks = [stack_at_depth(depth) for depth in range(400)]
    spare = 256 - len(stacks[0])
    assert [len(stack) for stack in stacks[: spare + 1]] == list(range(256 - spare, 257))
    for stack in stacks[spare + 1 :]:
        assert stack == (*stack[:192], ("", 0, "...", ""), *stacks[spare][-64:])
        assert stack[:100] == stacks[spare][:100]


@pytest.mark.parametrize(("depth", "cuts"), [(240, 0), (600, 1), (2000, 2)])
def test_so_is_a_native_stack(tmp_path, depth, cuts):
    source = f"""
        void *block;
        void descend(int left) {{ left ? descend(left - 1) : aclrtMalloc(&block, 64L, 0); }}
        int main(void) {{ aclrtSetDevice(0); descend({depth}); }}
    """
    program = compile_c(write(tmp_path, source, "deep.c"), "-g")
    (leak,) = tracked(tmp_path, program, options=("--sim", "--native")).report["leaks"]
    functions = [frame["function"] for frame in leak["stack"]]
    assert (functions.count("..."), "main" in functions) == (cuts, cuts < 2)
    assert cuts or functions.count("descend") == depth + 1


MISTAKES = f"""{WANDER}
    import acl

    def known():
        block, _ = acl.rt.malloc(8, 0)
        acl.rt.free(block), acl.rt.free(block)

    def new():
        block, _ = acl.rt.malloc(8, 0)
        acl.rt.free(block), acl.rt.free(block)

    acl.rt.set_device(0)
"""


def with_known_suppressed(folder, body):
    rule = '[[tool.acl_guard.suppress]]\nkind="double-release"\nfunction="known"\nreason="old"'
    write(folder, rule, "pyproject.toml")
    return tracked(folder, sys.executable, write(folder, MISTAKES + body))


@pytest.mark.parametrize(("callers", "gaps"), [(500, 0), (3000, 1)])
def test_a_suppressed_mistake_with_many_callers_pushes_out_no_other(tmp_path, callers, gaps):
    body = f"""
    for path in range(2 * {callers}):
        wander(1 << 13 | path, new if path == {callers} else known)
    """
    report = with_known_suppressed(tmp_path, body).report
    assert [found["stack"][0]["function"] for found in report["findings"]] == ["new"]
    assert len(report["gaps"]) == gaps


def test_lost_findings_fail_the_gate_that_lost_them_and_no_later_one(tmp_path):
    body = """
    try:
        with ag.no_leaks():
            for path in range(2100):
                wander(1 << 13 | path, known)
    except ag.LeakError as error:
        print(error)
    with ag.no_leaks():
        wander(1)
    print("passed")
    """
    done = with_known_suppressed(tmp_path, body)
    assert "more different findings" in done.stdout
    assert done.stdout.endswith("passed\n")
    assert done.report["verdict"] == "incomplete"


def test_one_mistake_under_many_gates_and_labels_loses_nothing(tmp_path):
    body = """
    for step in range(2200):
        with ag.label(f"step {step}"):
            try:
                with ag.no_leaks():
                    new()
                    raise KeyError  # The gate is not judged, which is quicker.
            except KeyError:
                pass
    """
    report = with_known_suppressed(tmp_path, body).report
    assert ([found["count"] for found in report["findings"]], report["gaps"]) == ([2200], [])


@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_only_the_binary_that_ran_gives_names(tmp_path, build_id, is_rebuilt):
    source = "void *p; void NAME(void) { aclrtMalloc(&p, 64L, 0); }\n"
    source += "int main(void) { aclrtSetDevice(0); NAME(); }"
    for name in ("guilty", "other"):
        flags = "-g", f"-DNAME={name}", f"-Wl,--build-id={build_id}"
        compile_c(write(tmp_path, source, f"{name}.c"), *flags)
    done = tracked(tmp_path, "sh", "-c", "./guilty" + "; cp other guilty" * is_rebuilt)
    function = done.report["leaks"][0]["stack"][0]["function"]
    assert function.startswith("+0x" if is_rebuilt else "guilty")
    assert ("guilty has changed" in done.stderr) == is_rebuilt


def test_retries_do_not_push_out_another_shortage(tmp_path):
    source = """
        from acl import rt
        rt.set_device(0)
        while not rt.create_stream()[1]:
            pass
        for _ in range(20):
            rt.malloc(1 << 50, 0)
    """
    done = tracked(tmp_path, sys.executable, write(tmp_path, source), ACL_GUARD_SIM="streams=8")
    assert {shortage["code"] for shortage in done.report["shortages"]} == {207008, 207001}


def test_too_many_threads_to_show_are_noted(tmp_path):
    source = """
        import threading, acl
        together = threading.Barrier(260)
        def work():
            acl.rt.set_device(0), together.wait(), acl.rt.reset_device(0)
        for _ in range(260):
            threading.Thread(target=work).start()
    """
    done = tracked(tmp_path, sys.executable, write(tmp_path, source))
    assert done.report["verdict"] == "clean"
    assert "more than 256 threads" in done.stderr


def test_a_device_past_the_table_is_a_gap(tmp_path):
    library = fake_runtime(tmp_path / "libascendcl.so", "-DDEVICE=64")
    source = f"import ctypes; ctypes.CDLL({str(library)!r}).aclrtSetDevice(64)"
    report = tracked(tmp_path, sys.executable, "-c", source, options=()).report
    assert report["verdict"] == "incomplete"
    assert "index above 63" in report["gaps"][0]


def test_the_smallest_thread_has_room_for_a_tracked_call(tmp_path):
    source = """
        import threading
        from acl import rt

        def work():
            rt.set_device(0), rt.free(rt.malloc(8, 0)[0]), rt.reset_device(0)

        threading.stack_size(32768)
        threading.Thread(target=work).start()
    """
    done = tracked(tmp_path, sys.executable, write(tmp_path, source), LC_ALL="C.UTF-8")
    assert (done.returncode, done.report["verdict"]) == (0, "clean"), done.stderr
