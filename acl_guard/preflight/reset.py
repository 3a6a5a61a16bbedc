"""Checks `reset.json`, in which the cluster tells a job how its faults are being handled."""

from collections.abc import Iterator
from typing import Any

from acl_guard.errors import InputError
from acl_guard.preflight import stamps
from acl_guard.preflight.cluster import RESET_KEY, ConfigMap
from acl_guard.preflight.documents import UnfinishedError, field
from acl_guard.preflight.results import Check, Observation, counted, weigh

NAME = "reset_config"

_MOVE = "Reschedule the job on other chips"
_WAIT = "Do not start until every rank has recovered"


def check_reset(found: ConfigMap) -> Check:
    """Check one job's state. Every rank counts, since none can train without the others."""
    try:
        state = found.json(RESET_KEY)
        ranks, restarts = field(state, "RankList", list), field(state, "RetryTime", int)
        facts = [*_job_facts(state), *filter(None, map(_rank_fact, ranks))]
        facts += stamps.code_warnings(RESET_KEY, state, found.data.get("checkCode"))
    except InputError as error:
        remedy = "It may be being written" if isinstance(error, UnfinishedError) else ""
        return Check(NAME, "unknown", f"cannot read {found.origin}: {error}", remedy)
    summary = f"{found.origin} shows {'every rank recovered' if ranks else 'no fault'}"
    return weigh(NAME, facts, f"{summary} ({counted(restarts, 'restart')} so far)")


def _job_facts(state: dict[str, Any]) -> Iterator[Observation]:
    if field(state, "GracefulExit", int):
        text = "GracefulExit is 1: the cluster has told all training processes to stop"
        yield Observation("blocked", text, "Let the job be rescheduled")
    if field(state, "FaultFlushing", bool):
        text = "FaultFlushing is true: faults are still being written"
        yield Observation("wait", text, "Start once it is false")
    yield from stamps.clock_warnings(RESET_KEY, state.get("UpdateTime"))


def _rank_fact(rank: Any) -> Observation | None:
    status, policy = field(rank, "Status", str), field(rank, "Policy", str)
    code = field(rank, "ErrorCodeHex", str)
    details = ", ".join(filter(None, [policy and f"policy {policy}", code and f"error {code}"]))
    text = f"rank {field(rank, 'RankId', int)} has status {status or 'none'}"
    text += f" ({details})" if details else ""
    if status == "failed" or policy == "isolate":
        return Observation("blocked", text, _MOVE)
    if status in ("unrecovered", "fault", ""):
        return Observation("wait", text, _WAIT)
    if status != "recovered":
        return Observation("unknown", text, "That status is not known, so ask the cluster's admin")
    return None
