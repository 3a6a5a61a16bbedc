"""Gathers the files that a resumed job depends on, and runs the check for each."""

import contextlib
import dataclasses
import gc
import os
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from acl_guard.errors import InputError
from acl_guard.preflight import delivery, environment, faults, rank_table, reset
from acl_guard.preflight.cluster import RESET_KEY, TABLE_KEY, Cluster, Job, read, why_unreadable
from acl_guard.preflight.documents import Files, name_of
from acl_guard.preflight.results import Check, some

_RESET_FOLDER = Path("/user/restore/reset/config")
_HCCN_CONF = Path("/etc/hccn.conf")
_TABLE_VARIABLES = ("RANK_TABLE_FILE", "MINDSPORE_HCCL_CONFIG_PATH")
_FORMS = "Give a mounted ConfigMap, or what kubectl get -o json, -o yaml or describe printed"


@dataclass(frozen=True, slots=True)
class Resume:
    """What the caller named. The rest comes from standard files and variables."""

    table: Path | None
    dumps: Sequence[Path]
    reset_config: Path | None
    hccn_conf: Path | None
    node: str
    job: str
    chips: Sequence[int]
    devices: Sequence[int]
    files: Files = dataclasses.field(default_factory=Files)

    def checks(self) -> list[Check]:
        """Read everything afresh and check it."""
        with _without_collection():
            return list(self._checks())

    def _checks(self) -> Iterator[Check]:
        cluster = Cluster()
        for path in self.dumps:
            yield from self._add_dump(cluster, path)
        own_pod = next((pod for pod in cluster.pods if pod.name == socket.gethostname()), None)
        job = Job(self.job) if self.job or not own_pod else own_pod.job
        names = {item.job.name for item in cluster.config_maps} | {p.job.name for p in cluster.pods}
        if self.job and self.job not in names and (others := sorted(names - {""})):
            message = f"the input has nothing on job {self.job}, and covers {some(others)}"
            yield Check("cluster", "unknown", message, "Add its ConfigMaps, or correct --job")
        yield from self._check_tables(cluster, job)
        yield from self._check_resets(cluster, job)
        pods = [own_pod] if own_pod else [p for p in delivery.job_pods(cluster, job) if p.node]
        node = (
            self.node or os.environ.get("NODE_NAME", "") or (pods[0].node if len(pods) == 1 else "")
        )
        # A pod that is not known to be the job's must not overrule the devices that were named.
        is_believed = own_pod or self.job or not self.devices
        assigned = ",".join(pod.chips for pod in pods if is_believed and pod.node == node)
        chips = self.chips or environment.job_chips(self.devices, assigned)
        yield from faults.check_faults(cluster, node, chips)

    def _add_dump(self, cluster: Cluster, path: Path) -> Iterator[Check]:
        try:
            found = read(path, self.files)
        except (InputError, OSError) as error:
            yield _unreadable("cluster", path, error, _FORMS)
            return
        cluster.add(found)
        if found.is_empty():
            yield Check(
                "cluster", "unknown", f"{name_of(path)} holds nothing about Ascend jobs", _FORMS
            )

    def _check_tables(self, cluster: Cluster, job: Job) -> Iterator[Check]:
        table, addresses = self.table or _standard_table(), {}
        if path := self.hccn_conf or (table and _if_present(_HCCN_CONF)):
            try:
                addresses = environment.read_addresses(path, self.files)
                if self.hccn_conf and not addresses:
                    raise InputError("it has no line such as address_0=192.0.2.1")
            except (InputError, OSError) as error:
                remedy = "Let this user read the node's hccn.conf, or name a copy with --hccn-conf"
                yield _unreadable("hccn_conf", path, error, remedy)
        if table:
            yield rank_table.check_own_table(table, self.files, cluster, job, addresses)
        else:
            yield from rank_table.check_published_tables(cluster, job, addresses)

    def _check_resets(self, cluster: Cluster, job: Job) -> Iterator[Check]:
        maps = cluster.holding(RESET_KEY, job)
        path = self.reset_config or _if_present(_RESET_FOLDER / RESET_KEY)
        if path:
            remedy = f"Give the job's reset.json, which is mounted in {_RESET_FOLDER}"
            try:
                own = read(path, self.files, RESET_KEY).holding(RESET_KEY, job)
                if not own:
                    raise InputError("it holds no reset.json for this job")
                maps = own + (maps if len(maps) == 1 else [])
            except (InputError, OSError) as error:
                yield _unreadable(reset.NAME, path, error, remedy)
        yield from map(reset.check_reset, maps)


def _standard_table() -> Path | None:
    named = next(filter(None, map(os.environ.get, _TABLE_VARIABLES)), None)
    # A mount without its file is a fault to report, so the folder alone counts.
    folder = _if_present(delivery.TABLE_FOLDER)
    return Path(named) if named else folder and folder / TABLE_KEY


def _if_present(path: Path) -> Path | None:
    """A path that this user may not look at counts as present, so that it is reported."""
    try:
        return path if path.exists() else None
    except OSError:
        return path


def _unreadable(name: str, path: Path, error: InputError | OSError, remedy: str) -> Check:
    return Check(name, "unknown", f"cannot read {name_of(path)}: {why_unreadable(error)}", remedy)


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """A large table is millions of objects with no cycles. Scanning them doubles the cost."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
