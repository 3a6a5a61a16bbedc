"""A program built with a sanitizer ends under `acl-guard run` as it does alone."""

from pathlib import Path

import pytest
from programs import compile_c, execute, tracked, write

from acl_guard import sim

PROGRAM = """
    #include <pthread.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <unistd.h>

    #ifdef OWN_OPTIONS
    const char *__asan_default_options(void) { return "exitcode=9"; }
    #endif

    int shared;
    void *race(void *unused) { shared++; return 0; }

    void *work(void *unused) {
        aclrtSetDevice(0);
        for (int round = 0; round < 200; round++) {
            void *memory, *stream;
            aclrtMalloc(&memory, 64L, 0), aclrtCreateStream(&stream);
            aclrtFree(memory), aclrtDestroyStream(stream);
        }
        aclrtResetDevice(0);
        return 0;
    }

    void on_threads(void *(*what)(void *)) {
        pthread_t threads[4];
        for (int at = 0; at < 4; at++) pthread_create(threads + at, 0, what, 0);
        for (int at = 0; at < 4; at++) pthread_join(threads[at], 0);
    }

    int main(int count, char **words) {
        aclrtSetDevice(0);
        on_threads(work);
        aclrtResetDevice(0);
        puts("ran"), fflush(stdout);
        if (!strcmp(words[1], "overflow")) ((volatile char *)malloc(1))[count] = 0;
        if (!strcmp(words[1], "race")) on_threads(race), _exit(0);
    }
"""
# GCC's sanitizers fail at start under the address randomisation of newer kernels.
FIXED_LAYOUT = ("setarch", "--addr-no-randomize")


@pytest.mark.parametrize(
    ("flags", "launcher", "mistake", "status"),
    [
        ("-fsanitize=address", (), "overflow", 1),
        ("-fsanitize=address -DOWN_OPTIONS", (), "overflow", 9),
        ("-fsanitize=address", ("env", "ASAN_OPTIONS=exitcode=8"), "overflow", 8),
        ("-fsanitize=thread", (), "race", 66),
    ],
)
def test_it_is_tracked_and_finds_only_its_own_mistakes(tmp_path, flags, launcher, mistake, status):
    program = compile_c(write(tmp_path, PROGRAM, "program.c"), *flags.split())
    command = [*FIXED_LAYOUT, *launcher, program]
    done = tracked(tmp_path, *command, "none")
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
    assert done.stderr.startswith("acl-guard: clean")
    assert done.report["calls"]["aclrtMalloc"] == 800

    alone = execute(*command, mistake, LD_LIBRARY_PATH=Path(sim.library_path()).parent)
    assert tracked(tmp_path, *command, mistake).returncode == alone.returncode == status
