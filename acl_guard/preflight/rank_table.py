"""Checks that a job's rank table is finished, consistent and meant for this process."""

import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from acl_guard.errors import InputError
from acl_guard.preflight import delivery, environment, schemas
from acl_guard.preflight.cluster import (
    TABLE_KEY,
    Cluster,
    ConfigMap,
    Job,
    Pod,
    read,
    why_unreadable,
)
from acl_guard.preflight.documents import (
    Files,
    MalformedError,
    UnfinishedError,
    field,
    name_of,
    show,
)
from acl_guard.preflight.results import Check, Observation, counted, some, weigh
from acl_guard.preflight.rows import InvalidTableError
from acl_guard.preflight.schemas import Table

NAME = "rank_table"

_REWRITE = "Correct the table, or have it generated again"


@dataclass(frozen=True, slots=True)
class _Reading:
    """A usable table, or what stands in the way."""

    origin: str
    table: Table | None = None
    obstacle: Observation | None = None
    undelivered: bool = False
    """It is missing or unfinished, which the rest of the cluster may explain."""


def check_own_table(
    path: Path, files: Files, cluster: Cluster, job: Job, addresses: dict[int, str]
) -> Check:
    """Check the table that the job will read. `cluster` explains one that has not arrived."""
    try:
        source = read(path, files, TABLE_KEY)
    except (InputError, OSError) as error:
        own = _failed(name_of(path), error)
    else:
        own = _read_source(path, source, job)
        cluster = Cluster(cluster.config_maps, cluster.pods + source.pods)
    rings = _rings(cluster, job)
    published = _read_map(rings[0]) if len(rings) == 1 else None
    if own.table:
        facts = list(environment.disagreements(own.table, addresses))
        # The map in a job's manifest is only where the table starts from.
        is_manifest = {pod.is_template for pod in delivery.job_pods(cluster, job)} == {True}
        if published and (published.table or not is_manifest):
            facts += _differences(own, published)
        return weigh(NAME, facts, _summary(own.origin, own.table), own.table.warnings)
    job = rings[0].job if len(rings) == 1 else job
    return _explain(own, published, cluster, job, rings, path)


def _differences(own: _Reading, published: _Reading) -> Iterator[Observation]:
    if _layout(own.table) != _layout(published.table):
        text = f"{own.origin} differs from {published.origin}, so one of them is out of date"
        text += f": {published.obstacle.text}" if published.obstacle else ""
        yield Observation("wait", text, "A mount follows its ConfigMap in a minute")


def check_published_tables(
    cluster: Cluster, job: Job, addresses: dict[int, str]
) -> Iterator[Check]:
    """Check the tables in `--cluster`, or failing that the pods that wait for one."""
    rings = _rings(cluster, job)
    by_job: dict[str, list[Pod]] = {}
    for pod in delivery.job_pods(cluster, job):
        by_job.setdefault(pod.job.name, []).append(pod)
    controllers = delivery.controllers(cluster)
    for ring in rings:
        own = by_job.get(ring.job.name, []) if len(rings) > 1 else cluster.pods
        nearby = Cluster(pods=own + controllers)
        reading = _read_map(ring)
        if not reading.table:
            yield _explain(reading, None, nearby, ring.job, [ring], None)
            continue
        facts = list(delivery.mount_faults(delivery.job_pods(nearby, ring.job), [ring], None))
        if len(rings) == 1:
            facts += environment.disagreements(reading.table, addresses)
        check = weigh(NAME, facts, _summary(ring.origin, reading.table), reading.table.warnings)
        hint = "If a pod lacks the file, check its mount" if ring.name else ""
        yield dataclasses.replace(check, remedy=check.remedy or hint)
    if not rings:
        yield from _check_pods(cluster, job)


def _check_pods(cluster: Cluster, job: Job) -> Iterator[Check]:
    if stopped := delivery.stopped_controller(cluster):
        yield Check("pods", stopped.verdict, stopped.text, stopped.remedy)
    elif pods := [pod for pod in delivery.job_pods(cluster, job) if not pod.is_template]:
        mounting = [pod for pod in pods if delivery.mounts_table(pod)]
        faults = list(delivery.mount_faults(mounting, [], None))
        if not all(pod.annotated for pod in pods):
            faults.append(delivery.why_unfilled(pods))
        check = weigh(
            "pods", faults, f"pod {some([p.name for p in pods])} has the device annotation"
        )
        hint = f"If the rank table stays initializing, {delivery.CONTROLLER_REMEDY}"
        yield dataclasses.replace(check, remedy=check.remedy or hint)


def _rings(cluster: Cluster, job: Job) -> list[ConfigMap]:
    """The maps with a table for the job. ClusterD's copy counts only if the original is absent."""
    maps = cluster.holding(TABLE_KEY, job)
    originals = {found.job for found in maps if not _is_copy(found)}
    return [found for found in maps if not _is_copy(found) or found.job not in originals]


