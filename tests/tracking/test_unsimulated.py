"""The rows that the simulator lacks, on a library that is made from the rows themselves."""

import sys
import textwrap
from collections import Counter

import pytest
from internals import FUNCTIONS, KIND_NAMES, ROWS, lib
from libraries import is_simulated
from programs import compile_c, fake_runtime, tracked, write

TABLE = {name: ROWS[number] for name, number in FUNCTIONS.items()}
MISSING = {name: row for name, row in TABLE.items() if not is_simulated(name)}
ACQUIRERS = [name for name, row in MISSING.items() if row.action == lib.AG_ACQUIRE]
LEFT_OUT = [name for name, row in TABLE.items() if row.action == lib.AG_UNLISTED]
PAIRS = [
    (acquirer, releaser)
    for acquirer in ACQUIRERS
    for releaser, row in TABLE.items()
    if (row.action, row.kind) == (lib.AG_RELEASE, TABLE[acquirer].kind)
]

START = """
import ctypes, itertools
ctypes.CDLL("libascendcl.so").aclrtSetDevice(0)
acl, numbers = ctypes.CDLL("libacl_dvpp.so"), itertools.count(64, 64)

def call(name, arguments):
    function = acl[name]
    function.restype = ctypes.c_uint64
    return function(*(ctypes.c_uint64(arguments.get(at, 0)) for at in range(1, 15)))

def acquire(name, out, given, size):
    handle = ctypes.c_uint64(0 if out else next(numbers))
    result = call(name, {out: ctypes.addressof(handle), given: handle.value, size: 64})
    return result or handle.value
"""


def definition(name):
    row = TABLE[name]
    body = "return 0;"
    if row.returns == lib.AG_RETURNS_HANDLE:
        body = "return (long)malloc(8);"
    elif row.out or row.out_id:
        body = f"*(int *)a{row.out or row.out_id} = ++count << 8; return 0;"
    return f"long {name}({', '.join(f'long a{at}' for at in range(1, 15))}) {{ {body} }}"


def acquiring(name):
    row = TABLE[name]
    return f"acquire({name!r}, {row.out or row.out_id}, {row.handle or row.stream}, {row.bytes})"


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    names = {*ACQUIRERS, *LEFT_OUT, *(releaser for _, releaser in PAIRS)}
    lines = ["#include <stdlib.h>", "static int count;", *map(definition, names)]
    compile_c(write(folder, "\n".join(lines), "libacl_dvpp.c"), "-shared", link=False)
    return fake_runtime(folder / "libascendcl.so")


@pytest.fixture
def run(tmp_path, runtime):
    def run(*lines):
        program = write(tmp_path, START + "\n".join(map(textwrap.dedent, lines)))
        done = tracked(tmp_path, sys.executable, program, options=(), ACL_GUARD_RUNTIME=runtime)
        assert "Traceback" not in done.stderr, done.stderr
        return done.report

    return run


def test_each_acquisition_is_a_leak_of_its_kind(run):
    leaks = run(*map(acquiring, ACQUIRERS))["leaks"]
    assert Counter((leak["function"], leak["kind"]) for leak in leaks) == {
        (name, KIND_NAMES[TABLE[name].kind]): 1 for name in ACQUIRERS
    }


def test_each_release_undoes_it(run):
    report = run(
        *(
            f"call({end!r}, {{{TABLE[end].handle or TABLE[end].stream}: {acquiring(start)}}})"
            for start, end in PAIRS
        )
    )
    assert report["verdict"] == "clean", report
    assert {start for start, _ in PAIRS} == set(ACQUIRERS)
    assert set(report["calls"]) >= {n for n, row in MISSING.items() if row.action == lib.AG_RELEASE}


def test_each_function_that_is_left_out_is_named(run):
    report = run(*(f"call({name!r}, {{}})" for name in LEFT_OUT))
    (gap,) = report["gaps"]
    assert report["verdict"] == "incomplete"
    assert f"through {', '.join(sorted(LEFT_OUT))}, which" in gap


def test_a_channel_is_not_released_with_its_description(run):
    source = f"""
        description = {acquiring("acldvppCreateChannelDesc")}
        call("acldvppCreateChannel", {{1: description}})
        call("acldvppDestroyChannelDesc", {{1: description}})
    """
    report = run(source)
    assert ([leak["kind"] for leak in report["leaks"]], report["findings"]) == (
        ["dvpp_channel"],
        [],
    )


def test_a_number_is_only_the_low_half_of_its_register(run):
    source = f"call('acltdtDestroyQueue', {{1: 0xBAD << 32 | {acquiring('acltdtCreateQueue')}}})"
    assert run(source)["verdict"] == "clean"
