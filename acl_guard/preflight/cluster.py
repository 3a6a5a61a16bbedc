"""The one model behind every input form: ConfigMaps, pods and nodes."""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from acl_guard.errors import InputError
from acl_guard.preflight import describe, documents
from acl_guard.preflight.documents import Files, MalformedError, UnfinishedError, field

TABLE_KEY = "hccl.json"
RESET_KEY = "reset.json"
RING_LABEL = "ring-controller.atlas"

_KEY = re.compile(
    r"hccl\.json|reset\.json|DeviceInfoCfg|SwitchInfoCfg|ManuallySeparateNPU|UpgradeFaultReason"
    r"|NodeInfo|updateTime|cluster-info-(device|switch|node)-(\d+|cm)"
)
# A value that was saved without its ConfigMap is known by its fields.
_KEY_BY_FIELDS = {
    TABLE_KEY: {"server_list", "group_list", "rank_list", "server_count", "group_count"},
    RESET_KEY: {"RankList", "RetryTime", "FaultFlushing", "GracefulExit", "RestartFaultProcess"},
    "DeviceInfoCfg": {"DeviceInfo"},
    "NodeInfo": {"NodeInfo"},
    "SwitchInfoCfg": {"FaultTimeAndLevelMap", "FaultLevel"},
}
_KEY_BY_PREFIX = {
    "rings-config-": TABLE_KEY,
    "reset-config-": RESET_KEY,
    "mindx-dl-deviceinfo-": "DeviceInfoCfg",
    "mindx-dl-nodeinfo-": "NodeInfo",
}
_JOB_MAP = re.compile(r"(?:rings-config|reset-config|job-summary)-(.+)")
_JOB_LABELS = ("volcano.sh/job-name", "training.kubeflow.org/job-name", "job-name", "deploy-name")
_DEVICE_ANNOTATION = re.compile(r".*kubectl\.kubernetes\.io/ascend-\w+-configuration")
_CHIPS_ANNOTATION = re.compile(r"huawei\.com/(Ascend\d+\w*|npu)")
_JSON_START = re.compile(r"\s*[{\[]")


class Job(NamedTuple):
    """Whose object it is. A part that the input does not give is empty."""

    name: str = ""
    namespace: str = ""

    def may_be(self, other: "Job") -> bool:
        """Whether nothing shows the two to be different jobs."""
        return all(not a or not b or a == b for a, b in zip(self, other, strict=True))


class Mount(NamedTuple):
    """A volume in a container. `config_map` is empty for any other kind of volume."""

    volume: str
    config_map: str
    path: str
    sub_path: str


@dataclass(frozen=True, slots=True)
class ConfigMap:
    """A map, or a single value of one. Then it has no name, and `origin` is the file."""

    origin: str
    data: dict[str, Any]
    name: str = ""
    job: Job = dataclasses.field(default_factory=Job)
    labels: dict[str, Any] = dataclasses.field(default_factory=dict)

    def json(self, key: str) -> Any:
        """The document under `key`."""
        value = self.data[key]
        return documents.parse_json(value) if isinstance(value, str) else value


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod, or the template for one in a job's manifest."""

    name: str
    job: Job
    is_template: bool
    node: str
    phase: str
    ready: bool
    """False only when a condition says so."""
    in_ring: bool
    """It has the label that makes the controller put it in a rank table."""
    annotated: bool
    """The device plugin has written its devices and their addresses."""
    chips: str
    mounts: tuple[Mount, ...] | None
    """None when the input leaves the containers out."""


@dataclass(slots=True)
class Cluster:
    """All that was read."""

    config_maps: list[ConfigMap] = dataclasses.field(default_factory=list)
    pods: list[Pod] = dataclasses.field(default_factory=list)
    node_is_ready: dict[str, bool] = dataclasses.field(default_factory=dict)

    def holding(self, key: str, job: Job) -> list[ConfigMap]:
        """The maps with that key which may belong to the job."""
        return [found for found in self.config_maps if key in found.data and found.job.may_be(job)]

    def is_empty(self) -> bool:
        """Whether nothing in it could bear on a job."""
        keys = (key for found in self.config_maps for key in found.data)
        return not (self.pods or self.node_is_ready or any(map(_KEY.fullmatch, keys)))

    def add(self, other: "Cluster") -> None:
        """Take in what another input held."""
        self.config_maps += other.config_maps
        self.pods += other.pods
        self.node_is_ready |= other.node_is_ready


def read(path: Path, files: Files, expected_key: str = "") -> Cluster:
    """Read a mounted ConfigMap, one of its values, or what kubectl printed.

    JSON that shows no sign of what it is counts as the value of `expected_key`.
    """
    # The device plugin lists isolated chips in a file beside DeviceInfoCfg.
    folder = path.parent if path.name == "DeviceInfoCfg" and path.exists() else path
    if folder.is_dir():
        keys = [file for file in sorted(folder.iterdir()) if _KEY.fullmatch(file.name)]
        data = {file.name: documents.decode(files.read(file)) for file in keys}
        return Cluster([ConfigMap(str(folder), data)])
    content = files.read(path)
    text = documents.decode(content)
    as_key = _KEY.fullmatch(path.name) and Cluster([ConfigMap(str(path), {path.name: text})])
    if as_key and not text.lstrip().startswith(("{", "apiVersion", "Name:")):
        return as_key
    try:
        parsed = _parse(text)
    except UnfinishedError:
        if as_key:
            return as_key
        raise
    expected_key = expected_key or (RESET_KEY if path.name == RESET_KEY else "")
    cluster = Cluster()
    origin = documents.name_of(path)
    for document in parsed:
        if isinstance(document, dict) and (data := _as_data(document, expected_key)):
            if expected_key == TABLE_KEY and b"\0" in content[:4]:
                raise MalformedError("it is saved as UTF-16 or UTF-32, and HCCL reads UTF-8")
            cluster.config_maps.append(ConfigMap(origin, data))
        else:
            _add_objects(cluster, document, origin)
    return cluster


