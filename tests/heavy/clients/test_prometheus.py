"""The exporter and the alert rules, with a real Prometheus."""

import json
import re
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest
import yaml
from soak_jobs import GUARD, fetch, guard, holder, started
from waiting import wait_until

RULES = Path(__file__).parents[3] / "examples/prometheus/alerts.yml"


@pytest.fixture(autouse=True)
def own_ledgers(tmp_path, monkeypatch):
    assert shutil.which("prometheus"), "These tests need Prometheus: apt-get install prometheus"
    monkeypatch.setenv("ACL_GUARD_DIR", str(tmp_path / "ledgers"))


def test_each_alert_fires_on_its_fault_alone():
    subprocess.run(
        ["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml")], check=True
    )


def test_the_metrics_pass_lint_and_include_all_that_the_rules_use():
    with holder():
        text = guard("metrics", "--once").stdout
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    assert set(re.findall(r"acl_guard_\w+", RULES.read_text())) <= set(text.split())


def test_prometheus_scrapes_a_job_and_raises_an_alert(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def query(expression):
        try:
            return json.loads(fetch(f"http://{address}/api/v1/query?query={quote(expression)}"))[
                "data"
            ]["result"]
        except OSError:
            return []

    def near_limit():
        return query('ALERTS{alertname="AclGuardHandlesNearLimit"}')

    with (
        holder(streams=1900, RANK="3") as pid,
        started([*GUARD, "metrics", "--port", "0"]) as exporter,
    ):
        target = exporter.stderr.readline().split("/")[2]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [
                {"job_name": "acl_guard", "static_configs": [{"targets": [target]}]}
            ],
        }
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
        with started([
            "prometheus", f"--config.file={tmp_path / 'prometheus.yml'}", "--log.level=error",
            f"--storage.tsdb.path={tmp_path / 'data'}", f"--web.listen-address={address}",
        ]):  # fmt: skip
            (alert,) = wait_until(near_limit)
            (memory,) = query('acl_guard_open_bytes{kind="device_memory"}')
    assert (alert["metric"]["kind"], alert["metric"]["device"]) == ("stream", "0")
    assert (memory["metric"]["pid"], memory["metric"]["rank"]) == (str(pid), "3")
    assert memory["value"][1] == str(3 * 2**20)
