"""May this job start or resume here? `check` answers as `acl-guard preflight` does."""

from acl_guard.preflight.results import Check, Report, Verdict
from acl_guard.preflight.rounds import check

__all__ = ["Check", "Report", "Verdict", "check"]
