"""The pytest plugin's options, its simulator, and what it says of a whole run."""

import pytest

import acl_guard as ag

NO_PYACL = "import pytest, sys\n"
ONE_LEAK = """
    def test_stream(device): acl.rt.create_stream()
    def test_event(device): acl.rt.create_event()
    def test_no_calls(): pass
"""


def test_it_loads_nothing_unless_asked(suite, pytester):
    pytester.makeconftest("")
    source = """
        def test_it(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("acl_guard")
            ours = {m for m in sys.modules if m.startswith(("acl", "_acl_guard.", "numpy"))}
            assert ours == {"acl_guard", "acl_guard.testing", "acl_guard.testing.plugin"}
            assert "libacl_guard" not in open("/proc/self/maps").read()

        @pytest.mark.acl_no_leaks
        def test_deselected(): pass
    """
    result = suite(source, "-k", "not deselected", "--strict-markers", flags=[], prelude=NO_PYACL)
    result.assert_outcomes(passed=1, deselected=1)
    assert "= acl-guard =" not in result.stdout.str()


def test_it_attaches_before_conftest_loads_a_runtime(suite, pytester):
    pytester.makeini("[pytest]\nacl_leaks = true")
    pytester.makeconftest(f"""
        import ctypes, pytest
        runtime = ctypes.CDLL({ag.sim.library_path()!r})
        create = runtime.aclrtCreateStream
        runtime.aclrtSetDevice(0)
        create(ctypes.byref(ctypes.c_void_p()))
    """)
    source = """
        import ctypes, acl_guard, conftest
        def test_leaks(): conftest.create(ctypes.byref(ctypes.c_void_p()))
        def test_nothing_was_missed(): assert acl_guard.snapshot().coverage.complete
    """
    assert suite(source, flags=[], prelude=NO_PYACL).problems.keys() == {"test_leaks"}


def test_a_marker_alone_attaches_late_and_says_so_without_failing(suite, monkeypatch):
    monkeypatch.setenv("ACL_GUARD_RUNTIME", "sim")
    source = """
        @pytest.mark.acl_no_leaks
        def test_careful(): acl.mdl.destroy_desc(acl.mdl.create_desc())

        @pytest.mark.acl_no_leaks
        def test_leaks(): acl.mdl.create_desc()
    """
    result = suite(source, "-Werror::RuntimeWarning", flags=[])
    assert result.problems.keys() == {"test_leaks"}
    result.stdout.fnmatch_lines(["note: ACL was loaded before acl_guard attached*"])


def test_a_run_that_saw_no_call_says_so_and_fails(suite):
    result = suite("def test_it(): pass")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["incomplete: no ACL call was seen in the whole run*"])
    assert suite(None, "--setup-only").ret == 0


def test_a_leaking_test_counts_as_failed_and_not_as_passed(suite):
    source = """
        @pytest.fixture(scope="module")
        def careless(): acl.mdl.create_desc()

        def test_leaks(): acl.mdl.create_desc()

        @pytest.mark.xfail
        def test_xpasses(): acl.mdl.create_desc()

        def test_careful(careless): pass
    """
    result = suite(source)
    result.assert_outcomes(passed=1, failed=2, errors=1)
    result.stdout.fnmatch_lines(["FAILED *::test_leaks - *leaks: *", "ERROR *::test_careful - *"])
    suite(None, "-x").assert_outcomes(failed=1)


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest has subtests from version 9")
def test_only_a_failed_subtest_excuses_the_rest_of_its_test(suite):
    source = """
        @pytest.mark.parametrize("stop", [pytest.skip, pytest.fail], ids=["skip", "fail"])
        def test_it(subtests, stop):
            with subtests.test():
                stop("not here")
            acl.mdl.create_desc()
    """
    problems = suite(source).problems
    assert problems["test_it[skip]"].startswith("leaks: 1 handle")
    assert "leaks:" not in problems["test_it[fail]"]


def test_xdist_adds_up_its_workers(suite):
    source = """
        @pytest.mark.acl_no_leaks
        def test_leaks(): acl.mdl.create_desc()

        @pytest.mark.acl_no_leaks
        def test_no_calls(): pass
    """
    result = suite(source, "-n2", flags=["--acl-sim"], plugins=["xdist"])
    assert result.problems.keys() == {"test_leaks"}
    result.stdout.fnmatch_lines(["*= acl-guard =*", "test_it.py::test_leaks: leaks: 1 handle *"])
    result.assert_outcomes(passed=1, failed=1)
    assert "no ACL call" not in result.stdout.str()
    assert suite(None, "-n1", "-k", "no_calls", plugins=["xdist"]).ret == 1


def test_suppressions_come_from_the_project_or_a_named_file(suite, pytester):
    pytester.makepyprojecttoml('[[tool.acl_guard.suppress]]\nkind = "stream"')
    result = suite(ONE_LEAK)
    assert result.problems.keys() == {"test_event"}
    result.stdout.fnmatch_lines(["1 suppressed"])
    pytester.makefile(".toml", known='[[suppress]]\nfunction = "test_*"')
    result = suite(None, "--acl-suppressions=known.toml")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["clean: no gate found a leak or misuse", "2 suppressed"])


@pytest.mark.parametrize(
    ("option", "settings", "message"),
    [
        ("-oacl_suppressions=missing.toml", "", "Cannot read suppressions from *missing.toml"),
        ("-q", "chip=Z80", "Z80"),
    ],
)
def test_bad_settings_are_usage_errors(suite, monkeypatch, option, settings, message):
    monkeypatch.setenv("ACL_GUARD_SIM", settings)
    result = suite(ONE_LEAK, option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"ERROR: acl_guard: *{message}*"])


def test_each_test_can_have_a_chip_of_its_own(suite):
    result = suite(
        """
        DEFAULTS = ag.sim.settings()

        @pytest.fixture(scope="module")
        def wider(): return ag.sim.settings()

        @pytest.mark.acl_sim(chip="310P", events=16)
        class TestSmall:
            @pytest.mark.acl_sim(events=4)
            def test_marker(self, device, wider):
                assert "310P" in device.limits.chip and device.limits.events == 4
                assert wider == DEFAULTS

            def test_leaves_the_device_open(self):
                acl.rt.set_device(0), acl.rt.set_device(0)

        def test_fixture(acl_sim, device):
            acl_sim.configure(memory="4MiB")
            with pytest.raises(MemoryError):
                ag.DeviceBuffer(8 << 20)

        @pytest.mark.acl_sim(chip="Z80")
        def test_bad_chip(device): pass

        def test_restored(device): assert ag.sim.settings() == DEFAULTS
        """
    )
    assert result.problems.keys() == {"test_bad_chip"}
    assert "Z80" in result.problems["test_bad_chip"]


def test_the_simulator_is_never_chosen_silently(suite):
    source = """
        @pytest.mark.acl_sim(chip="310P")
        def test_marker(device): pass
        def test_fixture(acl_sim): pass
    """
    result = suite(source, "-rs", flags=[], prelude=NO_PYACL)
    result.assert_outcomes(skipped=2)
    result.stdout.fnmatch_lines(["*run pytest with --acl-sim"])
