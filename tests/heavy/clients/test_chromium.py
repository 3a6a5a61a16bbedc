"""The HTML report, in a real browser."""

import os
import re
import shutil
import subprocess

from soak_data import hostile_job

from acl_guard.cli import main


def test_every_chart_is_drawn_offline_and_the_programs_text_does_nothing(tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    assert browser, "These tests need Chromium: apt-get install chromium"
    page = tmp_path / "page.html"
    main(["report", str(hostile_job(tmp_path)), "--html", str(page)])
    flags = [
        "--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking",
        "--disable-component-update", "--disable-sync", "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr",
        f"--user-data-dir={tmp_path / 'profile'}", "--virtual-time-budget=5000", "--dump-dom",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]  # fmt: skip
    done = subprocess.run(
        [browser, *flags, page.as_uri()], capture_output=True, text=True, check=True
    )
    body = re.sub(r"<script.*?</script>", "", done.stdout, flags=re.DOTALL)
    charts = page.read_text("utf-8").count('<div class="chart"')
    assert body.count('class="chart js-plotly-plot"') == charts >= 4
    assert 'class="js-line"' in body
    assert "<title>acl_guard: leaks</title>" in body
    assert "<img" not in body
    assert [line for line in done.stderr.splitlines() if "CONSOLE" in line] == []