def _is_copy(found: ConfigMap) -> bool:
    return found.name.startswith("job-summary-")


def _read_source(path: Path, source: Cluster, job: Job) -> _Reading:
    maps = _rings(source, job)
    if len(maps) == 1:
        return _read_map(maps[0])
    if path.is_dir():
        return _failed(str(path / TABLE_KEY), FileNotFoundError())
    origin = name_of(path)
    if maps:
        text = f"{origin} holds {len(maps)} rank tables"
        return _Reading(origin, obstacle=Observation("unknown", text, "Choose one with --job"))
    obstacle = Observation("unknown", f"{origin} holds no rank table", "Give the job's hccl.json")
    return _Reading(origin, obstacle=obstacle, undelivered=bool(source.pods))


def _read_map(found: ConfigMap) -> _Reading:
    try:
        document = found.json(TABLE_KEY)
        status = field(document, "status", str)
        if status == "initializing":
            obstacle = Observation("wait", f"{found.origin} is still initializing")
            return _Reading(found.origin, obstacle=obstacle, undelivered=True)
        finished = ("completed", "complete") if _is_copy(found) else ("completed",)
        if status not in finished and (status or document.get("version") != "2.0"):
            found_status = show(status) if status else "missing"
            raise InvalidTableError(f"status is {found_status}, but must be 'completed'")
        hccs = os.environ.get("HCCL_INTER_HCCS_DISABLE", "").upper() != "TRUE"
        return _Reading(found.origin, schemas.validate(document, hccs))
    except (InputError, InvalidTableError) as error:
        return _failed(found.origin, error)


def _failed(origin: str, error: InputError | InvalidTableError | OSError) -> _Reading:
    if isinstance(error, FileNotFoundError):
        obstacle = Observation("unknown", f"{origin} is missing")
        return _Reading(origin, obstacle=obstacle, undelivered=True)
    if isinstance(error, UnfinishedError):
        text = f"{origin} is still being written: {error}"
        obstacle = Observation("wait", text, "If this lasts, have the table generated again")
    elif isinstance(error, InvalidTableError | MalformedError):
        obstacle = Observation("blocked", f"{origin} is invalid: {error}", _REWRITE)
    else:
        text = f"cannot read {origin}: {why_unreadable(error)}"
        obstacle = Observation("unknown", text, "Check that this is the job's hccl.json")
    return _Reading(origin, obstacle=obstacle)


def _explain(
    reading: _Reading,
    published: _Reading | None,
    cluster: Cluster,
    job: Job,
    rings: list[ConfigMap],
    path: Path | None,
) -> Check:
    """Follow the vendor's order: the controller's pod, the mount, the plugin, the controller."""
    obstacle = reading.obstacle
    assert obstacle
    if not reading.undelivered:
        return Check(NAME, obstacle.verdict, obstacle.text, obstacle.remedy)
    pods = delivery.suspects(cluster, job)
    causes = list(delivery.mount_faults(pods, rings, path))
    blamed = any(cause.verdict == "blocked" for cause in causes)
    if stopped := delivery.stopped_controller(cluster):
        causes.insert(0, stopped)
    elif published and published.table:
        text = f"the mount is at fault: {published.origin} is completed"
        if obstacle.verdict == "wait":
            remedy = f"Kubernetes takes a minute to update a mount. {delivery.MOUNT_REMEDY}"
            causes.append(Observation("wait", text, remedy))
        else:
            causes.append(Observation("blocked", text, delivery.MOUNT_REMEDY))
    elif published and published.obstacle and not published.undelivered:
        causes.append(published.obstacle)
    elif pods or published or obstacle.verdict == "wait":
        causes.append(delivery.why_unfilled(pods))
    else:
        remedy = (
            "Check the path. To find the cause, give the job's ConfigMap and pod with --cluster"
        )
        return Check(NAME, obstacle.verdict, obstacle.text, remedy)
    cause = weigh(NAME, causes, "")
    parts = [obstacle.text, cause.message.strip("; ")]
    if published and published.undelivered:
        parts.insert(1, f"{published.origin} is initializing")
    if not blamed and not (published and published.table) and any(pod.mounts for pod in pods):
        parts.append("the ConfigMap's name and mount path are right")
    return dataclasses.replace(cause, message="; ".join(filter(None, parts)))


def _layout(table: Table | None) -> object:
    return table and (table.ranks, table.servers, table.device_ids, table.addresses)


def _summary(origin: str, table: Table) -> str:
    text = f"{origin} is completed and valid: {counted(len(table.device_ids), 'rank')}"
    if table.servers:
        text += f" on {counted(len(set(table.servers)), 'server')}"
    if table.super_pods:
        text += f" in {counted(len(set(table.super_pods.values())), 'super pod')}"
    return f"{text} (schema {table.schema})"
