import json
import os

import pytest

_JOB_VARIABLES = ("RANK", "LOCAL_", "WORLD_", "MS_", "MINDSPORE_", "HCCL_", "NODE_NAME", "XDL_IP")


@pytest.fixture(autouse=True)
def _outside_any_job(monkeypatch):
    for name in list(os.environ):
        if name.startswith(_JOB_VARIABLES) or name.endswith("VISIBLE_DEVICES"):
            monkeypatch.delenv(name)


@pytest.fixture
def save(tmp_path):
    """Write bytes, text or a JSON document to a file, and give its path."""

    def write(content, name="input"):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)  # Overwriting makes ext4 wait for the disk.
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
