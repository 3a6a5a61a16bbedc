"""Which calls are the program's, and which are CANN's own."""

import shutil
import sys

import pytest
from libraries import simulator
from programs import compile_c, tracked, write

LEAKER = "int step(void) { void *block; return aclrtMalloc(&block, 4096L, 0); }"


def install_cann(folder):
    """The simulator, laid out as the toolkit is and reached through its link."""
    libraries = folder / "cann" / "x86_64-linux" / "lib64"
    libraries.mkdir(parents=True)
    shutil.copy(simulator(), libraries)
    (folder / "cann" / "lib64").symlink_to(libraries)
    return folder / "cann" / "lib64" / "libascendcl.so"


def library_at(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    return compile_c(write(path.parent, source, f"{path.name}.c"), "-shared", link=False)


def verdict_with(folder, runtime, steps):
    source = f"""
        from ctypes import CDLL, RTLD_GLOBAL, byref, c_void_p
        CDLL("{runtime}", RTLD_GLOBAL).aclrtSetDevice(0)
        {steps}
    """
    program = write(folder, source)
    done = tracked(folder, sys.executable, program, options=(), ACL_GUARD_RUNTIME=runtime)
    assert "Traceback" not in done.stderr
    return done.report["verdict"]


@pytest.mark.parametrize(
    ("library", "verdict"),
    [
        ("app/libruntime_utils", "leaks"),
        ("app/libruntime", "leaks"),
        ("app/libllm_engine", "leaks"),
        ("app/libhccl_helpers", "leaks"),
        ("app/libascendcl_wrapper", "leaks"),
        ("app/libacl_mdl_implicit", "leaks"),
        ("cann-app/libge_tools", "leaks"),
        ("cann/lib64/libruntime_utils", "leaks"),
        ("cann/opp/vendors/libcust_opapi", "leaks"),
        ("cann/lib64/libllm_engine", "clean"),
        ("cann/opp/built-in/libopapi_math", "clean"),
        ("app/libge_common", "clean"),
    ],
)
def test_a_name_that_a_user_might_choose_is_canns_only_in_its_tree(tmp_path, library, verdict):
    runtime = install_cann(tmp_path)
    path = library_at(tmp_path / library, LEAKER)
    assert verdict_with(tmp_path, runtime, f"assert not CDLL('{path}').step()") == verdict


CALLBACKS = """
    enum { CREATED = 1, ENDING };
    void *block, *stream, *side, *graph, *child;
    void allocate(void *it, int state) { if (state == CREATED) aclrtMalloc(&block, 4096L, 0); }
    void end_side(void *it, int state) { if (it == stream) aclrtDestroyStream(side); }
    void end_child(void *unused) { aclmdlRIDestroy(child); }
    void use(void *it) { aclrtSynchronizeStream(it); }
    void leak(void) {
        aclrtRegStreamStateCallback("name", allocate, 0L);
        aclrtCreateStream(&stream), aclrtDestroyStream(stream);
    }
    void streams(void) {
        aclrtCreateStream(&stream), aclrtCreateStream(&side);
        aclrtRegStreamStateCallback("name", end_side, 0L);
        aclrtDestroyStream(stream);
    }
    void graphs(void) {
        aclmdlRIBuildBegin(&graph, 0), aclmdlRIBuildBegin(&child, 0);
        aclmdlRIDestroyRegisterCallback(graph, end_child, 0L);
        aclmdlRIDestroy(graph);
    }
    void uses(void) {
        aclrtRegStreamStateCallback("name", use, 0L);
        for (int turn = 0; turn < 20; turn++)
            aclrtCreateStream(&stream), aclrtDestroyStream(stream);
    }
    int main(void) {
        aclrtSetDevice(0);
        STEPS();
        return aclrtResetDevice(0);
    }
"""


@pytest.mark.parametrize("level", ["-O0", "-O2"], ids=["calls", "tail calls"])
@pytest.mark.parametrize(
    ("steps", "leaks"),
    [("leak", ["device_memory"]), ("streams", []), ("graphs", []), ("uses", [])],
)
def test_a_callback_inside_a_call_is_the_programs(tmp_path, steps, leaks, level):
    program = compile_c(write(tmp_path, CALLBACKS, "program.c"), level, f"-DSTEPS={steps}")
    report = tracked(tmp_path, program).report
    assert [leak["kind"] for leak in report["leaks"]] == leaks
    assert report["verdict"] == ("leaks" if leaks else "clean")


@pytest.mark.parametrize(
    ("helper", "verdict"),
    [("cann/lib64/libunlisted", "clean"), ("cann/python/acl", "leaks"), ("app/libmine", "leaks")],
)
def test_inside_a_call_any_library_of_the_tree_is_canns(tmp_path, helper, verdict):
    runtime = install_cann(tmp_path)
    unlisted = library_at(tmp_path / helper, LEAKER)
    listener = f"acl.aclrtRegStreamStateCallback(b'name', CDLL('{unlisted}').step, None)"
    steps = f"acl, stream = CDLL('{runtime}'), c_void_p(); {listener}"
    steps += "; acl.aclrtCreateStream(byref(stream)), acl.aclrtDestroyStream(stream)"
    assert verdict_with(tmp_path, runtime, steps) == verdict
