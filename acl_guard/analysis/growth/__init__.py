"""Finds the sites that keep growing: since when, how fast, and how long is left.

One call adds growth to a verdict:

    studies = (growth.study(recording.history(path)) for path in recorder.paths)
    verdict = growth.add_to(verdict, studies, suppressions)

`acl_guard.report.growth.lines(verdict.growth)` is then the text for it.
"""

from acl_guard.analysis.growth.job import Doubt, add_to
from acl_guard.analysis.growth.process import Study, study
from acl_guard.analysis.leaks import Growth

__all__ = ["Doubt", "Growth", "Study", "add_to", "study"]