def _parse(text: str) -> list[Any]:
    if _JSON_START.match(text) or not text.strip("\0 \t\r\n"):
        return documents.parse_json_stream(text)
    if describe.is_description(text):
        return describe.parse_description(text)
    found = documents.parse_yaml_stream(text)
    return [document for document in found if isinstance(document, list) or _is_object(document)]


def _is_object(document: dict[str, Any]) -> bool:
    return not document.keys().isdisjoint(("apiVersion", "kind", "items", "data"))


def _add_objects(cluster: Cluster, document: Any, origin: str) -> None:
    """Lists may hold lists, as when `jq -s` joins what several commands printed."""
    pending = [(document, "")]
    for item, implied_kind in pending:
        if isinstance(item, list):
            pending += ((member, "") for member in item)
        elif (kind := field(item, "kind", str) or implied_kind).endswith("List"):
            pending += (
                (member, kind.removesuffix("List")) for member in field(item, "items", list)
            )
        elif kind:
            _add_object(cluster, item, kind, origin)
        elif _is_object(item):
            raise InputError("an object has no `kind`, so it may be cut short")


def _as_data(value: dict[str, Any], expected_key: str) -> dict[str, Any]:
    """Put a single value under the key that it would have in its ConfigMap."""
    if any(isinstance(text, str) and _KEY.fullmatch(str(key)) for key, text in value.items()):
        return value  # All of `data`, as `-o jsonpath={.data}` prints it.
    for key, fields in _KEY_BY_FIELDS.items():
        if not fields.isdisjoint(value):
            return {key: value}
    for kind in ("device", "switch", "node"):
        if any(str(name).startswith(f"mindx-dl-{kind}info-") for name in value):
            return {f"cluster-info-{kind}-0": value}
    # A job's manifest starts both of its maps as {"status": "initializing"}.
    if isinstance(value.get("status"), str) and not _is_object(value):
        return {(value["status"] == "initializing" and expected_key) or TABLE_KEY: value}
    return {expected_key: value} if value.keys() <= {"UpdateTime"} else {}


def _add_object(cluster: Cluster, item: dict[str, Any], kind: str, origin: str) -> None:
    metadata = field(item, "metadata", dict)
    name, namespace = field(metadata, "name", str), field(metadata, "namespace", str)
    labels = field(metadata, "labels", dict)
    if kind == "ConfigMap" or (kind != "Secret" and isinstance(item.get("data"), dict)):
        owner = _JOB_MAP.fullmatch(name)
        data = {str(key): value for key, value in field(item, "data", dict).items()}
        for prefix, key in _KEY_BY_PREFIX.items():
            if name.startswith(prefix):
                data.setdefault(key, "")  # So that a map which has lost its content cannot pass.
        job = Job(owner[1] if owner else "", namespace)
        origin = f"ConfigMap {name}" if name else origin
        cluster.config_maps.append(ConfigMap(origin, data, name, job, labels))
    elif kind == "Node":
        cluster.node_is_ready[name] = _is_ready(item)
    elif kind == "Pod":
        cluster.pods.append(_pod(item, name, namespace, is_template=False))
    elif kind in ("Job", "AscendJob", "Deployment", "StatefulSet"):
        for template in _templates(field(item, "spec", dict)):
            cluster.pods.append(_pod(template, name, namespace, is_template=True))


def _templates(spec: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for role in (spec, *field(spec, "tasks", list), *field(spec, "replicaSpecs", dict).values()):
        if template := field(role, "template", dict):
            yield template


def _pod(item: dict[str, Any], name: str, namespace: str, is_template: bool) -> Pod:
    metadata, spec = field(item, "metadata", dict), field(item, "spec", dict)
    annotations = {str(key): value for key, value in field(metadata, "annotations", dict).items()}
    chips = [
        field(annotations, key, str) for key in annotations if _CHIPS_ANNOTATION.fullmatch(key)
    ]
    labels = field(metadata, "labels", dict)
    job_names = [field(labels, key, str) for key in _JOB_LABELS if key in labels]
    return Pod(
        name=name,
        job=Job(next(iter(job_names), name if is_template else ""), namespace),
        is_template=is_template,
        node=field(spec, "nodeName", str),
        phase=field(field(item, "status", dict), "phase", str),
        ready=_is_ready(item),
        in_ring=RING_LABEL in labels,
        annotated=any(text and _DEVICE_ANNOTATION.fullmatch(k) for k, text in annotations.items()),
        chips=",".join(chips),
        mounts=_mounts(spec) if "containers" in spec else None,
    )


def _mounts(spec: dict[str, Any]) -> tuple[Mount, ...]:
    config_maps = {
        field(volume, "name", str): field(field(volume, "configMap", dict), "name", str)
        for volume in field(spec, "volumes", list)
    }
    return tuple(
        Mount(
            volume := field(mount, "name", str),
            config_maps.get(volume, ""),
            field(mount, "mountPath", str),
            field(mount, "subPath", str),
        )
        for container in (*field(spec, "initContainers", list), *field(spec, "containers", list))
        for mount in field(container, "volumeMounts", list)
    )


def _is_ready(item: dict[str, Any]) -> bool:
    return all(
        condition.get("status") in ("True", True)
        for condition in field(field(item, "status", dict), "conditions", list)
        if field(condition, "type", str) == "Ready"
    )


def why_unreadable(error: InputError | OSError) -> str:
    """The cause, without the file's name."""
    return (error.strerror or str(error)) if isinstance(error, OSError) else str(error)
