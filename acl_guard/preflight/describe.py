"""Rebuilds the objects that `kubectl describe` printed, in the shape that `kubectl get` gives."""

import re
from typing import Any

from acl_guard.errors import InputError

MAX_LINES = 2_000_000

_OBJECT = re.compile(r"^(?=Name:[ \t]+\S+[ \t]*\n(?:Namespace|Roles|Labels):)", re.MULTILINE)
_DATA = re.compile(r"^Data\n====$", re.MULTILINE)
_DATA_END = re.compile(r"^(?:BinaryData\n====$|Events:)", re.MULTILINE)
_DATA_KEY = re.compile(r"^([-.\w]+):\n----$", re.MULTILINE)
_HEADING = re.compile(r"^([A-Z][-\w ]{0,40}):", re.MULTILINE)
_OTHER_FORM = re.compile(r"^(?:apiVersion:|\{)", re.MULTILINE)
_MOUNT = re.compile(r'^ +(/\S*) from (\S+) \(r[ow](?:,path="([^"\n]*)")?\)', re.MULTILINE)
_CONFIG_MAP_VOLUME = re.compile(r"^ +(\S+):\n +Type: +ConfigMap.*\n +Name: +(\S+)", re.MULTILINE)
_READY = re.compile(r"^ +Ready +(\w+)", re.MULTILINE)


def is_description(text: str) -> bool:
    """Whether the text holds an object as `kubectl describe` prints one."""
    return text.startswith("Name:") or "\nName: " in text


def parse_description(text: str) -> list[dict[str, Any]]:
    """The ConfigMaps, pods and nodes in the text."""
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InputError(f"it is too large: the limit is {MAX_LINES:,} lines")
    lines = (line.rstrip().expandtabs() for line in text.splitlines())
    before, *described = _OBJECT.split("\n".join(filter(None, lines)))
    _refuse_other_forms(before)
    return [_rebuild(part) for part in described]


def _rebuild(text: str) -> dict[str, Any]:
    head, *body = _DATA.split(text, 1)
    _refuse_other_forms(head)
    sections = _pairs(_HEADING.split(head))
    metadata = {
        "name": sections["Name"].strip(),
        "namespace": sections.get("Namespace", "").strip(),
        "labels": dict(re.findall(r"^ *([^\s=]+)=(\S*)", sections.get("Labels", ""), re.MULTILINE)),
        "annotations": dict(
            re.findall(r"^ *([-./\w]+):\s+(.*)", sections.get("Annotations", ""), re.MULTILINE)
        ),
    }
    if body:
        data, *tail = _DATA_END.split(body[0], 1)
        _refuse_other_forms("".join(tail))
        values = {key: value.strip() for key, value in _pairs(_DATA_KEY.split(data)).items()}
        return {"kind": "ConfigMap", "metadata": metadata, "data": values}
    ready = _READY.findall(sections.get("Conditions", ""))
    status = {
        "phase": "".join(sections.get("Status", "").split()[:1]),
        "conditions": [{"type": "Ready", "status": value} for value in ready],
    }
    if "Node" in sections:
        return {"kind": "Pod", "metadata": metadata, "spec": _pod_spec(sections), "status": status}
    # Any other kind of object, and a map that is cut short, counts as a map with no data.
    kind = "Node" if "Roles" in sections else "ConfigMap"
    return {"kind": kind, "metadata": metadata, "status": status}


def _pod_spec(sections: dict[str, str]) -> dict[str, Any]:
    node = sections["Node"].strip().partition("/")[0]
    spec: dict[str, Any] = {"nodeName": "" if node == "<none>" else node}
    if "Volumes" in sections:
        containers = sections.get("Init Containers", "") + sections.get("Containers", "")
        mounts = [
            {"mountPath": path, "name": name, "subPath": sub_path}
            for path, name, sub_path in _MOUNT.findall(containers)
        ]
        spec["containers"] = [{"volumeMounts": mounts}]
        spec["volumes"] = [
            {"name": name, "configMap": {"name": config_map}}
            for name, config_map in _CONFIG_MAP_VOLUME.findall(sections["Volumes"])
        ]
    return spec


def _pairs(pieces: list[str]) -> dict[str, str]:
    """Pair each heading that `re.split` captured with the text after it."""
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


def _refuse_other_forms(text: str) -> None:
    if _OTHER_FORM.search(text):
        raise InputError("it mixes `kubectl describe` with JSON or YAML, which need separate files")
