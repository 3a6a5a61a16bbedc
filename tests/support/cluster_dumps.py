"""Kubernetes objects as MindCluster writes them, and the forms in which kubectl prints them."""

import json
import time

import yaml

ANNOTATION = "ascend.kubectl.kubernetes.io/ascend-910-configuration"
TABLE_FOLDER = "/user/serverid/devindex/config"


def config_map(name, data, labels=None):
    values = {key: v if isinstance(v, str) else json.dumps(v) for key, v in data.items()}
    metadata = {"name": name, "namespace": "default", "labels": labels or {}}
    return {"apiVersion": "v1", "data": values, "kind": "ConfigMap", "metadata": metadata}


def ring(table=None, job="bert"):
    data = {"hccl.json": table or {"status": "initializing"}}
    return config_map(f"rings-config-{job}", data, {"ring-controller.atlas": "ascend-910"})


def chip_state(levels=None, resource="Ascend910", age=0, **lists):
    faults = [
        {"fault_type": "CardUnhealthy", "npu_name": f"{resource}-{chip}", "fault_handling": level}
        for chip, level in (levels or {}).items()
    ]
    listed = {f"huawei.com/{resource}-{name}": chips for name, chips in lists.items()}
    listed[f"huawei.com/{resource}-Fault"] = json.dumps(faults)
    return {"DeviceList": listed, "UpdateTime": int(time.time() - age)}


def device_info(node="a", isolated="", **state):
    data = {"DeviceInfoCfg": {"DeviceInfo": chip_state(**state)}, "ManuallySeparateNPU": isolated}
    return config_map(f"mindx-dl-deviceinfo-{node}", data)


def pod(name="bert-0", job="bert", annotated=True, node="a", phase="Running", chips="", **mount):
    annotations = {ANNOTATION: '{"pod_name":"0","devices":[]}'} if annotated else {}
    annotations |= {"huawei.com/Ascend910": chips} if chips else {}
    labels = {"ring-controller.atlas": "ascend-910", "volcano.sh/job-name": job} if job else {}
    volume = {"name": "table", "configMap": {"name": mount.pop("map", f"rings-config-{job}")}}
    mounts = [{"name": "table", "mountPath": TABLE_FOLDER} | mount] if job else []
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "default",
            "labels": labels,
            "annotations": annotations,
        },
        "spec": {"nodeName": node, "containers": [{"volumeMounts": mounts}], "volumes": [volume]},
        "status": {"phase": phase},
    }


def _describe(item):
    metadata, indent = item["metadata"], "\n" + " " * 14
    labels = indent.join(f"{key}={value}" for key, value in metadata["labels"].items())
    notes = indent.join(f"{k}:{indent}  {v}" for k, v in metadata.get("annotations", {}).items())
    lines = [f"Name:         {metadata['name']}", f"Namespace:    {metadata['namespace']}"]
    lines += [f"Labels:       {labels or '<none>'}", f"Annotations:  {notes or '<none>'}"]
    if item["kind"] == "ConfigMap":
        values = [f"{key}:\n----\n{value}\n" for key, value in item["data"].items()]
        lines += ["\nData\n====", *values, "\nBinaryData\n====\n"]
    else:
        spec = item["spec"]
        lines += [
            f"Node:         {spec['nodeName'] + '/192.0.2.1' if spec['nodeName'] else '<none>'}"
        ]
        lines += [f"Status:       {item['status']['phase']}", "Containers:\n  main:\n    Mounts:"]
        for mount in spec["containers"][0]["volumeMounts"]:
            sub_path = f',path="{mount["subPath"]}"' if "subPath" in mount else ""
            lines += [f"      {mount['mountPath']} from table (rw{sub_path})"]
        lines += [
            "Volumes:\n  table:\n    Type:      ConfigMap (a volume populated by a ConfigMap)"
        ]
        lines += [f"    Name:      {spec['volumes'][0]['configMap']['name']}"]
    return "\n".join([*lines, "Events:  <none>\n"])


def _as_list(items):
    return {"apiVersion": "v1", "items": list(items), "kind": "List"}


FORMS = {
    "json": lambda items: json.dumps(_as_list(items), indent=4),
    "joined json": lambda items: "\n".join(map(json.dumps, items)),
    "yaml": lambda items: yaml.safe_dump(_as_list(items), width=60),
    "yaml stream": yaml.safe_dump_all,
    "joined yaml": lambda items: "".join(map(yaml.safe_dump, items)),
    "describe": lambda items: "\n\n".join(map(_describe, items)),
}
