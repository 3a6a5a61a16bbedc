SOURCE = """
    kept = []

    def tensor(nbytes=64):
        return torch.empty(nbytes, dtype=torch.uint8, device="npu")

    @pytest.fixture(scope="module")
    def weights(): return tensor(8 << 20)

    @pytest.fixture(scope="module")
    def late(): return tensor()

    @pytest.fixture(scope="module")
    def careless(): kept.append(tensor(11))

    @pytest.fixture
    def batch(): return tensor()

    def test_first_user(weights, careless, batch): tensor()
    def test_late_fixture(request, batch): request.getfixturevalue("late")
    def test_keeps_a_tensor(weights): kept.append(tensor(22))
    def test_keeps_an_event(): kept.append(torch.npu.Event())

    def test_fails(weights):
        local = tensor()
        assert 1 == 2

    def test_own_gate():
        with ag.no_leaks():
            kept.append(tensor(33))

    def test_cache():
        with ag.keep("cache"):
            kept.append(tensor())

    class TestSelf:
        def setup_method(self): self.batch = tensor()
        def test_self(self): pass

    @pytest.mark.parametrize("cache", ["cold", "warm"])
    @pytest.mark.acl_limit(device_memory="32 MiB")
    def test_over(weights, cache): tensor(40 << 20)

    @pytest.mark.acl_limit(device_memory="32 MiB")
    def test_within(weights): tensor(28 << 20)

    def test_steady():
        ag.testing.assert_steady(tensor)
        growing = []
        with pytest.raises(ag.LeakError, match="growth"):
            ag.testing.assert_steady(ag.keep("cache")(lambda: growing.append(tensor())))

    def test_last(): pass
"""


def test_the_plugin_sees_torch_with_no_launcher(suite, pytester):
    pytester.makeconftest("import torch, torch_npu")
    result = suite(SOURCE, prelude="import pytest, torch\nimport acl_guard as ag\n")
    failing = ["keeps_a_tensor", "keeps_an_event", "fails", "own_gate", "over[cold]", "over[warm]"]
    assert result.problems.keys() == {f"test_{name}" for name in [*failing, "last"]}
    result.assert_outcomes(passed=7, failed=6, errors=1)
    assert result.problems["test_keeps_a_tensor"].startswith("leaks: 1 handle (22 B)")
    assert result.problems["test_last"].startswith(
        "module fixture careless of test_it.py: leaks: 1 handle (11 B)"
    )
    assert "weights" not in result.problems["test_last"]
