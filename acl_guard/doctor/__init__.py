"""Why a job hangs or died, from its ledgers, recordings, logs and traces."""

from acl_guard.doctor.model import Diagnosis, Evidence, Finding, Subject
from acl_guard.doctor.output import as_json, render

__all__ = ["Diagnosis", "Evidence", "Finding", "Subject", "as_json", "render"]
