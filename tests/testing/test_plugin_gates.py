"""Who the pytest plugin fails, and for what."""

import pytest


def test_a_test_answers_for_its_body_and_its_own_fixtures(suite):
    result = suite(
        """
        @pytest.fixture
        def careful(device):
            with ag.HostBuffer(8) as host:
                yield host.array()

        @pytest.fixture
        def careless(device):
            return acl.rt.create_stream()

        def test_leaves_a_keep_block_open():
            def steps():
                with ag.keep("a cache"):
                    yield
            ag.unfinished = steps()
            next(ag.unfinished)

        def test_body(device):
            acl.rt.malloc(8, 0)
            acl.rt.malloc(4096, 0)  # The largest.

        def test_fixture(careless): pass
        def test_careful(careful): pass

        def test_finalizer(request, device):
            request.addfinalizer(ag.Stream().close)

        def test_misuse(device):
            pointer, _ = acl.rt.malloc(8, 0)
            acl.rt.free(pointer), acl.rt.free(pointer)

        class TestKeepsAView:
            def test_on_self(self, careful):
                self.view = careful

        @pytest.mark.acl_allow_leaks(reason="on purpose")
        class TestExcused:
            def test_excused(self, careless): pass

            @pytest.mark.acl_no_leaks
            def test_closer_marker(self, careless): pass

        def test_excused_late(request, careless):
            request.applymarker(pytest.mark.acl_allow_leaks(reason="on purpose"))

        @pytest.mark.acl_allow_leaks
        def test_no_reason(): pass
        """
    )
    failing = {"body", "fixture", "misuse", "closer_marker", "no_reason"}
    assert result.problems.keys() == {f"test_{name}" for name in failing}
    assert result.ret == 1
    lines = result.problems["test_body"].splitlines()
    assert lines[0] == "leaks: 2 handles (4.0 KiB) leaked at 2 call sites"
    assert lines[5].strip() == "acl.rt.malloc(4096, 0)  # The largest."
    assert "return acl.rt.create_stream()" in result.problems["test_fixture"]
    assert result.problems["test_misuse"].startswith("misuse: double-release")
    assert "needs a reason" in result.problems["test_no_reason"]


WIDER_FIXTURES = """
    import contextlib
    from concurrent.futures import ThreadPoolExecutor

    def allocate(size):
        return acl.rt.malloc(size, 0)[0]

    @pytest.fixture(scope="session", autouse=True)
    def npu():
        with ag.Device(0), contextlib.ExitStack() as stack:
            yield stack

    @pytest.fixture(scope="module")
    def worker():
        with ThreadPoolExecutor(1, initializer=acl.rt.set_device, initargs=[0]) as pool:
            yield lambda size: pool.submit(allocate, size).result()

    @pytest.fixture(scope="module")
    def careful(worker):
        with ag.HostBuffer(8) as host, ag.Owned(worker(8), acl.rt.free), ag.keep("not the tests"):
            yield host.array()

    @pytest.fixture(scope="module")
    def careless(worker, npu):
        npu.callback(acl.rt.free, worker(100))
        yield
        allocate(11)

    @pytest.fixture(scope="module")
    def late():
        with ag.Stream():
            yield

    @pytest.fixture(scope="module", params=["good", "bad", "last"])
    def varied(request):
        if request.param == "bad":
            allocate(33)

    def test_first(careful, careless): pass
    def test_late(request): request.getfixturevalue("late")
    def test_varied(varied): pass
    def test_thread(worker, careful): worker(22)
    def test_hands_over(npu): npu.enter_context(ag.DeviceBuffer(44))
"""


@pytest.mark.parametrize("order", ["pass", "items.reverse()"])
def test_a_wider_fixture_answers_for_itself_in_any_order(suite, pytester, order):
    pytester.makeconftest(f"def pytest_collection_modifyitems(items): {order}")
    result = suite(WIDER_FIXTURES)
    result.stdout.fnmatch_lines(
        [
            "*= acl-guard =*",
            "module fixture careless of test_it.py: leaks: 2 handles (111 B) *",
            "test_it.py::test_hands_over: leaks: 1 handle (44 B) *",
            "module fixture varied[[]bad] of test_it.py: leaks: 1 handle (33 B) *",
            "test_it.py::test_thread: leaks: 1 handle (22 B) *",
            "*- generated xml file*",
        ],
        consecutive=True,
    )
    assert result.parseoutcomes()["passed"] == 5


def test_a_view_on_an_earlier_tests_self_does_not_blame_the_fixture(suite):
    result = suite(
        """
        @pytest.fixture(scope="class")
        def view():
            with ag.Device(0), ag.HostBuffer(8) as host:
                yield host.array()

        class TestViews:
            def test_keeps_it(self, view): self.view = view
            def test_last(self, view): pass
        """
    )
    result.assert_outcomes(passed=2)


def test_a_hook_that_saves_evidence_of_failures_goes_on_working(suite, pytester):
    pytester.makeconftest("""
        import pytest

        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport(item):
            report = yield
            if report.failed:
                item.funcargs["tmp_path"].joinpath("evidence").touch()
                if "recwarn" in item.funcargs:
                    item.funcargs["recwarn"].clear()
            return report
    """)
    suite("def test_it(tmp_path, recwarn): acl.mdl.create_desc()").assert_outcomes(failed=1)


