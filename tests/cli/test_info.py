from libraries import simulator
from programs import ACL_GUARD, execute, fake_runtime

from acl_guard import sim


def info(*words, **variables):
    done = execute(*ACL_GUARD, "info", *words, **variables)
    assert done.returncode == 0, done.stderr
    facts = {line[:13].strip(): line[13:] for line in done.stdout.splitlines()}
    return facts, done.stdout


def test_it_names_the_runtime_the_chip_and_its_limits():
    facts, _ = info("--sim", ACL_GUARD_RUNTIME=None, ACL_GUARD_SIM="chip=310P,streams=8")
    assert facts["runtime"] == f"{sim.library_path()} (simulated)"
    assert (facts["chip"], facts["devices"]) == ("Ascend310P3", "2")
    assert facts["limits"].startswith("8 streams, 1023 events")
    assert "dvpp_memory" in facts["kinds"]


def test_it_lists_what_an_old_runtime_lacks():
    _, text = info("--functions", ACL_GUARD_RUNTIME=simulator("old"))
    assert "  aclrtMalloc\n" in text
    assert "  aclrtCreateEventExWithFlag (not in this runtime)\n" in text


def test_it_says_why_a_function_is_left_out():
    assert "  acltdtDequeue (left out: a buffer changes owner" in info("--sim", "--functions")[1]


def test_a_runtime_that_tells_nothing_is_described_as_such(tmp_path):
    facts, _ = info(ACL_GUARD_RUNTIME=fake_runtime(tmp_path / "libascendcl.so"))
    assert (facts["chip"], facts["devices"]) == ("unknown", "none found")
    assert "simulated" not in facts["runtime"]


def test_a_runtime_that_is_not_there_is_an_error(tmp_path):
    done = execute(*ACL_GUARD, "info", ACL_GUARD_RUNTIME=tmp_path / "libascendcl.so")
    assert (done.returncode, done.stdout) == (2, "")
    assert "ACL_GUARD_RUNTIME=sim" in done.stderr
