"""Findings keep their lines late in a program's life."""

import sys

from programs import line_of, tracked, write


def test_a_double_release_is_named_after_a_thousand_other_releases(tmp_path):
    program = write(
        tmp_path,
        """
        import acl
        acl.rt.set_device(0)
        blocks = [acl.rt.malloc(64, 0)[0] for _ in range(1000)]
        for block in blocks * 2:
            acl.rt.free(block)
        """,
    )
    findings = tracked(tmp_path, sys.executable, program).report["findings"]
    assert [(found["code"], found["count"]) for found in findings] == [("double-release", 1000)]


def test_a_finalizer_that_runs_at_interpreter_exit_has_its_line(tmp_path):
    program = write(
        tmp_path,
        """
        import acl
        class Resource:
            def __init__(self):
                acl.rt.set_device(0)
                self.block, self.free = acl.rt.malloc(64, 0)[0], acl.rt.free
                acl.rt.reset_device(0)
            def __del__(self):
                self.free(self.block)  # too late
        resource = Resource()
        """,
    )
    (finding,) = tracked(tmp_path, sys.executable, program).report["findings"]
    assert finding["code"] == "release-after-reset"
    assert finding["stack"][0]["line"] == line_of(program, "too late")
