"""Says which part of the cluster has failed to deliver a rank table to a pod."""

from collections.abc import Iterator
from pathlib import Path

from acl_guard.preflight.cluster import RING_LABEL, Cluster, ConfigMap, Job, Pod
from acl_guard.preflight.results import Observation, some

TABLE_FOLDER = Path("/user/serverid/devindex/config")

_CONTROLLERS = ("ascend-operator", "hccl-controller")
CONTROLLER_REMEDY = (
    "read the controller's log (/var/log/mindx-dl/hccl-controller/hccl-controller.log, or Ascend "
    "Operator's), then restart the controller and the job"
)
MOUNT_REMEDY = f"Check that the volume names rings-config-<job> and is mounted at {TABLE_FOLDER}"


def job_pods(cluster: Cluster, job: Job) -> list[Pod]:
    """The pods and templates that belong in the job's rank table."""
    return [
        pod
        for pod in cluster.pods
        if pod.job.may_be(job)
        and (pod.in_ring or pod.annotated or mounts_table(pod) or job.name == pod.job.name != "")
    ]


def suspects(cluster: Cluster, job: Job) -> list[Pod]:
    """The job's pods, or else the input's only pod, whose names may be just what is wrong."""
    others = [pod for pod in cluster.pods if not pod.name.startswith(_CONTROLLERS)]
    return job_pods(cluster, job) or (others if len({pod.name for pod in others}) == 1 else [])


def controllers(cluster: Cluster) -> list[Pod]:
    """The pods that write rank tables."""
    return [p for p in cluster.pods if p.name.startswith(_CONTROLLERS) and not p.is_template]


def stopped_controller(cluster: Cluster) -> Observation | None:
    """The fault, if the input shows controllers and none of them runs."""
    pods = controllers(cluster)
    if not pods or any(pod.phase in ("Running", "") and pod.ready for pod in pods):
        return None
    state = "not ready" if pods[0].phase in ("Running", "") else pods[0].phase
    text = f"the controller is at fault: its pod {pods[0].name} is {state}"
    return Observation("blocked", text, "Get that pod running first")


def why_unfilled(members: list[Pod]) -> Observation:
    """Why the job's table has not been filled in, going by its pods."""
    pods = [pod for pod in members if not pod.is_template]
    if not pods:
        remedy = "If this lasts, give the job's pods with --cluster to check their annotation"
        return Observation("wait", "", remedy)
    placed = [pod for pod in pods if pod.node or pod.phase != "Pending"]
    if bare := [pod.name for pod in placed if not pod.annotated]:
        return Observation(
            "blocked",
            f"the device plugin is at fault: pod {some(bare)} lacks the device annotation "
            "(ascend-910-configuration)",
            "Check that the plugin is not run with -volcanoType=false, and that every chip has a "
            "device_ip in /etc/hccn.conf",
        )
    if unplaced := [pod.name for pod in pods if not pod.annotated]:
        text = f"pod {some(unplaced)} has not been scheduled"
        return Observation("wait", text, "If this lasts, read the pod's events")
    text = f"pod {some([pod.name for pod in pods])} has the device annotation"
    return Observation(
        "wait", f"{text}, so it is up to the controller", f"If this lasts, {CONTROLLER_REMEDY}"
    )


def mount_faults(
    pods: list[Pod], rings: list[ConfigMap], table_path: Path | None
) -> Iterator[Observation]:
    """What the manifests get wrong about the ConfigMap and its mount."""
    for ring in rings:
        if ring.name.startswith("rings-config-") and RING_LABEL not in ring.labels:
            text = f"{ring.origin} lacks the label {RING_LABEL}"
            yield Observation("ready", f"{text}, by which a controller finds it")
    for pod in pods:
        if fault := _mount_fault(pod, rings, table_path):
            owner = f"{'job' if pod.is_template else 'pod'} {pod.name}"
            yield Observation("blocked", f"the mount is at fault: {owner} {fault}", MOUNT_REMEDY)


def mounts_table(pod: Pod) -> bool:
    """Whether the pod expects a rank table, and not only variables."""
    return any(
        mount.config_map.startswith("rings-config") or Path(mount.path) == TABLE_FOLDER
        for mount in pod.mounts or ()
    )


def _mount_fault(pod: Pod, rings: list[ConfigMap], table_path: Path | None) -> str:
    # The operator writes the table straight into a volume of this name.
    if pod.mounts is None or any(mount.volume == "ranktable" for mount in pod.mounts):
        return ""
    mounts = [mount for mount in pod.mounts if mount.config_map.startswith("rings-config")]
    places = {TABLE_FOLDER, (table_path or TABLE_FOLDER / "hccl.json").absolute().parent}
    if not mounts:
        return "mounts no rings-config ConfigMap"
    mounted = {mount.config_map for mount in mounts}
    if pod.job.name and f"rings-config-{pod.job.name}" not in mounted:
        return f"mounts {mounts[0].config_map}, but its table is rings-config-{pod.job.name}"
    given = [ring.name for ring in rings if ring.name.startswith("rings-config-")]
    if given and mounted.isdisjoint(given):
        return f"mounts {mounts[0].config_map}, but the ConfigMap is named {some(given)}"
    if all(mount.sub_path for mount in mounts):
        return f"mounts {mounts[0].config_map} with subPath, which Kubernetes never updates"
    if not any(Path(mount.path) in places for mount in mounts):
        return f"mounts {mounts[0].config_map} at {mounts[0].path}"
    return ""
