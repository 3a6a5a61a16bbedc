"""Frameworks find CANN by asking dladdr where an ACL function is."""

import sys

import pytest
from programs import compile_c, python, tracked, write

from acl_guard import sim

FINDER = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <link.h>
    #include <stdio.h>
    int aclrtMalloc();

    int main(void) {
        Dl_info plain, extended;
        ElfW(Sym) *symbol;
        struct link_map *library;
        dladdr(aclrtMalloc, &plain);
        dladdr1(aclrtMalloc, &extended, (void **)&symbol, RTLD_DL_SYMENT);
        dladdr1(aclrtMalloc, &extended, (void **)&library, RTLD_DL_LINKMAP);
        printf("%s %s %d %d %s\\n", plain.dli_fname, plain.dli_sname,
               plain.dli_saddr == aclrtMalloc, symbol->st_size > 0, library->l_name);
        return fflush(stdout);
    }
"""
START = """
import ctypes
acl = ctypes.CDLL("{library}")
def gate():
    import acl_guard
    with acl_guard.no_leaks(): pass
"""
LOAD, ASK = "finder = ctypes.CDLL('./finder.so')", "finder.main()"


def expected():
    return f"{sim.library_path()} aclrtMalloc 1 1 {sim.library_path()}\n"


@pytest.mark.parametrize("flags", ["-O0", "-O2 -fno-plt -Wl,-z,now"])
def test_a_linked_program_under_run(tmp_path, flags):
    program = compile_c(write(tmp_path, FINDER, "finder.c"), *flags.split())
    assert tracked(tmp_path, program).stdout == expected()


@pytest.mark.parametrize(
    "steps",
    [("gate()", LOAD, ASK), (LOAD, "gate()", ASK), (LOAD, ASK, "gate()", ASK)],
    ids=["loaded later", "loaded first", "used first"],
)
@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_a_library_after_a_late_attach(tmp_path, steps, binding):
    compile_c(write(tmp_path, FINDER, "finder.c"), "-shared", f"-Wl,-z,{binding}")
    done = python(tmp_path, START.format(library=sim.library_path()) + "\n".join(steps))
    assert done.stdout == expected() * steps.count(ASK), done.stderr


def test_ctypes_gets_the_same_answer_from_a_dladdr_that_it_kept(tmp_path):
    source = START.format(library=sim.library_path()) + (
        "dladdr, answer = ctypes.CDLL(None).dladdr, (ctypes.c_char_p * 4)()\n"
        "gate()\n"
        "for function in acl.aclrtFree, ctypes.CDLL(None).getpid:\n"
        "    dladdr(function, answer)\n"
        "    print(answer[0].decode())\n"
    )
    for done in (python(tmp_path, source), tracked(tmp_path, sys.executable, "program.py")):
        runtime, libc = done.stdout.splitlines()
        assert runtime == sim.library_path()
        assert "/libc.so" in libc