def test_xfail_does_not_hide_a_fixtures_leak(suite):
    result = suite(
        """
        @pytest.fixture(scope="module")
        def careless(): acl.mdl.create_desc()

        @pytest.mark.xfail
        def test_last(careless): assert False
        """
    )
    assert result.ret == 1
    assert result.problems["test_last"].startswith("module fixture careless of test_it.py: leaks")


def test_a_failed_test_keeps_its_own_error_and_blames_no_other(suite):
    result = suite(
        """
        import gc

        @pytest.fixture(scope="module", autouse=True)
        def view():
            with ag.Device(0), ag.HostBuffer(8) as host:
                yield host.array()

        @pytest.fixture
        def broken():
            yield acl.rt.create_stream()
            raise KeyError("in teardown")

        def test_fails():
            stream = ag.Stream()
            assert 1 == 2

        def test_next(): gc.collect()

        def test_skips():
            stream = ag.Stream()
            pytest.skip()

        def test_teardown(broken): gc.collect()
        def test_last_fails(view): assert 1 == 2
        """,
        "-Werror",
        "-Wignore::pytest.PytestAssertRewriteWarning",
    )
    assert result.problems.keys() == {"test_fails", "test_teardown", "test_last_fails"}
    result.assert_outcomes(passed=2, failed=2, errors=1, skipped=1)
    assert "leaks:" not in result.stdout.str()


def test_a_marker_gates_one_test_and_its_fixtures(suite):
    result = suite(
        """
        @pytest.fixture(scope="class")
        def used(): acl.mdl.create_desc()

        @pytest.fixture(scope="class")
        def unused(): acl.mdl.create_desc()

        class TestOne:
            def test_not_marked(self, unused, used): acl.mdl.create_dataset()

            @pytest.mark.acl_no_leaks
            def test_marked(self): acl.mdl.create_dataset()

            @pytest.mark.acl_no_leaks
            def test_last(self, used): pass
        """,
        flags=["--acl-sim"],
    )
    assert result.problems.keys() == {"test_marked", "test_last"}
    assert "fixture used of" in result.problems["test_last"]
    assert "unused" not in result.problems["test_last"]


def test_unittest_classes(suite):
    result = suite(
        """
        import unittest

        class Case(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                cls.addClassCleanup(ag.Device(0).close)
                cls.stream = ag.Stream()

            @classmethod
            def tearDownClass(cls): cls.stream.close()

            def setUp(self): self.host = ag.HostBuffer(8)
            def tearDown(self): self.host.close()
            def test_fails(self): self.assertIsNone(acl.rt.create_event())
            def test_leaks(self): acl.rt.create_event()
            def test_careful(self): self.view = self.host.array()
        """
    )
    assert result.problems.keys() == {"test_fails", "test_leaks"}
    result.assert_outcomes(passed=1, failed=2)


def test_asyncio_tests_and_fixtures(suite):
    result = suite(
        """
        import asyncio, pytest_asyncio
        pytestmark = pytest.mark.asyncio(loop_scope="module")

        @pytest_asyncio.fixture(scope="module", loop_scope="module")
        async def server():
            async def serve():
                with ag.Device(0):
                    await wake.wait()
                    with ag.Stream():
                        await stop.wait()

            wake, stop = asyncio.Event(), asyncio.Event()
            task = asyncio.create_task(serve())
            yield wake
            stop.set()
            await task

        async def test_wakes_the_server(server):
            server.set()
            while not ag.sim.usage().stream:
                await asyncio.sleep(0)

        async def test_leaks_in_a_task(server, device):
            async def work(): acl.rt.create_event()
            await asyncio.create_task(work())

        async def test_careful(device):
            with ag.Stream() as stream:
                await stream.done()
        """,
        plugins=["asyncio"],
    )
    assert result.problems.keys() == {"test_leaks_in_a_task"}
    result.assert_outcomes(passed=2, failed=1)


def test_limits_bound_the_tests_own_peak(suite):
    result = suite(
        """
        pytestmark = pytest.mark.acl_limit(device_memory="1 KiB", streams=1)

        @pytest.fixture(scope="module")
        def weights():
            with ag.Device(0), ag.DeviceBuffer(1 << 20), ag.Stream():
                yield

        def test_late_fixture(request, device):
            with ag.Stream():
                request.getfixturevalue("weights")

        def test_at_the_limit(weights, device):
            for _ in range(3):
                with ag.DeviceBuffer(1024), ag.Stream(): pass

        def test_over(device):
            with ag.DeviceBuffer(1025), ag.Stream(), ag.Stream(): pass

        @pytest.mark.acl_limit(streams=2, events=0)
        def test_closer_marker(device):
            with ag.Stream(), ag.Stream(), ag.Event(): pass

        @pytest.mark.acl_limit(stream=1)
        def test_bad_name(device): pass

        @pytest.mark.acl_limit(host_memory="lots")
        def test_bad_size(device): pass

        def test_a_leak_is_not_gated(device): acl.rt.create_stream()
        """,
        flags=["--acl-sim"],
    )
    assert "The keywords are device_memory, host_memory, streams" in result.problems.pop(
        "test_bad_name"
    )
    assert "'lots' is not a size" in result.problems.pop("test_bad_size")
    assert result.problems == {
        "test_over": "limit: device_memory peaked at 1.0 KiB (1,025 B), over the limit of "
        "1.0 KiB (1,024 B); streams peaked at 2, over the limit of 1",
        "test_closer_marker": "limit: events peaked at 1, over the limit of 0",
    }
