"""The ledgers that each build writes are read by the installed reader."""

import pytest

pytestmark = pytest.mark.timeout(300)


def test_the_simulator_by_itself(build):
    assert not build.run("simulator", 2000, preloaded=False)["processes"]


@pytest.mark.parametrize("native_stacks", ["0", "1"])
def test_every_call_of_busy_threads_is_counted(build, native_stacks):
    report = build.run("churn", ACL_GUARD_NATIVE=native_stacks)
    assert (report["findings"], report["gaps"]) == ([], [])
    assert (report["calls"]["aclrtMalloc"], report["calls"]["aclrtFree"]) == (32_004, 32_000)
    (leak,) = report["leaks"]
    assert (leak["count"], leak["bytes"], leak["reclaimed"]) == (4, 4000, True)
    assert leak["stack"][0]["library"].endswith("/churn")


def test_a_token_that_is_being_closed_never_reaches_the_runtime(build):
    report = build.run("tokens")
    assert (report["findings"], report["leaks"], report["gaps"]) == ([], [], [])
    assert report["calls"]["aclrtFree"] == 1004


def test_racing_resets_reclaim_each_handle_once(build):
    report = build.run("resets", ACL_GUARD_SIM="devices=3")
    assert (report["findings"], report["gaps"]) == ([], [])
    found = {leak["device"]: (leak["kind"], leak["count"]) for leak in report["leaks"]}
    assert found == {0: ("stream", 300), 1: ("stream", 300), 2: ("stream", 600)}


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("threads", "clean"),
        ("names", "clean"),
        ("slots", "clean"),
        ("shortages", "clean"),
        ("findings", "misuse"),
        ("file", "incomplete"),
    ],
)
def test_a_full_table_harms_nothing(build, table, expected):
    assert build.run("overflow", table)["verdict"] == expected


def test_forked_children_leave_the_ledger_alone(build):
    # A sanitizer's own locks, and the emulator's, are not safe to fork under. See ../stress.
    assert build.run("forks", 0, 8)["verdict"] == "clean"


def test_dladdr_names_the_runtime_for_a_function_that_is_tracked(build):
    assert build.run("paths")["calls"]["aclrtMalloc"] == 1
